from .kernel.fidelity import FidelityKernel

__all__ = ["FidelityKernel"]
