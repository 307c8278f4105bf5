from . import backends, circuits, diagnostics, experiments
from .experiments import load
from .head import MLPHead, QPHead
from .layer import QuantumLayer

__all__ = [
    "MLPHead",
    "QPHead",
    "QuantumLayer",
    "backends",
    "circuits",
    "diagnostics",
    "experiments",
    "load",
]
