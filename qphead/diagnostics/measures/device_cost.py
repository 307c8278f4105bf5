"""What a circuit costs once it is compiled for a device."""

from dataclasses import dataclass

import torch
from qiskit import QuantumCircuit, transpile
from qiskit.providers import BackendV2

from qphead import backends
from qphead.circuits import unitary_part
from qphead.circuits.rewrite.definitions import expanded
from qphead.diagnostics.measures.cost import GateCounts, gate_counts
from qphead.diagnostics.results import Result
from qphead.layer import QuantumLayer


@dataclass(frozen=True)
class DeviceCost(Result):
    """One circuit in a device's own gates, routed on its couplers.

    Attributes:
        transpiled: The whole circuit after Qiskit's transpiler, at optimisation level 3.
        planned_depth: For a layer, the depth of the shorter circuit that the device backend runs
            for one head, with its measurements.
        planned_two_qubit_gates: The two-qubit gates of that circuit.
    """

    title = "Gates on a device"

    backend: str
    transpiled: GateCounts
    planned_depth: int | None = None
    planned_two_qubit_gates: int | None = None

    def summary(self) -> dict[str, str]:
        rows = {f"{name}, transpiled": text for name, text in self.transpiled.summary().items()}
        if self.planned_depth is not None:
            rows["Depth, as run"] = f"{self.planned_depth:,}"
            rows["Two-qubit gates, as run"] = f"{self.planned_two_qubit_gates:,}"
        return {"Device": self.backend} | rows


def simulated_device(backend: str | BackendV2) -> BackendV2:
    """Return the simulated device of this name. A real one is refused, and nobody is contacted."""
    # IBM's client takes seconds to import.
    from qphead.backends.device.executors.lookup import connect, is_simulated

    device = backend if isinstance(backend, BackendV2) else str(backend).strip().lower()
    if not is_simulated(device):
        raise ValueError(
            f"Gates are counted on a simulated device, such as 'fake_fez', not on {backend!r}. "
            "For a real one, use `qphead hardware plan`."
        )
    return connect(device).backend


def device_cost(
    circuit: QuantumCircuit | QuantumLayer, backend: str | BackendV2 = "fake_fez", seed: int = 0
) -> DeviceCost:
    """Count the gates of a circuit, or of one head of a layer, compiled for a simulated device.

    The parameters stay free, so the counts hold for any values. ``seed`` fixes the routing.
    """
    device = simulated_device(backend)
    whole = circuit.circuit if isinstance(circuit, QuantumLayer) else unitary_part(circuit)
    if whole.num_qubits > device.num_qubits:
        raise ValueError(
            f"The circuit has {whole.num_qubits} qubits, but {device.name} has "
            f"{device.num_qubits}. Choose a larger device, such as 'fake_fez'."
        )
    routed = transpile(
        expanded(whole), target=device.target, optimization_level=3, seed_transpiler=seed
    )
    if not isinstance(circuit, QuantumLayer):
        return DeviceCost(device.name, gate_counts(routed))
    plan = backends.plan(circuit.with_backend(device), torch.ones(circuit.in_features))
    return DeviceCost(device.name, gate_counts(routed), plan.depth, plan.two_qubit_gates_per_head)
