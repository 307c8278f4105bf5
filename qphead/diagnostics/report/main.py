"""Diagnosing circuits, layers and heads that are in memory."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.providers import BackendV2
from torch import Tensor, nn

from qphead.circuits import ParametersLike
from qphead.circuits.input_names import input_parameters, parameters_by_name
from qphead.diagnostics.report.examination import MAX_QUBITS, DataMeasure, Examination
from qphead.diagnostics.report.findings import OnData
from qphead.diagnostics.report.report import Report
from qphead.diagnostics.report.subjects import (
    Subject,
    from_circuit,
    from_module,
    layer_inputs,
)
from qphead.diagnostics.results import printable
from qphead.diagnostics.trained import checked_rows, diagnose_layer
from qphead.head import QPHead
from qphead.layer import QuantumLayer

Diagnosable: TypeAlias = QuantumCircuit | nn.Module
InputsLike: TypeAlias = str | ParametersLike


def diagnose(
    circuits: Diagnosable | Sequence[Diagnosable] | Mapping[str, Diagnosable],
    data: ArrayLike | Tensor | Mapping[str, ArrayLike | Tensor] | None = None,
    *,
    inputs: InputsLike = None,
    backend: str | BackendV2 | None = None,
    subsystem: Iterable[int] | None = None,
    num_samples: int = 5000,
    num_bins: int = 75,
    seed: int = 0,
    max_qubits: int = MAX_QUBITS,
    timed: bool = True,
    progress: Callable[[str], object] = lambda text: None,
) -> Report:
    """Return every diagnostic of circuits, layers or heads, side by side.

    All is simulated exactly, whatever a layer's backend, and nothing given is changed. A measure
    that a circuit does not allow is ``None``, and the report's notes say why.

    Args:
        circuits: A Qiskit circuit, a `QuantumLayer`, or a `QPHead` or other model with one such
            layer. Or several of them, in a list or by name.
        data: Rows as each would be called with, or such rows by name. The states that they give
            are diagnosed too, for up to twice ``num_samples`` rows, drawn at random.
        inputs: The Qiskit circuits' parameters that take the features, or their names as for
            ``--inputs``. By default, a vector named ``x`` beside other parameters.
        backend: A simulated device, such as "fake_fez", to count compiled gates on.
        subsystem: The qubits whose entropy is taken. By default, the first half.
        num_samples: Pairs of states.
        num_bins: Bins of the fidelities' histogram.
        seed: Fixes the random samples.
        max_qubits: The widest state to simulate. Time doubles with each qubit.
        timed: Whether to time a forward pass, the one figure that the seed does not fix.
        progress: Called with the name of each stage.
    """
    examination = Examination(
        backend=backend,
        subsystem=subsystem,
        num_samples=num_samples,
        num_bins=num_bins,
        seed=seed,
        max_qubits=max_qubits,
        timed=timed,
    )
    given = _by_name(circuits)
    rows = data if isinstance(data, Mapping) else dict.fromkeys(given, data)
    if unknown := [name for name in rows if name not in given]:
        raise ValueError(f"data has rows for {unknown[0]!r}, but the names are {[*given]}.")
    subjects = []
    for subject, each in zip(subjects_of([*given.items()], inputs), given.values(), strict=True):
        own = rows.get(subject.name)
        most = 2 * examination.settings["num_samples"]
        subjects.append(
            (subject, None if own is None else _on_data(subject, each, own, most, seed))
        )
    return examination.report(subjects, progress)


def subjects_of(given: Sequence[tuple[str, Diagnosable]], inputs: InputsLike) -> list[Subject]:
    """Return a subject for each named object. Each circuit takes those ``inputs`` that it has."""
    circuits = [each for _, each in given if isinstance(each, QuantumCircuit)]
    if inputs is not None and not circuits:
        raise ValueError(
            "--inputs is for a circuit file, and inputs= for a Qiskit circuit, but none was given. "
            "A run, a layer or a head knows its own."
        )
    shares, subjects = iter(_shares(circuits, inputs)), []
    for name, each in given:
        try:
            if isinstance(each, QuantumCircuit):
                subjects.append(from_circuit(name, each, next(shares)))
            else:
                subjects.append(from_module(name, each, _kind(each)))
        except (ValueError, MemoryError) as error:
            kind = ValueError if isinstance(error, ValueError) else MemoryError
            raise kind(printable(f"{name}: {error}")) from None
    return subjects


def _shares(
    circuits: Sequence[QuantumCircuit], inputs: InputsLike
) -> Sequence[Sequence[Parameter] | None]:
    """Return each circuit's part of ``inputs``, or ``None`` for one that has none of them."""
    if inputs is None:
        return [None] * len(circuits)
    if isinstance(inputs, str):
        if inputs.strip().lower() in ("", "none"):
            return [()] * len(circuits)
        named = [parameters_by_name(circuit, inputs) for circuit in circuits]
        for name in named[0]:
            if not any(each.get(name) for each in named):
                input_parameters(circuits[0], name)  # Refuses it, and lists the names there are.
        return [[*dict.fromkeys(p for v in each.values() for p in v)] or None for each in named]
    listed = list(inputs) if isinstance(inputs, Iterable) else [inputs]
    if isinstance(inputs, set | frozenset):
        listed = [*dict.fromkeys(p for c in circuits for p in c.parameters if p in inputs)]
        listed += inputs.difference(listed)
    present = [set(circuit.parameters) for circuit in circuits]
    if missing := [each for each in listed if not any(each in own for own in present)]:
        raise ValueError(
            f"inputs must be the circuit's own Parameter objects, or their names in one string, "
            f"but no circuit has {missing[0]!r}."
        )
    return [[p for p in listed if p in own] or (None if listed else ()) for own in present]


