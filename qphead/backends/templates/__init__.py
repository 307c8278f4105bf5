"""A head as short circuits of elementary gates, for backends that run it gate by gate."""

from qphead.backends.templates.shortening import Setting
from qphead.backends.templates.template import Template, head_rows, template_of

__all__ = ["Setting", "Template", "head_rows", "template_of"]
