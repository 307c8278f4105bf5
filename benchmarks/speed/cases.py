"""The circuits and sizes that are timed."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import efficient_su2, real_amplitudes, zz_feature_map

from qphead import QuantumLayer

TEMPLATES = ("amplitude+sel", "amplitude+bel", "angle+sel", "angle+bel")
OWN_CIRCUITS = ("zz+real_amplitudes", "ry+efficient_su2", "re-uploading")


@dataclass(frozen=True)
class Case:
    """One cell of the table. The templates have four heads, and a user's own circuit has one."""

    circuit: str
    num_qubits: int
    num_layers: int
    batch: int

    def __str__(self) -> str:
        return f"{self.circuit} {self.num_qubits}x{self.num_layers} b{self.batch}"

    @property
    def num_heads(self) -> int:
        return 4 if self.circuit in TEMPLATES else 1

    @property
    def loads_amplitudes(self) -> bool:
        return self.circuit.startswith("amplitude")

    def layer(self) -> QuantumLayer:
        n, layers = self.num_qubits, self.num_layers
        if self.circuit in TEMPLATES:
            encoding, ansatz = self.circuit.split("+")
            return QuantumLayer(n, layers, self.num_heads, encoding, ansatz)
        x, circuit = ParameterVector("x", n), QuantumCircuit(n)
        if self.circuit == "zz+real_amplitudes":
            circuit = zz_feature_map(n)
            inputs = list(circuit.parameters)
            return QuantumLayer.from_circuit(
                circuit.compose(real_amplitudes(n, reps=layers)), inputs
            )
        if self.circuit == "ry+efficient_su2":
            for qubit in range(n):
                circuit.ry(x[qubit], qubit)
            return QuantumLayer.from_circuit(circuit.compose(efficient_su2(n, reps=layers)), x)
        weights = iter(ParameterVector("θ", 2 * n * layers))
        for _ in range(layers):
            for qubit in range(n):
                circuit.rx(x[qubit], qubit)
                circuit.ry(next(weights), qubit)
                circuit.rz(next(weights), qubit)
            for qubit in range(n):
                circuit.cz(qubit, (qubit + 1) % n)
        return QuantumLayer.from_circuit(circuit, x)

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return inputs ``(batch, heads, f)``, weights ``(heads, w)`` and an output gradient."""
        n, layers, heads = self.num_qubits, self.num_layers, self.num_heads
        rotations = {
            "sel": 3 * layers,
            "bel": layers,
            "real_amplitudes": layers + 1,
            "efficient_su2": 2 * layers + 2,
            "re-uploading": 2 * layers,
        }[self.circuit.split("+")[-1]]
        rng = np.random.default_rng(0)
        inputs = rng.uniform(-1, 1, (self.batch, heads, 2**n if self.loads_amplitudes else n))
        weights = rng.uniform(0, 2 * math.pi, (heads, rotations * n))
        direction = rng.uniform(-1, 1, (self.batch, heads, n))
        return inputs.astype("f"), weights.astype("f"), direction.astype("f")

    def spell(self, gate: Any, x: Any, weights: Any) -> None:
        """Call ``gate(name, qubits, *angles)`` for each gate after any amplitude preparation.

        This is written apart from ``layer``, so that agreement with the peers means something.
        """
        n, qubits = self.num_qubits, range(self.num_qubits)
        following = iter(weights)
        encoding, _, ansatz = self.circuit.rpartition("+")
        if encoding == "zz":
            for _ in range(2):
                for q in qubits:
                    gate("h", [q])
                    gate("rz", [q], 2 * x[q])
                for a, b in itertools.combinations(qubits, 2):
                    gate("rzz", [a, b], 2 * (math.pi - x[a]) * (math.pi - x[b]))
        elif encoding in ("angle", "ry"):
            for q in qubits:
                gate("rx" if encoding == "angle" else "ry", [q], x[q])
        for layer in range(self.num_layers):
            if ansatz in ("sel", "bel"):
                name, count, reach = ("rot", 3, layer % (n - 1) + 1)
                if ansatz == "bel":
                    name, count, reach = "rx", 1, 1
                for q in qubits:
                    gate(name, [q], *itertools.islice(following, count))
                for q in qubits:
                    gate("cx", [q, (q + reach) % n])
            elif ansatz == "re-uploading":
                for q in qubits:
                    gate("rx", [q], x[q])
                    gate("ry", [q], next(following))
                    gate("rz", [q], next(following))
                for q in qubits:
                    gate("cz", [q, (q + 1) % n])
        if ansatz in ("real_amplitudes", "efficient_su2"):
            for layer in range(self.num_layers + 1):
                for q in reversed(range(n - 1 if layer else 0)):
                    gate("cx", [q, q + 1])
                for name in ("ry",) if ansatz == "real_amplitudes" else ("ry", "rz"):
                    for q in qubits:
                        gate(name, [q], next(following))


CASES = [
    *(
        Case(circuit, num_qubits, num_layers, batch)
        for num_qubits, num_layers in ((4, 2), (8, 4), (12, 4))
        for batch in (1, 128, 4096)
        for circuit in TEMPLATES
        if num_qubits <= 8 or batch <= 128
    ),
    *(Case(circuit, num_qubits, 3, 128) for circuit in OWN_CIRCUITS for num_qubits in (4, 6, 10)),
]
