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
from qphead.diagnostics.report.subjects import Subject
from qphead.diagnostics.results import Result
from qphead.diagnostics.standard_gates import without_idle_qubits
from qphead.layer import QuantumLayer

# QPredSGG's batch size.
BATCH_SIZE = 128


@dataclass(frozen=True)
class Cost(Result):
    """The costs of one subject. What it lacks, or what was left out, is ``None``.

    Attributes:
        circuit: The gates of one head: the encoding and the ansatz.
        device: That circuit, or a bare one, compiled for a device if one was named.
        forward: All heads on the exact backend; for a bare circuit, a batch of parameters.
    """

    title = "Cost"

    ansatz: GateCounts | None
    circuit: GateCounts | None
    head_parameters: ParameterCounts | None
    model_parameters: ParameterCounts | None
    device: DeviceCost | None
    forward: Profile | None

    def summary(self) -> dict[str, str]:
        rows = self.model_parameters.summary() if self.model_parameters else {}
        if self.head_parameters:
            rows["Parameters in the head"] = f"{self.head_parameters.total:,}"
        for part, counts in (("ansatz", self.ansatz), ("encoded", self.circuit)):
            if counts:
                rows |= {f"{name}, {part}": text for name, text in counts.summary().items()}
        for found in filter(None, (self.device, self.forward)):
            rows |= found.summary()
        return rows


def cost_of(subject: Subject, device: BackendV2 | None, seed: int, timed: bool) -> Cost:
    """Count and time a subject. Gates are counted only in a unitary circuit."""
    layer, unitary = subject.layer, not subject.nonunitary
    return Cost(
        ansatz=gate_counts(subject.ansatz) if unitary else None,
        circuit=gate_counts(layer.circuit) if unitary and layer and layer.in_features else None,
        head_parameters=subject.head_parameters,
        model_parameters=subject.model_parameters,
        device=device_cost(subject.whole, device, seed) if unitary and device else None,
        forward=_forward(subject, seed) if timed else None,
    )


def _forward(subject: Subject, seed: int) -> Profile:
    layer = subject.layer
    if layer is None:
        active = without_idle_qubits(subject.ansatz)
        layer = QuantumLayer.from_circuit(active, input_params=active.parameters, seed=seed)
    generator = torch.Generator().manual_seed(seed)
    return profile_forward(layer, torch.rand(BATCH_SIZE, layer.in_features, generator=generator))
