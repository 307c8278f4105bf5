import copy
import tracemalloc

import pytest
import torch
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from qphead import QuantumLayer
from qphead.backends.exact import evolution, simulator
from tests.references import as_function, with_gradients

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def own_circuit():
    encoding = zz_feature_map(5)
    circuit = encoding.compose(real_amplitudes(5, reps=2))
    return QuantumLayer.from_circuit(circuit, encoding.parameters, None, ["ZIIIX", "YIIII"], seed=0)


@pytest.fixture(params=["small", "wide", "own", "adjoint"])
def layer(request, monkeypatch):
    if request.param == "adjoint":
        monkeypatch.setattr(evolution, "_MEMO_LIMIT", 0)
        monkeypatch.setattr(simulator, "_CPU_CHUNK", 2**7)
        return QuantumLayer(5, 2, 2, "angle", seed=0, reupload=True)
    return {
        "small": lambda: QuantumLayer(seed=0),
        "wide": lambda: QuantumLayer(6, 3, 2, seed=0),
        "own": own_circuit,
    }[request.param]()


def sample(layer, batch=3):
    generator = torch.Generator().manual_seed(1)
    return torch.randn(batch, layer.in_features, generator=generator).to(layer.weight)


def test_double_is_exact_after_a_trip_through_half(layer):
    x, expected = sample(layer).double(), copy.deepcopy(layer).half().double()
    assert layer.half()(x.half()).dtype == torch.float16
    assert torch.equal(layer.to(torch.float32).double()(x), expected(x))
    assert layer(x.float()).dtype == torch.float32


def test_autocast_does_not_lower_the_precision(layer):
    x = sample(layer).bfloat16()
    expected = with_gradients(as_function(layer), x.float(), layer.weight)
    forward = torch.autocast("cpu")(as_function(layer))
    assert_close(with_gradients(forward, x.float(), layer.weight), expected)
    assert_close(forward(x, layer.weight).double(), expected[0])


def test_training_works_after_inference_mode(layer):
    x = sample(layer).double()
    with torch.inference_mode():
        expected = layer(x)
    assert torch.equal(with_gradients(as_function(layer), x, layer.weight)[0], expected)


def test_weight_changes_are_seen_outside_frozen(layer):
    x = sample(layer)
    with torch.inference_mode():
        before = layer(x)
        with layer.frozen():
            assert_close(layer(x), before)
            layer.weight.data.add_(1)
            assert_close(layer(x), before)
        assert not torch.allclose(layer(x), before, atol=1e-3)


def test_frozen_still_gives_input_gradients(layer):
    x = sample(layer)
    expected = with_gradients(layer, x)
    with layer.frozen():
        for _ in range(2):
            assert_close(with_gradients(layer, x), expected, atol=1e-5, rtol=0)


def test_second_derivatives(layer):
    arguments = (sample(layer.double()).requires_grad_(), layer.weight)
    assert torch.autograd.gradgradcheck(as_function(layer), arguments, fast_mode=True)


@pytest.mark.filterwarnings("error:There is a performance drop")
def test_vmap_and_jacrev(layer):
    function, x, weight = as_function(layer.double()), sample(layer), layer.weight.detach()
    assert_close(torch.func.vmap(layer)(x), layer(x))
    ensemble = torch.func.vmap(function, (None, 0))(x, torch.stack([weight, weight + 1]))
    assert_close(ensemble[1], function(x, weight + 1))
    expected = torch.autograd.functional.jacobian(function, (x, weight))
    assert_close(torch.func.jacrev(function, (0, 1))(x, weight), expected)
    assert_close(torch.func.vmap(torch.func.jacrev(function, 1), (0, None))(x, weight), expected[1])


def test_hessian():
    layer = QuantumLayer(2, 2, 1, seed=0).double()
    x, weight = sample(layer), layer.weight.detach()

    def loss(weight):
        return as_function(layer)(x, weight).square().sum()

    assert_close(torch.func.hessian(loss)(weight), torch.autograd.functional.hessian(loss, weight))


