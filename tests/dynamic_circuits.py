"""Seeded circuits with resets, measurements, conditions and channels, and a slow reference."""

from collections import defaultdict

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Clbit, ParameterVector
from qiskit.circuit import library as gates
from qiskit.quantum_info import DensityMatrix, Kraus, random_quantum_channel, random_unitary

X, W = ParameterVector("x", 2), ParameterVector("w", 3)


def add_gate(circuit, rng):
    angle = [X[0], W[0], W[1], W[2], X[1] * W[0], 2 * X[1] + 0.3][rng.integers(6)]
    options = [
        *(gate(angle) for gate in (gates.RXGate, gates.RYGate, gates.RZGate, gates.PhaseGate)),
        *(gate(angle) for gate in (gates.RZZGate, gates.CPhaseGate, gates.RXXGate)),
        *(gates.HGate(), gates.SXGate(), gates.CXGate(), gates.SwapGate(), gates.CCXGate()),
        gates.UGate(angle, W[1], 0.4),
        gates.UnitaryGate(random_unitary(4, seed=rng)),
    ]
    options = [each for each in options if each.num_qubits <= circuit.num_qubits]
    gate = options[rng.integers(len(options))]
    circuit.append(gate, rng.permutation(circuit.num_qubits)[: gate.num_qubits].tolist())


def channel(rng, width):
    return Kraus(random_quantum_channel(2**width, rank=2, seed=rng))


def add_step(circuit, rng, kinds, depth=0):
    kind, qubit = rng.choice(kinds), int(rng.integers(circuit.num_qubits))
    if kind == "reset":
        circuit.reset(qubit)
    elif kind == "measure":
        circuit.measure(qubit, int(rng.integers(2)))
    elif kind == "channel":
        on = rng.permutation(circuit.num_qubits)[: rng.integers(1, 3)].tolist()
        circuit.append(channel(rng, len(on)), on)
    elif kind == "if" and depth < 2:
        on_bit = circuit.clbits[rng.integers(2)], int(rng.integers(2))
        on_register = circuit.cregs[0], int(rng.integers(4))
        with circuit.if_test([on_bit, on_register][rng.integers(2)]) as otherwise:
            add_step(circuit, rng, kinds, depth + 1)
            add_gate(circuit, rng)
        if rng.random() < 0.5:
            with otherwise:
                add_step(circuit, rng, kinds, depth + 1)
    else:
        add_gate(circuit, rng)


def dynamic_circuit(rng, width, steps, kinds=("gate", "reset", "measure", "if")):
    """Return a circuit over all of X and W, whose measurements are all followed by a gate."""
    circuit = QuantumCircuit(width, 2)
    for qubit in range(width):
        circuit.u(X[qubit % 2] + 1, W[qubit % 3], 0, qubit)
    circuit.rxx(W[2] + X[1] + W[1], 0, width - 1) if width > 1 else circuit.rx(sum(W) + X[1], 0)
    if "if" in kinds:
        circuit.measure([0, width - 1], [0, 1])
    for _ in range(steps):
        add_step(circuit, rng, kinds)
    circuit.ry(0.3, circuit.qubits)
    return circuit


def final_state(circuit, start=None):
    """Return the density matrix, by following every result of every measurement."""
    start = DensityMatrix.from_int(0, 2**circuit.num_qubits) if start is None else start
    branches = _run(circuit, range(circuit.num_qubits), range(circuit.num_clbits), {0: start.data})
    return DensityMatrix(sum(branches.values()))


def _run(circuit, wires, bits, branches):
    for each in circuit.data:
        on = [wires[circuit.find_bit(qubit).index] for qubit in each.qubits]
        own = [bits[circuit.find_bit(bit).index] for bit in each.clbits]
        after = defaultdict(int)
        for memory, data in branches.items():
            state = DensityMatrix(data)
            if each.name == "measure":
                for value in (0, 1):
                    projected = state.evolve(np.diag([1 - value, value]), on).data
                    after[memory & ~(1 << own[0]) | value << own[0]] += projected
            elif each.name == "if_else":
                target, value = each.operation.condition
                tested = [target] if isinstance(target, Clbit) else target
                places = [bits[circuit.find_bit(bit).index] for bit in tested]
                fails = sum((memory >> place & 1) << k for k, place in enumerate(places)) != value
                blocks = [*each.operation.blocks, QuantumCircuit()]
                for key, part in _run(blocks[fails], on, own, {memory: data}).items():
                    after[key] += part
            else:
                after[memory] += state.evolve(each.operation, on).data
        branches = after
    return branches


def bound(circuit, layer, row, head=0):
    """Return the circuit with one row of one head's features and that head's weights."""
    weights = layer.weight.detach().view(layer.num_heads, -1)[head].tolist()
    parameters = (*layer.definition.input_params, *layer.definition.weight_params)
    values = dict(zip(parameters, [*map(float, row), *weights], strict=True))
    return circuit.assign_parameters(values, strict=False)
