"""The arrays that tell the kernels what to do: a plan, laid out for one vector width.

A state is a sequence of *elements*, each a vector of real parts and then one of imaginary parts.
The lanes of a vector hold either one amplitude of several samples, or several amplitudes of one
sample. The samples that share the lanes are a *tile*. Every offset counts real numbers.
"""

from typing import NamedTuple

import numpy as np

from qphead.backends.exact.compile.angles import FUNCTIONS

# The most bits in the index of a table or of a block, and of a state.
MAX_TABLE_BITS, MAX_QUBITS = 30, 48

# The kinds of pass. ROTATE + k − 1 does k rotations, and so does EXCHANGE + k − 1, where the two
# amplitudes of a pair lie in different lanes. IN_LANES is a rotation whose pairs share a vector.
ROTATE, EXCHANGE, IN_LANES, MULTIPLY, PROBABILITIES, REAL_OVERLAPS, IMAGINARY_OVERLAPS = (
    0, 3, 6, 7, 8, 9, 10
)  # fmt: skip
# The kinds of node. The first are the functions of ``FUNCTIONS``.
MUL, POW, ABS, SIGN, SIN, COS, TAN, ASIN, ACOS, ATAN, EXP, LOG = range(len(FUNCTIONS))
ROTATION, PHASES, OBSERVABLE = range(len(FUNCTIONS), len(FUNCTIONS) + 3)
# The vectors of a rotation's coefficients: tan(φ/2), sin φ and ±1 for each lane, the same three
# negated, and the global sign that reducing φ to a half turn has left out.
ROTATION_VECTORS = 7
# A dual starts this many vectors into its page, or it would share the state's cache sets.
DUAL_SKEW = 34
# A walk's position holds an offset in its low bits, and the values of its ``masks`` above them.
MASK_SHIFT = 32


def _integers(*names: str) -> list[tuple[str, type]]:
    return [(name, np.int64) for name in names]


# One pass over a block. It visits ``count`` positions, and the one after position t differs from it
# by ``deltas[trailing zeros of t + 1]``. The parity of each of ``masks`` with an element's index
# gives the direction of one rotation, or one bit of the index into a table. ``columns`` are the XOR
# masks that lead to the other amplitudes of a group. ``values`` and ``slopes`` are offsets in the
# workspace, of each rotation's or the table's coefficients and of their gradients.
PASS = np.dtype(
    [
        *_integers("kind", "count", "num_masks"),
        ("values", np.int64, 3),
        ("slopes", np.int64, 3),
        ("columns", np.int64, 8),
        ("masks", np.int64, MAX_TABLE_BITS),
        ("deltas", np.int64, MAX_TABLE_BITS + 1),
    ]
)
# The passes from ``first`` to ``last`` that share one trip through memory; those from
# ``first_measuring`` on only read the state. Each of ``blocks`` blocks has ``count`` elements,
# found by ``deltas`` unless it is ``in_place``. The bits of its number go to ``block_bits``.
STAGE = np.dtype(
    [
        *_integers("first", "first_measuring", "last", "blocks", "count", "in_place"),
        ("deltas", np.int64, MAX_TABLE_BITS + 1),
        ("block_bits", np.int64, MAX_QUBITS),
    ]
)
# Something computed from the terms ``first`` to ``last``, which are added into ``size`` vectors: a
# function's arguments, a rotation's angle, or the Walsh coefficients of a table.
NODE = np.dtype(_integers("kind", "first", "last", "size", "values", "slopes", "lane_mask"))
# The workspace begins with the *variables*: 1, the weights, the shared formulas, the inputs, the
# other formulas and the outputs. Their gradients follow, at ``slopes``. Nodes are in three ranges:
# those that a batch shares, those of a sample, and the observables.
LAYOUT = np.dtype(
    [
        *_integers("num_inputs", "num_weights", "num_outputs", "inputs", "outputs", "slopes"),
        *_integers("sample_nodes", "observable_nodes", "block", "dual_block"),
        *_integers("loads_amplitudes", "gives_states", "lanes_per_row", "state_size", "origin"),
        # For the final state: how the offset changes from one amplitude to the next, as in a pass.
        ("deltas", np.int64, MAX_QUBITS + 1),
    ]
)


def term_type(dtype: np.dtype) -> np.dtype:
    """A term adds ``factor`` times a variable to a node's ``entry``, with a sign for each lane."""
    return np.dtype([*_integers("variable", "entry", "lane_mask"), ("factor", dtype)], align=True)


class Program(NamedTuple):
    """The structured arrays that the kernels read. ``layout`` has one row.

    Attributes:
        targets: Where the outputs are probabilities, they are summed in the last node's table, and
            this has the output of each number in it.
    """

    layout: np.ndarray
    nodes: np.ndarray
    terms: np.ndarray
    stages: np.ndarray
    passes: np.ndarray
    targets: np.ndarray
