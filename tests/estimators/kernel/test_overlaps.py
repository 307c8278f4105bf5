import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.circuit.library import zz_feature_map
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error
from qiskit_machine_learning.circuit.library import raw_feature_vector
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.svm import SVC

from qphead import QuantumLayer
from qphead.backends import BudgetError
from qphead.estimators import FidelityKernel
from qphead.estimators.kernel import overlaps
from tests.backends.device.stand_in import NAME, StandIn
from tests.random_circuits import W, X, random_circuit

MAP = zz_feature_map(2, 1)
EXACT = FidelityKernel(MAP)
POINTS = np.random.default_rng(0).uniform(0, 1, (6, 2))


@pytest.fixture
def service(tmp_path, monkeypatch):
    return StandIn(tmp_path / "service", monkeypatch)


@given(st.integers(0, 10**6), st.integers(1, 3))
@settings(max_examples=6)
def test_overlap_circuits_give_the_fidelities_of_any_circuit(seed, num_qubits):
    circuit = random_circuit(np.random.default_rng(seed), num_qubits, 3, 2)
    circuit.ry(X[0] * W[0] + X[1], 0)
    circuit.compose(random_circuit(np.random.default_rng(seed + 1), num_qubits, 3, 2), inplace=True)
    kernel = FidelityKernel(circuit, [p for p in circuit.parameters if p in X], seed=0)
    x = np.random.default_rng(seed).normal(size=(3, kernel.num_features))
    np.testing.assert_allclose(kernel.with_backend("aer")(x), kernel(x), atol=1e-9)


@pytest.mark.parametrize(
    "feature_map",
    [
        raw_feature_vector(4),
        QuantumLayer(3, 1, 2, num_features=5, seed=0),
        QuantumLayer(2, 2, 2, "angle", "bel", reupload=True, seed=0),
    ],
)
def test_values_and_gradients_on_aer(feature_map, monkeypatch):
    monkeypatch.setattr(overlaps, "_CHUNK_VALUES", 60)
    exact = FidelityKernel(feature_map).double()
    x = torch.from_numpy(np.random.default_rng(0).normal(size=(3, exact.num_features)))
    x.requires_grad_()
    wanted = [each for each in (x, exact.weight) if each.numel()]
    found, expected = (kernel(x[:2], x[1:]) for kernel in (exact.with_backend("aer"), exact))
    torch.testing.assert_close(found, expected)
    slopes = (torch.autograd.grad(each.square().sum(), wanted) for each in (found, expected))
    torch.testing.assert_close(*slopes, atol=1e-5, rtol=0)


@pytest.mark.parametrize("backend", ["exact", "aer"])
def test_a_noise_models_errors_attach_to_every_gate_of_both_halves(backend):
    model = NoiseModel()
    model.add_all_qubit_quantum_error(depolarizing_error(0.05, 2), "cx")
    circuit = MAP.assign_parameters(POINTS[0]).compose(MAP.assign_parameters(POINTS[1]).inverse())
    circuit.save_probabilities()
    result = AerSimulator(method="density_matrix", noise_model=model).run(circuit).result()
    found = EXACT.with_backend(backend, noise_model=model)(POINTS[0], POINTS[1])
    assert found == pytest.approx(result.data()["probabilities"][0])


def test_a_gate_keeps_its_errors_where_it_is_undone():
    circuit, model = QuantumCircuit(1), NoiseModel()
    circuit.sx(0)
    circuit.rz(X[0], 0)
    model.add_all_qubit_quantum_error(depolarizing_error(0.1, 1), ["sx", "t"])
    found = FidelityKernel(circuit).with_backend("exact", noise_model=model)([0], [1])
    assert found == pytest.approx((1 + 0.9**2 * np.cos(1)) / 2)
    circuit.t(0)
    with pytest.raises(ValueError, match="undoes 't' with 'tdg'"):
        FidelityKernel(circuit).with_backend("exact", noise_model=model)


@pytest.mark.parametrize(
    ("backend", "options"),
    [("aer", {}), ("noisy_manila", {"corrected": True}), ("fake_manila", {})],
)
def test_a_sampled_matrix_is_close_symmetric_and_positive(backend, options):
    found = EXACT.with_backend(backend, shots=4096, seed=0, **options)(POINTS)
    assert 1e-4 < np.abs(found - EXACT(POINTS)).max() < 0.06
    assert (found == found.T).all()
    assert np.linalg.eigvalsh(found)[0] > -1e-12


def test_only_the_pairs_needed_are_planned():
    kernel = EXACT.with_backend("fake_manila")
    assert kernel.plan(POINTS).heads == kernel.plan(POINTS, POINTS.copy()).heads == 15
    assert kernel.plan(POINTS[:2], POINTS[2:]).heads == 8
    assert kernel.plan(POINTS[[0, 0, 1]], POINTS[:3]).heads == 3
    # Of each half's two CNOTs, the one that meets the other half's cancels.
    assert kernel.plan(POINTS).two_qubit_gates_per_head <= 2
    np.testing.assert_allclose(kernel(POINTS[[0, 0]]), 1)


def test_a_matrix_is_charged_and_refused_whole(service):
    seconds = EXACT.with_backend(NAME).plan(POINTS).qpu_seconds
    for budget in (None, seconds - 1):
        with pytest.raises(BudgetError):
            EXACT.with_backend(NAME, max_qpu_seconds=budget)(POINTS)
    kernel = EXACT.with_backend(NAME, max_qpu_seconds=seconds)
    with pytest.raises(ValueError, match='kernel="precomputed"'):
        KernelRidge(kernel=kernel).fit(POINTS, POINTS[:, 0])
    with pytest.raises(ValueError, match="takes 1,124,250"):
        kernel(np.random.default_rng(0).normal(size=(1500, 2)))
    assert not service.jobs
    fitted = clone(SVC(kernel=kernel)).fit(POINTS, [0, 1] * 3)
    assert len(service.jobs) == 1
    assert kernel.backend.spent_qpu_seconds == seconds
    with pytest.raises(BudgetError):
        fitted.predict(POINTS + 1)


def test_a_layers_backend_is_the_kernels(service):
    with pytest.raises(BudgetError):
        FidelityKernel(QuantumLayer(2, 1, 1, "angle", backend=NAME))(POINTS)


def test_a_map_that_is_too_wide_for_a_device_is_refused():
    with pytest.raises(ValueError, match="10 qubits, but it has 11"):
        FidelityKernel(zz_feature_map(11, 1, "linear"), backend="fake_fez")
