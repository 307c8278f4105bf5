from . import backends, circuits, experiments
from .experiments import load
from .head import MLPHead, QPHead
from .layer import QuantumLayer

__all__ = ["MLPHead", "QPHead", "QuantumLayer", "backends", "circuits", "experiments", "load"]
