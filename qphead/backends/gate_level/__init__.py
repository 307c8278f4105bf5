"""A head as short circuits of elementary gates, for backends that run it gate by gate."""

from qphead.backends.gate_level.head import Template, head_rows, template_of
from qphead.backends.gate_level.settings import Setting

__all__ = ["Setting", "Template", "head_rows", "template_of"]
