"""Every backend, with its defaults, against ``Statevector`` on the circuit as the user wrote it.

A case is a seeded random or library circuit, plain or transpiled, with observables on some of its
qubits. ``QPHEAD_CONFORMANCE_CASES`` sets how many are run.
"""

import os
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import library as gates
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp, Statevector, random_hermitian, random_pauli_list
from qiskit.transpiler import CouplingMap
from qiskit_ibm_runtime.fake_provider import FakeFez

from qphead import QuantumLayer, backends
from qphead.backends.device.compile.verification import check_compiled
from qphead.backends.device.submission import dispatcher_of
from qphead.backends.exact import tuning, without_kernels
from qphead.backends.gate_level import gate_level_head
from qphead.backends.protocols import layer_rows
from tests.random_circuits import W, X, random_circuit

SEEDS = range(int(os.environ.get("QPHEAD_CONFORMANCE_CASES", 12)))
NOISY = ["fez", "sherbrooke", "fez", "guadalupe"]
QUIET = [
    GenericBackendV2(9, ["rz", "sx", "x", gate], coupling_map=coupling, noise_info=False, seed=0)
    for gate, coupling in [
        ("cz", CouplingMap.from_grid(3, 3)),
        ("ecr", CouplingMap.from_ring(9, bidirectional=False)),
        ("cx", [[4, leaf] for leaf in range(9) if leaf != 4]),
    ]
]


class Case(NamedTuple):
    """A layer, its input and true outputs, and each output's sum of absolute coefficients."""

    layer: QuantumLayer
    x: torch.Tensor
    expected: torch.Tensor
    sizes: torch.Tensor


def library_circuit(rng, width):
    encoding = [gates.z_feature_map, gates.zz_feature_map][rng.integers(2)](width, reps=1)
    ansatz = [gates.real_amplitudes, gates.efficient_su2, gates.excitation_preserving]
    entanglement = str(rng.choice(["reverse_linear", "linear", "circular", "pairwise", "full"]))
    return encoding.compose(ansatz[rng.integers(3)](width, entanglement=entanglement, reps=1))


def evolution_circuit(rng, width):
    circuit, size = random_circuit(rng, width, 4), int(min(width, rng.integers(1, 4)))
    paulis = SparsePauliOp(random_pauli_list(size, 3, seed=rng, phase=False), rng.normal(size=3))
    for gate in (
        gates.PauliEvolutionGate(paulis, W[0]),
        gates.HamiltonianGate(random_hermitian(2, seed=rng), X[0]),
    ):
        circuit.append(gate, rng.permutation(width)[: gate.num_qubits].tolist())
    return circuit


def local_observable(rng, width):
    terms = []
    for _ in range(rng.integers(1, 3)):
        qubits = rng.permutation(width)[: rng.integers(1, 3)].tolist()
        letters = "".join(rng.choice(list("XYZZZZ"), len(qubits)))
        terms.append((letters, qubits, rng.choice([1, -1, 0.5])))
    return SparsePauliOp.from_sparse_list(terms, width)


@cache
def fez():
    return FakeFez().target


@cache
def case(seed):
    rng = np.random.default_rng(seed)
    width, kind = int(rng.integers(2, 7)), seed % 5
    if kind == 4:
        circuit = evolution_circuit(rng, width)
    elif kind % 2:
        circuit = random_circuit(rng, width, rng.integers(1, 10))
    else:
        circuit = library_circuit(rng, width)
    operators = [local_observable(rng, width) for _ in range(rng.integers(1, 3))]
    given, observables = circuit, operators
    # Qiskit's transpiler would approximate an evolution.
    if kind != 4 and rng.random() < 0.5:
        level = int(rng.integers(4))
        given = transpile(circuit, target=fez(), optimization_level=level, seed_transpiler=seed)
        observables = [each.apply_layout(given.layout) for each in operators]
    inputs = [each for each in given.parameters if each.name.startswith("x")]
    layer = QuantumLayer.from_circuit(given, inputs, observables=observables, seed=seed).double()
    x = torch.from_numpy(rng.uniform(-2, 2, (2, len(inputs))))
    return Case(
        layer,
        x,
        torch.tensor([true_values(circuit, operators, layer, row) for row in x.tolist()]),
        torch.tensor([np.abs(each.coeffs).sum() for each in operators]),
    )


def true_values(circuit: QuantumCircuit, operators, layer, row):
    parameters = (*layer.definition.input_params, *layer.definition.weight_params)
    # The transpiler may have dropped a parameter that changes nothing.
    values = dict.fromkeys(circuit.parameters, 0.7)
    values |= zip(parameters, row + layer.weight.tolist(), strict=True)
    state = Statevector(circuit.assign_parameters(values))
    return [state.expectation_value(each).real for each in operators]


def assert_within(found, expected, bound):
    assert ((found - expected).abs() <= bound).all(), f"{found} is not {expected} ± {bound}"


@pytest.mark.parametrize("seed", SEEDS)
def test_simulators(seed):
    layer, x, expected, sizes = case(seed)
    with without_kernels():
        assert_within(layer(x), expected, 1e-6)
    with pytest.MonkeyPatch.context() as always_in_light_cones:
        always_in_light_cones.setattr(tuning, "MIN_LIGHT_CONE_QUBITS", 0)
        always_in_light_cones.setattr(tuning, "LIGHT_CONE_SHAPE_COST", -(10**9))
        assert_within(layer.with_backend("exact")(x), expected, 1e-6)
    states, operators = layer.states(x)[:, 0].detach().numpy(), layer.observables
    found = [[Statevector(s).expectation_value(each).real for each in operators] for s in states]
    assert_within(torch.tensor(found), expected, 1e-6)
    # Qiskit's own synthesis, in the transpiler and for Aer's elementary gates, is this exact.
    for name in ("exact", "aer"):
        assert_within(layer.with_backend(name)(x), expected, 1e-6)
        assert_within(layer.with_backend(name, shots=10**4)(x), expected, 0.05 * sizes)


@pytest.mark.parametrize("seed", SEEDS)
def test_noiseless_devices(seed):
    layer, x, expected, sizes = case(seed)
    device = layer.with_backend(QUIET[seed % len(QUIET)], shots=10**6)
    assert_within(device(x), expected, 0.01 * sizes)


@pytest.mark.parametrize("seed", SEEDS)
def test_noisy_devices_and_their_models(seed, tmp_path):
    layer, x, expected, sizes = case(seed)
    name = NOISY[seed % len(NOISY)]
    device = layer.with_backend(f"fake_{name}")
    plan = backends.plan(device, x)
    angles = gate_level_head(layer.definition).angles(*layer_rows(layer, x)[:2])
    check_compiled(layer.definition, dispatcher_of(device).workload(angles)[0])
    model = layer.with_backend(f"noisy_{name}")(x)
    assert_within(model, expected, (1 - plan.least_signal + 5 / 32) * sizes)
    unbiased = layer.with_backend(f"noisy_{name}", shots=None, corrected=True)
    assert_within(unbiased(x), expected, 1e-6)
    if plan.least_signal < 0.15:
        with pytest.raises(ValueError, match="signal"):
            device(x)
        return
    result = backends.collect(backends.submit(device, x, out=tmp_path))
    assert_within(result.values, expected, 5 * result.errors + 0.005 * sizes)
    # Error bars must not pass the test by being wide.
    assert (result.errors < sizes * (0.6 / plan.least_signal - 0.5)).all()
