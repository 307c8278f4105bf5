import itertools

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter
from qiskit.circuit.library import PermutationGate, real_amplitudes, zz_feature_map
from qiskit.quantum_info import Statevector
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime import Sampler
from qiskit_ibm_runtime.fake_provider import FakeFez

from qphead import QuantumLayer
from qphead.backends import plan
from qphead.backends.device.compile.parity_router import with_neighbouring_cnots
from qphead.backends.device.executors.base import sampler_pubs, tile_counts
from qphead.backends.device.noise.mitigation import decode
from qphead.backends.device.submission import dispatcher_of
from qphead.backends.gate_level import gate_level_head
from qphead.backends.protocols import layer_rows
from qphead.diagnostics import device_cost

PAPER = QuantumLayer(seed=0)


def features(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def test_a_thousand_pairs_fit_in_two_minutes(tmp_path):
    found = plan(PAPER.with_backend("fake_fez"), features(2, 1000, 64))
    assert found.two_qubit_gates_per_head <= 16
    assert len(found.tiles) == found.heads_per_circuit >= 25
    assert found.executions == 1024 * found.circuits <= 360_000
    assert (found.jobs, found.heads) == (1, 8000)
    assert found.executions * 250e-6 < found.qpu_seconds < 120
    assert found.text_map().split().count("25") == 4
    found.draw(tmp_path / "chip.svg")
    assert "<svg" in (tmp_path / "chip.svg").read_text()


@pytest.mark.parametrize("gap", [0, 1, 2])
def test_tiles_keep_their_distance_and_avoid_poor_qubits(gap):
    layer = PAPER.with_backend("fake_fez", gap=gap)
    dispatcher = dispatcher_of(layer)
    tiles, target = dispatcher.placements[0].tiles, dispatcher.executor.backend.target
    distances = dict(nx.shortest_path_length(nx.Graph(list(target["cz"]))))
    for first, second in itertools.combinations(tiles, 2):
        assert min(distances[a][b] for a in first for b in second) > gap
    for tile in tiles:
        assert all(target["measure"][qubit,].error <= 0.05 for qubit in tile)
        assert all(target["cz"][pair].error <= 0.05 for pair in itertools.pairwise(tile))
    assert len(tiles) >= (25, 22, 16)[gap]


def test_jobs_are_split_at_the_runtimes_limit():
    layer = PAPER.with_backend("fake_fez", shots=100_001, twirling=True)
    head = layer.definition
    angles = gate_level_head(head).angles(*layer_rows(layer, features(1500, 64))[:2])
    experiments, jobs = dispatcher_of(layer).workload(angles)
    assert [job.executions // 100_032 for job in jobs] == [99, 99, 62]
    rounds = [(k, r) for job in jobs for k, start, stop in job.sections for r in range(start, stop)]
    assert rounds == [
        (k, r) for k, pub in enumerate(experiments[0].pubs) for r in range(pub.rounds)
    ]


def test_every_tile_of_the_full_width_circuit_decodes():
    shots, x = 256, features(12, 64)
    layer = PAPER.with_backend("fake_fez", readout_correction=False, rescaling=False)
    dispatcher = dispatcher_of(layer)
    angles = gate_level_head(layer.definition).angles(*layer_rows(layer, x)[:2])
    (experiment,), _ = dispatcher.workload(angles)
    pubs = sampler_pubs([experiment.data], 156)
    assert (pubs[0][0].num_qubits, len(experiment.data.tiles), experiment.data.rounds) == (
        156,
        24,
        2,
    )
    target = dispatcher.executor.backend.target
    for each in pubs[0][0].data:
        qubits = tuple(pubs[0][0].find_bit(qubit).index for qubit in each.qubits)
        assert target.instruction_supported(each.name, qubits)

    simulator = AerSimulator(method="matrix_product_state")
    options = {"default_shots": shots, "simulator": {"seed_simulator": 1}}
    (counts,) = tile_counts(Sampler(simulator, options).run(pubs).result(), [experiment.data])
    nothing = type(counts)(*(array[:0] for array in counts))
    found = decode([experiment], [counts, nothing, nothing], 48)
    misses = (found.values - PAPER(x).detach().view(48, 4).numpy()) / found.errors
    by_tile = np.sqrt(np.mean(misses.reshape(24, -1) ** 2, axis=1))
    assert by_tile.max() < 1.9
    assert 0.8 < by_tile.mean() < 1.15


@given(st.integers(2, 4), st.integers(0, 2**32))
def test_rewritten_cnots_join_neighbours_and_give_the_same_state(width, seed):
    rng, circuit = np.random.default_rng(seed), QuantumCircuit(width)
    for _ in range(16):
        first, second = rng.choice(width, 2, replace=False).tolist()
        if rng.random() < 0.5:
            circuit.u(*rng.uniform(0, 6, 3), first)
        else:
            (circuit.cx if rng.random() < 0.7 else circuit.cz)(first, second)
    routed, order = with_neighbouring_cnots(circuit)
    for each in routed.get_instructions("cx"):
        assert abs(np.subtract(*(routed.find_bit(qubit).index for qubit in each.qubits))) == 1
    routed.append(PermutationGate(order), range(width))
    assert Statevector(routed).equiv(Statevector(circuit))


def test_a_swap_written_with_czs_keeps_its_routing():
    circuit = QuantumCircuit(3)
    circuit.ry(Parameter("x"), 0)
    circuit.ry(0.4, [1, 2])
    circuit.cx(0, 1)
    for control, target in ((0, 2), (2, 0), (0, 2)):
        circuit.h(target)
        circuit.cz(control, target)
        circuit.h(target)
    circuit.ry(0.7, range(3))
    layer, x = QuantumLayer.from_circuit(circuit, circuit.parameters, seed=0), features(2, 1)
    found = layer.with_backend("fake_fez", shots=10**5)(x)
    torch.testing.assert_close(found, layer(x), atol=0.03, rtol=0)


def test_a_circuit_that_was_transpiled_for_the_device_runs_on_it():
    encoding = zz_feature_map(4)
    circuit = transpile(encoding.compose(real_amplitudes(4)), FakeFez(), seed_transpiler=0)
    layer, x = QuantumLayer.from_circuit(circuit, encoding.parameters, seed=0), features(2, 4)
    found = layer.with_backend("fake_fez", shots=10**5)(x)
    torch.testing.assert_close(found, layer(x), atol=0.04, rtol=0)
    planned = plan(layer.with_backend("fake_fez"), x).two_qubit_gates_per_head
    assert device_cost(layer).planned_two_qubit_gates == planned
