"""Taking every measure that a subject allows, and saying why the others are left out."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from statistics import fmean
from typing import Any, Protocol

from qiskit.providers import BackendV2

from qphead.arguments import whole_number
from qphead.circuits.rewrite.qubits import active_qubits
from qphead.circuits.rewrite.trainable_part import reuploads
from qphead.diagnostics.ansatz import AnsatzDiagnosis, diagnose_circuit
from qphead.diagnostics.measures.device_cost import simulated_device
from qphead.diagnostics.measures.entanglement import checked_subsystem
from qphead.diagnostics.measures.fidelity import bin_count
from qphead.diagnostics.measures.gradients import inert_parameters
from qphead.diagnostics.outputs import OutputDiagnosis, output_gradient_variance
from qphead.diagnostics.random_states import sample_count, simulable
from qphead.diagnostics.report.costs import cost_of
from qphead.diagnostics.report.findings import Finding, OnData
from qphead.diagnostics.report.report import Report
from qphead.diagnostics.report.subjects import Subject
from qphead.diagnostics.results import printable
from qphead.diagnostics.sweeps import NO_VARIANCE, Sweep, SweepPoint

# At this width the default 5,000 pairs take minutes, and each further qubit doubles that.
MAX_QUBITS = 18

_STATE_MEASURES = "expressibility, entanglement and the Fisher information"


class DataMeasure(Protocol):
    """Measures one subject on its data. ``options`` are those of `diagnose_circuit`."""

    def __call__(self, progress: Callable[[str], object], **options: Any) -> OnData: ...


class Examination:
    """Checked settings, with which subjects are measured. The arguments are those of `diagnose`."""

    def __init__(
        self,
        *,
        backend: str | BackendV2 | None,
        subsystem: Iterable[int] | None,
        num_samples: int,
        num_bins: int,
        seed: int,
        max_qubits: int,
        timed: bool = True,
    ) -> None:
        self.settings = {
            "num_samples": sample_count(num_samples),
            "num_bins": bin_count(num_bins),
            "seed": whole_number("seed", seed, least=0, most=2**63 - 1),
        }
        self.subsystem = [*subsystem] if isinstance(subsystem, Iterable) else subsystem
        self.max_qubits, self.timed = whole_number("max_qubits", max_qubits), timed
        self.device = None if backend is None else simulated_device(backend)

    def report(
        self,
        subjects: Sequence[tuple[Subject, DataMeasure | None]],
        progress: Callable[[str], object],
    ) -> Report:
        """Measure each subject, and those that have data on it too. All are checked first."""
        obstacles = [self._obstacle(subject) for subject, _ in subjects]
        findings, points = [], dict[str, list[SweepPoint]]()
        for (subject, on_data), obstacle in zip(subjects, obstacles, strict=True):
            tell = partial(_tell, progress, subject.name)
            findings.append(found := self._finding(subject, on_data, obstacle, tell))
            if subject.num_layers and isinstance(found.ansatz, AnsatzDiagnosis):
                point = SweepPoint(found.ansatz.num_qubits, subject.num_layers, found.ansatz)
                points.setdefault(subject.source, []).append(point)
        sweeps = {name: Sweep.of(sizes) for name, sizes in points.items() if len(sizes) > 1}
        circuits = tuple(subject.drawn for subject, _ in subjects)
        return Report(self.settings, tuple(findings), sweeps, circuits)

    def _obstacle(self, subject: Subject) -> str | None:
        """Return why the subject's states cannot be measured, or refuse it if nothing else can."""
        ansatz, name = subject.ansatz, printable(subject.name)
        is_fixed = not ansatz.num_parameters and not (subject.layer and subject.layer.in_features)
        # The sizes of a sweep were asked for, and a fixed circuit has just one state.
        is_needed = is_fixed or subject.num_layers is not None
        if subject.nonunitary:
            if is_fixed:
                raise ValueError(
                    f"{name}: There is nothing to measure in a circuit that has no parameters and "
                    f"{subject.nonunitary}. Use the part of the circuit before that."
                )
            return f"they need a pure state, and the circuit has {subject.nonunitary}"
        checked_subsystem(self.subsystem, ansatz.num_qubits)
        try:
            simulable(ansatz)
        except MemoryError as error:
            if is_needed:
                raise MemoryError(f"{name}: {error}") from None
            return f"a state of {ansatz.num_qubits} qubits does not fit in memory"
        width = ansatz.num_qubits if subject.layer else len(active_qubits(ansatz))
        if width > self.max_qubits and not is_needed:
            return (
                f"they need the whole state of {width} qubits, over the limit of "
                f"{self.max_qubits} (max_qubits, --max-qubits)"
            )
        return None

    def _finding(
        self,
        subject: Subject,
        on_data: DataMeasure | None,
        obstacle: str | None,
        tell: Callable[[str], object],
    ) -> Finding:
        options: dict[str, Any] = self.settings | {"subsystem": self.subsystem}
        notes, layer, trained = list(subject.notes), subject.layer, None
        ansatz: AnsatzDiagnosis | OutputDiagnosis
        tell("cost")
        cost = cost_of(subject, self.device, options["seed"], self.timed and not obstacle)
        if on_data and not obstacle:
            trained = on_data(tell, **options)
        tell("the ansatz over random parameters")
        if obstacle:
            also = ", and all figures on data," if on_data else ""
            notes.append(f"{_STATE_MEASURES}{also} are left out: {obstacle}.")
            ansatz = self._outputs(subject, notes)
        elif layer and layer.in_features and not layer.weight.numel():
            ansatz = OutputDiagnosis(layer.num_qubits, 0, None, None)
        else:
            ansatz = diagnose_circuit(layer.definition if layer else subject.ansatz, **options)
        notes += [*_notes(subject, ansatz), *(trained.notes() if trained else ())]
        return Finding(
            subject.name, subject.kind, subject.source, ansatz, cost, trained, tuple(notes)
        )

    def _outputs(self, subject: Subject, notes: list[str]) -> OutputDiagnosis:
        """Measure what needs no state, and add to ``notes`` what is left out of that."""
        ansatz, layer, seed = subject.ansatz, subject.layer, self.settings["seed"]
        variance = inert = None
        if ansatz.num_parameters:
            with _or_note("the gradient variance is", notes):
                variance = output_gradient_variance(
                    ansatz, self.settings["num_samples"], seed, self.max_qubits
                )
            if layer:
                with _or_note("inert parameters are", notes):
                    inert = inert_parameters(layer.definition, seed=seed)
            else:
                notes.append(
                    "inert parameters are left out: a bare circuit's outputs are the probabilities "
                    "of all bit strings. Diagnose a layer, or give --inputs."
                )
        if subject.nonunitary:
            notes.append("gate counts and timing are left out: they need a unitary circuit.")
        elif self.timed:
            notes.append("the forward pass is not timed at this width.")
        width = layer.num_qubits if layer and subject.nonunitary else ansatz.num_qubits
        return OutputDiagnosis(width, ansatz.num_parameters, variance, inert)


