"""Training only the head, on cached pair features of a frozen backbone."""

import shutil
import tempfile
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sgg_backbone.data import Scenes
from sgg_backbone.data.batches import Batch, pair_places
from sgg_backbone.inference.logits import all_pair_features
from sgg_backbone.io.arrays import offsets_of
from sgg_backbone.models import Backbone


class PairFeatures:
    """The head's inputs at inference, computed once for every ordered pair of ``scenes``.

    They are kept in a memory-mapped temporary file.
    """

    def __init__(self, model: Backbone, scenes: Scenes) -> None:
        counts = scenes.box_counts
        self._starts = offsets_of(counts * (counts - 1))
        done = 0
        for index, features in enumerate(all_pair_features(model, scenes)):
            rows = features.transpose(0, 1).numpy(force=True)
            if not index:
                self._rows = _scratch((int(self._starts[-1]), *rows.shape[1:]), rows.dtype)
            self._rows[done : done + len(rows)] = rows
            done += len(rows)

    def of(self, batch: Batch, rows: Tensor | slice) -> Tensor:
        """Return ``(branches, rows, features)`` for ``batch.pairs[rows]``."""
        assert batch.images is not None
        pairs, offsets = batch.pairs[rows].numpy(force=True), batch.box_offsets.numpy(force=True)
        owners = np.searchsorted(offsets, pairs[:, 0], side="right") - 1
        subjects, objects = pairs.T - offsets[owners]
        within = pair_places(subjects, objects, np.diff(offsets)[owners])
        places = self._starts[batch.images.numpy(force=True)[owners]] + within
        return torch.as_tensor(self._rows[places]).to(batch.pairs.device).transpose(0, 1)


class HeadOnly(Backbone):
    """Stands in for ``model`` in a `Trainer` on the scenes of ``features``.

    It shares the model's head and losses, and has no other parameters. The backbone's dropout
    does not apply.
    """

    def __init__(self, model: Backbone, features: PairFeatures) -> None:
        super().__init__(model.head, model.calibration)
        self._features, self._fuse, self._extra_loss = features, model.fuse, model.extra_loss
        self._label_bias = model.label_bias

    def encode(self, batch: Batch) -> None:
        """Return no context, since the pair features are already computed."""

    def pair_features(self, context: Any, batch: Batch, rows: Tensor | slice) -> Tensor:
        """Look the features up."""
        return self._features.of(batch, rows)

    def fuse(self, outputs: Tensor) -> Tensor:
        """Fuse as the model does."""
        return self._fuse(outputs)

    def label_bias(self, classes: Tensor) -> Tensor | float:
        """Return the model's."""
        return self._label_bias(classes)

    def extra_loss(self, context: Any, outputs: Tensor, batch: Batch) -> Tensor | float:
        """Return those of the model's terms that need no context."""
        return self._extra_loss(None, outputs, batch)


def _scratch(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    needed, folder = np.prod(shape, dtype=float) * dtype.itemsize, tempfile.gettempdir()
    if needed > (free := shutil.disk_usage(folder).free):
        raise OSError(
            f"The frozen backbone's pair features need {needed / 1e9:.1f} GB, but {folder} has "
            f"{free / 1e9:.1f} GB free. Set TMPDIR to a larger disk, or use a narrower backbone."
        )
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))
