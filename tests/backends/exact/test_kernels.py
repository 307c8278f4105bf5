"""The kernels in every layout against the PyTorch executor, and their manners in a process."""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit.quantum_info import SparsePauliOp, random_pauli_list
from torch.testing import assert_close

from qphead import QuantumLayer
from qphead.backends.exact import Simulator, tuning, without_kernels
from qphead.backends.exact.compile.compiler import lowered_circuit, measurements, plan_of
from qphead.backends.exact.compile.plan import Amplitudes
from qphead.backends.exact.kernels import executor as kernels
from qphead.backends.exact.kernels.vectors import vector_bytes
from qphead.backends.exact.tensors.executor import TorchExecutor
from qphead.backends.exact.threads import _pool
from qphead.circuits import Observables, Probabilities
from tests.random_circuits import W, X, random_circuit
from tests.references import as_function, with_gradients

ELEMENT = 2 * vector_bytes()
SPLIT = {"MAX_BATCHED_QUBITS": 3}
BLOCKS = {"WHOLE_BYTES": 0, "BLOCK_BYTES": 16 * ELEMENT, "RUN_BYTES": 2 * ELEMENT}
THREADS = {"WORK_FOR_A_THREAD": 1}
REUSE = {"REUSED_BYTES": (0, 2**30)}
LAYOUTS = {
    "samples in lanes": {"MIN_SPLIT_QUBITS": 99, "MAX_BATCHED_QUBITS": 99},
    "amplitudes in lanes": SPLIT,
    "blocks of samples": {"MIN_SPLIT_QUBITS": 99, "MAX_BATCHED_QUBITS": 99} | BLOCKS,
    "blocks of amplitudes": SPLIT | BLOCKS,
    "threads share the samples": THREADS,
    "threads share a state": SPLIT | BLOCKS | THREADS | {"SHARED_STATE_BYTES": 0} | REUSE,
    "states kept": {"PASSES_WORTH_KEEPING": 0} | THREADS | REUSE,
    "states recomputed": {"KEPT_BYTES": 0} | SPLIT | BLOCKS,
}


@contextmanager
def tuned(threads=3, **constants):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in constants.items():
                patch.setattr(tuning, name, value)
            yield
    finally:
        torch.set_num_threads(before)


