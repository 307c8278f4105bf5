from .base import Backend, Runner
from .exact import ExactBackend
from .registry import BackendLike, resolve_backend

__all__ = ["Backend", "BackendLike", "ExactBackend", "Runner", "resolve_backend"]
