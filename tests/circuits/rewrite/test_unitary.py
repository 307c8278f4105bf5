"""Resets, mid-circuit measurements and conditions, against a density matrix for each outcome."""

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit, transpile
from qiskit.circuit.classical import expr
from qiskit.circuit.library import real_amplitudes
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import DensityMatrix, SparsePauliOp, random_pauli_list
from qiskit_machine_learning.circuit.library import raw_feature_vector

from qphead import QuantumLayer, backends, diagnostics
from tests.dynamic_circuits import W, X, bound, dynamic_circuit, final_state

QUIET = GenericBackendV2(9, noise_info=False, control_flow=True, seed=0)


def pooling():
    circuit = QuantumCircuit(2, 1)
    circuit.ry(X[0], 0)
    circuit.rx(X[1], 1)
    circuit.measure(0, 0)
    with circuit.if_test((0, 1)) as otherwise:
        circuit.ry(W[0], 1)
    with otherwise:
        circuit.rx(W[1], 1)
    return circuit


@pytest.mark.parametrize("seed", range(24))
def test_random_circuits_on_the_simulators(seed):
    rng = np.random.default_rng(seed)
    width = int(rng.integers(1, 4))
    circuit = dynamic_circuit(rng, width, 4)
    paulis = [SparsePauliOp(each) for each in random_pauli_list(width, 3, seed=rng, phase=False)]
    observables = paulis if seed % 2 else "probabilities"
    layer = QuantumLayer.from_circuit(circuit, X, observables=observables, seed=seed).double()
    x = torch.from_numpy(rng.uniform(-2, 2, 2))
    state = final_state(bound(circuit, layer, x))
    expected = [state.expectation_value(p).real for p in paulis]
    assert layer.num_qubits == width
    for name in ("exact", "aer") if layer.definition.num_qubits < 12 else ("exact",):
        found = layer.with_backend(name)(x).tolist()
        assert found == pytest.approx(expected if seed % 2 else state.probabilities(), abs=1e-8)


@pytest.mark.parametrize("transpiled", [False, True])
def test_every_backend_and_export(transpiled):
    circuit = pooling()
    circuit.reset(0)
    circuit.ry(W[2], 0)
    given = transpile(circuit, QUIET, initial_layout=[5, 2]) if transpiled else circuit
    layer, x = QuantumLayer.from_circuit(given, X, seed=0), torch.tensor([1.0, 0.4])
    state = final_state(bound(circuit, layer, x))
    expected = [state.expectation_value(SparsePauliOp(each)).real for each in ("IZ", "ZI")]
    for other, error in (
        (layer, 1e-5),
        (layer.with_backend("exact", shots=10**5), 0.02),
        (layer.with_backend("aer", shots=10**5), 0.02),
        (layer.with_backend(QUIET, shots=10**5), 0.02),
        (layer.with_backend("fake_manila", shots=10**4), 0.1),
        (layer.with_backend("noisy_manila", shots=None, corrected=True), 1e-5),
    ):
        assert other(x).tolist() == pytest.approx(expected, abs=error)
    (exported,) = backends.trained_circuits(layer, x)
    state = DensityMatrix(exported.remove_final_measurements(inplace=False))
    assert [state.probabilities([q]) @ [1, -1] for q in (0, 1)] == pytest.approx(expected, abs=1e-5)


def test_a_measured_qubit_needs_an_ancilla_only_where_its_collapse_shows():
    assert QuantumLayer.from_circuit(pooling(), X).definition.num_qubits == 2
    layer = QuantumLayer.from_circuit(pooling(), X, observables=["IX", "ZI"]).double()
    x = torch.tensor([1.0, 0.4], dtype=torch.float64, requires_grad=True)
    assert layer(x)[0].item() == pytest.approx(0)
    assert torch.autograd.gradcheck(layer, x)


def test_an_autoencoder_resets_loaded_amplitudes():
    ansatz = real_amplitudes(3, reps=1)
    rest = ansatz.copy()
    rest.reset([1, 2])
    rest.compose(ansatz.inverse(), inplace=True)
    loader = raw_feature_vector(8)
    layer = QuantumLayer.from_circuit(
        loader.compose(rest), loader.parameters, observables="probabilities"
    ).double()
    x = torch.linspace(-1, 2, 8, dtype=torch.float64)
    start = DensityMatrix((x / x.norm()).numpy())
    expected = start.evolve(rest.assign_parameters(layer.weight.tolist())).probabilities()
    for name in ("exact", "aer"):
        assert layer.with_backend(name)(x).tolist() == pytest.approx(expected)


def test_resets_and_measurements_inside_instructions():
    circuit = QuantumCircuit(2, 2)
    inner = QuantumCircuit(1, 1)
    inner.h(0)
    inner.measure(0, 0)
    circuit.append(inner.to_instruction(), [1], [1])
    with circuit.if_test((1, 0)):
        circuit.x(1)
    circuit.h(0)
    circuit.initialize([0.6, 0.8], 0)
    assert QuantumLayer.from_circuit(circuit)().tolist() == pytest.approx([-0.28, -1], abs=1e-6)


def test_loops_and_expressions_are_refused_by_name():
    for name, opened in {
        "for_loop": lambda c: c.for_loop(range(2)),
        "while_loop": lambda c: c.while_loop((0, 1)),
        "expression": lambda c: c.if_test(expr.logic_not(c.clbits[0])),
    }.items():
        circuit = pooling()
        with opened(circuit):
            circuit.h(0)
        with pytest.raises(ValueError, match=name):
            QuantumLayer.from_circuit(circuit, X)


def test_diagnostics_refuse_a_mixed_state():
    layer = QuantumLayer.from_circuit(pooling(), X)
    for measure in (
        lambda: diagnostics.expressibility(pooling()),
        lambda: diagnostics.diagnose_circuit(layer.definition),
        lambda: diagnostics.diagnose_layer(layer, torch.rand(8, 2)),
    ):
        with pytest.raises(ValueError, match="mid-circuit measurement"):
            measure()
