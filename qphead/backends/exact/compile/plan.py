"""A compiled circuit, which both executors run. Bit q of a mask or an index is qubit q."""

from dataclasses import dataclass
from typing import NamedTuple

from qphead.backends.exact.compile.angles import INPUTS, Angle, Formula, Sources
from qphead.backends.exact.compile.operations import Fixed, Flip
from qphead.circuits.probabilities import Outcomes
from qphead.circuits.rewrite.qubits import set_bits


@dataclass(frozen=True)
class Rotations:
    """RY(angle) on each of some qubits."""

    angles: dict[int, Angle]


@dataclass(frozen=True)
class Diagonal:
    """The product of exp(−i · angle / 2 · Z⊗…⊗Z) over some masks."""

    angles: dict[int, Angle]


@dataclass(frozen=True)
class Permutation:
    """X and CX gates, in order."""

    flips: tuple[Flip, ...]


Step = Rotations | Diagonal | Permutation | Fixed


class PauliTerm(NamedTuple):
    """``coefficient`` times a Pauli string, as a part of output ``output``.

    The string has X on the qubits that are only in ``x``, Z on those only in ``z``, and Y on both.
    """

    x: int
    z: int
    coefficient: float
    output: int

    @property
    def imaginary(self) -> bool:
        """Whether the term sums the imaginary parts of ψ*(i ⊕ x) ψ(i), and not the real parts."""
        return (self.x & self.z).bit_count() % 2 == 1

    @property
    def factor(self) -> float:
        """What those parts are multiplied by, besides (−1)^|z ∧ i|."""
        return self.coefficient * (-1) ** (((self.x & self.z).bit_count() + 1) // 2)


class Amplitudes(NamedTuple):
    """A start from ``size`` inputs, padded with zeros and normalised.

    Attributes:
        qubits: The qubit of each bit of an input's index, lowest first.
    """

    size: int
    qubits: tuple[int, ...]


@dataclass(frozen=True)
class SimulationPlan:
    """The steps that simulate a circuit. ``print`` lists them.

    Attributes:
        sources: The inputs, the weights and the formulas of them that the angles read.
        amplitudes: The start, if it is not |0…0⟩.
        terms: The expectation values that are measured, if any.
        outcomes: The probabilities that are measured, if any. Else the result is the state.
        num_outputs: The expectation values, probabilities or amplitudes of one head.
    """

    num_qubits: int
    sources: Sources
    amplitudes: Amplitudes | None
    steps: tuple[Step, ...]
    terms: tuple[PauliTerm, ...]
    outcomes: Outcomes | None
    num_outputs: int

    @property
    def gives_states(self) -> bool:
        return not self.terms and self.outcomes is None

    @property
    def num_inputs(self) -> int:
        return self.amplitudes.size if self.amplitudes else self.sources.sizes[INPUTS]

    def __str__(self) -> str:
        start = "the normalised inputs" if self.amplitudes else "|0…0⟩"
        lines = [("start", f"{start} on {self.num_qubits} qubits")]
        lines += [("formula", each) for f in self.sources.formulas() for each in self._calls(f)]
        lines += map(self._line, self.steps)
        lines += [
            (f"output {output}", f"+= {coefficient:g} · ⟨{pauli_text(x, z)}⟩")
            for x, z, coefficient, output in self.terms
        ]
        if self.outcomes:
            lines.append(("outputs", f"the probabilities of qubits {list(self.outcomes.qubits)}"))
        return "\n".join(f"{name:<12}{text}" for name, text in lines)

    def _calls(self, formula: Formula) -> list[str]:
        return [
            f"f{formula.source}[{k}] = {formula.name}({', '.join(map(self.sources.text, call))})"
            for k, call in enumerate(formula.calls)
        ]

    def _line(self, step: Step) -> tuple[str, str]:
        text = self.sources.text
        match step:
            case Rotations(angles):
                parts = [f"RY({text(angle)}) on {qubit}" for qubit, angle in angles.items()]
            case Diagonal(angles):
                parts = [
                    f"{pauli_text(0, mask)} by {text(angle)}" for mask, angle in angles.items()
                ]
            case Permutation(flips):
                parts = [f"{'C' * (len(each.qubits) - 1)}X{list(each.qubits)}" for each in flips]
            case Fixed(qubits):
                return "matrix", f"on {list(qubits)}"
        return type(step).__name__.lower(), "; ".join(parts)


def pauli_text(x: int, z: int) -> str:
    """Write the Pauli string with these masks, such as "X0 Z3"."""
    return " ".join(f"{' XZY'[x >> q & 1 | (z >> q & 1) << 1]}{q}" for q in set_bits(x | z)) or "I"
