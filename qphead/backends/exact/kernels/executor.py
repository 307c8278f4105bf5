"""Run a plan on the kernels: choose the layout and the threads, and provide the memory."""

from functools import cache
from itertools import pairwise
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from qphead.backends.exact import tuning
from qphead.backends.exact.compile.operations import Fixed
from qphead.backends.exact.compile.plan import SimulationPlan
from qphead.backends.exact.kernels import driver, program
from qphead.backends.exact.kernels.assembler import Assembly
from qphead.backends.exact.kernels.buffers import give_back, warm_allocator, workspace
from qphead.backends.exact.kernels.compilation import entry_point
from qphead.backends.exact.kernels.vectors import vector_bytes
from qphead.backends.exact.threads import run_all

_ALONE = (0, 1)


@cache
def compiled(dtype: np.dtype) -> Any:
    """Return the kernels for this precision, from the cache on disk if they are there."""
    warm_allocator()
    kinds = program.LAYOUT, program.NODE, program.term_type(dtype), program.STAGE, program.PASS
    arrays = (*(np.zeros(1, kind) for kind in kinds), np.zeros(1, np.int64))
    rows, flat = np.zeros((1, 1), dtype), np.zeros(1, dtype)
    memory = rows, flat, rows, rows, flat, flat, flat, flat
    example = arrays, np.zeros((1, 2), np.int64), memory, (0,) * 5, _ALONE
    return entry_point(driver.run, example, dtype.name)


class KernelExecutor:
    """The forward and backward passes of a plan, for tensors on the CPU."""

    def __init__(self, plan: SimulationPlan) -> None:
        self._plan = plan
        self._routines: dict[tuple[np.dtype, bool], _Routine] = {}
        self._last: tuple[tuple, _Call] | None = None

    @staticmethod
    def can_run(plan: SimulationPlan) -> bool:
        """Return whether the plan has no dense matrix, and Numba's compiler is not switched off."""
        dense = any(isinstance(step, Fixed) for step in plan.steps)
        return not (dense or vars(numba.config)["DISABLE_JIT"])

    def forward(
        self, inputs: Tensor, weights: Tensor, heads: int, keep: bool
    ) -> tuple[Tensor, np.ndarray | None]:
        """Return the outputs and, with ``keep``, the final states if they are worth keeping."""
        given = _array(inputs)
        call = self._call(given, heads)
        kept = workspace(call.kept_size, call.dtype) if keep and call.kept_size else None
        outputs, shared = np.zeros(call.output_shape, call.dtype), _array(weights)
        call.run(call.routine.forward, given, shared, outputs, None, kept)
        if self._plan.gives_states:
            outputs = outputs.view(np.result_type(outputs, np.complex64))
        return torch.from_numpy(outputs), kept

    def backward(
        self, inputs: Tensor, weights: Tensor, heads: int, gradient: Tensor, kept: np.ndarray | None
    ) -> tuple[Tensor, Tensor]:
        """Return the gradients of the inputs and of the weights. This uses up ``kept``."""
        given, of_outputs = _array(inputs), _array(gradient)
        call = self._call(given, heads)
        if self._plan.gives_states:
            of_outputs = of_outputs.view(call.dtype)
        of_inputs = (np.empty if self._plan.amplitudes else np.zeros)(given.shape, call.dtype)
        tasks = call.routine.recomputing_backward if kept is None else call.routine.backward
        of_weights = call.run(tasks, given, _array(weights), of_outputs, of_inputs, kept)
        if kept is not None:
            give_back(kept)
        return torch.from_numpy(of_inputs), torch.from_numpy(of_weights)

    def _call(self, inputs: np.ndarray, heads: int) -> "_Call":
        """Return the sizes of a call. The last are remembered, as most calls repeat them."""
        key, last = (inputs.dtype, len(inputs), heads), self._last
        if last is None or last[0] != key:
            dtype, width = inputs.dtype, self._plan.num_qubits
            lanes = vector_bytes() // dtype.itemsize
            few = 2 * len(inputs) * heads <= lanes and width >= tuning.MIN_SPLIT_QUBITS
            split = few or width > tuning.MAX_BATCHED_QUBITS
            if (dtype, split) not in self._routines:
                self._routines[dtype, split] = _Routine(self._plan, dtype, lanes, split)
            last = self._last = key, _Call(self._routines[dtype, split], *key)
        return last[1]


