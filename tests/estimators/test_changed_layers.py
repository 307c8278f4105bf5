"""Layers that are pruned, parametrised or subclassed, wherever their circuits are read directly."""

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from sklearn.datasets import load_iris
from torch import nn
from torch.nn.utils import parametrize, prune
from torch.testing import assert_close

from qphead import QPHead, QuantumLayer, UnentangledHead
from qphead.diagnostics import diagnose, metric_tensor
from qphead.estimators import FidelityKernel, QPClassifier
from qphead.estimators.heads import redrawn

OPTIONS = {"num_qubits": 2, "num_heads": 2, "encoding": "angle", "reupload": True, "seed": 0}
X = torch.rand(12, 4, generator=torch.Generator().manual_seed(0))


class Mixing(QuantumLayer):
    def __init__(self):
        super().__init__(**OPTIONS)
        self.mix, self.scale = nn.Linear(4, 4, bias=False), nn.Parameter(torch.full((4,), 3.0))

    def features(self, x):
        return self.scale * self.mix(x)

    def forward(self, x):
        return super().forward(self.features(x))


def pruned(layer=None):
    return prune.l1_unstructured(layer or QuantumLayer(**OPTIONS), "weight", 0.25)


def parametrised(layer=None):
    layer = layer or QuantumLayer(**OPTIONS)
    return parametrize.register_parametrization(layer, "weight", nn.Softplus())


def with_trained_entangler():
    circuit, x, w = QuantumCircuit(2), ParameterVector("x", 2), ParameterVector("w", 4)
    for qubit in range(2):
        circuit.ry(x[qubit] + w[qubit], qubit)
    circuit.crx(w[2], 0, 1)
    circuit.rx(w[3], 1)
    return QuantumLayer.from_circuit(circuit, x, num_heads=2, seed=0)


@pytest.mark.parametrize("make", [Mixing, pruned, parametrised])
def test_the_unentangled_control_trains_all_that_the_circuit_does(make):
    layer, trained = make(), []
    for head in ("quantum", "unentangled"):
        model = QPClassifier(layer, head=head, projection=False, max_steps=2, n_init=2)
        own = model.fit(*load_iris(return_X_y=True)).head_.layer
        assert isinstance(own, type(layer))
        trained.append({n: p.shape for n, p in own.named_parameters() if p.requires_grad})
    assert trained[0] == trained[1] == {n: p.shape for n, p in layer.named_parameters()}


def test_the_unentangled_control_runs_a_subclasss_forward():
    layer, plain = Mixing(), UnentangledHead(4, 2, **OPTIONS).layer
    assert_close(UnentangledHead(4, 2, layer=layer).layer(X), plain(layer.features(X)))


def test_a_pruning_mask_loses_the_entanglers_places_and_a_parametrisation_is_refused():
    layer = pruned(with_trained_entangler())
    bare = UnentangledHead(4, 2, layer=layer).layer
    bare(X).sum().backward()
    assert_close(bare.weight, layer.weight[[0, 1, 3, 4, 5, 7]])
    assert bare.weight_orig.grad.any()
    with pytest.raises(ValueError, match="parametrisation"):
        UnentangledHead(4, 2, layer=parametrised(with_trained_entangler()))


def test_only_angles_are_drawn_as_angles():
    layer = Mixing()
    fresh = redrawn(layer, 1)
    assert (fresh.weight != layer.weight).all()
    assert (fresh.mix.weight != layer.mix.weight).all()
    assert fresh.mix.weight.abs().max() <= 0.5
    assert torch.equal(fresh.scale, layer.scale)
    assert_close(redrawn(layer.requires_grad_(False), 1).state_dict(), layer.state_dict())


def test_the_kernel_the_metric_and_the_report_see_what_a_subclass_gives_the_circuits():
    layer, plain = Mixing(), QuantumLayer(**OPTIONS)
    features, kernel = layer.features(X).detach(), FidelityKernel(layer)
    expected = FidelityKernel(plain)(features.numpy())
    np.testing.assert_allclose(kernel(X.numpy()), expected, atol=1e-6)
    assert kernel(*X[:2].numpy()) == pytest.approx(expected[0, 1], abs=1e-6)
    kernel(X[:3], X[3:]).sum().backward()
    assert layer.scale.grad.all()
    assert_close(metric_tensor(layer, X), metric_tensor(plain, features))
    given = {"layer": layer, "head": QPHead(4, 2, layer=layer, projection=False), "plain": plain}
    report = diagnose(given, {"layer": X, "head": X, "plain": features}, num_samples=10)
    entropies = [each.trained.selected.heads[0].entropy.value for each in report.findings]
    assert entropies == pytest.approx([entropies[-1]] * 3, abs=1e-6)


def test_a_pruned_kernel_and_its_metric_follow_the_optimiser():
    layer, plain = pruned(), QuantumLayer(**OPTIONS)
    kernel, optimiser = FidelityKernel(layer), torch.optim.SGD(layer.parameters(), lr=0.1)
    for _ in range(2):
        optimiser.zero_grad()
        kernel(X).sum().backward()
        optimiser.step()
    plain.load_state_dict({"weight": layer.weight_orig * layer.weight_mask})
    assert_close(kernel(X), FidelityKernel(plain)(X))
    assert_close(metric_tensor(layer, X), metric_tensor(plain, X))


def test_the_states_of_a_pruned_layer_follow_its_training():
    layer = prune.l1_unstructured(QuantumLayer(2, num_heads=1, seed=0), "weight", 3)
    plain, x = QuantumLayer(2, num_heads=1), torch.arange(4.0)
    layer.weight_orig.data += 1
    plain.load_state_dict({"weight": layer.weight_orig * layer.weight_mask})
    torch.testing.assert_close(layer.states(x), plain.states(x))
