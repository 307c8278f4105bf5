from copy import deepcopy
from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from qphead import QuantumLayer
from qphead.backends.qml.connector import CircuitNetwork


def model_on(backend, seed=0):
    torch.manual_seed(0)
    layer = QuantumLayer(2, 1, 1, "angle", "bel", backend=backend, shots=20, seed=seed)
    return nn.Sequential(nn.Dropout(0.2), layer, nn.Dropout(0.2), nn.Linear(2, 1))


def gradients(model, call):
    """Two steps, each with two calls on one input."""
    x = torch.linspace(-1, 2, 6).view(3, 2).requires_grad_()
    for _ in range(2):
        (call(model, x) * call(model, x)).sum().backward()
    return [x.grad, *(each.grad for each in model.parameters())]


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("backend", ["exact", "aer", "fake_manila", "noisy_manila"])
def test_checkpointing_changes_no_gradient(backend, reentrant):
    model = model_on(backend)
    found = gradients(model, partial(checkpoint, use_reentrant=reentrant))
    assert_close(found, gradients(model_on(backend), nn.Module.__call__))


@pytest.mark.parametrize("compiled", [False, True])
def test_the_next_layer_gets_its_gradient_for_the_samples_that_it_saw(compiled):
    torch.compiler.reset()
    layer, readout = model_on("exact", seed=None)[1], nn.Parameter(torch.ones(3, 2))
    layer = torch.compile(layer, backend="aot_eager", fullgraph=True) if compiled else layer
    outputs = checkpoint(lambda x: layer(x) * readout, torch.randn(3, 2), use_reentrant=False)
    outputs.sum().backward()
    assert_close(readout.grad, outputs.detach())


def test_a_recomputation_sends_nothing_to_a_device(monkeypatch):
    calls, forward = [], CircuitNetwork._forward
    monkeypatch.setattr(CircuitNetwork, "_forward", lambda *a: calls.append(a) or forward(*a))
    checkpoint(model_on("fake_manila"), torch.ones(1, 2), use_reentrant=False).sum().backward()
    assert len(calls) == 1


def test_samples_that_cannot_be_repeated_are_refused():
    model, x = model_on("exact").eval(), torch.ones(1, 2)
    lost = checkpoint(model, x, use_reentrant=False, preserve_rng_state=False)
    with torch.random.fork_rng():
        replaced = checkpoint(model, x, use_reentrant=False)
    model(2 * x)
    compiled = torch.compile(partial(checkpoint, model, use_reentrant=False), backend="aot_eager")
    for outputs in (replaced, lost, compiled(x)):
        with pytest.raises(RuntimeError, match="preserve_rng_state=True"):
            outputs.backward()


def test_a_copy_goes_on_with_the_same_stream():
    layer, x = model_on("exact")[1], torch.ones(5, 2)
    layer(x)
    assert_close(deepcopy(layer)(x), layer(x))


def test_a_users_own_backward_pass_draws_fresh_samples():
    layer, x, found = model_on("exact")[1], torch.ones(5, 2, requires_grad=True), []
    x.register_hook(lambda _: found.extend([layer(x), layer(x)]))
    x.sum().backward()
    assert not torch.equal(*found)
