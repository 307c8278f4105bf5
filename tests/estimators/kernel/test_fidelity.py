import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit_machine_learning.algorithms import QSVC
from qiskit_machine_learning.circuit.library import raw_feature_vector
from qiskit_machine_learning.kernels import FidelityStatevectorKernel
from sklearn.base import clone
from sklearn.decomposition import KernelPCA
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

from qphead import QPHead, QuantumLayer
from qphead.backends import ExactBackend
from qphead.estimators import FidelityKernel
from qphead.estimators.kernel import gram
from tests.random_circuits import W, X, random_circuit

MAP = zz_feature_map(3)
POINTS, OTHERS = np.split(np.random.default_rng(0).uniform(0, 1, (37, 3)), [30])
LABELS = np.where(POINTS[:, 0] > POINTS[:, 1], "above", "below")


def theirs(circuit, x, y=None):
    return FidelityStatevectorKernel(feature_map=circuit).evaluate(x, y)


@pytest.fixture
def small_tiles(monkeypatch):
    sizes = {"HELD_BYTES": 2**11, "TILE_ROWS": 5, "TILE_COLUMNS": 3, "GRADIENT_SIDE": 3}
    for name, size in sizes.items():
        monkeypatch.setattr(gram, name, size)


@pytest.fixture
def simulated(monkeypatch):
    """The number of states in each call of the simulator."""
    counts, states = [], gram.StateGram._states

    def counted(self, x, weights):
        counts.append(len(x))
        return states(self, x, weights)

    monkeypatch.setattr(gram.StateGram, "_states", counted)
    return counts


@pytest.mark.parametrize("circuit", [MAP, zz_feature_map(10, 1), raw_feature_vector(8)])
def test_it_equals_qiskits_kernel(circuit):
    x, y = np.split(np.random.default_rng(0).normal(size=(7, circuit.num_parameters)), [4])
    kernel = FidelityKernel(circuit)
    for arguments in [(x,), (x, y), (y, x)]:
        np.testing.assert_allclose(kernel(*arguments), theirs(circuit, *arguments), atol=1e-12)


@given(st.integers(0, 10**6), st.integers(1, 4))
@settings(max_examples=10)
def test_any_circuit_with_weights(seed, num_qubits):
    circuit = random_circuit(np.random.default_rng(seed), num_qubits, 8, 2)
    circuit.ry(X[0] * W[0] + X[1] - X[2], 0)
    kernel = FidelityKernel(circuit, inputs=X[::-1], seed=seed)
    weights = zip(kernel.layer.definition.weight_params, kernel.weight.tolist(), strict=True)
    expected = theirs(circuit.assign_parameters(dict(weights)), OTHERS[:, ::-1])
    np.testing.assert_allclose(kernel(OTHERS), expected, atol=1e-12)


@pytest.mark.parametrize("encoding", ["angle", "amplitude"])
def test_the_heads_of_a_layer_multiply(encoding, small_tiles):
    layer = QuantumLayer(2, 2, 2, encoding, reupload=True, seed=0).double()
    x = torch.from_numpy(np.random.default_rng(0).normal(size=(21, layer.in_features)))
    joint = torch.stack([torch.kron(*heads) for heads in layer.states(x)])
    torch.testing.assert_close(FidelityKernel(layer)(x), (joint @ joint.mH).abs() ** 2)


def test_tiles_and_panels_change_nothing(small_tiles, simulated):
    kernel, expected = FidelityKernel(MAP), theirs(MAP, POINTS)
    found = kernel(POINTS, POINTS.copy())
    assert (found == found.T).all()
    assert (found.diagonal() == 1).all()
    np.testing.assert_allclose(found, expected, atol=1e-12)
    np.testing.assert_allclose(kernel(POINTS, POINTS[:19]), expected[:, :19], atol=1e-12)
    assert max(simulated) * 8 * 16 <= gram.HELD_BYTES


