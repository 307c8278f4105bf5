"""A noisy training step against PennyLane's default.mixed: ``python -m benchmarks.noise``.

The circuit is RX on each qubit, then two layers of U on each qubit and a ring of CNOTs. Amplitude
damping follows each one-qubit gate, and depolarising noise on both qubits follows each CNOT. A step
is the forward pass and the gradients of inputs and weights, in float64 on both sides. Each
measurement runs in a fresh process, whose peak memory includes its imports.
"""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from benchmarks.processes import in_fresh_process, peak_bytes

LAYERS, DAMPING, DEPOLARISING = 2, 0.02, 0.01
TOLERANCE = 1e-9


class Case(NamedTuple):
    qubits: int
    batch: int
    reupload: bool = False
    compared: bool = True


# PennyLane keeps a state of 256 MB for each gate at 10 qubits, so it is left out there.
CASES = [
    Case(4, 16),
    Case(4, 128),
    Case(4, 16, reupload=True),
    Case(8, 16),
    Case(8, 16, reupload=True),
    Case(10, 16, compared=False),
    Case(10, 16, reupload=True, compared=False),
]

Model = Callable[[Tensor, Tensor], Tensor]


def ours(case: Case) -> Model:
    from qiskit import QuantumCircuit
    from qiskit.circuit import ParameterVector
    from qiskit_aer.noise import NoiseModel, amplitude_damping_error, depolarizing_error

    from qphead import QuantumLayer

    n = case.qubits
    x, w = ParameterVector("x", n), ParameterVector("w", LAYERS * n * 3)
    circuit, weights = QuantumCircuit(n), iter(w)
    for layer in range(LAYERS):
        for qubit in range(n):
            if case.reupload or not layer:
                circuit.rx(x[qubit], qubit)
            circuit.u(next(weights), next(weights), next(weights), qubit)
        circuit.cx(range(n), [*range(1, n), 0])
    model, error = NoiseModel(), depolarizing_error(4 / 3 * DEPOLARISING, 1)
    model.add_all_qubit_quantum_error(amplitude_damping_error(DAMPING), ["rx", "u"])
    model.add_all_qubit_quantum_error(error.tensor(error), "cx")
    noisy = QuantumLayer.from_circuit(circuit, x).double().with_backend("exact", noise_model=model)
    return lambda x, w: torch.func.functional_call(noisy, {"weight": w.flatten()}, x)


def pennylane(case: Case) -> Model:
    import pennylane as qml

    n = case.qubits

    @qml.qnode(qml.device("default.mixed", wires=n), interface="torch", diff_method="backprop")
    def circuit(x: Tensor, w: Tensor) -> list:
        for layer in range(LAYERS):
            for qubit in range(n):
                if case.reupload or not layer:
                    qml.RX(x[:, qubit], qubit)
                    qml.AmplitudeDamping(DAMPING, qubit)
                qml.U3(*w[layer, qubit], qubit)
                qml.AmplitudeDamping(DAMPING, qubit)
            for qubit in range(n):
                qml.CNOT([qubit, (qubit + 1) % n])
                qml.DepolarizingChannel(DEPOLARISING, qubit)
                qml.DepolarizingChannel(DEPOLARISING, (qubit + 1) % n)
        return [qml.expval(qml.Z(qubit)) for qubit in range(n)]

    return lambda x, w: torch.stack(circuit(x, w), dim=1)


def measure(build: Callable[[Case], Model], case: Case) -> tuple[float, float, np.ndarray]:
    """Return the median milliseconds of a step, the peak megabytes, and outputs and gradients."""
    model, rng = build(case), np.random.default_rng(0)
    x, w = (
        torch.from_numpy(rng.uniform(-3, 3, shape)).requires_grad_()
        for shape in ((case.batch, case.qubits), (LAYERS, case.qubits, 3))
    )
    times: list[float] = []
    # The first step is a warm-up, unless it takes so long that warming up does not matter.
    while sum(times[1:]) < 1 and sum(times) < 4:
        start = time.perf_counter()
        outputs = model(x, w)
        gradients = torch.autograd.grad(outputs.square().sum(), [x, w])
        times.append(time.perf_counter() - start)
    values = torch.cat([each.flatten() for each in (outputs.detach(), *gradients)])
    return 1e3 * statistics.median(times[1:] or times), peak_bytes() / 2**20, values.numpy()


def main() -> None:
    print(
        "| Qubits | Batch | Re-uploading | qphead (ms) | PennyLane (ms) | Speed-up "
        "| qphead peak (MB) | PennyLane peak (MB) | Largest difference |"
    )
    print("| ---: " * 9 + "|")
    for case in CASES:
        own, own_peak, values = in_fresh_process(measure, ours, case)
        cells = [f"{own:,.2f}", "", "", f"{own_peak:,.0f}", "", ""]
        if case.compared:
            other, other_peak, expected = in_fresh_process(measure, pennylane, case)
            difference = np.abs(values - expected).max()
            if not difference < TOLERANCE:
                raise SystemExit(f"The outputs or gradients of {case} differ by {difference:.1e}.")
            cells[1:3] = f"{other:,.1f}", f"{other / own:,.0f}×"
            cells[4:] = f"{other_peak:,.0f}", f"{difference:.0e}"
        row = [str(case.qubits), str(case.batch), "yes" if case.reupload else "no", *cells]
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