def test_compiles_without_a_graph_break(layer):
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    x = sample(layer)
    for module in (compiled, layer):
        module(x).square().sum().backward()
        gradient, layer.weight.grad = layer.weight.grad, None
        if module is compiled:
            expected = gradient
    assert_close(gradient, expected, atol=1e-5, rtol=1e-4)


class Calls(TorchDispatchMode):
    """Records the operators that do work, as opposed to making views."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if not operator.is_view:
            self.names.append(operator.__name__)
        return operator(*args, **(kwargs or {}))


def test_no_value_is_read_back_or_made_on_the_host(layer):
    """The meta device has no values, and refuses to mix with the CPU's tensors."""
    layer.to("meta")
    x = sample(layer).requires_grad_()
    with Calls() as calls:
        layer(x).sum().backward()
    assert x.grad.is_meta
    assert not [name for name in calls.names if "scalar_dense" in name or "lift" in name]


def test_the_number_of_calls_does_not_grow_with_heads_or_batch():
    counts = []
    for heads, batch in ((2, 2), (8, 16)):
        layer = QuantumLayer(8, 4, heads, "angle")
        x = sample(layer, batch)
        with Calls() as calls:
            layer(x)
        counts.append(len([name for name in calls.names if "view" not in name]))
    assert 0 < counts[0] == counts[1] < 60


def test_memory_does_not_grow_with_depth(monkeypatch):
    # tracemalloc sees NumPy's allocations, and the two libraries run the same code.
    monkeypatch.setattr(simulator, "_NUMPY_LIMIT", 2**30)
    peaks = []
    for depth in (4, 16):
        layer = QuantumLayer(12, depth, 1, "angle", "bel")
        x = sample(layer, 64)
        layer(x[:1])
        tracemalloc.start()
        layer(x).sum().backward()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert 64 * 2**12 * 8 < peaks[1] < 1.2 * peaks[0]


def test_a_second_backward_pass_and_changes_in_place(layer):
    x = sample(layer).requires_grad_()
    expected = torch.autograd.grad(2 * layer(x).sum(), (x, layer.weight))
    total = layer(x).mul_(2).sum()
    for _ in range(2):
        assert_close(torch.autograd.grad(total, (x, layer.weight), retain_graph=True), expected)


def test_batched_gradients_and_forward_mode(layer):
    x = sample(layer.double())
    expected = torch.autograd.functional.jacobian(layer, x)
    assert_close(torch.autograd.functional.jacobian(layer, x, vectorize=True), expected)
    with torch.no_grad(), forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x.cos()))).tangent
    assert_close(tangent, torch.tensordot(expected, x.cos()))


@pytest.mark.parametrize("grad", [False, True])
def test_a_traced_or_exported_layer_follows_its_input(layer, grad):
    x = sample(layer)
    with torch.set_grad_enabled(grad):
        for traced in (make_fx(layer)(x), torch.export.export(layer, (x,)).module()):
            assert_close(traced(x + 1), layer(x + 1), atol=1e-5, rtol=0)


@needs_cuda
def test_cuda_agrees_without_synchronising(layer):
    x = sample(layer)
    expected = with_gradients(as_function(layer), x, layer.weight)
    on_gpu = x.cuda().requires_grad_()
    found = with_gradients(as_function(layer.cuda()), on_gpu, layer.weight)
    assert_close(found, expected, atol=1e-4, rtol=0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        layer(on_gpu).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs_cuda
def test_cuda_graph_capture(layer):
    x = sample(layer.cuda()).requires_grad_()
    graphed = torch.cuda.make_graphed_callables(copy.deepcopy(layer), (x,))
    assert_close(with_gradients(graphed, x + 1), with_gradients(layer, x + 1), atol=1e-4, rtol=0)