def test_each_state_is_computed_once(simulated):
    kernel, many = FidelityKernel(MAP), np.random.default_rng(0).normal(size=(700, 3))
    for call, count in [
        (lambda: kernel(many, many.copy()), 700),
        (lambda: kernel(many, OTHERS), 707),
        (lambda: KernelRidge(kernel=kernel).fit(POINTS, POINTS[:, 0]), 30),
    ]:
        simulated.clear()
        call()
        assert sum(simulated) == count


def test_the_result_has_the_kind_and_the_axes_of_the_points():
    kernel, expected = FidelityKernel(MAP), theirs(MAP, OTHERS)
    assert kernel(OTHERS.astype(np.float32)).dtype == kernel([[0, 1, 2]]).dtype == np.float64
    np.testing.assert_allclose(kernel(OTHERS.tolist(), OTHERS[2]), expected[2])
    assert kernel(OTHERS[0], OTHERS[1]) == pytest.approx(expected[0, 1])
    assert kernel(list(OTHERS[0]), list(OTHERS[1])) == pytest.approx(expected[0, 1])
    assert kernel.evaluate(OTHERS[0], OTHERS[1]).shape == (1, 1)
    assert kernel(OTHERS[:0], OTHERS).shape == kernel.evaluate(OTHERS[:0], OTHERS).shape == (0, 7)
    with torch.autocast("cpu"):
        found = kernel(torch.tensor(OTHERS).float(), OTHERS)
    assert not found.requires_grad
    torch.testing.assert_close(found, torch.tensor(expected).float())


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("symmetric", [False, True])
def test_gradients(tiled, symmetric, request):
    if tiled:
        request.getfixturevalue("small_tiles")
    kernel = FidelityKernel(QuantumLayer(2, 2, 2, "angle", "bel", reupload=True, seed=0)).double()
    x = torch.from_numpy(np.random.default_rng(0).normal(size=(5, 4))).requires_grad_()

    def function(weight, *points):
        return torch.func.functional_call(kernel, {"layer.weight": weight}, points)

    # The second set equals the first, but has a gradient of its own.
    points = (x,) if symmetric else (x, x.detach().clone().requires_grad_())
    assert torch.autograd.gradcheck(function, (kernel.weight, *points), fast_mode=True)
    if tiled:
        with pytest.raises(RuntimeError, match="first derivatives only"):
            torch.autograd.grad(kernel(*points).sum(), x, create_graph=True)
    else:
        assert torch.autograd.gradgradcheck(function, (kernel.weight, *points), fast_mode=True)


def test_training_raises_the_alignment_and_later_calls_see_it():
    circuit = real_amplitudes(3, reps=1).compose(zz_feature_map(3, 1))
    kernel = FidelityKernel(circuit, [p for p in circuit.parameters if "x" in p.name], seed=0)
    signs, x = torch.tensor(np.where(LABELS == "above", 1.0, -1.0)), torch.tensor(POINTS)
    optimiser, found = torch.optim.Adam(kernel.parameters(), 0.1), []
    kernel(POINTS[0], POINTS[1])
    for _ in range(30):
        matrix = kernel(x)
        found.append(signs @ matrix @ signs / (matrix.norm() * len(x)))
        optimiser.zero_grad()
        (-found[-1]).backward()
        optimiser.step()
    assert found[-1] > 1.5 * found[0]
    assert kernel(POINTS[0], POINTS[1]) == pytest.approx(kernel(x)[0, 1].item())


def test_support_vector_machines():
    kernel = FidelityKernel(MAP)
    reference = SVC(kernel="precomputed").fit(theirs(MAP, POINTS), LABELS)
    expected = reference.decision_function(theirs(MAP, OTHERS, POINTS))
    for model in (SVC(kernel=kernel), QSVC(quantum_kernel=kernel)):
        fitted = pickle.loads(pickle.dumps(clone(model).fit(POINTS, LABELS)))
        np.testing.assert_allclose(fitted.decision_function(OTHERS), expected, atol=1e-6)
    flat = QuantumCircuit(1)
    flat.rz(X[0] + X[1] + X[2], 0)
    grid = {"svc__kernel": [FidelityKernel(flat), FidelityKernel(QuantumLayer(3, 1, 1, "angle"))]}
    search = GridSearchCV(make_pipeline(MinMaxScaler((0, 2)), SVC()), grid, cv=2)
    assert search.fit(POINTS, LABELS).best_index_ == 1