def _kind(given: object) -> str:
    kinds = {QuantumCircuit: "circuit", QuantumLayer: "layer", QPHead: "head", nn.Module: "model"}
    for base, kind in kinds.items():
        if isinstance(given, base):
            return kind
    raise TypeError(
        f"This takes Qiskit circuits, QuantumLayers and heads, not {type(given).__name__}. Read a "
        "file with read_circuits, and convert a network with QuantumLayer.from_qnn."
    )


def _default_names(given: Sequence[Diagnosable]) -> list[str]:
    """Name circuits as Qiskit does and modules by their class, with numbers where those repeat."""
    names = []
    for each in given:
        name = str(each.name) if _kind(each) == "circuit" else type(each).__name__
        names.append("circuit" if name.startswith("circuit-") else name)
    counts = Counter(names)
    return [n if counts[n] == 1 else f"{n} #{place}" for place, n in enumerate(names, start=1)]


def _by_name(circuits: Any) -> dict[str, Diagnosable]:
    if isinstance(circuits, Mapping):
        given = {str(name): each for name, each in circuits.items() if _kind(each)}
    else:
        listed = circuits if isinstance(circuits, list | tuple) else [circuits]
        given = dict(zip(_default_names(listed), listed, strict=True))
    if not given:
        raise ValueError("Give a circuit, a layer or a head to diagnose, but there is none.")
    return given


def _on_data(subject: Subject, given: Diagnosable, data: Any, most: int, seed: int) -> DataMeasure:
    """Check the data now, and return what measures the subject on up to ``most`` rows of it."""
    layer = subject.layer
    if layer is None or not layer.in_features:
        raise ValueError(
            f"{subject.name} takes no features, so it has no use for data. Name its input "
            "parameters with inputs=, or give data by name for the others alone."
        )
    module = given if isinstance(given, nn.Module) else layer
    x = data if isinstance(data, Tensor) else torch.tensor(np.asarray(data))
    if x.ndim > 1 and len(x) > most:
        x = x[np.sort(np.random.default_rng(seed).choice(len(x), most, replace=False))]
    if not isinstance(module, QuantumLayer):
        like = next(module.parameters())
        # Whole numbers stay so for a model, which may look them up in an embedding.
        converted = x.is_floating_point() or isinstance(module, QPHead)
        x = layer_inputs(module, x.to(like.device, like.dtype if converted else None))
    features = checked_rows(layer, x)
    weights = "none" if not layer.weight.numel() else "current" if module is given else "random"

    def measure(progress: Callable[[str], object], **options: Any) -> OnData:
        progress("the states on data")
        del options["num_samples"]
        return OnData(diagnose_layer(layer, features, **options), weights)

    return measure