@contextmanager
def _or_note(measure: str, notes: list[str]) -> Iterator[None]:
    """Leave out a measure that is too large, with a note."""
    try:
        yield
    except MemoryError as error:
        notes.append(f"{measure} left out: {str(error).rstrip('.')}.")


def _tell(progress: Callable[[str], object], name: str, stage: str) -> None:
    progress(printable(f"{name}: {stage}"))


def _notes(subject: Subject, found: AnsatzDiagnosis | OutputDiagnosis) -> Iterator[str]:
    """Yield what is easily misread in the figures over random parameters."""
    ansatz, layer = subject.ansatz, subject.layer
    if not ansatz.num_parameters and layer and layer.in_features:
        yield (
            "there are no weights, so nothing is measured over random parameters. A feature map is "
            "measured on data, or as a bare circuit over random features."
        )
    elif not ansatz.num_parameters:
        yield (
            "there are no free parameters, so every sample is the same state. --free-angles (in "
            "Python, with_free_angles) makes a parameter of each rotation angle."
        )
    elif found.expressibility and found.expressibility.haar_log_probabilities[0] > math.log(0.95):
        yield (
            f"at {found.num_qubits} qubits, nearly all of Haar's fidelities share the first bin "
            "of equal width. Compare by KL, Haar bins."
        )
    if (
        ansatz.num_parameters
        and layer
        and reuploads(layer.definition.body, layer.definition.body_inputs)
    ):
        yield (
            "inputs also enter after the first weight. Over random parameters they are held at 0, "
            "or at 1 in a gate with a weight, so the figures are those of one input. The drawing "
            "shows what was sampled."
        )
    if isinstance(found, OutputDiagnosis) and (variance := found.gradient_variance):
        moving = [each for each in variance.variances if each > NO_VARIANCE]
        if 0 < 2 * len(moving) < len(variance.variances):
            yield (
                f"only {len(moving):,} of {len(variance.variances):,} parameters reach "
                f"⟨{variance.observable}⟩, so the mean over all is diluted. "
                f"Over those alone, the gradient variance is {fmean(moving):.2g}."
            )
    whole = layer.definition.body if layer else ansatz
    is_bare = subject.kind in ("circuit", "file") and not (layer and layer.definition.preparation)
    if (
        is_bare
        and not subject.nonunitary
        and (idle := whole.num_qubits - len(active_qubits(whole)))
    ):
        yield (
            f"idle qubits ({idle}) count in every figure. --drop-idle (in Python, "
            "without_idle_qubits) leaves them out."
        )
