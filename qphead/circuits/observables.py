"""What a head measures, and the commuting groups in which it is measured."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_
from typing import Any, TypeAlias

import numpy as np
from qiskit import QuantumCircuit
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Operator, Pauli, PauliList, SparseObservable, SparsePauliOp
from scipy.sparse import issparse

from qphead.arguments import choice, whole_number
from qphead.circuits.probabilities import Outcomes, Probabilities, check_measured, span
from qphead.circuits.rewrite.qubits import set_bits

_Observable: TypeAlias = (
    SparsePauliOp | SparseObservable | Pauli | Mapping[str, float] | str | Operator | np.ndarray
)
ObservablesLike: TypeAlias = _Observable | Iterable[_Observable] | Probabilities

MAX_PARITY_QUBITS = 16
# The most Pauli terms into which probabilities are expanded.
MAX_EXPANDED_TERMS = 4**8
# A matrix is measured term by term. Any matrix on six qubits has few enough.
MAX_MATRIX_QUBITS, MAX_MATRIX_TERMS = 10, 4**6


@dataclass(frozen=True)
class MeasurementGroup:
    """Pauli terms that commute qubit by qubit, so that one circuit measures them all.

    Term t adds ``coefficients[t]`` times the mean parity (±1) of the qubits in ``masks[t]`` to
    output ``outputs[t]``. Bit q of a mask is qubit q, and ``basis[q]`` is its "X", "Y" or "Z".
    """

    basis: str
    masks: tuple[int, ...]
    outputs: tuple[int, ...]
    coefficients: tuple[float, ...]

    @classmethod
    def of_z(cls, masks: Sequence[int], num_qubits: int) -> "MeasurementGroup":
        """Return the group with an output for each of these products of Zs."""
        count = len(masks)
        return cls("Z" * num_qubits, tuple(masks), tuple(range(count)), (1.0,) * count)

    def terms(self) -> list[tuple[str, list[int], int, float]]:
        """Return the Pauli letters, qubits, output and coefficient of each term."""
        rows = zip(map(set_bits, self.masks), self.outputs, self.coefficients, strict=True)
        return [("".join(self.basis[q] for q in on), on, output, c) for on, output, c in rows]

    def qubits(self) -> list[int]:
        """Return the qubits that some term measures."""
        return set_bits(reduce(or_, self.masks, 0))

    def rotation(self) -> QuantumCircuit:
        """Return the circuit after which a Z measurement measures ``basis``."""
        circuit = QuantumCircuit(len(self.basis))
        for qubit, letter in enumerate(self.basis):
            if letter == "Y":
                circuit.sdg(qubit)
            if letter != "Z":
                circuit.h(qubit)
        return circuit


class Observables:
    """The outputs of one head.

    Args:
        observables: ``"z"`` is Z on each qubit, qubit 0 first. ``"parities"`` is every product
            of Zs: output k is the product over the qubits whose bits are set in k + 1.
            ``"probabilities"`` is ``Probabilities()``. Otherwise, one Hermitian operator for each
            output: a ``SparsePauliOp``, a Pauli label or a matrix.
        num_qubits: The width of the circuit.

    Attributes:
        probabilities: The outcomes, if the outputs are probabilities.
    """

    probabilities: Outcomes | None = None

    def __init__(self, observables: ObservablesLike | Outcomes, num_qubits: int) -> None:
        self.num_qubits = num_qubits
        given: object = observables
        if isinstance(observables, str) and is_name(observables):
            given = choice("observables", observables, _NAMED)(num_qubits)
        if isinstance(given, Probabilities):
            given = given.outcomes(num_qubits)
        if isinstance(given, Outcomes):
            self.probabilities, self.count = given, given.size
        elif isinstance(given, MeasurementGroup):
            self.groups, self.count = [given], len(given.masks)
        else:
            operators = [_hermitian(each, num_qubits) for each in _listed(given)]
            self.groups, self.count = _commuting_groups(operators), len(operators)

    def __len__(self) -> int:
        return self.count

    def check_measured(self, most: int, subject: str) -> None:
        """Refuse the probabilities of over ``most`` qubits, which is the limit of ``subject``."""
        if self.probabilities is not None:
            check_measured(len(self.probabilities.qubits), most, subject)
            whole_number(f"{subject} needs fewer outputs: size", self.count, most=2**most)

    @cached_property
    def groups(self) -> list[MeasurementGroup]:
        """The Pauli terms. Probabilities are expanded into them only when this is read."""
        assert self.probabilities is not None
        return [_expanded(self.probabilities, self.num_qubits)]

    @cached_property
    def operators(self) -> list[SparsePauliOp]:
        """One operator for each output."""
        terms: dict[int, list[tuple[str, list[int], float]]] = defaultdict(list)
        for group in self.groups:
            for letters, qubits, output, value in group.terms():
                terms[output].append((letters, qubits, value))
        return [SparsePauliOp.from_sparse_list(terms[k], self.num_qubits) for k in range(len(self))]


def is_name(observables: object) -> bool:
    """Whether this is a name such as "z", and not a Pauli label. On one qubit, "Z" is both."""
    if not isinstance(observables, str):
        return False
    return observables == "Z" or not re.fullmatch("[+-]?[IXYZ]+", observables)


def _single_qubits(num_qubits: int) -> MeasurementGroup:
    return MeasurementGroup.of_z([1 << qubit for qubit in range(num_qubits)], num_qubits)


def _parities(num_qubits: int) -> MeasurementGroup:
    whole_number('With observables="parities", num_qubits', num_qubits, most=MAX_PARITY_QUBITS)
    return MeasurementGroup.of_z(range(1, 2**num_qubits), num_qubits)


_NAMED: dict[str, Callable[[int], MeasurementGroup | Probabilities]] = {
    "z": _single_qubits,
    "parities": _parities,
    "probabilities": lambda _: Probabilities(),
}


def _expanded(outcomes: Outcomes, num_qubits: int) -> MeasurementGroup:
    """Write each output's projector as a sum of products of Z."""
    count = len(outcomes.outputs)
    if count * outcomes.size > MAX_EXPANDED_TERMS:
        raise ValueError(
            f"This needs the outputs as Pauli operators of at most {MAX_EXPANDED_TERMS:,} terms, "
            f"but {outcomes.size:,} probabilities of {len(outcomes.qubits)} qubits have up to "
            f"{count * outcomes.size:,}. Choose fewer with Probabilities(qubits=[...])."
        )
    table, masks = outcomes.coefficients().T, span(1 << qubit for qubit in outcomes.qubits)
    # The identity stays, so that an output which is always 0 has a term too.
    outputs, terms = np.nonzero((table != 0) | (np.arange(count) == 0))
    values = tuple(table[outputs, terms].tolist())
    return MeasurementGroup(
        "Z" * num_qubits, tuple(masks[term] for term in terms), tuple(outputs.tolist()), values
    )


