"""A trained model, loaded from its run folder alone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qphead.experiments.inputs import single_image
from qphead.experiments.config.run import Config, configure
from qphead.experiments.devices import choose_device
from qphead.experiments.inputs.splits import Observation, as_dataset, observe, vision_for
from qphead.experiments.runs.run_folder import RunFolder
from qphead.experiments.runs.seen_images import SeenImages, rebuilt, require_unseen
from sgg_backbone.io.arrays import refuse
from sgg_backbone.data import Dataset, Scenes, Vocabulary
from sgg_backbone.io.errors import DataError
from sgg_backbone.features.labeller import Labeller
from sgg_backbone.features.vision import Vision
from sgg_backbone.graphs import Prediction
from sgg_backbone.inference.logits import head_inputs, pair_classes, predict_logits
from sgg_backbone.models import Backbone
from sgg_backbone.drawing.named_graph import NamedGraph
from sgg_backbone.inference.scores import predicate_scores, scorings
from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.training.trainer import seeded


@dataclass(frozen=True, eq=False, repr=False)
class TrainedModel:
    """A backbone with all that turns its logits into named, ranked triplets.

    Attributes:
        backbone: The torch module, in evaluation mode.
        balance: How far scores favour rare predicates, as set or as chosen on validation.
        step: The training step that the weights are from.
        vision: The extractor and the detector, which load on first use.
        labeller: For SGCls and SGDet, what labels the boxes.
        seen: The images that it has learned from; None if its folder was stored without them.
        data_fingerprint: Of the data that it was trained on.
    """

    backbone: Backbone
    config: Config
    vocabulary: Vocabulary
    statistics: TrainingStatistics
    balance: float
    step: int
    vision: Vision
    labeller: Labeller | None = None
    seen: SeenImages | None = None
    data_fingerprint: str = ""

    @property
    def head(self) -> nn.Module:
        """The backbone's head."""
        return self.backbone.head

    def predict(
        self,
        image: Any = None,
        boxes: Any = None,
        labels: Any = None,
        *,
        scores: Any = None,
        features: Any = None,
        min_score: float = single_image.MIN_DETECTION_SCORE,
    ) -> Prediction:
        """Return the scene graph of one image: every ordered pair, with probabilities.

        Args:
            image: A path, a Pillow image or an array. With no ``boxes``, it is turned upright by
                its EXIF tag, and the detector finds them.
            boxes: ``[n, 4]`` rows of (x1, y1, x2, y2), in the photo's raw pixels.
            labels: Each box's class, by name or by its index in the vocabulary. An SGCls or SGDet
                run predicts them if they are left out.
            scores: How sure each given box is; by default 1.
            features: ``[n, width]``, for a run whose training data came with features.
            min_score: The detector's least score of a box.
        """
        given = {"photo": image, "boxes": boxes, "labels": labels, "features": features}
        single_image.require_enough(self, **{key: v is not None for key, v in given.items()})
        if boxes is None:
            scene = single_image.detected_scene(self, image, min_score)
        else:
            scene = single_image.given_scene(self, image, boxes, labels, scores, features)
        return replace(next(self.predict_scenes(scene)), upright=boxes is None)

    def named(self, prediction: Prediction, top_k: int = 10) -> NamedGraph:
        """Return a prediction's best triplets in words, for JSON, networkx or a picture."""
        return NamedGraph(prediction, self.vocabulary, self.statistics.seen_triplets, top_k)

    def observe(self, data: Dataset | str | Path, split: str) -> Observation:
        """Return a split as training cut it, in this vocabulary, with the features that it needs.

        A store of features or detections that is missing is built. Images that the run has learned
        from keep their places in a held-out split but lose their relations, so they are not scored.
        """
        dataset = as_dataset(data).with_vocabulary(self.vocabulary)
        seen = self.seen or rebuilt(dataset, self.config, self.data_fingerprint)
        if split in ("train", "val") and "train" in dataset.splits:
            dataset = dataset.with_validation()
        scenes = self._with_known_geometry(dataset.split(split))
        if not len(scenes.relations):
            raise DataError(f"The {split} split of {dataset.source} has no relations to score.")
        photos, left_out = self.config.features is not None, np.zeros(len(scenes), bool)
        if seen:
            left_out = seen.among(scenes, split, photos)
        require_unseen(scenes, left_out, split, dataset.source)
        dataset = replace(dataset, splits={split: scenes.unannotated(left_out)})
        (observed,) = observe(self.vision, self.config, dataset, split)
        known = split == "train" or (seen is not None and seen.complete)
        return observed._replace(left_out=int(left_out.sum()) if known else None)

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
            scorings(raw, counts, [self.balance], self.config.relational_nms)[0]
            for raw in predict_logits(self.backbone, self._with_known_geometry(scenes))
        )

    def head_inputs(self, scenes: Scenes, pairs: Any) -> Tensor:
        """Return the head's inputs ``(branches, pairs, features)``.

        Args:
            scenes: Images whose labels follow the run's vocabulary.
            pairs: Rows of image, subject box, object box.
        """
        return head_inputs(self.backbone, self._with_known_geometry(scenes), pairs)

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

    def _with_known_geometry(self, scenes: Scenes) -> Scenes:
        """Hide boxes from a model that never saw any, and refuse to leave them out for another."""
        if scenes.has_boxes == self.statistics.has_boxes:
            return scenes
        if not scenes.has_boxes:
            raise DataError("This run reads boxes, but the data has none. Train on this data.")
        return replace(scenes, has_boxes=False)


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
    features: str | Path | None = None,
    detector: str | Path | None = None,
) -> TrainedModel:
    """Load a run folder. Nothing is unpickled, and the training data is not needed.

    Args:
        run: A folder that training wrote; it need not have finished.
        step: The checkpoint to load. By default, the one that was best on validation.
        device: "cpu", "cuda", "cuda:N" or "auto".
        bonus: What a calibrated model adds to unseen triplets' logits, in place of the run's.
        features: Where the run's extractor is now, if it has moved. Other weights are refused.
        detector: A detector, or a JSON file of detections, in place of the run's.
    """
    folder = RunFolder(run)
    config = folder.config()
    if bonus is not None:
        if not config.calibration.enabled:
            raise ValueError(f"bonus is for a run with triplet calibration, which {run} lacks.")
        config = configure({"calibration.bonus": bonus}, base=config)
    if features and not config.features:
        raise ValueError(f"{run} was trained with no extractor, so it cannot use {features}.")
    networks = {"features": features, "detector": detector}
    config = config.model_copy(update={key: str(name) for key, name in networks.items() if name})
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
    weights, balance, step = folder.weights(file)
    plausible = folder.plausible() if config.calibration.reduces else None
    try:
        backbone = build_backbone(config, statistics, plausible)
        backbone.load_state_dict(weights)
    except (RuntimeError, TypeError, IndexError) as error:
        raise DataError(
            f"{file} does not fit {folder.run_file.name} and {folder.statistics_file.name}: {error}"
        ) from None
    device = choose_device(device)
    return TrainedModel(
        backbone.to(device).eval(),
        config,
        vocabulary,
        statistics,
        balance,
        step,
        vision_for(config, device, statistics.extractor_signature),
        None if config.task == "predcls" else folder.labeller(),
        folder.seen_images(),
        folder.fingerprint(),
    )
