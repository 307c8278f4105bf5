"""Probabilities on every backend, against ``Statevector`` on the circuit as the user wrote it."""

from functools import cache

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit, transpile
from qiskit.circuit.library import real_amplitudes
from qiskit.quantum_info import Statevector
from torch.utils.checkpoint import checkpoint

from qphead import QPHead, QuantumLayer, backends
from qphead.backends.device.compile.verification import check_compiled
from qphead.backends.device.submission import dispatcher_of
from qphead.backends.gate_level import gate_level_head
from qphead.backends.protocols import layer_rows
from qphead.circuits import Probabilities
from qphead.controls import TwinHead
from qphead.diagnostics import inert_parameters
from tests.backends.test_conformance import QUIET, SEEDS, assert_within, fez, library_circuit
from tests.random_circuits import random_circuit


@cache
def case(seed):
    """Return a layer of two heads, its input, and the true outputs."""
    rng = np.random.default_rng(seed)
    width = int(rng.integers(2, 6))
    circuit = random_circuit(rng, width, 6) if seed % 2 else library_circuit(rng, width)
    # These are applied to the counts, and not run.
    circuit.x(int(rng.integers(width)))
    circuit.cx(*rng.permutation(width)[:2].tolist())
    qubits = rng.permutation(width)[: rng.integers(1, width + 1)].tolist()
    table, size = rng.integers(3, size=2 ** len(qubits)), 4
    observables = Probabilities(qubits, table.__getitem__, size)
    if seed % 3 < 2:
        qubits = qubits if seed % 3 else list(range(width))
        observables = Probabilities(qubits) if seed % 3 else "probabilities"
        table, size = np.arange(2 ** len(qubits)), 2 ** len(qubits)
    given = circuit
    if seed % 4 > 1:
        given = transpile(circuit, target=fez(), optimization_level=1, seed_transpiler=seed)
    inputs = [each for each in given.parameters if each.name.startswith("x")]
    layer = QuantumLayer.from_circuit(given, inputs, None, observables, 2, seed=seed).double()
    x = torch.from_numpy(rng.uniform(-2, 2, (2, layer.in_features)))
    parameters, expected = (*inputs, *layer.definition.weight_params), []
    for row in torch.cat(layer_rows(layer, x)[:2], dim=1).tolist():
        values = dict.fromkeys(circuit.parameters, 0.7) | dict(zip(parameters, row, strict=True))
        state = Statevector(circuit.assign_parameters(values))
        expected.append(np.bincount(table, state.probabilities(qubits), size))
    return layer, x, torch.from_numpy(np.reshape(expected, (2, -1)))


def gradients(layer, x):
    x = x.clone().requires_grad_()
    loss = (layer(x) * torch.arange(layer.out_features).cos()).sum()
    found = torch.autograd.grad(loss, (x, layer.weight), materialize_grads=True)
    return torch.cat([each.flatten() for each in found])


def experiments(layer, x):
    angles = gate_level_head(layer.definition).angles(*layer_rows(layer, x)[:2])
    return dispatcher_of(layer).workload(angles)[0]


@pytest.mark.parametrize("seed", SEEDS)
def test_simulators(seed):
    layer, x, expected = case(seed)
    for name in ("exact", "aer"):
        assert_within(layer.with_backend(name)(x), expected, 1e-6)
        found = layer.with_backend(name, shots=2500)(x)
        assert_within(found, expected, 0.05)
        assert_within(2500 * found, (2500 * found).round(), 1e-6)
    assert_within(gradients(layer.with_backend("aer"), x), gradients(layer, x), 1e-5)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_noiseless_devices(seed):
    layer, x, expected = case(seed)
    device = layer.with_backend(QUIET[seed % len(QUIET)], shots=10**6)
    assert_within(device(x), expected, 0.005)
    check_compiled(layer.definition, experiments(device, x))


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 3])
def test_noisy_devices_and_their_models(seed, tmp_path):
    layer, x, expected = case(seed)
    device = layer.with_backend("fake_guadalupe", shots=20_000)
    if (signal := backends.plan(device, x).least_signal) < 0.15:
        with pytest.raises(ValueError, match="signal"):
            device(x)
        return
    result = backends.collect(backends.submit(device, x, out=tmp_path))
    assert_within(result.values, expected, 5 * result.errors + 1e-6)
    assert (result.errors < 0.3 / signal - 0.29).all()
    assert_within(result.values.sum(1), 2, 1e-5)
    model = layer.with_backend("noisy_guadalupe", shots=None)(x)
    assert (model - result.raw).norm() < (expected - result.raw).norm() + result.raw_errors.norm()
    unbiased = layer.with_backend("noisy_guadalupe", shots=None, corrected=True)
    assert_within(unbiased(x), expected, 1e-6)


def small_layer(**options):
    return QuantumLayer(2, 1, 1, observables="probabilities", seed=0, **options).double()


def test_gradients_from_samples():
    layer, x = small_layer(), torch.tensor([[0.3, -1, 0, 0.5]], dtype=torch.float64)
    for backend in ("aer", QUIET[0], "noisy_manila"):
        options = {"corrected": True} if backend == "noisy_manila" else {}
        found = gradients(layer.with_backend(backend, shots=10_000, **options), x)
        assert_within(found, gradients(layer, x), 0.05)


