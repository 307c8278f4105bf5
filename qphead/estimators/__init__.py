"""scikit-learn estimators and kernels over circuits, and their comparison with controls."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
