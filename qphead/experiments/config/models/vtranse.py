"""VTransE's settings."""

from typing import ClassVar, Literal

from qphead.experiments.config.baselines import GatedConfig, paper_settings
from qphead.experiments.config.section import Settings
from sgg_backbone.models import VTransE


class VTransEConfig(GatedConfig):
    """VTransE, for which a predicate is a translation. See `sgg_backbone.VTransE`."""

    module = VTransE
    paper: ClassVar[Settings] = paper_settings(name="vtranse", pair_width=4096)

    name: Literal["vtranse"] = "vtranse"
    frequency_bias: bool = False

    def decodes_labels(self) -> bool:
        """Return False: it has no context."""
        return False
