"""The triplet calibration's settings, and the cached stages that come before training."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

import numpy as np
import torch
from pydantic import Field, model_validator
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor
from torch.nn import functional

from qphead.experiments.config.section import Section
from sgg_backbone.data import Vocabulary
from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.features.words import TextEncoder, glove_vectors
from sgg_backbone.io.cache import cache_folder
from sgg_backbone.io.files import atomic_write
from sgg_backbone.triplets.calibration import TripletCalibration
from sgg_backbone.triplets.plausibility import (
    Method,
    fit_scorer,
    plausible_mask,
    vectors_from_counts,
)
from sgg_backbone.triplets.table import TripletTable
from sgg_backbone.triplets.transfer import KnowledgeTransfer, caption_similarities

# Part of every cache key. Raise it when a stage's result changes.
_STAGE_VERSION = 2

Notify = Callable[[str], object]


class CalibrationConfig(Section):
    """The arguments of `sgg_backbone.TripletCalibration`, and how its tables are made.

    Attributes:
        reduction: The share of all triplets that is cut as implausible; 0 skips the stage.
        plausibility: The ``method`` of `sgg_backbone.fit_triplet_plausibility`.
        glove: A GloVe text file, for the word vectors of that stage.
        text_encoder: A model on the Hugging Face hub, or its folder. It embeds the captions for
            knowledge transfer, and gives the word vectors unless ``glove`` does.
        transfer_weight: Of the knowledge-transfer loss; 0 for none.
    """

    enabled: bool = False
    weight: float = Field(default=0.01, ge=0)
    bonus: float = 1.0
    alpha_in_calibration: bool = True
    alpha_in_cross_entropy: bool = True
    reduction: float = Field(default=0.85, ge=0, le=1)
    plausibility: Method = "combined"
    glove: str | None = None
    text_encoder: str | None = None
    transfer_weight: float = Field(default=0.0, ge=0)
    transfer_temperature: float = Field(default=0.05, gt=0)

    @model_validator(mode="after")
    def _transfer_has_an_encoder(self) -> Self:
        if self.transfer_weight and not self.text_encoder:
            raise ValueError("needs a --text-encoder, such as CLIP, for its transfer_weight.")
        return self

    @property
    def reduces(self) -> bool:
        """Whether the run has a mask of plausible triplets."""
        return self.enabled and self.reduction > 0

    def build(
        self, statistics: TrainingStatistics, plausible: Tensor | None
    ) -> TripletCalibration | None:
        """Return the calibration without its knowledge-transfer loss, or None if it is off."""
        if not self.enabled:
            return None
        sizes = (statistics.num_classes + 1, statistics.num_predicates)
        return TripletCalibration(
            TripletTable(statistics.triplet_counts, *sizes, plausible),
            weight=self.weight,
            bonus=self.bonus,
            alpha_in_calibration=self.alpha_in_calibration,
            alpha_in_cross_entropy=self.alpha_in_cross_entropy,
        )

    def find_plausible(
        self, statistics: TrainingStatistics, vocabulary: Vocabulary, notify: Notify
    ) -> Tensor | None:
        """Return the packed mask of plausible triplets, if the run has one.

        It does not depend on the run's seed, so runs on the same data share it through the cache.
        """
        if not self.enabled and (self.glove or self.text_encoder):
            raise ValueError("--glove and --text-encoder serve the calibration. Add --calibrate.")
        if not self.reduces:
            return None
        counts, words = statistics.triplet_counts, self._words(statistics, vocabulary, notify)
        sizes = (statistics.num_classes + 1, statistics.num_predicates)

        def fit() -> Tensor:
            notify("Learning which unseen triplets are plausible. The result will be cached.")
            scorer = fit_scorer(counts, *words, method=self.plausibility)
            return torch.as_tensor(plausible_mask(scorer, *sizes, self.reduction))

        # Learned vectors are left out of the key: their rounding depends on the thread count.
        given = [w.round(decimals=2) for w in words] if self.glove or self.text_encoder else []
        return _cached([self.plausibility, self.reduction, sizes], [counts, *given], fit)

    def build_transfer(
        self, table: TripletTable, vocabulary: Vocabulary, notify: Notify
    ) -> KnowledgeTransfer | None:
        """Return the knowledge-transfer loss, if the run has one."""
        if not self.transfer_weight or not self.text_encoder:
            return None
        encoder = TextEncoder(self.text_encoder)

        def embed() -> Tensor:
            notify(f"Embedding the triplets' captions with {self.text_encoder}, for the cache.")
            return caption_similarities(table, vocabulary, encoder)

        # The names' embeddings identify the encoder, whatever its path.
        names = [*vocabulary.classes, *vocabulary.predicates]
        arrays = [encoder(names).round(decimals=2), table.keys]
        arrays += [] if table.plausible is None else [table.plausible]
        similarities = _cached(["captions", names], arrays, embed)
        return KnowledgeTransfer(similarities, self.transfer_weight, self.transfer_temperature)

    def _words(
        self, statistics: TrainingStatistics, vocabulary: Vocabulary, notify: Notify
    ) -> Sequence[Tensor]:
        """Return vectors for the classes and for the predicates, each with a row for background."""
        names = [*vocabulary.classes[1:], *vocabulary.predicates[1:]]
        if self.glove:
            vectors, unknown = glove_vectors(self.glove, names)
            if unknown:
                notify(f"{self.glove} lacks {len(unknown)} of the names, such as {unknown[:5]}.")
        elif self.text_encoder:
            vectors = TextEncoder(self.text_encoder)(names)
        else:
            notify("No --glove or --text-encoder: word vectors are learned from the triplets.")
            return vectors_from_counts(
                statistics.triplet_counts, len(vocabulary.classes), vocabulary.num_predicates
            )
        parts = vectors.split([vocabulary.num_classes, vocabulary.num_predicates])
        return [functional.pad(part, (0, 0, 1, 0)) for part in parts]


def _cached(
    settings: object, arrays: Sequence[np.ndarray | Tensor], compute: Callable[[], Tensor]
) -> Tensor:
    """Return ``compute()``, from the cache if it has been run on these settings and arrays."""
    shapes = [array.shape for array in arrays]
    digest = hashlib.sha256(json.dumps([_STAGE_VERSION, settings, shapes]).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    path = cache_folder() / "triplets" / f"{digest.hexdigest()}.safetensors"
    # The cache only saves time, so a missing, damaged or read-only one must not stop a run.
    with suppress(OSError, SafetensorError):
        return load(path.read_bytes())["result"]
    result = compute()
    with suppress(OSError), atomic_write(path) as temporary:
        temporary.write_bytes(save({"result": result}))
    return result
