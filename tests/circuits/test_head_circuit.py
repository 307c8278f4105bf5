"""A user's own encoding and ansatz, against circuits that are joined by hand."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit.circuit import library as gates
from qiskit.quantum_info import Operator, Pauli, Statevector
from torch.testing import assert_close

from qphead import BottleneckHead, FrozenCircuitHead, QPHead, QuantumLayer, UnentangledHead
from qphead.backends import trained_circuits
from qphead.backends.device.compile.verification import check_compiled
from qphead.backends.device.submission import dispatcher_of
from qphead.backends.gate_level import gate_level_head
from qphead.backends.protocols import layer_rows
from qphead.circuits import ANSATZE, ENCODINGS, AmplitudeEncoding, AngleEncoding, Encoding
from qphead.diagnostics import diagnose_circuit, diagnose_layer, meyer_wallach, sweep
from tests.references import as_function, statevector_outputs, with_gradients


class Products(Encoding):
    """Takes one feature more than it has qubits, and makes new parameters at each reading."""

    def __init__(self, num_qubits):
        self.num_qubits, self.num_features = num_qubits, num_qubits + 1

    @property
    def circuit(self):
        circuit = QuantumCircuit(self.num_qubits)
        for qubit, angle in enumerate(ParameterVector("θ", self.num_qubits)):
            circuit.ry(angle, qubit)
        circuit.cx(0, 1)
        return circuit

    def angles(self, features):
        return 2 * features[..., 1:].sin() * features[..., :-1]


class Squared(AmplitudeEncoding):
    def angles(self, features):
        return super().angles(features**2)


def ladder(num_qubits, depth, name="w", barriers=True):
    """Layer k has k + 1 rounds of rotations, so the layers differ in length."""
    circuit = QuantumCircuit(num_qubits)
    weights = iter(ParameterVector(name, (num_qubits + 1) * depth**2))
    for layer in range(depth):
        for qubit in list(range(num_qubits)) * (layer + 1):
            circuit.ry(next(weights), qubit)
        circuit.crx(next(weights), 0, 1)
        if barriers:
            circuit.barrier()
    return circuit


def by_hand(encoding, ansatz, starts, features, weights):
    """Return each qubit's ⟨Z⟩, with the encoding before the gates whose places are ``starts``."""
    encoded = encoding.circuit.assign_parameters(encoding.angles(features).tolist())
    circuit = QuantumCircuit(ansatz.num_qubits)
    bound = ansatz.assign_parameters(weights.tolist())
    for place, gate in enumerate(each for each in bound if each.name != "barrier"):
        if place in starts:
            circuit.compose(encoded, inplace=True)
        circuit.append(gate.operation, [bound.find_bit(qubit).index for qubit in gate.qubits])
    state = Statevector(circuit)
    values = [state.expectation_value(Pauli("Z"), [q]).real for q in range(ansatz.num_qubits)]
    return torch.tensor(values, dtype=torch.float64)


def features_for(layer, rows=3):
    return torch.from_numpy(np.random.default_rng(0).uniform(-1, 1, (rows, layer.in_features)))


@pytest.mark.parametrize("reupload", [False, True])
@pytest.mark.parametrize("encoding", [Products(3), Squared(3), AngleEncoding(3)])
@pytest.mark.parametrize(
    ("ansatz", "expected", "second_layer"),
    [
        (ladder, ladder(3, 2), 4),
        (ladder(3, 2, "x"), ladder(3, 2), 4),
        (gates.real_amplitudes, gates.real_amplitudes(3, reps=2), 5),
        (
            gates.real_amplitudes(3, reps=2, insert_barriers=True),
            gates.real_amplitudes(3, reps=2),
            5,
        ),
        (gates.efficient_su2, gates.efficient_su2(3, reps=2), 8),
        (gates.excitation_preserving, gates.excitation_preserving(3, reps=2), 6),
    ],
)
def test_the_encoding_comes_before_whole_layers(encoding, ansatz, expected, second_layer, reupload):
    layer = QuantumLayer(num_heads=1, encoding=encoding, ansatz=ansatz, reupload=reupload).double()
    x = features_for(layer)[0]
    starts = {0, second_layer * reupload}
    assert_close(layer(x), by_hand(encoding, expected, starts, x, layer.weight))
    values = layer.weight.tolist()
    assert Operator(layer.ansatz.assign_parameters(values)) == Operator(
        expected.assign_parameters(values)
    )


