"""A trained model, loaded from its run folder alone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qphead.experiments.config.run import Config, configure
from qphead.experiments.devices import choose_device
from qphead.experiments.inputs.seen_images import SeenImages, recover_seen_images, require_unseen
from qphead.experiments.inputs.single_image import MIN_DETECTION_SCORE, ImageReader
from qphead.experiments.inputs.splits import (
    Observation,
    as_dataset,
    observe_splits,
    require_one_detector,
    vision_for,
)
from qphead.experiments.runs.run_folder import RunFolder
from sgg_backbone.data import Dataset, Scenes
from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.drawing.named_graph import NamedGraph
from sgg_backbone.graphs import Prediction
from sgg_backbone.inference.cuts import USUAL_CUTS
from sgg_backbone.inference.logits import head_inputs, pair_classes, predict_logits
from sgg_backbone.inference.scores import predicate_scores, scorings
from sgg_backbone.io.arrays import refuse
from sgg_backbone.io.errors import DataError
from sgg_backbone.models import Backbone
from sgg_backbone.models.baselines.gated import GatedBackbone
from sgg_backbone.nn.seeds import seeded


@dataclass(frozen=True, eq=False, repr=False)
class TrainedModel(ImageReader):
    """A trained run, which predicts scene graphs.

    Attributes:
        backbone: The torch module, in evaluation mode.
        balance: How far `evaluate` favours rare predicates, as set or as chosen on validation.
        step: The training step that the weights are from.
        seen: Its training and validation images; None if its folder has no record of them.
        data_fingerprint: The hash of the data that it was trained on.
        min_relation_score: The least score of a relation in `named`, chosen on validation.
    """

    backbone: Backbone
    balance: float
    step: int
    seen: SeenImages | None = None
    data_fingerprint: str = ""
    min_relation_score: float = 0.0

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
        min_score: float = MIN_DETECTION_SCORE,
        balance: float = 0.0,
        nms: bool = False,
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
            balance: Up to 1, to favour rare predicates as `evaluate` does with ``self.balance``.
            nms: Apply relational NMS, as `evaluate` does if ``self.config.relational_nms``.
        """
        given = {"photo": image, "boxes": boxes, "labels": labels, "features": features}
        self.require_enough(**{key: v is not None for key, v in given.items()})
        if boxes is None:
            scene = self.detected_scene(image, min_score)
        else:
            scene = self.given_scene(image, boxes, labels, scores, features)
        (prediction,) = self.predict_scenes(scene, balance=balance, nms=nms)
        return replace(prediction, upright=boxes is None)

    def named(
        self,
        prediction: Prediction,
        top_k: int = 10,
        min_relation_score: float | None = None,
        both_directions: bool = False,
    ) -> NamedGraph:
        """Return a prediction's best triplets in words, for JSON, networkx or a picture.

        Those that score under ``min_relation_score``, by default the run's, are left out. So,
        without ``both_directions``, is the weaker of the two triplets between two objects.
        """
        cut = self.min_relation_score if min_relation_score is None else min_relation_score
        if min_relation_score is None and self.labeller and (prediction.label_scores == 1).all():
            cut = max(cut, USUAL_CUTS["predcls"])  # The run's cut is for labels that it predicts.
        shown = (prediction if both_directions else prediction.one_way()).above(cut)
        return NamedGraph(shown, self.vocabulary, self.statistics.seen_triplets, top_k)

    def observe(self, data: Dataset | str | Path, split: str) -> Observation:
        """Return a split in the run's vocabulary, with the features and detections that it needs.

        A validation split is held out as it was in training. Images that the run was trained or
        validated on stay in a held-out split, but without relations, so they are not scored.
        """
        dataset = as_dataset(data).with_vocabulary(self.vocabulary)
        if not self.statistics.has_boxes:  # Real boxes would also change which triplets match.
            dataset = dataset.without_boxes()
        seen = self.seen or recover_seen_images(dataset, self.config, self.data_fingerprint)
        dataset = dataset.for_scoring(split)
        scenes = self._with_known_geometry(dataset.split(split))
        if not len(scenes.relations):
            raise DataError(f"The {split} split of {dataset.source} has no relations to score.")
        photos, left_out = self.config.reads_photos, np.zeros(len(scenes), bool)
        if seen:
            left_out = seen.among(scenes, split, photos)
        require_unseen(scenes, left_out, split, dataset.source)
        dataset = replace(dataset, splits={split: scenes.unannotated(left_out)})
        (observed,) = observe_splits(self.vision, self.config, dataset, split)
        known = split == "train" or (seen is not None and seen.complete)
        return observed._replace(left_out=int(left_out.sum()) if known else None)

    def predict_scenes(
        self, scenes: Scenes, *, balance: float = 0.0, nms: bool = False
    ) -> Iterator[Prediction]:
        """Yield what `predict` gives for each image, whose labels follow the run's vocabulary."""
        known, counts = self.vocabulary.num_classes, self.statistics.predicate_counts
        refuse(
            scenes.labels > known,
            lambda i: (
                f"{scenes.describe_box(i)} has label {scenes.labels[i]}, "
                f"but the run has classes 1 to {known}."
            ),
        )
        return (
            scorings(raw, counts, [balance], nms)[0]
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

    def scores(
        self, head_outputs: Tensor, scenes: Scenes, pairs: Any, *, balance: float = 0.0
    ) -> np.ndarray:
        """Return `logits` as `predict`'s probabilities."""
        logits = self.logits(head_outputs, scenes, pairs).numpy(force=True)
        return predicate_scores(logits, self.statistics.predicate_counts, balance)

    def _with_known_geometry(self, scenes: Scenes) -> Scenes:
        """Hide the boxes from a model trained without any, and require them for any other."""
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
    if config.label_context and not model.decodes_labels:
        raise ValueError(
            f"label_context is {config.label_context:g}, but this {type(model).__name__} decodes "
            "no labels. Set it to 0, or use imp, motifs, vctree, or cfen or tcar with "
            "model.label_embeddings=false."
        )
    model.calibration = config.calibration.build(statistics, plausible)
    return model


def load(
    run: str | Path,
    *,
    step: int | None = None,
    device: str | torch.device = "cpu",
    bonus: float | None = None,
    tde: bool = False,
    features: str | Path | None = None,
    detector: str | Path | None = None,
    **parts: Any,
) -> TrainedModel:
    """Load a run folder, without its training data. No code that the folder names is run.

    Args:
        run: A folder that training wrote; it need not have finished.
        step: The checkpoint to load. By default, the one that was best on validation.
        device: "cpu", "cuda", "cuda:N" or "auto".
        bonus: What a calibrated model adds to unseen triplets' logits, in place of the run's.
        tde: Rank by Total Direct Effect, with no balance. For Motifs, VCTree and VTransE.
        features: Where the run's extractor is now, or a file of its features. Other weights are
            refused.
        detector: A detector, or a JSON file of detections, in place of the run's.
        parts: If the run was trained with your own ``model``, ``head``, ``encoding`` or ``ansatz``,
            that object again, or ``"FILE.py:NAME"``. A circuit head is stored, so needs none.
    """
    folder = RunFolder(run)
    config = folder.config().with_code(run, parts)
    config.require_code(run)
    if bonus is not None:
        if not config.calibration.enabled:
            raise ValueError(f"bonus is for a run with triplet calibration, which {run} lacks.")
        config = configure({"calibration.bonus": bonus}, base=config)
    if tde:
        config.model.require_counterfactual()
    if features and not config.features:
        raise ValueError(f"{run} was trained with no extractor, so it cannot use {features}.")
    require_one_detector(features or config.features, detector)
    networks = {"features": features, "detector": detector}
    config = config.model_copy(update={key: str(name) for key, name in networks.items() if name})
    weights, balance, found, cut = folder.checkpoint(step)
    vocabulary, statistics = folder.vocabulary(), folder.statistics()
    sizes = (vocabulary.num_classes, vocabulary.num_predicates)
    if sizes != (statistics.num_classes, statistics.num_predicates):
        raise DataError(
            f"{folder.vocabulary_file} has {sizes[0]} classes and {sizes[1]} predicates, but the "
            f"run was trained on {statistics.num_classes} and {statistics.num_predicates}."
        )
    plausible = folder.plausible() if config.calibration.reduces else None
    try:
        backbone = build_backbone(config, statistics, plausible)
        backbone.load_state_dict(weights)
    except (RuntimeError, TypeError, IndexError) as error:
        files = f"{folder.run_file.name} and {folder.statistics_file.name}"
        own = "".join(f", or your {code.name}" for code in config.own_code().values())
        raise DataError(
            f"{folder.checkpoint_file(step)} does not fit {files}{own}: {error}"
        ) from None
    if tde and isinstance(backbone, GatedBackbone):
        backbone.total_direct_effect, balance = True, 0.0
    device = choose_device(device)
    labeller = None if config.task == "predcls" else folder.labeller()
    return TrainedModel(
        config,
        vocabulary,
        statistics,
        vision_for(config, device, statistics.extractor_signature),
        None if labeller is None else labeller.with_context(backbone, config.label_context),
        backbone.to(device).eval(),
        balance,
        found,
        folder.seen_images(),
        folder.fingerprint(),
        USUAL_CUTS[config.task] if cut is None else cut,
    )
