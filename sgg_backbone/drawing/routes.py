"""Routing an edge around the labels that lie in its way."""

import numpy as np
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist

# In inches: how far an edge keeps from a label, and how far from it the edge turns.
_GAP, _BEND = 0.02, 0.07
_OUTWARDS = np.array([[-1], [1]])


def route(frames: np.ndarray, start: int, end: int) -> np.ndarray:
    """Return the points ``[n, 2]`` of a short path between two labels that crosses no other.

    It is the shortest path over the corners of the labels in the way. Those are found as they are
    hit, so a free edge costs one test.

    Args:
        frames: ``[labels, 2, 2]``: each label's lowest and highest corner.
        start: The label at whose border the path begins.
        end: The one where it ends.
    """
    others = np.delete(frames, [start, end], axis=0)
    walls, ends = others + _GAP * _OUTWARDS, frames[[start, end]].mean(1)
    path, known = ends, np.zeros(len(others), bool)
    while (hit := crosses(path[:-1], path[1:], walls).any(0) & ~known).any():
        known |= hit
        xs, ys = np.moveaxis(others[known] + _BEND * _OUTWARDS, 2, 0)
        corners = np.stack(np.broadcast_arrays(xs[:, :, None], ys[:, None]), -1).reshape(-1, 2)
        own = crosses(corners, corners, frames[[start, end]]).any(1)
        points = np.vstack([ends, corners[~own]])
        blocked = crosses(points[:, None], points, walls[known]).any(-1)
        _, before = dijkstra(cdist(points, points) * ~blocked, indices=1, return_predecessors=True)
        if before[0] < 0:  # Labels that overlap can wall one in.
            break
        steps = [0]
        while steps[-1] != 1:
            steps.append(before[steps[-1]])
        path = points[steps]
    return np.vstack([_exit(frames[start], path[1]), path[1:-1], _exit(frames[end], path[-2])])


def crosses(starts: np.ndarray, ends: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Return ``[..., frames]``: whether each segment, between points ``[..., 2]``, enters each."""
    along = (ends - starts)[..., None, None, :]
    # The shares of the way at which the segment meets each frame's four sides.
    shares = (frames - starts[..., None, None, :]) / np.where(along == 0, 1e-12, along)
    return shares.min(-2).max(-1).clip(min=0) < shares.max(-2).min(-1).clip(max=1)


def _exit(frame: np.ndarray, towards: np.ndarray) -> np.ndarray:
    """Return where the line from a frame's centre to a point leaves the frame."""
    centre = frame.mean(0)
    along = towards - centre
    return centre + along / max(np.abs(along / (frame[1] - centre)).max(), 1)
