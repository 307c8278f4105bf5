"""Run a head as a density matrix, in PyTorch operations that backpropagation follows.

The blocks up to the last that takes an input are applied to each sample's state. With far more
samples than outputs, the other blocks are applied backwards to the observables, once for the batch.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qphead.backends.base import Runner
from qphead.backends.exact.compile.angles import INPUTS, WEIGHTS, Sources
from qphead.backends.exact.density.evolution import (
    KEPT_BYTES,
    Matrices,
    State,
    axes_after,
    evolve,
    recomputed,
)
from qphead.backends.exact.density.fusion import causal_cone, fused, set_sizes
from qphead.backends.exact.density.readout import Loader, Measurement, Readout, nonnegative
from qphead.backends.exact.density.transfers import RESET, Transfer, transfers_of
from qphead.backends.exact.sampling import Sampler
from qphead.backends.exact.tensors.linear import Place
from qphead.backends.torch_internals import is_intercepted
from qphead.circuits import HeadCircuit
from qphead.circuits.rewrite.noise import check_density_size, with_noise

# The components of the states that are evolved together, and of all evolved observables.
_CHUNK_SIZE, _OBSERVABLES_SIZE = 2**20, 2**25
# The axis of the outputs, among those of the wires.
_OUTPUTS = 2**62


class _Constants(NamedTuple):
    early: Matrices
    late: Matrices
    readout: Readout
    loader: Loader | None


class DensityRunner(Runner):
    """A head with the errors of an Aer noise model, if there is one, and its own channels."""

    def __init__(
        self, head: HeadCircuit, num_heads: int, noise_model: Any, sampler: Sampler | None
    ) -> None:
        super().__init__(head, num_heads)
        self._sampler = sampler
        self._sources = Sources(head.body_inputs, head.weight_params)
        self._measurement = measurement = Measurement(head.observables, head.source.qubits)
        circuit = with_noise(head.source.circuit, measurement.letters, noise_model)
        transfers = [
            *transfers_of(circuit, self._sources),
            *measurement.transfers(circuit.detectors),
        ]
        transfers, _ = causal_cone(transfers, measurement.letters)
        qubits = sorted({wire for each in transfers for wire in each.wires if wire >= 0})
        prepared = head.preparation.qubits if head.preparation else ()
        self._loaded = [qubit for qubit in prepared if qubit in qubits]
        fresh = [Transfer((qubit,), RESET[None]) for qubit in qubits if qubit not in prepared]
        self._early, self._late = map(fused, causal_cone(fresh + transfers, (), of_inputs=True))
        largest = set_sizes(self._early + self._late, self._loaded, measurement.axes)
        self._size = max(largest, 4 ** len(prepared))
        check_density_size(math.log2(self._size) / 2)
        factors = [
            each for block in self._early + self._late for each in block.factors if each.angle
        ]
        self._matrices_size = sum(each.terms[0].size for each in factors)
        # Gradients that are 0 must exist too.
        kinds = {each.per_sample for each in factors} | ({True} if prepared else set())
        self._uses_both = len(kinds) == 2
        self._built: dict[Place, _Constants] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_built": {}}

    def __call__(self, features: Tensor, weights: Tensor, sample: bool = True) -> Tensor:
        constants = self._constants(Place(features.dtype, features.device))
        head, sampler = self.head, self._sampler if sample else None
        inputs = (head.preparation.padded if head.preparation else head.input_values)(features)
        (heads, batch, _), count = inputs.shape, len(head.observables)
        shared = [weights]
        backwards = 2 * count <= batch and count * heads * self._size <= _OBSERVABLES_SIZE
        if backwards and not sampler:
            shared.append(self._observables(constants, weights))
        results = self._in_chunks(partial(self._results, constants), inputs, *shared)
        if sampler or not backwards:
            final = results.flatten(0, 1)
            results = (
                constants.readout.sampled(final, sampler)
                if sampler
                else constants.readout.exact(final)
            )
            results = results.view(heads, batch, count)
        if not self._uses_both:
            results = results + (features[..., :0].sum() + weights[..., :0].sum())
        return nonnegative(results) if head.observables.probabilities else results

    def _results(
        self,
        constants: _Constants,
        inputs: Tensor,
        weights: Tensor,
        observables: Tensor | None = None,
    ) -> Tensor:
        """Return the values of ``observables``, or without them the measured components."""
        heads, batch, _ = inputs.shape
        if constants.loader:
            state = constants.loader(inputs.flatten(0, 1))
        else:
            state = State(inputs.new_ones(heads * batch, 1), {})
        values = {INPUTS: inputs[..., :0] if constants.loader else inputs, WEIGHTS: weights}
        blocks, matrices = self._early, constants.early(values, heads, batch)
        if observables is None:
            blocks, matrices = blocks + self._late, matrices + constants.late(values, heads, batch)
        state = evolve(state, blocks, matrices, self._size)
        if observables is None:
            return state.led_by(list(self._measurement.axes)).reshape(heads, batch, -1)
        return torch.bmm(state.values.reshape(heads, batch, -1), observables.mT)

    def _observables(self, constants: _Constants, weights: Tensor) -> Tensor:
        """Return ``(heads, outputs, components)``, as the early blocks order those."""
        heads, count = len(weights), len(self.head.observables)
        values = {INPUTS: weights.new_ones(1, 1, len(self.head.body_inputs)), WEIGHTS: weights}
        matrices, axes = constants.late(values, heads, 1), dict.fromkeys(self._loaded, 4)
        for block in self._early:
            axes = axes_after(axes, block.wires, block.after)

        def run(chosen: Tensor, *matrices: Tensor) -> Tensor:
            final = constants.readout.exact(chosen, transposed=True)
            rows = chosen.shape[1]
            state = State(final.mT, self._measurement.axes | {_OUTPUTS: rows})
            state = evolve(state, self._late, matrices, self._size * rows, back=True)
            return state.led_by(list(axes)).mT

        every = torch.eye(count, dtype=weights.dtype, device=weights.device).expand(heads, -1, -1)
        return self._in_chunks(run, every, *matrices)

    def _in_chunks(self, function: Callable[..., Tensor], rows: Tensor, *shared: Tensor) -> Tensor:
        """Apply ``function`` to parts of ``(heads, rows, …)`` that fit the cache."""
        size = len(rows) * max(self._size, self._matrices_size // 4)
        parts = rows.split(max(1, _CHUNK_SIZE // size), dim=1)
        if len(parts) == 1:
            return function(rows, *shared)
        states = rows.shape[1] * (len(self._early) + len(self._late) + 2)
        if states * size * rows.dtype.itemsize > KEPT_BYTES:
            function = partial(recomputed, function)
        return torch.cat([function(part, *shared) for part in parts], dim=1)

    def _constants(self, place: Place) -> _Constants:
        if place in self._built:
            return self._built[place]
        prepared = self.head.preparation
        with torch.inference_mode(False):
            constants = _Constants(
                Matrices(self._early, self._sources, place),
                Matrices(self._late, self._sources, place),
                Readout(self._measurement, place),
                Loader(prepared.qubits, self._loaded, place) if prepared else None,
            )
        if not is_intercepted():
            self._built[place] = constants
        return constants

    def noiseless(self, features: Tensor, weights: Tensor) -> Tensor:
        return self(features, weights, sample=False)

    def prepare(self, dtype: torch.dtype, device: torch.device) -> None:
        self._constants(Place(dtype, device))
