import copy
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from qiskit.circuit.library import UnitaryGate, real_amplitudes, z_feature_map, zz_feature_map
from qiskit.quantum_info import SparsePauliOp, random_pauli_list, random_unitary
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import parametrize, prune
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from qphead import QuantumLayer
from qphead.backends.exact.kernels import buffers
from tests.references import as_function, with_gradients

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def own_circuit(feature_map):
    encoding = feature_map(5)
    circuit = encoding.compose(real_amplitudes(5, reps=2))
    return QuantumLayer.from_circuit(circuit, encoding.parameters, None, ["ZIIIX", "YIIII"], seed=0)


def with_a_dense_matrix():
    """A matrix too wide to decompose, so that the PyTorch executor runs on the CPU too."""
    encoding = z_feature_map(6)
    circuit = encoding.compose(UnitaryGate(random_unitary(64, seed=0))).compose(real_amplitudes(6))
    return QuantumLayer.from_circuit(circuit, encoding.parameters, num_heads=2, seed=0)


@pytest.fixture(params=["small", "wide", "own", "re-uploading", "dense"])
def layer(request):
    return {
        "small": lambda: QuantumLayer(seed=0),
        "wide": lambda: QuantumLayer(7, 3, 1, seed=0),
        "own": partial(own_circuit, zz_feature_map),
        "re-uploading": lambda: QuantumLayer(5, 2, 2, "angle", seed=0, reupload=True),
        "dense": with_a_dense_matrix,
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
    assert 0 < counts[0] == counts[1] < 250


@pytest.fixture
def memory_of():
    """Give the bytes that a function leaves allocated, and their peak, as NumPy reports them."""

    def measure(function):
        function()
        buffers._spare.clear()  # Reused states would not be counted.
        tracemalloc.start()
        kept = function()
        found = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        del kept
        return found

    return measure


def test_memory_does_not_grow_with_depth_or_measurement_groups(memory_of):
    def peak(depth, groups):
        observable = SparsePauliOp(random_pauli_list(18, groups, seed=0, phase=False))
        layer = QuantumLayer(18, depth, 1, "angle", "bel", observable)
        return memory_of(lambda: layer(sample(layer, 16)).sum().backward())[1]

    base = peak(2, 3)
    assert base > 16 * 2**18 * 8
    assert max(peak(8, 3), peak(2, 12)) < 1.2 * base


def test_checkpointing_frees_the_states(memory_of):
    layer = QuantumLayer(10, 6, 1, "angle")
    x, saving = sample(layer, 64), partial(checkpoint, layer, use_reentrant=False)
    assert memory_of(lambda: saving(x))[0] < 0.1 * memory_of(lambda: layer(x))[0]
    assert_close(with_gradients(saving, x), with_gradients(layer, x))


def test_frozen_holds_for_one_thread_only():
    layer = QuantumLayer()
    with layer.frozen(), ThreadPoolExecutor(1) as pool:
        assert not layer(sample(layer)).requires_grad
        assert pool.submit(layer, sample(layer)).result().requires_grad


def test_the_weight_can_be_pruned_parametrised_and_replicated():
    pruned, bounded, expected = (QuantumLayer(seed=0) for _ in range(3))
    x = sample(expected)
    prune.l1_unstructured(pruned, "weight", 0.5)
    parametrize.register_parametrization(bounded, "weight", torch.nn.Tanh())
    replica = expected._replicate_for_data_parallel()
    replica.weight = expected.weight * 2
    for other in (pruned, bounded, replica):
        assert not torch.equal(other.weight, expected.weight)
        assert_close(other(x), as_function(expected)(x, other.weight))


def test_compiled_transforms_draws_and_many_layers():
    torch.compiler.reset()
    compiled = partial(torch.compile, backend="aot_eager")
    layer, noisy = QuantumLayer(2, 1, 1), QuantumLayer(2, 1, 1, shots=50, seed=0)
    x = sample(layer)
    assert compiled(lambda x: noisy(x) - noisy(x), fullgraph=True)(x).any()
    for other in (QuantumLayer(2, 1, 1) for _ in range(10)):
        assert_close(compiled(other, fullgraph=True)(x), other(x))
    assert_close(compiled(torch.func.jacfwd(layer))(x), torch.func.jacfwd(layer)(x))
    with pytest.raises(ValueError, match="Shot noise"):
        torch.func.vmap(noisy)(x)


@pytest.mark.filterwarnings("ignore")
def test_tracing_keeps_the_batch_free_and_leaves_nothing_behind():
    layer = QuantumLayer(seed=0)
    few, many = sample(layer).double(), sample(layer, 5000).double()
    free = ({0: torch.export.Dim.DYNAMIC},)
    exported = torch.export.export(layer, (few,), dynamic_shapes=free).module()
    for traced in (exported, torch.jit.trace(layer, few)):
        assert_close(traced(many), layer(many))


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


def test_a_dispatch_mode_may_watch_one_half_of_a_checkpoint(layer):
    x = sample(layer).requires_grad_()
    expected = torch.autograd.grad(layer(x).sum(), x)
    with Calls():
        total = checkpoint(layer, x, use_reentrant=False).sum()
    assert_close(torch.autograd.grad(total, x), expected, atol=1e-5, rtol=0)


def test_a_traced_backward_pass_follows_its_gradient(layer):
    x = sample(layer).requires_grad_()
    outputs = layer(x)

    def backward(gradient):
        return torch.autograd.grad(outputs, x, gradient, retain_graph=True)

    traced = make_fx(backward)(torch.ones_like(outputs))
    assert_close(traced(outputs.detach()), backward(outputs.detach()), atol=1e-4, rtol=0)