@pytest.mark.parametrize("encoding", [gates.zz_feature_map(3), gates.zz_feature_map])
def test_a_feature_map_is_an_encoding(encoding):
    ansatz, feature_map = gates.real_amplitudes(3), gates.zz_feature_map(3)
    layer = QuantumLayer(num_heads=1, encoding=encoding, ansatz=ansatz, seed=0)
    whole = QuantumLayer.from_circuit(feature_map.compose(ansatz), feature_map.parameters, seed=0)
    x = features_for(layer)
    assert_close(layer(x), whole(x))
    assert layer.ansatz == ansatz
    assert not layer.definition.maps_features


def test_amplitudes_load_directly_before_any_ansatz_whatever_its_names():
    layer = QuantumLayer(num_heads=1, ansatz=ladder(2, 2, "x")).double()
    x = features_for(layer)
    assert layer.definition.loads_amplitudes
    assert_close(layer(x)[0], by_hand(AmplitudeEncoding(2), ladder(2, 2), {0}, x[0], layer.weight))
    assert_close(layer(x), statevector_outputs(layer, x))


@pytest.mark.parametrize("encoding", [Products, Squared])
@pytest.mark.parametrize(
    ("backend", "options", "tolerance"),
    [
        ("aer", {}, 1e-6),
        ("noisy_manila", {"shots": None, "corrected": True}, 1e-6),
        ("fake_manila", {"shots": 20_000}, 0.12),
    ],
)
def test_own_angles_give_the_same_values_and_gradients(encoding, backend, options, tolerance):
    exact = QuantumLayer(2, 2, 2, encoding, ladder, seed=0, reupload=True).double()
    x = features_for(exact, 2)
    assert torch.autograd.gradcheck(exact, x.clone().requires_grad_())
    found, expected = (
        with_gradients(as_function(each), x, exact.weight)
        for each in (exact.with_backend(backend, **options), exact)
    )
    assert_close(found, expected, atol=tolerance, rtol=0)


def test_own_angles_pass_the_check_that_precedes_a_paid_job():
    layer = QuantumLayer(2, 2, 1, Products, ladder, backend="fake_manila", seed=0)
    angles = gate_level_head(layer.definition).angles(*layer_rows(layer, features_for(layer))[:2])
    experiments, _ = dispatcher_of(layer).workload(angles)
    check_compiled(layer.definition, experiments)
    wrong = experiments[0]._replace(coefficients=-experiments[0].coefficients)
    with pytest.raises(ValueError, match="does not give the layer's values"):
        check_compiled(layer.definition, [wrong])


def test_own_angles_reach_exports_copies_and_diagnostics():
    layer = QuantumLayer(2, 1, 1, Products, ladder, seed=0).double()
    x = features_for(layer, 4)
    (circuit,) = trained_circuits(layer, x[0])
    state = Statevector(circuit.remove_final_measurements(inplace=False))
    assert [state.expectation_value(each) for each in layer.observables] == pytest.approx(
        layer(x[0]).tolist()
    )
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert_close(other(x), layer(x))
    found = diagnose_layer(layer, x[:1].expand(4, -1)).heads[0].meyer_wallach.value
    bound = meyer_wallach(circuit, num_samples=2).value
    assert found == pytest.approx(bound)
    assert diagnose_circuit(layer.definition, num_samples=20).num_parameters == 3


