"""A head as short circuits of elementary gates, for backends that run it gate by gate."""

from qphead.backends.gate_level.head import GateLevelHead, gate_level_head, head_rows
from qphead.backends.gate_level.settings import Setting

__all__ = ["GateLevelHead", "Setting", "gate_level_head", "head_rows"]
