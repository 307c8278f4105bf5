"""Fused channels and trajectories against Aer's own noise model of the same circuit."""

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import CXGate, SXGate, n_local, z_feature_map
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp, SuperOp
from qiskit.transpiler import InstructionProperties, QubitProperties, Target
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_aer.noise.device import basic_device_gate_errors
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from scipy.stats import chisquare

from qphead import QuantumLayer
from qphead.backends import collect, plan, submit
from qphead.backends.device.noise import tile_sampler
from qphead.backends.device.noise.channels import DeviceNoise
from qphead.backends.device.noise.tile_sampler import TileSampler
from qphead.backends.gate_level.counts import Counts, bit_table, from_words, parities, to_words

MANILA, TILE = FakeManilaV2(), (1, 2, 3, 4)


def random_gates(rng):
    """Return a staircase of CX gates, in either direction, between pulses and phases."""
    circuit, a = QuantumCircuit(4, 4), ParameterVector("a", 3)
    for low in np.repeat(range(3), 4).tolist():
        pair = rng.permutation([low, low + 1]).tolist()
        circuit.sx(pair[0])
        circuit.rz(rng.normal() - a[rng.integers(3)] + 2 * a[0], pair[0])
        circuit.sx(pair[0])
        circuit.cx(*pair)
        circuit.x(pair[1])
    return circuit


@pytest.mark.parametrize("seed", range(3))
def test_fused_channels_are_aers_noise_model(seed):
    rng = np.random.default_rng(seed)
    gates, angles, read = random_gates(rng), rng.normal(size=(1, 3)), rng.permutation(4).tolist()
    whole = QuantumCircuit(5, 4).compose(gates, TILE)
    whole = whole.assign_parameters([angles[0, each.index] for each in whole.parameters])
    whole.save_probabilities([TILE[wire] for wire in read])
    simulator = AerSimulator(method="density_matrix", noise_model=NoiseModel.from_backend(MANILA))
    expected = simulator.run(whole, enable_truncation=False).result().data()["probabilities"]
    gates.measure(read, gates.clbits)
    found = TileSampler(gates).probabilities(DeviceNoise(MANILA.target), TILE, angles)
    np.testing.assert_allclose(found[0], expected, atol=1e-8)


@pytest.mark.parametrize("rate", [None, 0, 1e-5, 0.02, 0.7, 1])
@pytest.mark.parametrize("times", [None, (1e-4, 5e-5), (1e-4, 1.5e-4), (1e-6, 1e-3), (None, 1e-4)])
def test_a_gates_error_is_aers_at_any_rate(rate, times):
    qubits = times and [QubitProperties(*times), QubitProperties(3e-5, 2e-5)]
    target = Target(num_qubits=2, qubit_properties=qubits)
    for gate, on in ((SXGate(), (0,)), (CXGate(), (1, 0))):
        target.add_instruction(gate, {on: InstructionProperties(3e-7, rate)})
    errors = basic_device_gate_errors(target=target, thermal_relaxation=bool(times))
    expected = {name: SuperOp(error).data for name, _, error in errors}
    for name, on in (("sx", (0,)), ("cx", (1, 0))):
        found = DeviceNoise(target)._error(name, on)
        np.testing.assert_allclose(found, expected.get(name, np.eye(len(found))), atol=1e-9)


@pytest.mark.parametrize("setting", [("_ENTRIES_A_SHOT", 0), ("_MAX_WHOLE_QUBITS", 1)])
def test_trajectories_sample_the_density_matrix(setting, monkeypatch):
    rng, noise, shots = np.random.default_rng(0), DeviceNoise(MANILA.target), 10_000
    gates, angles = random_gates(rng), rng.normal(size=(1, 3))
    gates.measure([2, 0, 3, 1], gates.clbits)
    expected = TileSampler(gates).counts(noise, TILE, angles, 10**9, rng).counts / 1e9
    monkeypatch.setattr(tile_sampler, *setting)
    _, outcomes, counts = TileSampler(gates).counts(noise, TILE, angles, shots, rng)
    assert chisquare(np.bincount(outcomes.astype(int), counts, 16), shots * expected).pvalue > 1e-3


@pytest.mark.parametrize("width", [1, 9, 64, 65, 128, 150])
def test_outcomes_of_any_width(width):
    rng = np.random.default_rng(width)
    bits, members = rng.random((1, 5, width)) < 0.5, rng.random((1, 3, width)) < 0.5
    members[..., -1] = True
    found, masks = Counts.from_bits(bits), Counts.from_bits(members).outcomes
    outcomes = from_words(to_words(found.outcomes))
    numbers = sorted(sum(1 << int(k) for k in np.flatnonzero(row)) for row in bits[0])
    assert np.repeat(outcomes, found.counts).tolist() == numbers
    readings = rng.uniform(0.9, 1.1, (width, 2)) * [1, -1]
    values = readings[np.arange(width), bit_table(outcomes, width)]
    expected = np.where(bit_table(masks, width), values[:, None], 1).prod(axis=2)
    np.testing.assert_allclose(parities(outcomes, masks, readings), expected)


def chain(width, layers=1):
    encoding = z_feature_map(width, reps=1)
    circuit = encoding.compose(n_local(width, "ry", "cz", "pairwise", reps=layers))
    terms = [[("Z", [q], 1)] for q in range(width)] + [[("ZZ", [width - 2, width - 1], 1)]]
    observables = [SparsePauliOp.from_sparse_list(each, width) for each in terms]
    layer = QuantumLayer.from_circuit(circuit, encoding.parameters, None, observables, seed=0)
    return layer.requires_grad_(False), torch.linspace(-2, 2, width)


def test_over_64_qubits_are_measured_and_corrected(tmp_path, monkeypatch):
    monkeypatch.setattr("qphead.backends.device.compile.workload.CALIBRATION_SHOTS", 1)
    exact, x = chain(70)
    layer = exact.with_backend("fake_fez", shots=400)
    result = collect(submit(layer, x, out=tmp_path))
    misses = result.values - exact(x)
    assert (misses.abs() < 1.96 * result.errors).float().mean() > 0.87
    assert misses.square().mean().sqrt() == pytest.approx(plan(layer, x).forecast.error, rel=0.3)
    assert torch.equal(collect(tmp_path).values, result.values)
    torch.testing.assert_close(exact.with_backend("aer", 2000)(x), exact(x), atol=0.09, rtol=0)


def test_a_circuit_too_deep_to_simulate_is_refused_before_it_is_recorded(tmp_path):
    exact, x = chain(24, layers=12)
    device = GenericBackendV2(24, ["rz", "sx", "x", "cz"], noise_info=False, seed=0)
    with pytest.raises(ValueError, match=r"holds 20 qubits at a time.* of 24 needs 2"):
        submit(exact.with_backend(device, rescaling=False), x, out=tmp_path)
    assert not any(tmp_path.iterdir())
