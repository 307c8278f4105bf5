"""A spanning tree over each image's objects, which is what the BiTreeLSTM walks."""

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

    Prim's algorithm runs on all images at once: each round adds one box to every unfinished tree.
    Ties go to the box listed first.

    Args:
        boxes: Shape ``(n, 4)``, all with area.
        offsets: Image ``i`` owns ``boxes[offsets[i]:offsets[i + 1]]``.

    Returns:
        Each box's parent, as a row of ``boxes`` (a root is its own parent), and its depth.
    """
    parents = np.arange(len(boxes))
    depths = np.zeros(len(boxes), dtype=np.int64)
    waiting = parents.copy()
    images = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    priority = _area(boxes[:, :2], boxes[:, 2:])
    best = np.full(len(boxes), -np.inf)
    while len(waiting):
        is_first = np.diff(images[waiting], prepend=-1) > 0
        starts, group = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        tops = np.flatnonzero(priority == np.maximum.reduceat(priority, starts)[group])
        chosen = tops[np.searchsorted(tops, starts)]
        added = waiting[chosen][np.delete(group, chosen)]
        waiting, best = np.delete(waiting, chosen), np.delete(best, chosen)
        offer = affinity(boxes[waiting], boxes[added])
        closer = offer > best
        parents[waiting[closer]] = added[closer]
        depths[waiting[closer]] = depths[added[closer]] + 1
        priority = best = np.maximum(best, offer)
    return parents, depths