def test_error_bars_cover_an_outcome_that_is_nearly_certain(tmp_path):
    layer = QuantumLayer(5, 4, 1, "angle", "bel", "probabilities", seed=0)
    layer.weight.data *= 0.02
    x, device = torch.zeros(1, 5), layer.with_backend("fake_guadalupe", shots=10**6)
    result = backends.collect(backends.submit(device, x, out=tmp_path))
    assert abs(result.values - layer(x))[0, 0] < 2 * result.errors[0, 0]


def test_the_noise_model_samples_a_distribution_and_has_its_gradients():
    layer, x = small_layer(), torch.tensor([[1.0, 0.2, 0, -1]], dtype=torch.float64)
    mean = layer.with_backend("noisy_manila", shots=None)
    assert torch.autograd.gradcheck(mean, x.clone().requires_grad_())
    noisy = layer.with_backend("noisy_manila", shots=50)
    drawn, p = noisy(x.expand(4000, 4)), mean(x)[0]
    assert_within(50 * drawn, (50 * drawn).round().clamp(min=0), 1e-9)
    assert_within(drawn.mean(0), p, 0.01)
    assert_within(50 * drawn.T.cov(), p.diag() - p.outer(p), 0.02)
    first, second = (layer.with_backend("noisy_manila", shots=50) for _ in range(2))
    again = checkpoint(lambda v: second(v).square(), x, use_reentrant=False)
    found = [torch.autograd.grad(y.sum(), layer.weight) for y in (first(x).square(), again)]
    torch.testing.assert_close(*found)


def test_the_check_of_compiled_circuits_finds_outputs_that_are_mixed_up():
    layer = small_layer(backend=QUIET[0])
    (good,) = experiments(layer, torch.ones(1, 4))
    bad = good._replace(coefficients=good.coefficients[:, [0, 2, 1, 3]])
    with pytest.raises(ValueError, match="distribution is off"):
        check_compiled(layer.definition, [bad])


def test_a_folder_refuses_another_interpretation(tmp_path):
    first, second = (
        QuantumLayer(2, 1, 1, "angle", "bel", Probabilities(None, rule), QUIET[0], seed=0)
        for rule in (lambda k: k % 2, lambda k: k // 2)
    )
    backends.submit(first, torch.ones(2), out=tmp_path)
    with pytest.raises(ValueError, match="different circuits"):
        backends.submit(second, torch.ones(2), out=tmp_path)


@pytest.mark.parametrize(("backend", "most"), [("aer", 16), ("fake_fez", 10), ("noisy_fez", 10)])
def test_limits(backend, most):
    with pytest.raises(ValueError, match=f"at most {most} qubits, but {most + 1}"):
        QuantumLayer.from_circuit(QuantumCircuit(most + 1), (), None, "probabilities", 1, backend)
    with pytest.raises(ValueError, match=f"from 1 to {2**most:,}"):
        QuantumLayer(2, observables=Probabilities(None, int, 2**most + 1), backend=backend)


def test_aer_measures_some_qubits_of_a_wide_circuit():
    circuit = QuantumCircuit(60)
    circuit.ry(1.0, range(60))
    circuit.cx(58, 59)
    layer = QuantumLayer.from_circuit(circuit, observables=Probabilities([59, 3]), backend="aer")
    part = QuantumCircuit(3)
    part.ry(1.0, range(3))
    part.cx(1, 2)
    np.testing.assert_allclose(layer().detach(), Statevector(part).probabilities([2, 0]), 1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_exported_circuits_say_how_to_read_their_bits(seed, tmp_path):
    layer, x, expected = case(seed)
    found = np.zeros(layer.out_features)
    for circuit in backends.trained_circuits(layer, x[0]):
        table = circuit.metadata["probabilities"]
        exact = Statevector(circuit.remove_final_measurements(False)).probabilities(table["bits"])
        np.add.at(found, table["start"] + np.array(table.get("outputs", range(len(exact)))), exact)
    np.testing.assert_allclose(found, expected[0], atol=1e-6)
    assert f"probability that bits {table['bits']}" in (
        backends.export(layer, tmp_path, x[0])[0].read_text()
    )


@pytest.mark.parametrize("observables", ["probabilities", Probabilities([3, 1], lambda k: k % 2)])
def test_heads_scale_probabilities_as_their_twins_do(observables):
    head = QPHead(8, 3, num_heads=1, ansatz=QuantumCircuit(4), observables=observables, seed=0)
    twin = TwinHead(8, 3, num_heads=1, observables=observables)
    twin.weight.data.zero_()
    twin.projection, twin.readout = head.projection, head.readout
    x = torch.randn(500, 8, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(twin(x), head(x), atol=1e-4, rtol=0)
    assert 0.2 < head(x).std(0).mean() < 2


def test_inert_parameters_of_many_probabilities():
    circuit = real_amplitudes(10, reps=0)
    found = inert_parameters(circuit, Probabilities(range(9)))
    assert found.indices == (9,)
