"""Preparing a run's training data: all that is computed once, before the first step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from qphead.experiments.config.calibration import Notify
from qphead.experiments.config.run import Config
from qphead.experiments.inputs.seen_images import SeenImages, recover_seen_images, require_unseen
from qphead.experiments.inputs.splits import observe_splits, vision_for
from qphead.experiments.runs.run_folder import RunFolder
from sgg_backbone.data import Dataset, Scenes, Vocabulary
from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.features.extractors import same_signature
from sgg_backbone.features.labeller import Labeller
from sgg_backbone.io.errors import DataError
from sgg_backbone.models import Backbone
from sgg_backbone.nn.distributed import on_first


@dataclass(frozen=True, eq=False)
class TrainingData:
    """What training reads.

    Attributes:
        val: The validation images that have relations and are not trained on, as annotated.
        val_inputs: Gives the same images, with the boxes and labels that the task gives a model.
        plausible: The packed mask of plausible triplets, if the calibration has one.
    """

    vocabulary: Vocabulary
    statistics: TrainingStatistics
    train: Scenes
    val: Scenes
    val_inputs: Callable[[Backbone], Scenes]
    labeller: Labeller | None
    plausible: Tensor | None
    seen: SeenImages

    def require_same_features(self, run: RunFolder) -> None:
        """Refuse to continue from a run whose extractor had this name but other weights."""
        signatures = run.statistics().extractor_signature, self.statistics.extractor_signature
        if all(signatures) and not same_signature(*signatures):
            raise DataError(
                f"The extractor's weights differ from those that {run.path} was trained with. Put "
                "the first weights back, or train a new run from the start."
            )


def prepare_training(
    dataset: Dataset, config: Config, folder: RunFolder, device: torch.device, notify: Notify
) -> TrainingData:
    """Extract features, train the labeller, count the triplets and find the plausible ones."""
    vocabulary, sources = dataset.vocabulary, source_runs(config, folder.path)
    seen = seen_images(config, sources, dataset)
    left_out = seen.among(dataset.split("val"), "val", config.reads_photos)
    require_unseen(dataset.split("val"), left_out, "val", dataset.source)
    if count := np.count_nonzero(left_out):
        notify(f"Validation leaves out {count:,} images that the model is trained on.")

    vision = vision_for(config, device)
    train, val = observe_splits(vision, config, dataset, "train", "val")
    labeller = None if config.task == "predcls" else train.fit_labeller(vocabulary, config.seed)
    scenes = train.for_training(labeller, config.false_positives)
    scored = (val.annotated.relation_counts > 0) & ~left_out
    truths, plain = val.annotated.select(scored), val.as_seen(labeller).select(scored)

    def inputs(model: Backbone) -> Scenes:
        if labeller is None or not config.label_context:
            return plain
        return val.as_seen(labeller.with_context(model, config.label_context)).select(scored)

    statistics = TrainingStatistics.count(scenes, vocabulary, vision.signature)
    for source in sources:
        statistics = statistics.after(RunFolder(source).statistics())
    plausible = on_first(
        lambda: (
            folder.plausible()
            if folder.started and folder.plausible_file.exists()
            else config.calibration.find_plausible(statistics, vocabulary, notify)
        )
    )
    return TrainingData(vocabulary, statistics, scenes, truths, inputs, labeller, plausible, seen)


def source_runs(config: Config, out: Path) -> list[Path]:
    """Return the folders of the runs that the run in ``out`` takes weights from, in that order."""
    paths = [] if config.start_from is None else [Path(config.start_from)]
    if config.frozen_backbone is not None:
        paths.append(out.resolve().parent / Path(config.frozen_backbone).expanduser())
    return paths


def in_source_vocabulary(dataset: Dataset, config: Config, out: Path) -> Dataset:
    """Return the data numbered as in the run that this one starts from, which may name more."""
    sources = source_runs(config, out)
    return dataset.with_vocabulary(RunFolder(sources[0]).vocabulary()) if sources else dataset


def seen_images(config: Config, sources: Sequence[Path], dataset: Dataset) -> SeenImages:
    """Return the training and validation images of a run, and of the runs it starts from."""
    seen = SeenImages.of(dataset, config.reads_photos)
    for source in map(RunFolder, sources):
        earlier = source.seen_images() or recover_seen_images(
            dataset, source.config(), source.fingerprint()
        )
        seen = seen.after(earlier)
    return seen
