"""Annotated pairs of a data set, made ready for a run's quantum head on a device."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qphead import backends
from qphead.arguments import whole_number
from qphead.backends.device.budget import Confirm
from qphead.experiments.evaluation import split_for
from qphead.experiments.hardware.scoring import AnswerKey
from qphead.experiments.trained import TrainedModel, load
from qphead.head import QPHead
from sgg_backbone.data import Dataset, Scenes
from sgg_backbone.errors import DataError


def quantum_head(model: TrainedModel) -> QPHead:
    """Return the model's head, if it has circuits."""
    if not isinstance(model.head, QPHead):
        raise ValueError(
            f"This needs a run with a quantum head, but the head is a {type(model.head).__name__}. "
            "Train one with --head quantum."
        )
    return model.head


class Trial:
    """The circuits that classify some annotated pairs, with every branch of the backbone.

    Args:
        run: A loaded model or its folder.
        data: A data set or its path.
        backend: A device, as for ``QuantumLayer``.
        pairs: How many to draw, at random; all, if the split has no more.
        split: Where to draw them.
        seed: Fixes the pairs, and a simulated device's samples.
        options: Of ``DeviceBackend``, such as ``shots`` and ``max_qpu_seconds``.

    Attributes:
        layer: The head's circuits, on the device.
        features: Their input, ``(branches, pairs, layer.in_features)``.
    """

    def __init__(
        self,
        run: TrainedModel | str | Path,
        data: Dataset | str | Path,
        backend: backends.BackendLike,
        *,
        pairs: int = 1000,
        split: str = "test",
        seed: int = 0,
        **options: Any,
    ) -> None:
        self._model = run if isinstance(run, TrainedModel) else load(run)
        self._head, self._split = quantum_head(self._model), split
        self.layer = self._head.layer.with_backend(backend, seed=seed, **options)
        scenes = split_for(self._model, data, split)
        self._pairs, self._truth = _draw_pairs(scenes, whole_number("pairs", pairs), seed)
        with torch.no_grad():
            self.features = self._head.encode(self._model.head_inputs(scenes, self._pairs))

    def plan(self) -> backends.Plan:
        """Return what the trial would take, and send nothing."""
        return backends.plan(self.layer, self.features)

    def submit(
        self, out: str | Path, *, resubmit: bool = False, confirm: Confirm | None = None
    ) -> Path:
        """Do as ``backends.submit``, and leave in the folder all that ``report`` needs."""
        notes = self._answer_key().files()
        return backends.submit(
            self.layer, self.features, out=out, resubmit=resubmit, confirm=confirm, notes=notes
        )

    @torch.no_grad()
    def _answer_key(self) -> AnswerKey:
        head, fuse = self._head, self._model.backbone.fuse
        exact = head.layer(self.features)

        def logits(outputs: Tensor) -> Tensor:
            return fuse(head.decode(outputs))

        # Logits are affine in the circuits' outputs, so one matrix stands in for the model.
        slopes = torch.func.jacrev(lambda outputs: logits(outputs)[0])(exact[:, :1])[:, :, 0]
        moved = logits(exact) - torch.einsum("cbo,bpo->pc", slopes, exact)
        if not torch.allclose(moved, logits(torch.zeros_like(exact)), atol=1e-2):
            raise ValueError("This backbone does not combine its head's outputs linearly.")
        return AnswerKey(
            split=self._split,
            predicates=self._model.vocabulary.predicates,
            quantum_parameters=head.layer.weight.numel(),
            pairs=self._pairs,
            truth=self._truth,
            outputs=exact.numpy(force=True),
            logits=logits(exact).numpy(force=True),
            slopes=slopes.numpy(force=True),
        )


def _draw_pairs(scenes: Scenes, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return rows of (image, subject, object), and rows of (pair, one of its predicates)."""
    images = np.repeat(np.arange(len(scenes)), scenes.relation_counts)
    annotations = np.column_stack([images, scenes.relations])
    annotations = annotations[annotations[:, 1] != annotations[:, 2]]
    if not len(annotations):
        raise DataError("The split has no relation between two different boxes.")
    pairs, owners = np.unique(annotations[:, :3], axis=0, return_inverse=True)
    chosen = np.sort(np.random.default_rng(seed).permutation(len(pairs))[:count])
    kept = np.isin(owners, chosen)
    return pairs[chosen], np.column_stack([chosen.searchsorted(owners[kept]), annotations[kept, 3]])
