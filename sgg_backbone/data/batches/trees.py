"""A spanning tree over each image's objects, which is what the BiTreeLSTM walks."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray


def affinity(first: NDArray[np.floating], second: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return the generalised IoU of matching rows of two ``(n, 4)`` arrays of boxes with area.

    It is IoU less the empty share of the smallest box around both, so it also orders boxes that
    do not touch.
    """
    low, high = np.minimum(first, second), np.maximum(first, second)
    overlap = _area(high[:, :2], low[:, 2:])
    union = _area(first[:, :2], first[:, 2:]) + _area(second[:, :2], second[:, 2:]) - overlap
    return overlap / union + union / _area(low[:, :2], high[:, 2:]) - 1


def _area(start: NDArray[np.floating], end: NDArray[np.floating]) -> NDArray[np.floating]:
    sides = np.maximum(end - start, 0)
    return sides[:, 0] * sides[:, 1]


def spanning_trees(
    boxes: NDArray[np.floating], offsets: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return each image's maximum spanning tree under `affinity`, rooted at its largest box.

    The boxes ``(n, 4)`` must all have area. `maximum_spanning_trees` describes the rest.
    """
    areas = _area(boxes[:, :2], boxes[:, 2:])
    return maximum_spanning_trees(lambda i, j: affinity(boxes[i], boxes[j]), areas, offsets)


def maximum_spanning_trees(
    weights: Callable[[NDArray[np.int64], NDArray[np.int64]], NDArray[np.floating]],
    priority: NDArray[np.floating],
    offsets: NDArray[np.int64],
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the maximum spanning tree of each image's boxes.

    Prim's algorithm runs on all images at once: each round adds one box to every unfinished tree.
    Ties go to the box listed first.

    Args:
        weights: Gives the finite, symmetric weights of the edges between two arrays of rows.
        priority: Shape ``(n,)``. An image's root is its box with the largest.
        offsets: Image ``i`` owns the rows from ``offsets[i]`` to ``offsets[i + 1]``.

    Returns:
        Each box's parent, as a row (a root is its own parent), and its depth.
    """
    parents = np.arange(len(priority))
    depths = np.zeros(len(priority), dtype=np.int64)
    waiting = parents.copy()
    images = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    best = np.full(len(priority), -np.inf)
    while len(waiting):
        is_first = np.diff(images[waiting], prepend=-1) > 0
        starts, group = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        tops = np.flatnonzero(priority == np.maximum.reduceat(priority, starts)[group])
        chosen = tops[np.searchsorted(tops, starts)]
        added = waiting[chosen][np.delete(group, chosen)]
        waiting, best = np.delete(waiting, chosen), np.delete(best, chosen)
        offer = weights(waiting, added)
        closer = offer > best
        parents[waiting[closer]] = added[closer]
        depths[waiting[closer]] = depths[added[closer]] + 1
        priority = best = np.maximum(best, offer)
    return parents, depths
