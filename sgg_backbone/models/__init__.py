"""Backbones, which turn scenes into pair features and take any module as their head."""

from sgg_backbone.models.backbone import Backbone, DivergedError
from sgg_backbone.models.cfen import CFEN
from sgg_backbone.models.frequency import FrequencyTable
from sgg_backbone.models.tree_lstm import BiTreeLSTM

__all__ = ["CFEN", "Backbone", "BiTreeLSTM", "DivergedError", "FrequencyTable"]
