"""The images that a run was trained or validated on, which must not be scored as held out."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from qphead.experiments.config.run import Config
from qphead.experiments.inputs.fingerprints import fingerprint
from sgg_backbone.data import Dataset, Scenes
from sgg_backbone.data.images.recognition import KnownImages
from sgg_backbone.io.errors import DataError


@dataclass(frozen=True, eq=False)
class SeenImages:
    """A run's training and validation images, with those of the runs that it started from.

    Attributes:
        train: Those that it was trained on.
        val: Those that its checkpoint and balance were selected on.
        complete: False if it started from a run that has no record of its images.
    """

    train: KnownImages
    val: KnownImages
    complete: bool = True

    @classmethod
    def of(cls, dataset: Dataset, photos: bool) -> Self:
        """Record the train and val splits; with ``photos``, by their photos' content too."""
        train, val = (KnownImages.of(dataset.split(name), photos) for name in ("train", "val"))
        return cls(train, val)

    def after(self, source: Self | None) -> Self:
        """Add the images of a run that this one starts from; None stands for unknown ones."""
        if source is None:
            return type(self)(self.train, self.val, complete=False)
        train, val = [self.train, source.train], [self.val, source.val]
        complete = self.complete and source.complete
        return type(self)(KnownImages.join(train), KnownImages.join(val), complete)

    def among(self, scenes: Scenes, split: str, photos: bool) -> np.ndarray:
        """Return a mask of the images that were seen, so cannot be scored as ``split``."""
        if split == "train":
            return np.zeros(len(scenes), bool)
        seen = self.train if split == "val" else KnownImages.join([self.train, self.val])
        return seen.recognise(KnownImages.of(scenes, photos)) & (scenes.relation_counts > 0)


def recover_seen_images(
    dataset: Dataset, config: Config, data_fingerprint: str
) -> SeenImages | None:
    """Return the images of a run that stored none, if ``dataset`` is what it was trained on."""
    try:
        dataset = dataset.with_validation()
    except DataError:  # No run was trained on such data.
        return None
    # The run may have been trained without the boxes that these files have.
    if data_fingerprint not in map(fingerprint, (dataset, dataset.without_boxes())):
        return None
    seen = SeenImages.of(dataset, config.reads_photos)
    return seen.after(None) if config.start_from or config.frozen_backbone else seen


def require_unseen(scenes: Scenes, seen: np.ndarray, split: str, source: str) -> None:
    """Refuse a split in which the mask ``seen`` leaves no image with relations."""
    if seen.any() and not scenes.relation_counts[~seen].any():
        raise DataError(
            f"The {split} split needs images that the run has not seen, but all {seen.sum():,} in "
            f"{source} went into training it, or a run that it starts from. Use the split that "
            "was held out then, or train a new run on this data."
        )
