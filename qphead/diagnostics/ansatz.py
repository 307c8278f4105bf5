"""All diagnostics of a circuit over random parameters, in one call."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from qiskit import QuantumCircuit

from qphead.circuits import HeadCircuit
from qphead.circuits.rewrite.trainable_part import trainable_part
from qphead.diagnostics.measures.entanglement import checked_subsystem
from qphead.diagnostics.measures.fidelity import bin_count
from qphead.diagnostics.measures.fisher import FisherInformation, fisher_information
from qphead.diagnostics.measures.gradients import (
    GradientVariance,
    InertParameters,
    gradient_variance,
    inert_parameters,
)
from qphead.diagnostics.random_states import Ensemble, sample_count
from qphead.diagnostics.states import StateFigures, measure_pairs

# A gradient costs about three states, and this many give the mean variance to a few percent.
MAX_GRADIENTS = 1000


@dataclass(frozen=True)
class AnsatzDiagnosis(StateFigures):
    """A circuit that starts from |0…0⟩, with parameters uniform in [0, 2π)."""

    title = "Ansatz over random parameters"

    num_qubits: int
    num_parameters: int
    gradient_variance: GradientVariance
    fisher_information: FisherInformation
    inert_parameters: InertParameters
    mode: str = field(default="random parameters", init=False)

    def summary(self) -> dict[str, str]:
        return {
            "Qubits": str(self.num_qubits),
            "Parameters in a circuit": f"{self.num_parameters:,}",
            **super().summary(),
            **self.gradient_variance.summary(),
            **self.fisher_information.summary(),
            **self.inert_parameters.summary(),
        }


def sampled_ansatz(head: HeadCircuit) -> QuantumCircuit:
    """Return the part of a head that is sampled, which is the same however the head was made."""
    if head.source.nonunitary:
        return trainable_part(head.source.circuit, head.body_inputs)
    # Between re-uploaded layers, an encoding's fixed gates act whatever the features are.
    return trainable_part(head.body, head.body_inputs) if head.layers[1:] else head.ansatz


def diagnose_circuit(
    circuit: QuantumCircuit | HeadCircuit,
    *,
    subsystem: Iterable[int] | None = None,
    num_samples: int = 5000,
    num_bins: int = 75,
    seed: int = 0,
) -> AnsatzDiagnosis:
    """Return all diagnostics over random parameters, as the single functions give them.

    Args:
        circuit: Any unitary circuit, or a layer's ``definition``. Of a definition the ansatz is
            sampled, and the inert parameters are those of the whole head, encoding included.
        subsystem: The qubits whose entropy is taken. By default, the first half.
        num_samples: How many pairs of states are drawn. Gradients are taken at up to 1,000 points.
        num_bins: Bins of the fidelities' histogram.
        seed: Fixes the parameters drawn.
    """
    ansatz = circuit
    if isinstance(circuit, HeadCircuit):
        circuit.check_pure("A diagnosis of the states")
        ansatz = sampled_ansatz(circuit)
    ensemble = Ensemble(ansatz, seed)
    chosen = checked_subsystem(subsystem, ensemble.num_qubits)
    num_samples, num_bins = sample_count(num_samples), bin_count(num_bins)
    # This needs the most memory, so if it is refused, that happens before the long part.
    fisher = fisher_information(ansatz, seed=seed)
    samples = ensemble.evaluate(
        lambda *pair: measure_pairs(map(ensemble.states, pair), chosen, ensemble.qubits),
        num_samples,
        draws=2,
    )
    return AnsatzDiagnosis(
        **vars(StateFigures.of(samples, ensemble.num_qubits, chosen, num_bins)),
        num_qubits=ensemble.num_qubits,
        num_parameters=len(ensemble.parameters),
        gradient_variance=gradient_variance(ansatz, None, min(num_samples, MAX_GRADIENTS), seed),
        fisher_information=fisher,
        inert_parameters=inert_parameters(circuit, seed=seed),
    )
