"""The circuits and sizes that are timed, in no library's terms."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

TEMPLATES = ("amplitude+sel", "amplitude+bel", "angle+sel", "angle+bel")
OWN_CIRCUITS = ("zz+real_amplitudes", "ry+efficient_su2", "re-uploading")

Gate = Callable[..., object]


@dataclass(frozen=True)
class Case:
    """One row of the table."""

    circuit: str
    num_qubits: int
    num_layers: int
    batch: int
    num_heads: int = 1

    def __str__(self) -> str:
        size = f"{self.num_qubits}x{self.num_layers} b{self.batch} h{self.num_heads}"
        return f"{self.circuit} {size}"

    @property
    def encoding(self) -> str:
        return self.circuit.rpartition("+")[0]

    @property
    def ansatz(self) -> str:
        return self.circuit.rpartition("+")[2]

    @property
    def loads_amplitudes(self) -> bool:
        return self.encoding == "amplitude"

    @property
    def is_molecule(self) -> bool:
        """A molecule has no inputs, its energy is the one output, and it runs in float64."""
        return self.encoding == "H₂O"

    @property
    def num_features(self) -> int:
        if self.is_molecule:
            return 0
        return 2**self.num_qubits if self.loads_amplitudes else self.num_qubits

    @property
    def num_weights(self) -> int:
        used = itertools.count()
        self.spell(lambda *_: None, [0] * self.num_qubits, used)
        return next(used)

    @property
    def num_gates(self) -> int:
        """The gates of one head, where a rotation by three angles is one."""
        gates: list[object] = []
        self.spell(lambda *gate: gates.append(gate), [0] * self.num_qubits, itertools.repeat(0))
        return len(gates)

    @property
    def work(self) -> int:
        """The amplitudes of all samples and heads, times the gates."""
        return self.batch * self.num_heads * self.num_gates << self.num_qubits

    def spell(self, gate: Gate, x: Any, weights: Iterable[Any]) -> None:
        """Call ``gate(name, qubits, *angles)`` for each gate after any amplitude preparation.

        This is written apart from our Qiskit circuits, so that agreement means something.
        """
        qubits, following = range(self.num_qubits), iter(weights)
        if self.encoding == "zz":
            for _ in range(2):
                for q in qubits:
                    gate("h", [q])
                    gate("rz", [q], 2 * x[q])
                for a, b in itertools.combinations(qubits, 2):
                    gate("rzz", [a, b], 2 * (math.pi - x[a]) * (math.pi - x[b]))
        elif self.encoding in ("angle", "ry"):
            for q in qubits:
                gate("rx" if self.encoding == "angle" else "ry", [q], x[q])
        ends_in_rotations = self.ansatz in ("real_amplitudes", "efficient_su2")
        for layer in range(self.num_layers + ends_in_rotations):
            self._spell_layer(gate, x, following, layer)

    def _spell_layer(self, gate: Gate, x: Any, following: Iterator[Any], layer: int) -> None:
        n, qubits = self.num_qubits, range(self.num_qubits)

        def rotate(name: str, angles: int = 1) -> None:
            for q in qubits:
                gate(name, [q], *itertools.islice(following, angles))

        def ring(name: str, reach: int = 1, angles: int = 0) -> None:
            for q in qubits:
                gate(name, [q, (q + reach) % n], *itertools.islice(following, angles))

        match self.ansatz:
            case "sel":
                rotate("rot", angles=3)
                ring("cx", reach=layer % (n - 1) + 1)
            case "bel":
                rotate("rx")
                ring("cx")
            case "re-uploading":
                for q in qubits:
                    gate("rx", [q], x[q])
                    gate("ry", [q], next(following))
                    gate("rz", [q], next(following))
                ring("cz")
            case "all-to-all":
                for pair in itertools.combinations(qubits, 2):
                    gate("rzz", list(pair), next(following))
                rotate("rx")
            case "controlled":
                rotate("ry")
                ring("cry" if layer % 2 else "crx", angles=1)
            case "real_amplitudes" | "efficient_su2":
                for q in reversed(range(n - 1 if layer else 0)):
                    gate("cx", [q, q + 1])
                rotate("ry")
                if self.ansatz == "efficient_su2":
                    rotate("rz")


TEMPLATE_CASES = [
    Case(circuit, num_qubits, num_layers, batch, num_heads=4)
    for num_qubits, num_layers in ((4, 2), (8, 4), (12, 4))
    for batch in (1, 128, 4096)
    for circuit in TEMPLATES
    if num_qubits <= 8 or batch <= 128
]
WIDE_CASES = [Case("angle+sel", n, 4, batch) for n, batch in ((16, 16), (20, 1), (24, 1))]
MOLECULE = Case("H₂O+efficient_su2", 14, 3, 1)
CASES = [
    *TEMPLATE_CASES,
    *(Case(circuit, num_qubits, 3, 128) for circuit in OWN_CIRCUITS for num_qubits in (4, 6, 10)),
    # Deep circuits, other couplings, and sizes that fill no vector.
    Case("angle+sel", 6, 40, 32),
    Case("ry+all-to-all", 7, 3, 100),
    Case("ry+all-to-all", 13, 2, 3),
    Case("ry+controlled", 5, 4, 1000),
    Case("ry+controlled", 11, 2, 37),
    Case("amplitude+sel", 5, 3, 37, num_heads=3),
    Case("angle+bel", 7, 3, 1000, num_heads=3),
    Case("re-uploading", 13, 3, 37),
    *WIDE_CASES,
    MOLECULE,
]
