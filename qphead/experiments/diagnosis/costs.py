"""What a subject costs in parameters, gates and time."""

from dataclasses import dataclass

import torch
from qiskit.providers import BackendV2

from qphead.diagnostics.measures.cost import (
    GateCounts,
    ParameterCounts,
    Profile,
    gate_counts,
    profile_forward,
)
from qphead.diagnostics.measures.device_cost import DeviceCost, device_cost
from qphead.diagnostics.results import Result
from qphead.diagnostics.standard_gates import without_idle_qubits
from qphead.experiments.diagnosis.subjects import Subject
from qphead.layer import QuantumLayer

# QPredSGG's batch size.
BATCH_SIZE = 128


@dataclass(frozen=True)
class Cost(Result):
    """The costs of one subject. What a circuit file lacks is ``None``.

    Attributes:
        circuit: The gates of one head: the encoding and the ansatz.
        device: That circuit, or a file's, compiled for a device if one was named.
        forward: All heads on the exact backend; for a file without inputs, a batch of parameters.
    """

    title = "Cost"

    ansatz: GateCounts
    circuit: GateCounts | None
    head_parameters: ParameterCounts | None
    model_parameters: ParameterCounts | None
    device: DeviceCost | None
    forward: Profile

    def summary(self) -> dict[str, str]:
        rows: dict[str, str] = {}
        if self.model_parameters and self.head_parameters:
            rows |= self.model_parameters.summary()
            rows["Parameters in the head"] = f"{self.head_parameters.total:,}"
        for part, counts in (("ansatz", self.ansatz), ("encoded", self.circuit)):
            if counts:
                rows |= {f"{name}, {part}": text for name, text in counts.summary().items()}
        return rows | (self.device.summary() if self.device else {}) | self.forward.summary()


def cost_of(subject: Subject, device: BackendV2 | None, seed: int) -> Cost:
    """Count and time a subject."""
    layer = subject.layer
    if layer is None:
        active = without_idle_qubits(subject.ansatz)
        layer = QuantumLayer.from_circuit(active, input_params=active.parameters, seed=seed)
    generator = torch.Generator().manual_seed(seed)
    inputs = torch.rand(BATCH_SIZE, layer.in_features, generator=generator)
    return Cost(
        ansatz=gate_counts(subject.ansatz),
        circuit=gate_counts(layer.circuit) if subject.layer else None,
        head_parameters=subject.head_parameters,
        model_parameters=subject.model_parameters,
        device=device and device_cost(subject.layer or subject.ansatz, device, seed),
        forward=profile_forward(layer, inputs),
    )
