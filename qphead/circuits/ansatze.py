"""Ansätze: the trainable circuits that follow an encoding, and where their layers end.

In the built-in ones, qubit q is PennyLane's wire q, and the weights have PennyLane's order.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qphead.arguments import choice, whole_number

AnsatzLike: TypeAlias = str | QuantumCircuit | Callable[..., QuantumCircuit]

MAX_QUBITS = 1_000
MAX_QUBIT_LAYERS = 20_000
DEFAULT_LAYERS = 2


def basic_entangler_layers(
    num_qubits: int, num_layers: int, insert_barriers: bool = False
) -> QuantumCircuit:
    """Return BEL: in each layer, RX on every qubit, then a ring of CNOTs q → q + 1.

    On two qubits the ring is one CNOT. The parameters are ordered (layer, qubit).
    ``insert_barriers`` puts a barrier between layers.
    """
    circuit, weights = _blank("bel", num_qubits, num_layers, rotations=1)
    for layer in range(num_layers):
        if layer and insert_barriers:
            circuit.barrier()
        for qubit in range(num_qubits):
            circuit.rx(weights[layer * num_qubits + qubit], qubit)
        for qubit in range(num_qubits if num_qubits > 2 else num_qubits - 1):
            circuit.cx(qubit, (qubit + 1) % num_qubits)
    return circuit


def strongly_entangling_layers(
    num_qubits: int, num_layers: int, insert_barriers: bool = False
) -> QuantumCircuit:
    """Return SEL: in layer l, RZ, RY and RZ on every qubit, then CNOTs q → q + r.

    The range is r = l mod (n − 1) + 1. The parameters are ordered (layer, qubit, rotation).
    ``insert_barriers`` puts a barrier between layers.
    """
    circuit, weights = _blank("sel", num_qubits, num_layers, rotations=3)
    for layer in range(num_layers):
        if layer and insert_barriers:
            circuit.barrier()
        for qubit in range(num_qubits):
            first = 3 * (layer * num_qubits + qubit)
            circuit.rz(weights[first], qubit)
            circuit.ry(weights[first + 1], qubit)
            circuit.rz(weights[first + 2], qubit)
        for qubit in range(num_qubits if num_qubits > 1 else 0):
            circuit.cx(qubit, (qubit + layer % (num_qubits - 1) + 1) % num_qubits)
    return circuit


def _blank(
    name: str, num_qubits: int, num_layers: int, rotations: int
) -> tuple[QuantumCircuit, ParameterVector]:
    num_qubits = whole_number("num_qubits", num_qubits, most=MAX_QUBITS)
    num_layers = whole_number("num_layers", num_layers, most=MAX_QUBIT_LAYERS // num_qubits)
    weights = ParameterVector("θ", num_layers * num_qubits * rotations)
    return QuantumCircuit(num_qubits, name=name), weights


# Add a function here, and its name works wherever "sel" does.
ANSATZE: dict[str, Callable[..., QuantumCircuit]] = {
    "bel": basic_entangler_layers,
    "sel": strongly_entangling_layers,
}


def build_ansatz(
    ansatz: AnsatzLike, num_qubits: int, num_layers: int | None = None
) -> tuple[QuantumCircuit, int | None]:
    """Return the circuit of ``ansatz``, and its number of layers if that is known.

    A function gets ``num_qubits`` first. It gets the number of layers as ``num_layers`` or ``reps``
    (Qiskit's name) if it has such an argument, and otherwise second. If it has an argument
    ``insert_barriers``, that is set, so that the circuit shows where its layers end.
    """
    given = choice("ansatz", ansatz, ANSATZE) if isinstance(ansatz, str) else ansatz
    if num_layers is not None:
        num_layers = whole_number("num_layers", num_layers)
    if callable(given):
        given, num_layers = _call(given, num_qubits, num_layers)
    if not isinstance(given, QuantumCircuit):
        raise TypeError(
            f"ansatz must be one of {', '.join(map(repr, ANSATZE))}, a QuantumCircuit, or a "
            f"function (num_qubits, num_layers) that returns one, but it gave {given!r}."
        )
    return given, num_layers


def _call(function: Callable[..., Any], num_qubits: int, num_layers: int | None) -> tuple[Any, int]:
    signature = inspect.signature(function)
    known = signature.parameters
    name = next((each for each in ("num_layers", "reps") if each in known), "")
    fixed = function.keywords.get(name) if isinstance(function, partial) else None
    if fixed and num_layers and fixed != num_layers:
        raise ValueError(
            f"num_layers is {num_layers}, but the ansatz fixes {name}={fixed}. Give only one."
        )
    count = num_layers or fixed or DEFAULT_LAYERS
    arguments, keywords = ([num_qubits], {name: count}) if name else ([num_qubits, count], {})
    if "insert_barriers" in known:
        keywords["insert_barriers"] = True
    try:
        bound = signature.bind(*arguments, **keywords)
        last = known[name or list(bound.arguments)[:2][-1]]
        if last.default not in (last.empty, None) and type(last.default) is not int:
            raise TypeError(f"{last.name} is not a number of layers")
    except TypeError as error:
        raise TypeError(
            f"An ansatz function must take (num_qubits, num_layers), but this one takes "
            f"({', '.join(known)}): {error}. Wrap it in a lambda, or pass the circuit it returns."
        ) from None
    return function(*arguments, **keywords), count


def split_layers(ansatz: QuantumCircuit, num_layers: int | None = None) -> list[QuantumCircuit]:
    """Cut an ansatz into layers at the barriers that span all its qubits.

    Qiskit's ``insert_barriers=True`` also puts a barrier inside each layer. So, unless the
    barriers already give ``num_layers`` parts, a part of only multi-qubit gates stays with the
    rotations before it, and a final part of only rotations stays with the last layer.

    Raises:
        ValueError: If that does not give ``num_layers`` layers or, without one, at least two.
    """
    parts: list[list[Any]] = [[]]
    for each in ansatz.data:
        if each.name == "barrier" and len(each.qubits) == ansatz.num_qubits:
            parts.append([])
        elif not each.is_directive() and each.name != "measure":
            parts[-1].append(each)
    layers = parts = [part for part in parts if part]
    if len(parts) != num_layers:
        layers = []
        for part in parts:
            if layers and _only_rotations(layers[-1]) and all(len(g.qubits) > 1 for g in part):
                part = layers.pop() + part
            layers.append(part)
        is_extra = len(layers) == num_layers + 1 if num_layers else len(layers) < len(parts)
        if is_extra and len(layers) > 1 and _only_rotations(layers[-1]):
            layers[-2:] = [layers[-2] + layers[-1]]
    if (len(layers) != num_layers) if num_layers else (len(parts) < 2):
        needed = f"num_layers is {num_layers}" if num_layers else "Re-uploading needs the layers"
        raise ValueError(
            f"{needed}, but the barriers of the ansatz mark {len(layers)}. Call circuit.barrier() "
            "between its layers, or build it with insert_barriers=True. A circuit is never "
            "repeated, and needs neither barriers nor num_layers unless it is re-uploaded."
        )
    circuits = [QuantumCircuit.from_instructions(each, qubits=ansatz.qubits) for each in layers]
    circuits[0].global_phase = ansatz.global_phase
    return circuits


def _only_rotations(gates: list[Any]) -> bool:
    return all(len(gate.qubits) < 2 for gate in gates)
