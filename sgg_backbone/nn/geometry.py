"""Geometric features of a box and of a pair of boxes, scaled to about unit size."""

import torch
from torch import Tensor

BOX_FEATURES = 10
PAIR_FEATURES = 23


def box_features(boxes: Tensor) -> Tensor:
    """Describe normalised boxes ``(n, 4)`` by corners, centre, sides and log sides."""
    near, far = boxes[:, :2], boxes[:, 2:]
    sides = far - near
    return torch.cat([3 * boxes, 2 * (near + far), 3 * sides - 1.5, sides.log() + 1.2], dim=1)


def pair_geometry(subjects: Tensor, objects: Tensor) -> Tensor:
    """Describe the position of each subject box ``(n, 4)`` relative to its object box.

    The description holds, along both axes, the shift of the centre in units of either box, the
    shifts of the edges, the gap or overlap, and the log ratio of the sides; then the direction of
    the shift and the overlap's share of the subject, of the object and of their union.
    """
    sides_s, sides_o = subjects[:, 2:] - subjects[:, :2], objects[:, 2:] - objects[:, :2]
    low, high = torch.minimum(subjects, objects), torch.maximum(subjects, objects)
    hull, overlap = high[:, 2:] - low[:, :2], low[:, 2:] - high[:, :2]
    edges = subjects - objects
    shift = (edges[:, :2] + edges[:, 2:]) / 2
    inside = overlap.clamp(min=0)
    shared, area_s, area_o = (x.prod(1, keepdim=True) for x in (inside, sides_s, sides_o))
    areas = torch.cat([area_s, area_o, area_s + area_o - shared], dim=1)
    parts = [
        (shift / sides_s).asinh(),
        (shift / sides_o).asinh(),
        2 * edges / hull.repeat(1, 2),
        2 * overlap / hull,
        2 * inside / sides_s - 1,
        2 * inside / sides_o - 1,
        (sides_s / sides_o).log(),
        1.5 * shift / (shift.norm(dim=1, keepdim=True) + 0.01),
        3 * shared / areas - 1,
        4 * shift,
    ]
    return torch.cat(parts, dim=1)