def _listed(observables: Any) -> list[_Observable]:
    # These iterate too, but over the terms or factors of one operator.
    single = isinstance(observables, SparsePauliOp | SparseObservable | Pauli | Mapping | str)
    if single or _is_matrix(observables) or not isinstance(observables, Iterable | PauliList):
        return [observables]
    if isinstance(observables, set | frozenset):
        raise ValueError("observables is a set, which gives the outputs no order. Give a list.")
    if not (given := list(observables)):
        raise ValueError('observables is empty. Give at least one, or "z".')
    return given


def _is_matrix(observable: object) -> bool:
    if isinstance(observable, np.ndarray):
        return observable.ndim == 2 and observable.dtype.kind in "biufc"
    return isinstance(observable, Operator) or issparse(observable)


def _from_matrix(matrix: Any, num_qubits: int) -> SparsePauliOp:
    """Write a Hermitian matrix, in which qubit 0 is an index's lowest bit, as Pauli terms."""
    whole_number("With a matrix as an observable, num_qubits", num_qubits, most=MAX_MATRIX_QUBITS)
    if matrix.shape != (2**num_qubits,) * 2:
        raise ValueError(
            f"The circuit has {num_qubits} qubits, so a matrix observable needs shape "
            f"{(2**num_qubits,) * 2}, but it has {matrix.shape}."
        )
    matrix = (matrix.toarray() if issparse(matrix) else matrix).astype(complex)
    size = np.abs(matrix).max()
    if not (np.isfinite(size) and np.abs(matrix - matrix.conj().T).max() <= 1e-6 * size):
        raise ValueError(
            "A matrix observable must be finite and Hermitian, but this one is not. "
            "The Hermitian part of m is (m + m.conj().T) / 2."
        )
    if not size:
        return SparsePauliOp("I" * num_qubits, 0)
    # Terms that are only rounding errors would each cost a measurement.
    scaled = (matrix + matrix.conj().T) / (2 * size)
    terms = SparsePauliOp.from_operator(Operator(scaled), atol=1e-15, rtol=1e-15)
    if len(terms) > MAX_MATRIX_TERMS:
        raise ValueError(
            f"A matrix observable may have at most {MAX_MATRIX_TERMS:,} Pauli terms, but this one "
            f"has {len(terms):,}. End the circuit with a UnitaryGate into its eigenbasis, and "
            'weight the outputs of observables="probabilities" by its eigenvalues.'
        )
    return SparsePauliOp(terms.paulis, size * terms.coeffs.real)


