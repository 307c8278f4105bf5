"""Motifs's settings."""

from typing import ClassVar, Literal

from qphead.experiments.config.baselines import GatedConfig, paper_settings
from qphead.experiments.config.section import Settings
from sgg_backbone.models import Motifs


class MotifsConfig(GatedConfig):
    """Neural Motifs, with LSTMs over the objects. See `sgg_backbone.Motifs`."""

    module = Motifs
    paper: ClassVar[Settings] = paper_settings(name="motifs", pair_width=4096)

    name: Literal["motifs"] = "motifs"
