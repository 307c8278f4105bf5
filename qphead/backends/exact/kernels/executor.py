"""Run a plan on the kernels: choose the layout and the threads, and provide the memory."""

from functools import cache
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
from qphead.backends.exact.kernels.compilation import entry_point
from qphead.backends.exact.kernels.vectors import vector_bytes, workspace
from qphead.backends.exact.threads import run_all

_ALONE = (0, 1)


@cache
def compiled(dtype: np.dtype) -> Any:
    """Return the kernels for this precision, from the cache on disk if they are there."""
    kinds = program.LAYOUT, program.NODE, program.term_type(dtype), program.STAGE, program.PASS
    arrays = (*(np.zeros(1, kind) for kind in kinds), np.zeros(1, np.int64))
    example = arrays, np.zeros((1, 2), np.int64), (np.zeros(1, dtype),) * 8, (0,) * 5, _ALONE
    return entry_point(driver.run, example, dtype.name)


class KernelExecutor:
    """The forward and backward passes of a plan, for tensors on the CPU."""

    def __init__(self, plan: SimulationPlan) -> None:
        self._plan = plan
        self._routines: dict[tuple[np.dtype, bool], _Routine] = {}

    @staticmethod
    def can_run(plan: SimulationPlan) -> bool:
        """Return whether the plan has no dense matrix, and Numba's compiler is not switched off."""
        dense = any(isinstance(step, Fixed) for step in plan.steps)
        return not (dense or vars(numba.config)["DISABLE_JIT"])

    def forward(
        self, inputs: Tensor, weights: Tensor, heads: int, keep: bool
    ) -> tuple[Tensor, np.ndarray | None]:
        """Return the outputs and, with ``keep``, the final states if they are worth keeping."""
        batch, given = len(inputs), _flat(inputs)
        routine = self._routine(given.dtype, batch * heads)
        size = routine.tiles(batch * heads) * routine.state_size
        keep = keep and routine.worth_keeping and size * given.itemsize <= tuning.KEPT_BYTES
        kept = workspace(size, given.dtype) if keep else None
        outputs = np.zeros(batch * heads * routine.num_outputs, given.dtype)
        routine.run(routine.forward, given, _flat(weights), outputs, None, kept, batch, heads)
        if self._plan.gives_states:
            outputs = outputs.view(np.result_type(outputs, np.complex64))
        return torch.from_numpy(outputs.reshape(batch, heads * self._plan.num_outputs)), kept

    def backward(
        self, inputs: Tensor, weights: Tensor, heads: int, gradient: Tensor, kept: np.ndarray | None
    ) -> tuple[Tensor, Tensor]:
        """Return the gradients of the inputs and of the weights. This uses up ``kept``."""
        batch, given = len(inputs), _flat(inputs)
        routine = self._routine(given.dtype, batch * heads)
        of_inputs = (np.empty if self._plan.loads_amplitudes else np.zeros)(len(given), given.dtype)
        tasks = routine.recomputing_backward if kept is None else routine.backward
        of_outputs = _flat(gradient).view(given.dtype)
        found = routine.run(tasks, given, _flat(weights), of_outputs, of_inputs, kept, batch, heads)
        return torch.from_numpy(of_inputs.reshape(inputs.shape)), torch.from_numpy(found)

    def _routine(self, dtype: np.dtype, rows: int) -> "_Routine":
        width, lanes = self._plan.num_qubits, vector_bytes() // dtype.itemsize
        few = 2 * rows <= lanes and width >= tuning.MIN_SPLIT_QUBITS
        key = dtype, few or width > tuning.MAX_BATCHED_QUBITS
        if key not in self._routines:
            self._routines[key] = _Routine(self._plan, dtype, lanes, key[1])
        return self._routines[key]


class _Routine:
    """A plan's program for one precision and one use of the lanes, and its lists of tasks."""

    def __init__(self, plan: SimulationPlan, dtype: np.dtype, lanes: int, split: bool) -> None:
        assembly = Assembly(plan, dtype, lanes, split)
        self._kernel, self._program = compiled(dtype), tuple(assembly.program)
        self._rows, self._work_size = 1 if split else lanes, assembly.work_size
        self.state_size = assembly.state_size
        self._dual_size = self.state_size + program.DUAL_SKEW * lanes
        self.num_outputs = int(assembly.program.layout["num_outputs"][0])
        self.worth_keeping = assembly.passes >= tuning.PASSES_WORTH_KEEPING
        self._work = (assembly.passes + 2) * self.state_size / (2 * lanes)
        self._shareable = self.state_size * dtype.itemsize >= tuning.SHARED_STATE_BYTES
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

    def tiles(self, rows: int) -> int:
        return -(-rows // self._rows)

    def run(
        self,
        tasks: np.ndarray,
        inputs: np.ndarray,
        weights: np.ndarray,
        results: np.ndarray,
        of_inputs: np.ndarray | None,
        kept: np.ndarray | None,
        batch: int,
        heads: int,
    ) -> np.ndarray:
        """Do ``tasks`` for all samples, and return the gradient of the weights.

        Each thread has a fixed part of the work and sums of its own, so results repeat exactly.
        """
        tiles, dtype, back = self.tiles(batch * heads), inputs.dtype, of_inputs is not None
        threads = int(tiles * self._work * (1 + 2 * back) // tuning.WORK_FOR_A_THREAD)
        threads = min(threads, torch.get_num_threads()) if threads > 1 else 1
        together = self._shareable and threads > 1 and tiles < 4 * threads and tiles % threads
        threads = threads if together else max(min(threads, tiles), 1)
        distance, arrays, sums = 0 if kept is None else self.state_size, list[tuple](), []
        for thread in range(threads):
            if not (together and thread):
                states = workspace(self.state_size, dtype) if kept is None else kept
                dual = workspace(self._dual_size, dtype) if back else states
            sums.append(np.zeros(len(weights) * back, dtype))
            given = inputs, weights, results, results if of_inputs is None else of_inputs
            arrays.append((*given, sums[-1], states, dual, workspace(self._work_size, dtype)))
        if threads == 1:
            self._kernel(
                self._program, tasks, arrays[0], (batch, heads, 0, tiles, distance), _ALONE
            )
            return sums[0]
        if together:
            for tile in range(tiles):
                self._run_together(tasks, arrays, (batch, heads, tile, tile + 1, distance))
        else:
            ends = [tiles * thread // threads for thread in range(threads + 1)]
            calls = [
                (self._program, tasks, own, (batch, heads, ends[k], ends[k + 1], distance), _ALONE)
                for k, own in enumerate(arrays)
            ]
            run_all(self._kernel, calls)
        return sum(sums[1:], sums[0])

    def _run_together(self, tasks: np.ndarray, arrays: list[tuple], sizes: tuple) -> None:
        """Take one state through the tasks, with the threads sharing its blocks."""
        for task in tasks[:, None]:
            calls = [
                (self._program, task, a, sizes, (k, len(arrays))) for k, a in enumerate(arrays)
            ]
            # These two add into the same results, so the threads take turns.
            in_turn = task[0, 0] in (driver.READ, driver.UNBIND)
            for group in [[call] for call in calls] if in_turn else [calls]:
                run_all(self._kernel, group)


def _flat(values: Tensor) -> np.ndarray:
    return values.numpy(force=True).ravel()
