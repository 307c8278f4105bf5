"""Probabilities of measurement outcomes, as the outputs of a head."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qphead.arguments import whole_number

MAX_PROBABILITY_QUBITS = 24


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The measured qubits of one circuit, and the output to which each outcome's probability adds.

    Attributes:
        qubits: Bit k of an outcome is ``qubits[k]``.
        outputs: Shape ``(2**len(qubits),)``.
        size: The number of outputs. One that no outcome has is always 0.
    """

    qubits: tuple[int, ...]
    outputs: NDArray[np.int64]
    size: int

    def coefficients(self) -> np.ndarray:
        """Return ``(terms, size)``: what the mean of each product of Zs adds to each output.

        Term t is the product over the ``qubits[k]`` for which bit k of t is set.
        """
        members = self.outputs == np.arange(self.size)[:, None]
        return walsh_hadamard(members / len(self.outputs)).T


@dataclass(frozen=True)
class Probabilities:
    """The probabilities of measuring in the computational basis, to pass as ``observables``.

    Args:
        qubits: The measured qubits; all by default. Bit k of an outcome is ``qubits[k]``.
        interpret: Maps an outcome, an ``int``, to the index of the output that it adds to, as in
            ``SamplerQNN``. By default each outcome has its own output.
        size: The number of outputs; by default, the largest index plus one.
    """

    qubits: Sequence[int] | None = None
    interpret: Callable[[int], int] | None = None
    size: int | None = None

    def __post_init__(self) -> None:
        if self.qubits is not None:
            object.__setattr__(self, "qubits", _distinct(self.qubits))
        if self.interpret is not None and not callable(self.interpret):
            raise ValueError(
                f"interpret must be a function from an outcome to an index, not {self.interpret!r}."
            )
        if self.size is not None:
            size = whole_number("size", self.size, most=2**MAX_PROBABILITY_QUBITS)
            object.__setattr__(self, "size", size)

    def outcomes(self, num_qubits: int) -> Outcomes:
        """Return the table of outcomes for a circuit of this width."""
        qubits = tuple(range(num_qubits) if self.qubits is None else self.qubits)
        for qubit in qubits:
            whole_number("A measured qubit", qubit, least=0, most=num_qubits - 1)
        check_measured(len(qubits), MAX_PROBABILITY_QUBITS, "A layer")
        count = 2 ** len(qubits)
        if self.interpret is None:
            if self.size not in (None, count):
                raise ValueError(
                    f"{len(qubits)} qubits have {count} outcomes, but size is {self.size}. "
                    "Leave size out, or give interpret, which maps each outcome to an output."
                )
            return Outcomes(qubits, np.arange(count, dtype=np.int64), count)
        most = (self.size or 2**MAX_PROBABILITY_QUBITS) - 1
        indices = [self.interpret(outcome) for outcome in range(count)]
        for outcome, index in enumerate(indices):
            if not (isinstance(index, int | np.integer | np.bool_) and 0 <= index <= most):
                whole_number(f"interpret({outcome})", index, least=0, most=most)
        outputs = np.array(indices, dtype=np.int64)
        return Outcomes(qubits, outputs, self.size or int(outputs.max()) + 1)


def walsh_hadamard(values: np.ndarray) -> np.ndarray:
    """Map the probabilities of m bits, on the last axis, to the mean of each of their parities."""
    for bit in range(values.shape[-1].bit_length() - 1):
        low, high = np.moveaxis(values.reshape(-1, 2, 2**bit), 1, 0)
        values = np.stack([low + high, low - high], axis=1).reshape(values.shape)
    return values


def span(masks: Iterable[int]) -> list[int]:
    """Return the XOR of each subset of ``masks``. Bit k of an index selects mask k."""
    products = [0]
    for mask in masks:
        products += [each ^ mask for each in products]
    return products


def check_measured(count: int, most: int, subject: str) -> None:
    if count > most:
        raise ValueError(
            f"{subject} gives the probabilities of at most {most} qubits, but {count} are "
            "measured. Choose some with Probabilities(qubits=[...])."
        )


def _distinct(qubits: object) -> tuple[int, ...]:
    if isinstance(qubits, Iterable) and not isinstance(qubits, set | frozenset):
        listed = tuple(whole_number("A measured qubit", each, least=0) for each in qubits)
        if listed and len(set(listed)) == len(listed):
            return listed
    raise ValueError(f"qubits must be a list of different qubits, such as [0, 2], not {qubits!r}.")
