"""VCTree's settings."""

from typing import ClassVar, Literal

from qphead.experiments.config.baselines import GatedConfig, paper_settings
from qphead.experiments.config.section import Settings
from sgg_backbone.models import VCTree


class VCTreeConfig(GatedConfig):
    """VCTree, with LSTMs over a learned tree. See `sgg_backbone.VCTree`."""

    module = VCTree
    paper: ClassVar[Settings] = paper_settings(name="vctree", width=1024, pair_width=4096)

    name: Literal["vctree"] = "vctree"