def test_estimators_that_call_it_pair_by_pair():
    kernel, fit, test = FidelityKernel(MAP), theirs(MAP, POINTS), theirs(MAP, OTHERS, POINTS)
    found = KernelRidge(kernel=kernel).fit(POINTS, POINTS[:, 0]).predict(OTHERS)
    expected = KernelRidge(kernel="precomputed").fit(fit, POINTS[:, 0]).predict(test)
    np.testing.assert_allclose(found, expected)
    found = KernelPCA(2, kernel=kernel).fit(POINTS).transform(OTHERS)
    np.testing.assert_allclose(found, KernelPCA(2, kernel="precomputed").fit(fit).transform(test))


def test_shots_are_binomial_and_seeded(small_tiles):
    exact = FidelityKernel(MAP)(POINTS)
    found = FidelityKernel(MAP, shots=100, seed=1, enforce_psd=False)(POINTS)
    assert (found == found.T).all()
    np.testing.assert_allclose(found * 100, np.round(found * 100))
    upper = np.triu_indices(30, 1)
    scores = (found - exact)[upper] / np.sqrt(exact * (1 - exact) / 100)[upper]
    assert abs(scores.mean()) < 0.2
    assert scores.std() == pytest.approx(1, abs=0.15)
    repaired = FidelityKernel(MAP).with_backend("exact", shots=100, seed=1)(POINTS)
    assert (repaired == repaired.T).all()
    assert np.linalg.eigvalsh(found)[0] < -1e-3 < -1e-12 < np.linalg.eigvalsh(repaired)[0]
    assert np.linalg.norm(repaired - exact) < np.linalg.norm(found - exact)
    pair = FidelityKernel(MAP, shots=7)(POINTS[0], POINTS[1]) * 7
    assert pair == pytest.approx(round(pair))


class Frame(np.ndarray):
    """What the kernel reads of a data frame."""

    @classmethod
    def of(cls, values, columns):
        frame = values.view(cls)
        frame.columns = columns
        return frame


def test_refusals():
    kernel, mixed = FidelityKernel(MAP), zz_feature_map(2)
    mixed.reset(0)
    for call, words in [
        (lambda: FidelityKernel(mixed), "fidelity kernel needs a pure state"),
        (lambda: FidelityKernel(QuantumCircuit(2)), "no inputs"),
        (lambda: FidelityKernel(QuantumLayer(), inputs=X), "inputs is for a circuit"),
        (lambda: kernel(POINTS, POINTS[:, :2]), r"y needs shape \(points, 3\)"),
        (lambda: kernel(POINTS[None]), "x needs shape"),
        (lambda: kernel(POINTS * np.nan), "NaN"),
        (lambda: kernel(POINTS[0] * np.nan, POINTS[1]), "NaN"),
        (lambda: kernel(POINTS * 1j), "Complex"),
        (lambda: kernel(Frame.of(POINTS, "abc"), Frame.of(POINTS, "bac")), "same columns"),
        (lambda: kernel.plan(POINTS), "on a device"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
    with pytest.raises(TypeError, match=r"head\.layer"):
        FidelityKernel(QPHead(8, 2))


def test_a_circuits_layer_is_compiled_only_if_it_is_called(monkeypatch):
    x, expected = torch.tensor(POINTS), QuantumLayer.from_circuit(MAP, MAP.parameters)
    with monkeypatch.context() as patch:
        patch.setattr(ExactBackend, "runner", None)
        kernel = FidelityKernel(MAP)
        kernel(POINTS)
    assert kernel.layer.backend == kernel.backend == ExactBackend()
    torch.testing.assert_close(kernel.layer(x), expected(x))
    torch.testing.assert_close(kernel.layer.states(x), expected.states(x))
