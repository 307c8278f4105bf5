"""What a circuit's outputs tell of it, where its state is mixed or too wide to simulate."""

from dataclasses import dataclass, field

import torch
from qiskit import QuantumCircuit
from qiskit.quantum_info import SparsePauliOp
from torch import Tensor

from qphead.backends import ExactBackend
from qphead.circuits import HeadCircuit
from qphead.circuits.rewrite.qubits import light_cones
from qphead.diagnostics.ansatz import MAX_GRADIENTS, AnsatzDiagnosis
from qphead.diagnostics.measures.gradients import (
    GradientVariance,
    InertParameters,
    summarise_gradients,
)
from qphead.diagnostics.random_states import chunk_rows, finite, sampled
from qphead.diagnostics.results import Result


@dataclass(frozen=True)
class OutputDiagnosis(Result):
    """The fields of an `AnsatzDiagnosis`, with ``None`` for each that could not be measured."""

    title = AnsatzDiagnosis.title

    num_qubits: int
    num_parameters: int
    gradient_variance: GradientVariance | None
    inert_parameters: InertParameters | None
    expressibility: None = None
    entropy: None = None
    meyer_wallach: None = None
    fisher_information: None = None
    mode: str = field(default="random parameters", init=False)

    def summary(self) -> dict[str, str]:
        rows = {
            "Qubits": str(self.num_qubits),
            "Parameters in a circuit": f"{self.num_parameters:,}",
        }
        for found in filter(None, (self.gradient_variance, self.inert_parameters)):
            rows |= found.summary()
        return rows


def output_gradient_variance(
    circuit: QuantumCircuit, num_samples: int, seed: int, max_qubits: int
) -> GradientVariance:
    """Return what `gradient_variance` does, from the light cone of Z₀ or from a density matrix.

    Raises:
        MemoryError: If that takes more amplitudes than a state of ``max_qubits`` has.
    """
    head = HeadCircuit.from_circuit(circuit, circuit.parameters, (), "z")
    operator = head.observables.operators[0]
    if head.source.has_channels or head.has_many_ancillas:
        width = 2 * len(head.source.qubits)
        needed = f"its density matrix is as large as a state of {width} qubits"
    else:
        width = next(light_cones(head.body, [[0]], 0)).circuit.num_qubits
        needed = f"the light cone of qubit 0 has {width} qubits"
    if width > max_qubits:
        raise MemoryError(f"{needed}, over the limit of {max_qubits} (max_qubits, --max-qubits)")
    # Observables are given on the circuit's own qubits, which a layout may have reordered.
    first = [("Z", [head.source.qubits[0]], 1.0)]
    measured = [SparsePauliOp.from_sparse_list(first, circuit.num_qubits)]
    head = HeadCircuit.from_circuit(circuit, circuit.parameters, (), measured)
    runner, count = ExactBackend().runner(head, 1, None), circuit.num_parameters

    @torch.inference_mode(False)
    @torch.enable_grad()
    def gradients(values: Tensor) -> Tensor:
        values = values.clone().requires_grad_()
        outputs = runner(values[None], values.new_zeros(1, 0))
        return finite(torch.autograd.grad(outputs.sum(), values)[0])

    rows = chunk_rows(width, count)
    samples = sampled(gradients, count, min(num_samples, MAX_GRADIENTS), rows, seed)
    return summarise_gradients(samples, operator, circuit.parameters)
