import copy

import pytest
import torch
from qiskit.quantum_info import SparsePauliOp

from qphead import QuantumLayer
from qphead.backends import ExactBackend, NoiseAwareBackend
from tests.references import as_function

MEAN = NoiseAwareBackend("fake_manila", shots=None)
OBSERVABLES = [SparsePauliOp(["XY", "ZI", "II"], [0.5, -1, 2]), SparsePauliOp("YY")]


def features(rows, layer):
    return torch.randn(rows, layer.in_features, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "options",
    [
        {"num_qubits": 4, "encoding": "angle", "ansatz": "bel"},
        {"num_qubits": 3, "observables": "parities"},
        {"num_qubits": 2, "observables": OBSERVABLES},
    ],
)
def test_it_explains_most_of_what_aers_noise_does(options):
    exact = QuantumLayer(num_heads=2, seed=0, **options)
    device = exact.with_backend(
        "fake_manila", shots=10**6, readout_correction=False, rescaling=False
    )
    x = features(12, exact)
    raw = device(x)
    assert (exact.with_backend(MEAN)(x) - raw).norm() < 0.3 * (exact(x) - raw).norm()


def test_gradients():
    layer = QuantumLayer(2, 2, 2, observables=OBSERVABLES, backend=MEAN, seed=0).double()
    x = features(2, layer).double().requires_grad_()
    assert torch.autograd.gradcheck(as_function(layer), (x, layer.weight))


@pytest.mark.parametrize("corrected", [False, True])
def test_shot_noise_has_the_devices_size(corrected):
    exact = QuantumLayer(3, 2, 2, seed=0)
    x = features(2000, exact)
    raw = exact.with_backend(MEAN)(x)
    spread = ((1 - raw**2) / 100).sqrt()
    mean, spread = (exact(x), spread * exact(x) / raw) if corrected else (raw, spread)
    misses = (exact.with_backend("noisy_manila", shots=100, corrected=corrected)(x) - mean) / spread
    assert abs(misses.mean()) < 0.03
    assert abs(misses.std() - 1) < 0.03


def test_the_noise_follows_the_layers_seed_or_else_torchs():
    seeded, free = (QuantumLayer(2, backend="noisy_manila", seed=seed) for seed in (0, None))
    twin, x = copy.deepcopy(seeded), features(2, seeded)
    first = seeded(x)
    assert torch.equal(first, twin(x))
    assert not torch.equal(first, seeded(x))
    with torch.random.fork_rng():
        first = free(x)
    assert torch.equal(first, free(x))


def test_shots_of_none_leave_shot_noise_out():
    layer = QuantumLayer(2, backend="noisy_manila", shots=None, seed=0)
    x = features(2, layer)
    expected = layer.with_backend(MEAN)(x)
    for each in (layer, layer.with_backend("noisy_manila", shots=None)):
        assert torch.equal(each(x), expected)
    assert layer.with_backend("noisy_manila").backend.shots == 1024
    assert layer.with_backend(ExactBackend(shots=8), shots=None).backend.shots is None
    assert layer.with_backend("fake_manila", shots=None).backend.shots == 1024
