from . import backends, circuits, controls, diagnostics, estimators, experiments
from .controls import BottleneckHead, FrozenCircuitHead, TwinHead, UnentangledHead
from .experiments import load
from .head import MLPHead, QPHead
from .layer import QuantumLayer

__all__ = [
    "BottleneckHead",
    "FrozenCircuitHead",
    "MLPHead",
    "QPHead",
    "QuantumLayer",
    "TwinHead",
    "UnentangledHead",
    "backends",
    "circuits",
    "controls",
    "diagnostics",
    "estimators",
    "experiments",
    "load",
]
