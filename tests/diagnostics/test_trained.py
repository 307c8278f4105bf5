import math

import numpy as np
import pytest
import torch
from qiskit.quantum_info import entropy, partial_trace, state_fidelity

from qphead import QPHead, QuantumLayer
from qphead.diagnostics import diagnose_layer, expressibility, random_states
from tests.diagnostics.circuits import statevectors


@pytest.mark.parametrize("options", [{}, {"encoding": "angle", "reupload": True}])
def test_each_head_against_qiskit(options, monkeypatch):
    monkeypatch.setattr(random_states, "_CHUNK_AMPLITUDES", 32)
    layer = QuantumLayer(3, 2, 2, seed=0, **options)
    x = torch.randn(13, layer.in_features, generator=torch.Generator().manual_seed(0))
    result = diagnose_layer(layer, x, subsystem=[0], num_bins=5)
    assert (result.mode, result.num_rows) == ("trained on data", 12)
    head, order = layer.definition, np.random.default_rng(0).permutation(13)[:12]
    parts = zip(result.heads, x.double().chunk(2, dim=1), layer.weight.chunk(2), strict=True)
    for found, features, weights in parts:
        circuit = layer.circuit.assign_parameters(
            dict(zip(head.weight_params, weights.tolist(), strict=True))
        )
        states = statevectors(circuit, head.input_values(features[order]).numpy())
        entropies = [entropy(partial_trace(state, [1, 2]), math.e) for state in states[::2]]
        counts, _ = np.histogram(list(map(state_fidelity, states[::2], states[1::2])), 5, (0, 1))
        assert found.entropy.value == pytest.approx(np.mean(entropies))
        assert found.expressibility.counts == tuple(counts)


@pytest.mark.parametrize(
    ("features", "reason"),
    [
        (torch.ones(3, 64), "4 rows"),
        (torch.ones(9, 5), "64 features"),
        (torch.full((9, 64), math.nan), "finite"),
    ],
)
def test_bad_features_are_refused(features, reason):
    with pytest.raises(ValueError, match=reason):
        diagnose_layer(QuantumLayer(), features)


def test_a_module_in_place_of_its_part_is_told_which_to_give():
    head = QPHead(8, 3)
    with pytest.raises(TypeError, match=r"head\.layer and head\.encode"):
        diagnose_layer(head, torch.ones(9, 8))
    with pytest.raises(TypeError, match=r"layer\.ansatz"):
        expressibility(head.layer)
