"""Simulated devices against the exact backend, and against Aer's own model of the whole chip."""

import copy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp
from qiskit.transpiler import CouplingMap
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qphead import QuantumLayer
from qphead.backends import NoiseAwareBackend, collect, plan, submit

OBSERVABLES = [SparsePauliOp(["XYI", "ZIZ", "III"], [0.5, -1, 2]), SparsePauliOp("IYY")]


def features(rows, layer):
    return torch.randn(rows, layer.in_features, generator=torch.Generator().manual_seed(0))


def rmse(first, second):
    return (first - second).square().mean().sqrt().item()


def quiet(num_qubits, coupling, gate="cz"):
    basis = ["rz", "sx", "x", gate]
    return GenericBackendV2(num_qubits, basis, coupling_map=coupling, noise_info=False, seed=0)


GRID = quiet(9, CouplingMap.from_grid(3, 3))
ONE_WAY = quiet(8, CouplingMap.from_ring(8, bidirectional=False), "ecr")
STAR = quiet(6, [[4, leaf] for leaf in (0, 1, 2, 3, 5)], "cx")


@pytest.mark.parametrize(
    ("device", "options"),
    [
        (GRID, {"encoding": "amplitude", "ansatz": "sel", "observables": "parities"}),
        (ONE_WAY, {"encoding": "amplitude", "ansatz": "bel"}),
        (
            ONE_WAY,
            {"encoding": "angle", "ansatz": "sel", "num_qubits": 3, "observables": OBSERVABLES},
        ),
        (GRID, {"encoding": "angle", "ansatz": "bel", "num_qubits": 1}),
        (GRID, {"encoding": "amplitude", "ansatz": "sel", "num_qubits": 5}),
        (STAR, {"encoding": "angle", "ansatz": "bel", "reupload": True}),
    ],
)
def test_noiseless_devices_agree_with_exact_on_any_layout(device, options, tmp_path):
    exact = QuantumLayer(num_heads=3, seed=1, **options)
    layer, x = exact.with_backend(device, shots=10**6), features(3, exact)
    assert any(tile != tuple(range(exact.num_qubits)) for tile in plan(layer, x).tiles)
    result = collect(submit(layer, x, out=tmp_path))
    torch.testing.assert_close(result.raw, exact(x).detach(), atol=0.005, rtol=0)
    torch.testing.assert_close(result.values, exact(x).detach(), atol=0.006, rtol=0)


def test_gradients_on_a_device():
    exact = QuantumLayer(2, 1, 2, seed=0)
    x = features(2, exact).requires_grad_()
    found, expected = (
        torch.autograd.grad(layer(x).square().sum(), (x, exact.weight))
        for layer in (exact.with_backend(GRID, shots=10**7), exact)
    )
    torch.testing.assert_close(found, expected, atol=0.01, rtol=0)


def test_mitigation_and_the_noise_aware_model_on_fez(tmp_path):
    exact = QuantumLayer(seed=0)
    x = features(25, exact)
    result = collect(submit(exact.with_backend("fake_fez", shots=20_000), x, out=tmp_path))
    assert rmse(result.values, exact(x)) < 0.012 < 0.02 < rmse(result.raw, exact(x))
    assert 0.8 < rmse(result.values, exact(x)) / result.errors.mean() < 1.1
    slope = (result.raw * exact(x)).sum() / exact(x).square().sum()
    assert plan(exact.with_backend("fake_fez"), x).signal == pytest.approx(slope.item(), abs=0.02)
    model = exact.with_backend(NoiseAwareBackend("fake_fez", shots=None))
    assert rmse(result.raw, model(x)) < 0.01


def test_tiles_simulated_alone_match_aers_model_of_the_whole_device():
    exact, whole = QuantumLayer(2, 2, 2, seed=0), AerSimulator.from_backend(FakeManilaV2())
    options = {"readout_correction": False, "rescaling": False, "shots": 10_000}
    x = features(4, exact)
    alone, together = (exact.with_backend(each, **options)(x) for each in ("fake_manila", whole))
    assert rmse(alone, together) < 0.018 < rmse(alone, exact(x))


def test_readout_correction_undoes_lopsided_errors(tmp_path):
    noise = NoiseModel()
    noise.add_readout_error(ReadoutError([[0.98, 0.02], [0.3, 0.7]]), [0])
    noise.add_readout_error(ReadoutError([[0.85, 0.15], [0.01, 0.99]]), [1])
    exact = QuantumLayer(2, 1, 1, observables="parities", seed=0)
    layer = exact.with_backend(AerSimulator(noise_model=noise), shots=8000, rescaling=False)
    x = features(4, exact)
    result = collect(submit(layer, x, out=tmp_path))
    assert rmse(result.values, exact(x)) < 0.03 < 0.1 < rmse(result.raw, exact(x))


@pytest.mark.parametrize("option", ["twirling", "dynamical_decoupling"])
def test_the_runtimes_suppression_keeps_the_values(option, tmp_path):
    exact = QuantumLayer(3, 2, 1, seed=0)
    options = {"shots": 1000, "rescaling": False, option: True}
    x = features(2, exact)
    result = collect(submit(exact.with_backend("fake_manila", **options), x, out=tmp_path))
    assert result.executions == 4 * (1024 if option == "twirling" else 1000)
    assert rmse(result.values, exact(x)) < 0.08


def test_a_seed_fixes_a_stream_of_fresh_samples():
    layer = QuantumLayer(2, 1, 1, backend="fake_manila", seed=3)
    twin, x = copy.deepcopy(layer), features(2, layer).double()
    first = layer(x)
    assert first.dtype == torch.float64
    assert torch.equal(first, twin(x))
    assert not np.allclose(first.detach(), layer(x).detach())


@pytest.mark.parametrize("collected", [True, False])
def test_a_folder_of_format_1_still_opens(collected, tmp_path):
    """It holds ``QuantumLayer(2, 1, 1, seed=0)`` on fake_manila at 20,000 shots."""
    folder = shutil.copytree(Path(__file__).parents[1] / "format_1", tmp_path / "job")
    if not collected:
        (folder / "job-counts-0.safetensors").unlink()
    exact = QuantumLayer(2, 1, 1, seed=0)(torch.tensor([[1.0, 2, -3, 4], [0, 1, 0, 0]]))
    torch.testing.assert_close(collect(folder).values, exact.detach(), atol=0.03, rtol=0)
