"""Routes take no more two-qubit gates than Qiskit's, and give the head's values."""

import warnings

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import (
    PermutationGate,
    QFTGate,
    efficient_su2,
    real_amplitudes,
    zz_feature_map,
)
from qiskit.quantum_info import Statevector
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeNighthawk

from qphead import QuantumLayer
from qphead.backends.device.compile.chip import check_supported, placed_operations
from qphead.backends.device.compile.placement import place
from qphead.backends.device.compile.swaps import gate_count, without_swaps
from qphead.backends.device.compile.verification import check_compiled
from qphead.backends.device.compile.workload import build_experiment
from qphead.backends.gate_level import gate_level_head


@pytest.fixture(scope="module")
def targets():
    with warnings.catch_warnings(action="ignore"):  # Nighthawk's error rates are not typical.
        return {"heavy-hex": FakeFez().target, "square": FakeNighthawk().target}


def joined(encoding, ansatz, target=None):
    circuit = encoding.compose(ansatz)
    if target:
        circuit = transpile(circuit, target=target, seed_transpiler=0)
    return QuantumLayer.from_circuit(circuit, encoding.parameters)


def between_rotations(*gates, width):
    circuit, inputs = QuantumCircuit(width), ParameterVector("x", width)
    for qubit, angle in enumerate(inputs):
        circuit.ry(angle, qubit)
    for gate, qubits in gates:
        circuit.append(gate, qubits)
    circuit.compose(real_amplitudes(width, reps=0), inplace=True)
    return QuantumLayer.from_circuit(
        circuit, inputs, observables=["Z" * width, "XZ".rjust(width, "I")]
    )


def controlled():
    circuit = QuantumCircuit(5)
    circuit.mcx([0, 1, 2, 3], 4)
    return circuit.to_gate(), [6, 0, 2, 3, 1]


HEADS = {
    "angle": lambda _: QuantumLayer(6, 3, encoding="angle"),
    "full": lambda _: joined(zz_feature_map(5), real_amplitudes(5, "full")),
    "ring": lambda _: joined(zz_feature_map(8, entanglement="circular"), efficient_su2(8)),
    "transpiled": lambda target: joined(zz_feature_map(4), real_amplitudes(4), target),
    "swaps": lambda _: between_rotations(
        (QFTGate(4), range(4)), (PermutationGate([2, 4, 0, 1, 3]), range(5)), width=5
    ),
    "controls": lambda _: between_rotations(controlled(), width=7),
}


def checked_gates(head, target):
    """Return the two-qubit gates of each setting, once its tiles and values have been checked."""
    gate_head, placements = gate_level_head(head), place(head, target, "chip", 0)
    ladder = any(gate_head.has_ladder(each.setting) for each in placements)
    angles = np.zeros((200, gate_head.num_angles + ladder * gate_head.num_ladder_angles))
    experiments = [build_experiment(each, target, angles, False, False) for each in placements]
    check_compiled(head, experiments)
    for each in experiments:
        assert len(set().union(*each.data.tiles)) == np.size(each.data.tiles)
        for circuit, tile in zip(each.data.circuits, each.data.tiles, strict=True):
            check_supported(circuit, tile, target)
    return [each.data.circuits[0].num_nonlocal_gates() for each in experiments]


@pytest.mark.parametrize(
    ("lattice", "name"), [*(("heavy-hex", name) for name in HEADS), ("square", "full")]
)
def test_no_head_takes_more_gates_than_at_level_3(targets, lattice, name):
    target = targets[lattice]
    head = HEADS[name](target).definition
    measured = head.circuit.measure_all(inplace=False)
    plain = transpile(measured, target=target, optimization_level=3, seed_transpiler=123)
    assert max(checked_gates(head, target)) <= plain.num_nonlocal_gates()


@pytest.mark.parametrize(
    ("lattice", "num_qubits", "most"),
    [
        ("heavy-hex", 5, 27),
        ("heavy-hex", 6, 47),
        ("heavy-hex", 7, 82),
        ("heavy-hex", 8, 150),
        ("square", 4, 13),
        ("square", 8, 134),
    ],
)
def test_the_gates_of_an_amplitude_head(targets, lattice, num_qubits, most):
    assert checked_gates(QuantumLayer(num_qubits).definition, targets[lattice])[0] <= most


def test_qubits_that_no_gate_joins_still_get_a_connected_tile(targets):
    stars = QuantumCircuit(8)
    stars.cx([0, 0, 0, 4, 4, 4], [1, 2, 3, 5, 6, 7])
    head = between_rotations((stars.to_gate(), range(8)), width=8).definition
    target = targets["heavy-hex"]
    assert checked_gates(head, target)[0] == 6
    chip = nx.Graph(list(target["cz"]))
    assert all(nx.is_connected(chip.subgraph(t)) for t in place(head, target, "chip", 0)[0].tiles)


@given(st.integers(0, 2**32))
def test_merged_swaps_give_the_same_state(seed):
    rng, circuit = np.random.default_rng(seed), QuantumCircuit(4)
    for name in rng.choice(["u", "u", "cx", "cz", "swap", "swap"], 14):
        qubits = rng.permutation(4).tolist()
        getattr(circuit, name)(*[*rng.uniform(0, 6, 3), qubits[0]] if name == "u" else qubits[:2])
    assert Statevector(without_swaps(circuit)).equiv(Statevector(circuit))


def test_a_swap_after_a_gate_on_its_qubits_adds_one_gate():
    circuit = QuantumCircuit(3)
    circuit.cz([0, 1], [1, 2])
    circuit.rx(ParameterVector("a", 1)[0], [1, 2])
    circuit.swap([1, 0], [2, 1])
    counted = gate_count(each for each in placed_operations(circuit) if len(each[1]) == 2)
    assert without_swaps(circuit).num_nonlocal_gates() == counted == 2 + 1 + 3
