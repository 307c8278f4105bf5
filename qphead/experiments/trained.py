"""A trained model, loaded from its run folder alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qphead.experiments.config import Config, configure
from qphead.experiments.devices import choose_device
from qphead.experiments.run_folder import RunFolder, read_tensors
from sgg_backbone.arrays import refuse
from sgg_backbone.data import Scenes, Vocabulary
from sgg_backbone.data.vocabulary import index_of, name_key
from sgg_backbone.errors import DataError
from sgg_backbone.graphs import Prediction, SceneGraph
from sgg_backbone.inference import head_inputs, pair_classes, predict_logits
from sgg_backbone.models import Backbone
from sgg_backbone.scoring import predicate_scores, with_scores
from sgg_backbone.statistics import TrainingStatistics
from sgg_backbone.training import seeded


@dataclass(frozen=True, eq=False, repr=False)
class TrainedModel:
    """A backbone with all that turns its logits into named, ranked triplets.

    Attributes:
        backbone: The torch module, in evaluation mode.
        balance: How far scores favour rare predicates, as set or as chosen on validation.
        step: The training step that the weights are from.
    """

    backbone: Backbone
    config: Config
    vocabulary: Vocabulary
    statistics: TrainingStatistics
    balance: float
    step: int

    @property
    def head(self) -> nn.Module:
        """The backbone's head."""
        return self.backbone.head

    def predict(
        self, image: Any = None, boxes: Any = None, labels: Any = None, *, features: Any = None
    ) -> Prediction:
        """Return the scene graph of one image: every ordered pair, with probabilities.

        Args:
            image: The photo. A model that was trained on labels and boxes does not look at it.
            boxes: ``[n, 4]`` rows of (x1, y1, x2, y2).
            labels: Each box's class, by name or by its index in the vocabulary.
            features: ``[n, width]``, for a model that was trained on visual features.
        """
        if boxes is None or labels is None:
            raise ValueError(
                "This model classifies the predicates of given objects (PredCls), so it needs "
                f"both boxes and labels{'' if image is None else ', not a photo alone'}."
            )
        graph = SceneGraph(boxes, self._as_indices(labels), np.empty((0, 3)))
        return next(self.predict_scenes(Scenes.from_graphs([graph], features=features)))

    def predict_scenes(self, scenes: Scenes) -> Iterator[Prediction]:
        """Yield the scene graph of each image, whose labels follow the run's vocabulary."""
        known, counts = self.vocabulary.num_classes, self.statistics.predicate_counts
        refuse(
            scenes.labels > known,
            lambda i: (
                f"{scenes.describe_box(i)} has label {scenes.labels[i]}, "
                f"but the run has classes 1 to {known}."
            ),
        )
        return (
            with_scores(raw, counts, self.balance, self.config.relational_nms)
            for raw in predict_logits(self.backbone, scenes)
        )

    def head_inputs(self, scenes: Scenes, pairs: Any) -> Tensor:
        """Return the head's inputs ``(branches, pairs, features)``.

        Args:
            scenes: Images whose labels follow the run's vocabulary.
            pairs: Rows of image, subject box, object box.
        """
        return head_inputs(self.backbone, scenes, pairs)

    def logits(self, head_outputs: Tensor, scenes: Scenes, pairs: Any) -> Tensor:
        """Turn the head's outputs ``(branches, pairs, classes)`` into the logits that are ranked.

        ``scenes`` and ``pairs`` are those given to `head_inputs`: calibration needs their labels.
        """
        classes = pair_classes(scenes, pairs).to(head_outputs.device)
        return self.backbone.logits(head_outputs, classes)

    def scores(self, head_outputs: Tensor, scenes: Scenes, pairs: Any) -> np.ndarray:
        """Return `logits` as `predict`'s probabilities, before any relational NMS."""
        logits = self.logits(head_outputs, scenes, pairs).numpy(force=True)
        return predicate_scores(logits, self.statistics.predicate_counts, self.balance)

    def _as_indices(self, labels: Any) -> Any:
        if not np.iterable(labels) or not any(isinstance(label, str) for label in labels):
            return labels
        index = index_of(self.vocabulary.classes)
        for label in labels:
            if isinstance(label, str) and name_key(label) not in index:
                raise DataError(f"The run has no class {label!r}. See `model.vocabulary.classes`.")
        return [index[name_key(label)] if isinstance(label, str) else label for label in labels]


def build_backbone(
    config: Config, statistics: TrainingStatistics, plausible: Tensor | None = None
) -> Backbone:
    """Return the untrained model of a configuration, with weights drawn from its seed.

    ``plausible`` is the packed mask for its calibration.
    """
    with seeded(config.seed):
        model = config.model.build(config.head, statistics)
    model.calibration = config.calibration.build(statistics, plausible)
    return model


def load(
    run: str | Path,
    *,
    step: int | None = None,
    device: str | torch.device = "cpu",
    bonus: float | None = None,
) -> TrainedModel:
    """Load a run folder. Nothing is unpickled, and the training data is not needed.

    Args:
        run: A folder that training wrote; it need not have finished.
        step: The checkpoint to load. By default, the one that was best on validation.
        device: "cpu", "cuda", "cuda:N" or "auto".
        bonus: What a calibrated model adds to unseen triplets' logits, in place of the run's.
    """
    folder = RunFolder(run)
    config = folder.config()
    if bonus is not None:
        if not config.calibration.enabled:
            raise ValueError(f"bonus is for a run with triplet calibration, which {run} lacks.")
        config = configure({"calibration.bonus": bonus}, base=config)
    file = folder.weights_file if step is None else folder.checkpoint_file(step)
    if not file.exists():
        if not folder.history_file.exists():
            raise DataError(f"{folder.path} has no weights yet. Go on training it with --resume.")
        steps = [v.step for v in folder.history().validations]
        raise DataError(f"{file} does not exist. The run saved checkpoints at steps {steps}.")
    vocabulary, statistics = folder.vocabulary(), folder.statistics()
    sizes = (vocabulary.num_classes, vocabulary.num_predicates)
    if sizes != (statistics.num_classes, statistics.num_predicates):
        raise DataError(
            f"{folder.vocabulary_file} has {sizes[0]} classes and {sizes[1]} predicates, but the "
            f"run was trained on {statistics.num_classes} and {statistics.num_predicates}."
        )
    weights, notes = read_tensors(file)
    plausible = folder.plausible() if config.calibration.reduces else None
    backbone = build_backbone(config, statistics, plausible)
    try:
        backbone.load_state_dict(weights)
    except RuntimeError as error:
        raise DataError(f"{file} does not fit the settings in {folder.run_file}: {error}") from None
    backbone.to(choose_device(device)).eval()
    return TrainedModel(backbone, config, vocabulary, statistics, notes["balance"], notes["step"])
