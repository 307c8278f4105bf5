"""The models that QPredSGG and T-CAR are compared with. docs/baselines.md lists the departures."""

from sgg_backbone.models.baselines.imp import IMP
from sgg_backbone.models.baselines.inputs import ObjectInputs, PairInputs
from sgg_backbone.models.baselines.motifs import Motifs
from sgg_backbone.models.baselines.vctree import VCTree
from sgg_backbone.models.baselines.vtranse import VTransE
from sgg_backbone.models.frequency import FrequencyBias

__all__ = ["IMP", "FrequencyBias", "Motifs", "ObjectInputs", "PairInputs", "VCTree", "VTransE"]
