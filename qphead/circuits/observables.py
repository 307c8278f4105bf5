"""What a head measures, and the commuting groups in which it is measured."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from qiskit import QuantumCircuit
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Pauli, SparseObservable, SparsePauliOp

from qphead.arguments import choice, whole_number
from qphead.circuits.rewrite.qubits import set_bits

_Observable: TypeAlias = SparsePauliOp | SparseObservable | Pauli | Mapping[str, float] | str
ObservablesLike: TypeAlias = _Observable | Iterable[_Observable]

MAX_PARITY_QUBITS = 16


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

    def terms(self) -> list[tuple[str, list[int], int, float]]:
        """Return the Pauli letters, qubits, output and coefficient of each term."""
        rows = zip(map(set_bits, self.masks), self.outputs, self.coefficients, strict=True)
        return [("".join(self.basis[q] for q in on), on, output, c) for on, output, c in rows]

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
            of Zs: output k is the product over the qubits whose bits are set in k + 1. Otherwise,
            one Hermitian ``SparsePauliOp`` for each output.
        num_qubits: The width of the circuit.
    """

    def __init__(self, observables: ObservablesLike, num_qubits: int) -> None:
        self.num_qubits = num_qubits
        if isinstance(observables, str):
            masks = tuple(choice("observables", observables, _NAMED)(num_qubits))
            self.count = len(masks)
            outputs, ones = tuple(range(self.count)), (1.0,) * self.count
            self.groups = [MeasurementGroup("Z" * num_qubits, masks, outputs, ones)]
        else:
            given = _listed(observables)
            self.count = len(given)
            self.groups = _commuting_groups([_hermitian(each, num_qubits) for each in given])

    def __len__(self) -> int:
        return self.count

    @cached_property
    def operators(self) -> list[SparsePauliOp]:
        """One operator for each output."""
        terms: list[list[tuple[str, list[int], float]]] = [[] for _ in range(self.count)]
        for group in self.groups:
            for letters, qubits, output, value in group.terms():
                terms[output].append((letters, qubits, value))
        return [SparsePauliOp.from_sparse_list(each, self.num_qubits) for each in terms]


def _single_qubits(num_qubits: int) -> Sequence[int]:
    return [1 << qubit for qubit in range(num_qubits)]


def _parities(num_qubits: int) -> Sequence[int]:
    whole_number('With observables="parities", num_qubits', num_qubits, most=MAX_PARITY_QUBITS)
    return range(1, 2**num_qubits)


_NAMED = {"z": _single_qubits, "parities": _parities}


def _listed(observables: ObservablesLike) -> list[_Observable]:
    # These iterate too, but over the terms or factors of one operator.
    single = isinstance(observables, SparsePauliOp | SparseObservable | Pauli | Mapping)
    if single or not isinstance(observables, Iterable):
        return [observables]
    if isinstance(observables, set | frozenset):
        raise ValueError("observables is a set, which gives the outputs no order. Give a list.")
    if not (given := list(observables)):
        raise ValueError('observables is empty. Give at least one, or "z".')
    return given


def _hermitian(observable: _Observable, num_qubits: int) -> SparsePauliOp:
    try:
        if isinstance(observable, Mapping):
            observable = SparsePauliOp(list(observable), list(observable.values()))
        elif isinstance(observable, SparseObservable):
            observable = SparsePauliOp.from_sparse_observable(observable)
        operator = SparsePauliOp(observable).simplify(atol=0, rtol=0)
        coefficients = operator.coeffs.astype(complex)
    except (QiskitError, TypeError, ValueError) as error:
        raise ValueError(
            f"An observable must be a SparsePauliOp with numeric coefficients, not {observable!r}."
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
