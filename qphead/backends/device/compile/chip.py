"""A device's calibration, as a graph of qubits and couplers and as targets for parts of it."""

import math
from collections.abc import Iterator, Sequence

import networkx as nx
from qiskit import QuantumCircuit
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.transpiler import InstructionProperties, Target

_OPERATIONS = {
    name: operation
    for name, operation in get_standard_gate_name_mapping().items()
    if operation.num_qubits in (1, 2) and name not in ("id", "reset")
}
# The gates that take one pulse, on current and on older devices.
_PULSES = ("sx", "u2")
# IBM reports a gate that does not work with this error.
DEAD = 1.0


def chip_graph(target: Target) -> nx.Graph:
    """Return the qubits, with ``readout`` and ``pulse`` errors, and couplers, with ``error``.

    Broken qubits and couplers get error 1, and so do those whose error rate is missing while
    others of their kind have one. A target without a coupling map gives no couplers.
    """
    graph = nx.Graph()
    graph.add_nodes_from(range(target.num_qubits))
    for kind, rates in _error_rates(target).items():
        missing = DEAD if any(rate is not None for _, rate in rates) else 0.0
        if kind != "coupler":
            nx.set_node_attributes(graph, DEAD if rates else 0.0, kind)
        for qubits, rate in rates:
            error = missing if rate is None else rate
            if kind == "coupler":
                known = graph.get_edge_data(*qubits, {"error": DEAD})["error"]
                graph.add_edge(*qubits, error=min(error, known))
            else:
                graph.nodes[qubits[0]][kind] = error
    return graph


def check_calibrated(target: Target, name: str) -> None:
    """Refuse a real device that reports no readout, pulse or coupler errors, and looks perfect."""
    for kind, rates in _error_rates(target).items():
        if rates and all(rate is None for _, rate in rates):
            raise ValueError(
                f"Choosing qubits needs the device's calibration, but {name} reports no error "
                f"rates for any {kind} now. Nothing was sent. Try later, or use another device."
            )


def _error_rates(target: Target) -> dict[str, list[tuple[tuple[int, ...], float | None]]]:
    """Return the qubits of each readout, pulse and coupler, with its error rate if it has one."""
    found: dict[str, list] = {"readout": [], "pulse": [], "coupler": []}
    for name, qubits, properties in _entries(target):
        if qubits and (len(qubits) == 2 or name in ("measure", *_PULSES)):
            kind = "coupler" if len(qubits) == 2 else "readout" if name == "measure" else "pulse"
            rate = getattr(properties, "error", None)
            found[kind].append((qubits, None if rate is None or math.isnan(rate) else rate))
    return found


def restricted(target: Target, qubits: Sequence[int]) -> Target:
    """Return the target of ``qubits`` alone, renumbered from 0, without its dead gates."""
    wires = {qubit: wire for wire, qubit in enumerate(qubits)}
    found: dict[str, dict[tuple[int, ...] | None, InstructionProperties | None]] = {}
    for name, used, properties in _entries(target):
        if used is None:
            found[name] = {None: None}
        elif all(qubit in wires for qubit in used) and _error(properties) < DEAD:
            found.setdefault(name, {})[tuple(wires[qubit] for qubit in used)] = properties
    part = Target(
        num_qubits=len(qubits),
        dt=target.dt,
        qubit_properties=target.qubit_properties and [target.qubit_properties[q] for q in qubits],
        **vars(target.timing_constraints()),
    )
    for name, entries in found.items():
        part.add_instruction(_OPERATIONS[name], entries)
    return part


def placed_operations(circuit: QuantumCircuit) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield the name of each instruction, and the numbers of its qubits."""
    for each in circuit.data:
        yield each.name, tuple(circuit.find_bit(qubit).index for qubit in each.qubits)


def check_supported(circuit: QuantumCircuit, qubits: Sequence[int], target: Target) -> None:
    """Raise unless the device has a working gate for all of ``circuit``, placed on ``qubits``.

    The Runtime's Sampler does not check this, so a job would fail only after its wait.
    """
    for name, wires in set(placed_operations(circuit)):
        used = tuple(qubits[wire] for wire in wires)
        if not target.instruction_supported(name, used) or _error(target[name].get(used)) >= DEAD:
            raise ValueError(
                f"The circuit has {name!r} on qubits {used}, which the device cannot run now. "
                "Nothing was sent. To compile again, call with_backend again (after refresh(), for "
                "a backend object), and submit to a new folder."
            )


def duration(circuit: QuantumCircuit, qubits: Sequence[int], target: Target) -> float:
    """Return the seconds that ``circuit`` takes on ``qubits``; unknown gates take none."""
    clocks = [0.0] * circuit.num_qubits
    for name, wires in placed_operations(circuit):
        properties = target[name].get(tuple(qubits[wire] for wire in wires))
        end = max(clocks[wire] for wire in wires) + (getattr(properties, "duration", 0) or 0)
        for wire in wires:
            clocks[wire] = end
    return max(clocks)


def _entries(
    target: Target,
) -> Iterator[tuple[str, tuple[int, ...] | None, InstructionProperties | None]]:
    for name in sorted(_OPERATIONS.keys() & target.operation_names):
        for qubits, properties in target[name].items():
            yield name, qubits, properties


def _error(properties: InstructionProperties | None) -> float:
    return getattr(properties, "error", 0.0) or 0.0
