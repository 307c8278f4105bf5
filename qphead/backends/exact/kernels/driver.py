"""The kernels' one entry point, which takes tiles of samples through a list of tasks."""

from typing import Any

from qphead.backends.exact.kernels.compilation import kernel
from qphead.backends.exact.kernels.nodes import bind, fill, unbind, weigh_outputs
from qphead.backends.exact.kernels.passes import gather_block, run_pass, scatter_block
from qphead.backends.exact.kernels.program import DUAL_SKEW
from qphead.backends.exact.kernels.rows import (
    copy_amplitudes,
    copy_probabilities,
    copy_vectors,
    load_rows,
    normalise,
    store_rows,
    through_the_norm,
)
from qphead.backends.exact.kernels.vectors import at, lane_integers, lanes_of, page_start

# A task is one of these, and for the three in the middle the number of a stage. The forward pass is
# BIND, START, MEASURE and READ. The backward pass is BIND, then START and EVOLVE unless the final
# states were kept, then SEED, UNDO and UNBIND.
BIND, START, MEASURE, EVOLVE, UNDO, READ, SEED, UNBIND = range(8)
# The most tiles whose gradients are added into one sum, which bounds the rounding error.
_LONGEST_RUN = 128


@kernel
def _run_stage(
    layout: Any, stage: Any, passes: Any, task: int, share: Any, work: Any, state: Any, dual: Any
) -> None:
    """Take this thread's share of the blocks through the stage's passes."""
    size, (part, parts) = 2 * lanes_of(work), share
    last = stage.first_measuring if task == EVOLVE else stage.last
    for number in range(stage.blocks * part // parts, stage.blocks * (part + 1) // parts):
        block = bit = 0
        while number >> bit:
            block |= (number >> bit & 1) << stage.block_bits[bit]
            bit += 1
        own, own_dual = at(work, layout.block), at(work, layout.dual_block)
        if stage.in_place:
            own, own_dual = at(state, block * size), at(dual, block * size)
        else:
            gather_block(stage, block, state, own)
            if task == UNDO:
                gather_block(stage, block, dual, own_dual)
        if task == UNDO:
            for index in range(last - 1, stage.first - 1, -1):
                run_pass(passes[index], block, work, own, own_dual)
        else:
            for index in range(stage.first, last):
                run_pass(passes[index], block, work, own)
        if not stage.in_place:
            if stage.first < stage.first_measuring:
                scatter_block(stage, block, state, own)
            if task == UNDO:
                scatter_block(stage, block, dual, own_dual)


@kernel
def _clear(state: Any, size: int, share: Any) -> None:
    lanes, (part, parts) = lanes_of(state), share
    # Rounding up gives the first vector to the first thread, which then sets the start in it.
    first, last = -(-size // lanes * part // parts), -(-size // lanes * (part + 1) // parts)
    fill(at(state, first * lanes), (last - first) * lanes, 0)


@kernel
def _start(layout: Any, inputs: Any, rows: Any, state: Any, share: Any) -> None:
    lanes, width = lanes_of(state), layout.num_inputs
    if not layout.loads_amplitudes:
        _clear(state, layout.state_size, share)
        for lane in range(0, lanes if share[0] == 0 else 0, layout.lanes_per_row):
            state[lane] = 1
    elif share[0] == 0:
        loaded = 2 * lanes * (width // layout.lanes_per_row)
        fill(at(state, loaded), layout.state_size - loaded, 0)
        if layout.lanes_per_row == 1:
            load_rows(inputs, rows, width, state, 2 * lanes)
        else:
            copy_vectors(at(inputs, rows[0] * width), lanes, state, 2 * lanes, width // lanes)
            for lane in range(width % lanes):
                state[loaded + lane] = inputs[rows[0] * width + loaded // 2 + lane]
        normalise(state, layout.state_size, layout.lanes_per_row)


@kernel
def _amplitude_gradient(
    layout: Any, into: Any, rows: Any, used: int, state: Any, dual: Any
) -> None:
    lanes, width = lanes_of(state), layout.num_inputs
    through_the_norm(state, dual, layout.state_size, layout.lanes_per_row)
    if layout.lanes_per_row == 1:
        store_rows(into, rows, used, width, dual, 2 * lanes, False)
    else:
        copy_vectors(dual, 2 * lanes, at(into, rows[0] * width), lanes, width // lanes)
        whole = width - width % lanes
        for lane in range(width % lanes):
            into[rows[0] * width + whole + lane] = dual[2 * whole + lane]


def run(program: Any, tasks: Any, arrays: Any, sizes: Any, share: Any) -> None:
    """Do ``tasks`` for a range of tiles.

    Args:
        program: The arrays of a ``Program``.
        tasks: Shape ``(tasks, 2)``.
        arrays: The inputs and weights, the outputs or their gradient, the gradients of the
            inputs and of the weights, and workspaces for states, a dual and everything else.
        sizes: The batch, the heads, the first and the past-the-last tile, and the distance between
            the tiles' states, which is 0 if they are not kept.
        share: This thread's number, and how many work on each state.
    """
    layouts, nodes, terms, stages, passes, targets = program
    layout, (batch, heads, first, last, distance) = layouts[0], sizes
    inputs, weights, results, of_inputs, of_weights, states, duals, workspace = arrays
    inputs, weights, results = at(inputs, 0), at(weights, 0), at(results, 0)
    of_inputs, of_weights = at(of_inputs, 0), at(of_weights, 0)
    lanes, work = lanes_of(inputs), page_start(workspace)
    dual, slopes = at(page_start(duals), DUAL_SKEW * lanes), at(work, layout.slopes)
    rows, head_of, count = lane_integers(), lane_integers(), lanes // layout.lanes_per_row
    shared, gates = layout.sample_nodes, layout.observable_nodes
    num_angles, last_use = 0 if layout.loads_amplitudes else layout.num_inputs, True
    for tile in range(first, last):
        # Samples are taken head by head, so most tiles have the weights of the one before. What
        # depends on the weights alone is computed, and differentiated, once for such a run.
        head, sample = divmod(tile * count, batch)
        used = min(count, batch * heads - tile * count) * layout.lanes_per_row
        new_weights = last_use
        last_use = tile == last - 1 or sample + 2 * count > batch or (tile + 1) % _LONGEST_RUN == 0
        for lane in range(lanes):
            rows[lane], head_of[lane] = sample * heads + head, head
            if count > 1 and lane + 1 < used:
                sample += 1
                if sample == batch:
                    head, sample = head + 1, 0
        state = at(page_start(states), tile * distance)

        for index in range(len(tasks)):
            task = tasks[index, 0]
            if task == BIND:
                if new_weights:
                    fill(work, lanes, 1)
                    fill(slopes, layout.inputs, 0)
                    load_rows(weights, head_of, layout.num_weights, at(work, lanes), lanes)
                fill(at(slopes, layout.inputs), layout.slopes - layout.inputs, 0)
                load_rows(inputs, rows, num_angles, at(work, layout.inputs), lanes)
                bind(nodes, 0 if new_weights else shared, gates, terms, work)
                for each in range(gates, len(nodes)):
                    fill(at(work, nodes[each].slopes), nodes[each].size, 0)
            elif task == START:
                _start(layout, inputs, rows, state, share)
            elif task in (MEASURE, EVOLVE, UNDO):
                _run_stage(layout, stages[tasks[index, 1]], passes, task, share, work, state, dual)
            elif task == UNBIND:
                unbind(nodes, 0 if last_use else shared, gates, terms, slopes, work)
                found = at(slopes, layout.inputs)
                store_rows(of_inputs, rows, used, num_angles, found, lanes, True)
                if last_use:
                    found = at(slopes, lanes)
                    store_rows(of_weights, head_of, lanes, layout.num_weights, found, lanes, True)
                if layout.loads_amplitudes and share[0] == 0:
                    _amplitude_gradient(layout, of_inputs, rows, used, state, dual)
            # What is left is READ and SEED, for each kind of result.
            elif layout.gives_states:
                if share[0] == 0:
                    memory = state if task == READ else dual
                    if task == SEED:
                        fill(dual, layout.state_size, 0)
                    copy_amplitudes(layout, nodes, work, memory, results, rows, used, task == READ)
            elif len(targets):
                table = at(work, nodes[gates].values)
                copy_probabilities(layout, table, targets, results, rows, used, task == READ)
                if task == SEED:
                    _clear(dual, layout.state_size, share)
            elif task == READ:
                unbind(nodes, gates, len(nodes), terms, slopes, work)
                found = at(slopes, layout.outputs)
                store_rows(results, rows, used, layout.num_outputs, found, lanes, True)
            elif task == SEED:
                given = at(work, layout.outputs)
                load_rows(results, rows, layout.num_outputs, given, lanes)
                weigh_outputs(given, layout.num_outputs, used)
                bind(nodes, gates, len(nodes), terms, work)
                _clear(dual, layout.state_size, share)