def _hermitian(observable: _Observable, num_qubits: int) -> SparsePauliOp:
    if _is_matrix(observable):
        matrix = observable if issparse(observable) else np.asarray(observable)
        observable = _from_matrix(matrix, num_qubits)
    elif isinstance(observable, Probabilities):
        raise ValueError("Probabilities cannot be in a list. Pass one alone as observables.")
    try:
        if isinstance(observable, Mapping):
            observable = SparsePauliOp(list(observable), list(observable.values()))
        elif isinstance(observable, SparseObservable):
            observable = SparsePauliOp.from_sparse_observable(observable)
        operator = SparsePauliOp(observable).simplify(atol=0, rtol=0)
        coefficients = operator.coeffs.astype(complex)
    except (QiskitError, TypeError, ValueError) as error:
        raise ValueError(
            "An observable must be a SparsePauliOp with numeric coefficients, a Pauli label, or a "
            f"matrix as a NumPy array or an Operator, not {observable!r}."
        ) from error
    if operator.num_qubits != num_qubits:
        raise ValueError(
            f"The circuit has {num_qubits} qubits, but the observable "
            f"{operator.paulis[0].to_label()} has {operator.num_qubits}."
        )
    size = np.abs(coefficients).max()
    if not np.isfinite(size) or np.abs(coefficients.imag).max() > 1e-7 * size:
        raise ValueError(f"An observable needs real, finite coefficients, unlike {operator!r}.")
    return operator


def _commuting_groups(operators: Sequence[SparsePauliOp]) -> list[MeasurementGroup]:
    """Put each term, the widest first, into the first group that agrees on its qubits."""
    terms = [
        (dict(zip(qubits, letters, strict=True)), output, float(np.real(value)))
        for output, operator in enumerate(operators)
        for letters, qubits, value in operator.to_sparse_list()
    ]
    groups: list[tuple[dict[int, str], list[tuple[int, int, float]]]] = []
    for letters, output, value in sorted(terms, key=lambda term: -len(term[0])):
        for group in groups:
            if all(group[0].get(qubit, letter) == letter for qubit, letter in letters.items()):
                break
        else:
            groups.append(group := ({}, []))
        group[0].update(letters)
        group[1].append((sum(1 << int(qubit) for qubit in letters), output, value))
    return [
        MeasurementGroup(
            "".join(basis.get(qubit, "Z") for qubit in range(operators[0].num_qubits)),
            *zip(*sorted(members, key=lambda member: member[1]), strict=True),
        )
        for basis, members in groups
    ]