def test_a_registered_name_works_everywhere(monkeypatch):
    monkeypatch.setitem(ENCODINGS, "Products", Products)
    monkeypatch.setitem(ANSATZE, "ladder", ladder)
    named = QuantumLayer(2, encoding="Products", ansatz="ladder", seed=0)
    x = features_for(named)
    assert_close(named(x), QuantumLayer(encoding=Products(2), ansatz=ladder, seed=0)(x))
    for ansatz, count in (("ladder", 3), (gates.real_amplitudes, 4)):
        assert sweep(ansatz, [2], [1], num_samples=20).points[0].diagnosis.num_parameters == count


def test_a_function_may_fix_its_own_depth():
    layer = QuantumLayer(2, num_heads=1, ansatz=partial(gates.real_amplitudes, reps=5))
    assert layer.weight.numel() == 12


@pytest.mark.parametrize("kind", [QPHead, FrozenCircuitHead, UnentangledHead, BottleneckHead])
def test_every_head_takes_objects(kind):
    head = kind(5, 3, encoding=Products(2), ansatz=ladder, num_heads=2)
    assert head.projection.out_features == 6
    assert head.gain == pytest.approx(5**0.5)
    assert head(torch.ones(7, 5)).shape == (7, 3)


def test_the_unentangled_control_opens_composite_gates_and_keeps_the_encoding():
    wrapped = QuantumCircuit(2)
    wrapped.append(ladder(2, 1, barriers=False).to_gate(), [0, 1])
    layer = UnentangledHead(5, 3, encoding=Products, ansatz=wrapped, num_heads=1).layer
    assert layer.circuit.count_ops() == {"ry": 4, "cx": 1}
    assert layer.weight.numel() == 2


def changed(circuit, change, front=False):
    extra = QuantumCircuit(circuit.num_qubits, 1)
    change(extra)
    return extra.compose(circuit, front=not front)


class Forgetful(Products):
    angles = Encoding.angles


class Misshapen(Products):
    def angles(self, features):
        return features


class Trainable(Products, torch.nn.Linear):
    def __init__(self, num_qubits):
        torch.nn.Linear.__init__(self, 1, 1)
        Products.__init__(self, num_qubits)


SHARED = gates.z_feature_map(2)
PLAIN = ladder(2, 2, barriers=False)
ROUTED = transpile(ladder(2, 1), coupling_map=[[0, 1], [1, 0]], initial_layout=[1, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_qubits": 3, "encoding": Products(2)}, "3 qubits, but its encoding has 2"),
        ({"encoding": Products(3), "ansatz": PLAIN}, "3 qubits, but its ansatz has 2"),
        ({"ansatz": PLAIN, "reupload": True}, "needs the layers"),
        ({"ansatz": partial(ladder, barriers=False), "reupload": True}, "is 2.*mark 1"),
        ({"ansatz": ladder(2, 2), "num_layers": 3}, "is 3.*mark 2"),
        ({"ansatz": partial(gates.real_amplitudes, reps=5), "num_layers": 2}, "reps=5"),
        ({"ansatz": gates.n_local}, "rotation_blocks"),
        ({"ansatz": lambda n, entanglement="full": PLAIN}, "entanglement is not a number"),
        ({"ansatz": lambda n, layers: None}, "gave None"),
        ({"ansatz": changed(PLAIN, lambda c: c.reset(0), front=True)}, "ansatz.*reset"),
        ({"ansatz": changed(PLAIN, lambda c: c.measure(0, 0), front=True)}, "mid-circuit"),
        ({"ansatz": ROUTED}, "transpiled"),
        ({"encoding": changed(SHARED, lambda c: c.measure(0, 0))}, "may not measure"),
        ({"encoding": SHARED, "ansatz": SHARED}, r"x\[0\] is in both"),
        ({"encoding": QuantumCircuit(2)}, "0 parameters"),
        ({"encoding": 3}, "gave 3"),
        ({"encoding": Encoding()}, "has no circuit"),
        ({"encoding": Forgetful}, "5 features, but its gates have 4"),
        ({"encoding": Misshapen}, "Misshapen.angles must return"),
        ({"encoding": Trainable}, "trainable parameters"),
    ],
)
def test_a_part_that_does_not_fit_is_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        QuantumLayer(**options)(torch.ones(20))