def random_simulator(rng, num_qubits, start, outputs):
    circuit = random_circuit(rng, num_qubits, 40, max_matrix_qubits=3)
    observables = {
        "z": Observables("z", num_qubits),
        "parities": Observables("parities", num_qubits),
        "paulis": Observables(
            [
                SparsePauliOp(
                    random_pauli_list(num_qubits, 4, seed=rng, phase=False), [1, -2, 3, 0.5]
                )
                for _ in range(2)
            ],
            num_qubits,
        ),
        "states": None,
        "probabilities": Observables(
            Probabilities(rng.permutation(num_qubits)[: rng.integers(1, num_qubits + 1)].tolist()),
            num_qubits,
        ),
    }[outputs]
    if start == "amplitudes":
        size = int(rng.choice([2**num_qubits, rng.integers(1, 2**num_qubits)]))
        amplitudes = Amplitudes(size, tuple(rng.permutation(num_qubits).tolist()))
        lowered = lowered_circuit(circuit, (), [*X, *W], observables is None)
        return Simulator.of(plan_of(lowered, *measurements(observables, num_qubits), amplitudes))
    return Simulator(circuit, list(X), list(W), observables)


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=20)
@given(
    seed=st.integers(0, 10**6),
    num_qubits=st.integers(4, 10),
    batch=st.sampled_from([1, 2, 5, 16, 21, 50]),
    heads=st.integers(1, 3),
    start=st.sampled_from(["zeros", "amplitudes"]),
    outputs=st.sampled_from(["z", "parities", "paulis", "states", "probabilities"]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_every_layout_agrees_with_autograd(
    layout, seed, num_qubits, batch, heads, start, outputs, dtype
):
    rng = np.random.default_rng(seed)
    simulator = random_simulator(rng, num_qubits, start, outputs)
    x, weights = (
        torch.from_numpy(rng.uniform(-3, 3, (rows, heads * width))).to(dtype)
        for rows, width in zip((batch, 1), simulator._widths, strict=True)
    )

    def real(function):
        def wrapped(x, weights):
            found = function(x, weights[0], heads)
            return torch.view_as_real(found).flatten(1) if found.is_complex() else found

        return wrapped

    expected = with_gradients(real(simulator.traceable), x.double(), weights.double())
    with tuned(**LAYOUTS[layout]):
        found = with_gradients(real(partial(simulator.side_by_side, sample=False)), x, weights)
    tolerance = 1e-10 if dtype == torch.float64 else 3e-4
    assert_close(found, expected, atol=tolerance, rtol=tolerance)
    with tuned(CPU_CHUNK=2**11), without_kernels():
        found = with_gradients(real(partial(simulator.side_by_side, sample=False)), x, weights)
    assert_close(found, expected, atol=tolerance, rtol=tolerance)


def test_which_executor_runs(monkeypatch):
    ran = []
    for kind, name in ((kernels.KernelExecutor, "forward"), (TorchExecutor, "traceable")):
        original = getattr(kind, name)
        monkeypatch.setattr(kind, name, lambda *a, k=kind, f=original: ran.append(k) or f(*a))
    layer = QuantumLayer(3, 1, 1)
    x = torch.randn(2, layer.in_features)
    for function in (
        layer,
        layer.with_backend("exact", shots=9),
        layer.with_backend("noisy_manila"),
    ):
        function(x)
    assert ran == [kernels.KernelExecutor] * 3
    torch.func.jacrev(layer)(x)
    layer.to("meta")(x.to("meta"))
    with without_kernels():
        layer.to_empty(device="cpu")(x)
    assert ran[3:] == [TorchExecutor] * 3


@pytest.mark.parametrize("num_qubits", [4, 10])
@pytest.mark.parametrize("encoding", ["angle", "amplitude"])
def test_a_sample_that_is_not_finite_spoils_no_other(num_qubits, encoding):
    layer = QuantumLayer(num_qubits, 2, 1, encoding, seed=0)
    x = torch.randn(5, layer.in_features, generator=torch.Generator().manual_seed(0))
    expected = with_gradients(layer, x)
    x[1, 0], x[4, 1] = torch.nan, torch.inf
    for found, clean in zip(with_gradients(layer, x), expected, strict=True):
        assert torch.equal(found[[0, 2, 3]], clean[[0, 2, 3]])
        assert found[[1, 4]].isnan().any(dim=1).all()


@pytest.mark.parametrize("num_qubits", [3, 10])
@pytest.mark.parametrize("scale", [0, 1e-42, 1e-25, 1e37])
def test_amplitudes_of_any_size(num_qubits, scale):
    layer = QuantumLayer(num_qubits, 2, 1, seed=0)
    x = torch.randn(3, layer.in_features, generator=torch.Generator().manual_seed(0)) * scale
    expected = layer._runner._simulator.traceable(x.double(), layer.weight.double(), 1)
    assert_close(layer(x).double(), expected, atol=1e-5, rtol=0)


def test_single_precision_sums_stay_accurate_on_a_wide_state():
    layer = QuantumLayer(22, 1, 1, "angle", "bel", SparsePauliOp(["I" * 22, "I" * 21 + "Z"]))
    layer.weight.data.zero_()
    assert layer(torch.full((22,), torch.pi / 2)).item() == pytest.approx(1, abs=2e-5)


def test_single_precision_norms_and_gradients_stay_accurate_over_many_equal_numbers():
    layer = QuantumLayer(20, 1, 1, observables=SparsePauliOp("I" * 20))
    assert layer(torch.linspace(1, 1.01, 2**20)).item() == pytest.approx(1, abs=2e-5)
    layer = QuantumLayer(2, 1, 1, "angle", seed=0)
    one, many = (
        torch.autograd.grad(layer(torch.ones(rows, 2)).mean(), layer.weight) for rows in (1, 10**6)
    )
    assert_close(many, one, atol=3e-5, rtol=0)


def test_tensors_that_do_not_fit_the_circuit_are_refused():
    layer = QuantumLayer(3, 1, 2)
    with pytest.raises(ValueError, match="18 weights"):
        as_function(layer)(torch.ones(1, 16), torch.ones(17))
    with pytest.raises(TypeError, match="both float64"):
        layer._runner._simulator(torch.ones(2, 1, 8), layer.weight.double())


def test_strided_and_read_only_tensors():
    layer = QuantumLayer(seed=0)
    x = torch.randn(64, 40).T[::2]
    for given_x in (x, x[:1].expand(7, -1)):
        assert_close(with_gradients(layer, given_x), with_gradients(layer, given_x.contiguous()))


def step(seed=0):
    layer = QuantumLayer(8, 2, 2, seed=0)
    x = torch.randn(300, layer.in_features, generator=torch.Generator().manual_seed(seed))
    return [each.numpy().tobytes() for each in with_gradients(as_function(layer), x, layer.weight)]


def test_threads_follow_torch_and_give_the_same_bits(monkeypatch):
    counts, run_all = [], kernels.run_all
    monkeypatch.setattr(
        kernels, "run_all", lambda f, calls: counts.append(len(calls)) or run_all(f, calls)
    )
    with tuned(threads=1, **THREADS):
        alone = step()
    assert not counts
    with tuned(threads=3, **THREADS):
        assert step() == step() == step()
        assert step()[:2] == alone[:2]
    assert set(counts) == {3}


def test_reused_memory_never_holds_states_that_are_still_needed():
    layer = QuantumLayer(10, 6, 1, "angle", seed=0)
    first, second = torch.randn(2, 1, 10).requires_grad_()
    expected = [torch.autograd.grad(layer(x).sum(), x) for x in (first, second)]
    with tuned(**LAYOUTS["threads share a state"]):
        layer = layer.with_backend("exact")
        for _ in range(2):
            totals = [(layer(x).sum(), x) for x in (first, second)]
            layer(first.detach() + 1)
            assert_close([torch.autograd.grad(*each) for each in totals], expected)


def test_one_layer_serves_several_threads():
    layer = QuantumLayer(8, 2, 2, seed=0)
    batches = torch.randn(8, 100, layer.in_features)
    with tuned(**THREADS), ThreadPoolExecutor(4) as pool:
        expected = [with_gradients(layer, x) for x in batches]
        assert_close(
            list(pool.map(partial(with_gradients, layer), batches)), expected, atol=0, rtol=0
        )


def test_a_call_does_not_wait_for_busy_threads():
    release = threading.Event()
    for _ in range(os.cpu_count()):
        _pool().submit(release.wait)
    try:
        with tuned(**THREADS):
            busy = step()
            release.set()
            assert busy == step()
    finally:
        release.set()


def forward_only(layer, x, queue):
    with torch.no_grad():
        queue.put(layer(x).numpy())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_has_threads_of_its_own():
    layer, context = QuantumLayer(8, 2, 1, seed=0), multiprocessing.get_context("fork")
    x, queue = torch.randn(64, layer.in_features), context.Queue()
    with tuned(**THREADS):
        expected = layer(x).detach().numpy()
        child = context.Process(target=forward_only, args=(layer, x, queue))
        child.start()
        np.testing.assert_array_equal(queue.get(timeout=60), expected)
        child.join()


PROGRAM = """
import torch
from qphead import QuantumLayer
from tests.references import with_gradients
for width, batch in ((4, 37), (8, 1), (13, 2)):
    layer = QuantumLayer(width, 2, 1, seed=0)
    x, simulator = torch.randn(batch, layer.in_features), layer._runner._simulator
    found, expected = (
        with_gradients(function, x, layer.weight)
        for function in (
            lambda *given: simulator.side_by_side(*given, 1, False),
            lambda *given: simulator.traceable(*given, 1),
        )
    )
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
"""


def in_a_new_process(**variables):
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        env=os.environ | variables,
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_the_narrowest_vectors_compile_once_and_survive_a_damaged_cache(tmp_path):
    run = partial(in_a_new_process, NUMBA_CACHE_DIR=str(tmp_path), NUMBA_CPU_NAME="generic")
    assert "compiling the float32 kernels" in run()
    assert "compiling" not in run()
    for file in tmp_path.rglob("*.nb?"):
        file.write_bytes(b"damaged")
    assert "compiling" in run()
    assert "compiling" not in run()


@pytest.mark.skipif(vector_bytes() < 32, reason="needs AVX2")
def test_avx2_with_nowhere_to_keep_the_compiled_kernels():
    features = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    # This locator finds a folder only if NUMBA_CACHE_DIR names one.
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    assert "compiling" in in_a_new_process(**features, **nowhere)


def test_pytorch_takes_over_where_numba_is_switched_off():
    assert "compiling" not in in_a_new_process(NUMBA_DISABLE_JIT="1")
