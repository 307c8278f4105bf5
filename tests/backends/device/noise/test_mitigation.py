"""The default correction is unbiased with honest error bars, or is refused."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from qiskit.circuit.library import n_local, real_amplitudes, z_feature_map
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error
from safetensors.numpy import load_file, save_file

from qphead import QuantumLayer
from qphead.backends import collect, plan, submit
from qphead.backends.device.compile import workload
from tests.backends.device.stand_in import NAME


def features(rows, layer):
    return torch.randn(rows, layer.in_features, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("backend", "tolerance"), [("aer", 1e-3), ("fake_fez", 0.1)])
def test_an_observable_on_one_of_three_qubits(backend, tolerance):
    encoding = z_feature_map(3, reps=1)
    circuit = encoding.compose(real_amplitudes(3, reps=1))
    layer = QuantumLayer.from_circuit(
        circuit, encoding.parameters, observables=[SparsePauliOp("ZII")], backend=backend, seed=0
    )
    assert layer(torch.tensor([0.3, 1, 2])).item() == pytest.approx(-0.319, abs=tolerance)


@pytest.mark.parametrize(
    ("layers", "size", "options"),
    [
        (2, 1, {}),
        (10, 1, {}),
        (14, 1, {"shots": 10**5}),
        (8, 0.05, {}),
        (2, 1, {"shots": 64}),
    ],
    ids=["shallow", "deep", "near the limit", "near the identity", "few shots"],
)
def test_intervals_cover_the_exact_values(layers, size, options, tmp_path):
    exact = QuantumLayer(4, layers, 2, "angle", "bel", seed=0).requires_grad_(False)
    exact.weight *= size
    x = size * features(30, exact)
    device = exact.with_backend("fake_manila", **options)
    result = collect(submit(device, x, out=tmp_path))
    misses = (result.values - exact(x)) / result.errors
    assert (misses.abs() < 1.96).float().mean() > 0.9
    slope = (result.values * exact(x)).sum() / exact(x).square().sum()
    assert slope.item() == pytest.approx(1, abs=0.08)
    assert misses.square().mean().sqrt() > 0.5
    if size == 1:
        assert result.signal == pytest.approx(plan(device, x).least_signal, abs=0.15)


def test_calibration_keeps_its_precision_with_few_shots(tmp_path):
    exact = QuantumLayer(2, 2, 1, seed=0)
    x, signals = features(1, exact), []
    for seed in range(8):
        layer = exact.with_backend("fake_manila", shots=16, seed=seed)
        result = collect(submit(layer, x, out=tmp_path / str(seed)))
        signals.append(result.signal)
    assert result.executions == 16 + 10 * 1024
    # Eight references of 16 shots each would leave 0.1.
    assert np.std(signals) < 0.03


def test_error_bars_include_the_readout_calibration(tmp_path):
    exact = QuantumLayer(1, 1, 1, "angle", seed=0)
    x, misses = features(1, exact), []
    noise = NoiseModel()
    noise.add_all_qubit_readout_error([[0.75, 0.25], [0.2, 0.8]])
    for seed in range(40):
        layer = exact.with_backend(AerSimulator(noise_model=noise), 200, seed, rescaling=False)
        result = collect(submit(layer, x, out=tmp_path / str(seed)))
        misses.append(((result.values - exact(x)) / result.errors).item())
        assert result.errors > 1.1 * result.raw_errors / 0.7
    assert 0.75 < np.sqrt(np.mean(np.square(misses))) < 1.25


@pytest.mark.parametrize(
    ("exact", "device"),
    [
        (QuantumLayer(4, 30, 2, "angle", "bel"), "fake_manila"),
        (QuantumLayer(5, 12, 1), "fake_manila"),
    ],
)
def test_a_weak_signal_is_refused_but_can_be_planned(exact, device, tmp_path):
    layer, x = exact.with_backend(device), features(1, exact)
    with pytest.raises(ValueError, match=r"signal of 0\.0.*rescaling=False.*Nothing was sent"):
        submit(layer, x, out=tmp_path)
    assert not any(tmp_path.iterdir())
    assert "signal" in plan(layer, x).refusal
    assert plan(exact.with_backend(device, rescaling=False), x).refusal is None


def test_a_weak_signal_costs_nothing_on_a_real_device(service):
    layer = QuantumLayer(4, 30, 2, "angle", "bel").with_backend(NAME, max_qpu_seconds=100)
    with pytest.raises(ValueError, match="signal"):
        layer(features(1, layer))
    assert (service.jobs, layer.backend.spent_qpu_seconds) == ([], 0)


def test_a_signal_that_turns_out_weak_is_refused_or_has_wide_error_bars(tmp_path):
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.7, 1), "sx")
    exact = QuantumLayer(1, 2, 1, "angle", seed=0)
    layer, x = exact.with_backend(AerSimulator(noise_model=noise)), features(8, exact)
    with pytest.raises(ValueError, match="left a signal"):
        layer(x)
    result = collect(submit(layer, x, out=tmp_path))
    assert ((result.values - exact(x)).abs() < 3 * result.errors).all()


def wide_layer(entanglement, gate):
    encoding = z_feature_map(24, reps=1)
    circuit = encoding.compose(n_local(24, "ry", gate, entanglement, reps=1))
    ends = [SparsePauliOp.from_sparse_list([("Z", [qubit], 1)], 24) for qubit in range(24)]
    return QuantumLayer.from_circuit(circuit, encoding.parameters, None, ends, 1, "aer", seed=0)


def test_rescaling_is_never_skipped_for_width():
    shallow, deep = wide_layer("linear", "cz"), wide_layer("linear", "cx")
    x = features(1, shallow)
    assert plan(shallow.with_backend("fake_fez"), x).calibration_circuits == 10
    assert plan(shallow.with_backend("fake_fez"), x).refusal is None
    with pytest.raises(ValueError, match=r"depends on 24.*rescaling=False"):
        deep.with_backend("fake_fez")(x)


def test_a_miscompiled_circuit_is_never_paid_for(service, monkeypatch):
    translate = workload.translate

    def with_a_stray_gate(circuit, tiles, target):
        stray = circuit.copy_empty_like()
        stray.sx(0)
        return translate(stray.compose(circuit), tiles, target)

    monkeypatch.setattr(workload, "translate", with_a_stray_gate)
    layer = QuantumLayer(2, 1, 1, seed=0).with_backend(NAME, max_qpu_seconds=100)
    with pytest.raises(ValueError, match="does not give the layer's values"):
        layer(features(1, layer))
    assert (service.jobs, layer.backend.spent_qpu_seconds) == ([], 0)


def test_wrong_references_in_a_folder_of_format_1_are_simulated_again(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "format_1", tmp_path / "job")
    expected = collect(folder).values
    circuits = (folder / "job-circuits.qpy").rename(tmp_path / "aside")
    torch.testing.assert_close(collect(folder).values, expected)
    circuits.rename(folder / "job-circuits.qpy")
    arrays = load_file(folder / "job-angles.safetensors")
    arrays["0.exact"] = arrays["0.exact"][..., ::-1].copy()
    save_file(arrays, folder / "job-angles.safetensors")
    torch.testing.assert_close(collect(folder).values, expected)
    assert json.loads((folder / "job.json").read_text())["format_version"] == 1
