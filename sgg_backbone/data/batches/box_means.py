"""Average pooling of a feature map over boxes."""

import numpy as np
import torch
from torch import Tensor

from sgg_backbone.data.scenes import Scenes
from sgg_backbone.data.stored import StoredRows
from sgg_backbone.io.arrays import offsets_of


def pool_boxes(feature_map: Tensor, boxes: Tensor) -> Tensor:
    """Return the mean of the map over each box, weighting each cell by the area covered.

    Args:
        feature_map: ``(rows, columns, width)``.
        boxes: ``(n, 4)`` as fractions of the map's sides. One with no area inside the map gets the
            nearest cell.
    """
    rows, columns, _ = feature_map.shape
    down, across = _coverage(boxes[:, 1::2], rows), _coverage(boxes[:, ::2], columns)
    return (down[:, :, None] * across[:, None]).flatten(1) @ feature_map.flatten(0, 1)


def union_features(
    scenes: Scenes, images: np.ndarray, pairs: np.ndarray, pair_offsets: np.ndarray
) -> Tensor:
    """Return ``(pairs, width)``: the stored union features, or the maps pooled over each union.

    Args:
        scenes: Scenes with a `Scenes.union_width`.
        images: The indices of a batch's images.
        pairs: Rows of subject and object, as batch-wide indices.
        pair_offsets: Where each image's pairs start.
    """
    shifts = scenes.box_offsets[images] - offsets_of(scenes.box_counts[images])[:-1]
    owners = np.repeat(np.arange(len(images)), np.diff(pair_offsets))
    rows = pairs + shifts[owners, None]
    if isinstance(features := scenes.features, StoredRows) and features.unions:
        return torch.as_tensor(features.unions.between(*features.rows[rows].T)).float()
    assert scenes.maps is not None
    maps, ends = torch.as_tensor(scenes.maps[images]).float(), scenes.boxes[rows]
    unions = np.hstack([ends[..., :2].min(1), ends[..., 2:].max(1)])
    shares = torch.as_tensor(unions / np.tile(scenes.sizes[images[owners]], 2))
    return torch.cat(list(map(pool_boxes, maps, shares.split(np.diff(pair_offsets).tolist()))))


def _coverage(spans: Tensor, cells: int) -> Tensor:
    """Return ``(n, cells)``: the share of each span ``(n, 2)`` that lies in each cell."""
    least = 0.01
    start = (spans[:, :1] * cells).clamp(0, cells - least)
    end = torch.maximum(spans[:, 1:] * cells, start + least)
    edges = torch.arange(cells, device=spans.device)
    covered = (torch.minimum(end, edges + 1) - torch.maximum(start, edges)).clamp(min=0)
    return covered / covered.sum(1, keepdim=True)
