"""Backbones, which turn scenes into pair features and take any module as their head."""

from sgg_backbone.models.backbone import Backbone, DivergedError
from sgg_backbone.models.baselines import IMP, Motifs, VCTree, VTransE
from sgg_backbone.models.cfen import CFEN
from sgg_backbone.models.frequency import FrequencyTable
from sgg_backbone.models.tcar import TCAR
from sgg_backbone.models.transformer import Transformer
from sgg_backbone.models.tree_lstm import BiTreeLSTM

__all__ = [
    "CFEN",
    "IMP",
    "TCAR",
    "Backbone",
    "BiTreeLSTM",
    "DivergedError",
    "FrequencyTable",
    "Motifs",
    "Transformer",
    "VCTree",
    "VTransE",
]
