"""Turn what a user passes as ``backend`` into a ``Backend``."""

import dataclasses
from typing import Any, TypeAlias

from qphead.arguments import choice
from qphead.backends.base import Backend
from qphead.backends.exact import ExactBackend

BackendLike: TypeAlias = str | Backend


def resolve_backend(backend: BackendLike, **options: Any) -> Backend:
    """Return the backend with these options; an option that is ``None`` keeps its default."""
    if not isinstance(backend, Backend):
        backend = choice("backend", backend, {"exact": ExactBackend})()
    given = {name: value for name, value in options.items() if value is not None}
    return dataclasses.replace(backend, **given)
