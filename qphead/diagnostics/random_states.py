"""A circuit's states at random parameter values, simulated in chunks to limit memory."""

import math
from collections.abc import Callable, Iterable
from functools import cache, cached_property

import numpy as np
import torch
from qiskit import QuantumCircuit
from torch import Tensor

from qphead.arguments import whole_number
from qphead.backends import ExactBackend
from qphead.backends.exact import Simulator, check_fits
from qphead.circuits import HeadCircuit, Observables, unitary_part
from qphead.circuits.rewrite.qubits import active_qubits, drop_idle_qubits

MAX_SAMPLES = 10_000_000
CPU = torch.device("cpu")

# The most amplitudes and parameter values in a chunk, so that it fits in the CPU cache.
_CHUNK_AMPLITUDES = 2**18
_CHUNK_VALUES = 2**21


def simulable(circuit: QuantumCircuit) -> QuantumCircuit:
    """Return the circuit's unitary part, or refuse it if it has none or is too wide for memory."""
    unitary = unitary_part(circuit)
    idle = unitary.num_qubits - len(active_qubits(unitary))
    advice = f"Leave out its {idle} idle qubits with without_idle_qubits or --drop-idle."
    check_fits(unitary.num_qubits, 1, torch.float64, CPU, advice if idle else "Use fewer qubits.")
    return unitary


def sample_count(num_samples: int) -> int:
    """Return ``num_samples``, or refuse it. A standard error takes at least two."""
    return whole_number("num_samples", num_samples, least=2, most=MAX_SAMPLES)


def chunk_rows(num_qubits: int, num_values: int) -> int:
    """Return how many states to simulate at once, if each takes ``num_values`` numbers."""
    return max(1, min(_CHUNK_AMPLITUDES >> num_qubits, _CHUNK_VALUES // max(num_values, 1)))


def finite(values: Tensor) -> Tensor:
    """Return the values, or refuse the circuit whose angles made them NaN."""
    if not np.isfinite(values.numpy(force=True).sum()):
        raise ValueError(
            "The circuit's angles must be finite for all values of its parameters, which are "
            "drawn from [0, 2π), but one is not. Look for NaN, or a function such as arcsin."
        )
    return values


def head_simulator(
    head: HeadCircuit, observables: Observables | None = None
) -> Callable[[Tensor, Tensor], Tensor]:
    """Return a map from features ``(heads, rows, F)`` and weights ``(heads, W)`` to the outputs.

    Without observables, the outputs are the states. The head's own observables are simulated as
    the exact backend does it, so by light cones or a density matrix where that is needed.
    """
    if observables is head.observables:
        runner = cache(lambda heads: ExactBackend().runner(head, heads, None))
        return lambda features, weights: runner(len(weights))(features, weights)
    head.check_pure("A diagnostic")
    simulator = Simulator(
        head.body, head.body_inputs, head.weight_params, observables, head.loads_amplitudes
    )
    if not head.maps_features:
        return simulator
    return lambda features, weights: simulator(head.body_values(features), weights)


class Ensemble:
    """The states U(θ)|0…0⟩ for θ uniform in [0, 2π)ᴾ, in double precision.

    Idle qubits stay |0⟩, so they are not simulated unless they are in ``keep``.

    Attributes:
        num_qubits: The circuit's width, idle qubits included.
        qubits: The simulated qubits; ``qubits[b]`` is bit b of a state's index.
        circuit: The circuit on those qubits.
    """

    def __init__(self, circuit: QuantumCircuit, seed: int, keep: Iterable[int] = ()) -> None:
        unitary = simulable(circuit)
        self.seed = whole_number("seed", seed, least=0)
        self.num_qubits: int = unitary.num_qubits
        self.circuit, self.qubits = drop_idle_qubits(unitary, keep)
        self.parameters = tuple(self.circuit.parameters)
        self.rows = chunk_rows(len(self.qubits), len(self.parameters))

    @cached_property
    def _simulator(self) -> Simulator:
        return Simulator(self.circuit, self.parameters)

    @torch.no_grad()
    def states(self, values: Tensor) -> Tensor:
        """Map parameter values ``(rows, P)`` to states ``(rows, 2**len(qubits))``."""
        return finite(self._simulator(values[None])[0])

    def evaluate(self, function: Callable[..., Tensor], count: int, draws: int = 1) -> np.ndarray:
        """Return ``function`` of ``count`` random samples, as `sampled` does."""
        return sampled(function, len(self.parameters), count, self.rows, self.seed, draws)


def sampled(
    function: Callable[..., Tensor],
    num_parameters: int,
    count: int,
    rows: int,
    seed: int,
    draws: int = 1,
) -> np.ndarray:
    """Return ``function`` of ``count`` samples, each of ``draws`` parameter vectors.

    ``function`` maps ``draws`` tensors ``(rows, P)`` to ``(rows, ...)``. Each draw has its own
    stream, so the first is the same whatever the number of draws or the size of a chunk.
    """
    count = sample_count(count)
    streams = [np.random.default_rng([seed, draw]) for draw in range(draws)]
    distinct = count if num_parameters else 1
    results = None
    for start in range(0, distinct, rows):
        shape = (min(rows, distinct - start), num_parameters)
        values = [torch.from_numpy(each.uniform(0, 2 * math.pi, shape)) for each in streams]
        part = function(*values).numpy()
        # Keeping small results between large temporaries would fragment the heap.
        if results is None:
            results = np.empty((distinct, *part.shape[1:]))
        results[start : start + len(part)] = part
    assert results is not None
    return np.broadcast_to(results, (count, *results.shape[1:]))
