from .comparison.main import compare_controls
from .comparison.result import Comparison
from .kernel.fidelity import FidelityKernel
from .supervised import QPClassifier, QPRegressor

__all__ = ["Comparison", "FidelityKernel", "QPClassifier", "QPRegressor", "compare_controls"]