class _Routine:
    """A plan's program for one precision and one use of the lanes, and its lists of tasks."""

    def __init__(self, plan: SimulationPlan, dtype: np.dtype, lanes: int, split: bool) -> None:
        assembly = Assembly(plan, dtype, lanes, split)
        self.kernel, self.program = compiled(dtype), tuple(assembly.program)
        self.samples_in_a_tile, self.passes = 1 if split else lanes, assembly.passes
        self.work_size, self.state_size = assembly.work_size, assembly.state_size
        self.dual_size = self.state_size + program.DUAL_SKEW * lanes
        self.elements = self.state_size // (2 * lanes)
        self.num_outputs = int(assembly.program.layout["num_outputs"][0])
        stages = range(len(assembly.program.stages))
        start = [(driver.BIND, 0), (driver.START, 0)]
        back = [(driver.SEED, 0), *((driver.UNDO, k) for k in stages[::-1]), (driver.UNBIND, 0)]
        self.forward = np.array(
            [*start, *((driver.MEASURE, k) for k in stages), (driver.READ, 0)], np.int64
        )
        self.backward = np.array([start[0], *back], np.int64)
        self.recomputing_backward = np.array(
            [*start, *((driver.EVOLVE, k) for k in stages), *back], np.int64
        )


class _Call:
    """A routine for a given batch and number of heads."""

    def __init__(self, routine: _Routine, dtype: np.dtype, batch: int, heads: int) -> None:
        self.routine, self.dtype, self._batch, self._heads = routine, dtype, batch, heads
        self.output_shape = batch, heads * routine.num_outputs
        self._tiles = -(-batch * heads // routine.samples_in_a_tile)
        size = self._tiles * routine.state_size
        costly = routine.passes >= tuning.PASSES_WORTH_KEEPING
        self.kept_size = size if costly and size * dtype.itemsize <= tuning.KEPT_BYTES else 0
        work = self._tiles * routine.elements * (routine.passes + 2) / tuning.WORK_FOR_A_THREAD
        # The threads that the forward pass can use, and the backward pass at three times the work.
        self._useful_threads = int(work), int(3 * work)

    def run(
        self,
        tasks: np.ndarray,
        inputs: np.ndarray,
        weights: np.ndarray,
        results: np.ndarray,
        of_inputs: np.ndarray | None,
        kept: np.ndarray | None,
    ) -> np.ndarray:
        """Do ``tasks`` for all samples, and return the gradient of the weights.

        Each thread has a fixed part of the work and sums of its own, so results repeat exactly.
        """
        routine, dtype, tiles, back = self.routine, self.dtype, self._tiles, of_inputs is not None
        given = inputs, weights, results, results if of_inputs is None else of_inputs
        distance = 0 if kept is None else routine.state_size

        def state_memory() -> tuple[np.ndarray, np.ndarray]:
            states = workspace(routine.state_size, dtype) if kept is None else kept
            return states, workspace(routine.dual_size, dtype) if back else states

        threads = self._useful_threads[back]
        if threads < 2 or (threads := min(threads, torch.get_num_threads())) < 2:
            total = np.zeros(len(weights), dtype) if back else weights
            arrays = (*given, total, *state_memory(), workspace(routine.work_size, dtype))
            sizes = self._batch, self._heads, 0, tiles, distance
            routine.kernel(routine.program, tasks, arrays, sizes, _ALONE)
            return total

        large = routine.state_size * dtype.itemsize >= tuning.SHARED_STATE_BYTES
        together = state_memory() if large and tiles < 4 * threads and tiles % threads else None
        sums = np.zeros((threads if together else min(threads, tiles), len(weights)), dtype)
        memory = [
            (*given, own, *(together or state_memory()), workspace(routine.work_size, dtype))
            for own in sums
        ]
        if together:
            for tile in range(tiles):
                self._together(tasks, memory, (self._batch, self._heads, tile, tile + 1, distance))
        else:
            ends = [tiles * thread // len(sums) for thread in range(len(sums) + 1)]
            parts = [(self._batch, self._heads, *each, distance) for each in pairwise(ends)]
            calls = zip(memory, parts, strict=True)
            run_all(routine.kernel, [(routine.program, tasks, *each, _ALONE) for each in calls])
        if together:
            # The caller owns kept states, and without a dual the two are one array.
            give_back(*together[kept is not None : 1 + back])
        return sums.sum(axis=0)

    def _together(self, tasks: np.ndarray, memory: list[tuple], sizes: tuple) -> None:
        """Take one state through the tasks, with the threads sharing its blocks."""
        for task in tasks[:, None]:
            calls = [
                (self.routine.program, task, arrays, sizes, (thread, len(memory)))
                for thread, arrays in enumerate(memory)
            ]
            # These two add into the same results, so the threads take turns.
            in_turn = task[0, 0] in (driver.READ, driver.UNBIND)
            for group in [[call] for call in calls] if in_turn else [calls]:
                run_all(self.routine.kernel, group)


def _array(values: Tensor) -> np.ndarray:
    return np.ascontiguousarray(values.numpy(force=True))
