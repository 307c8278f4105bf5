from .config import Config, configure
from .demonstration import demo
from .evaluation import evaluate
from .observing import store_features
from .predicting import predict_files
from .presets import PRESETS
from .run_folder import RunFolder
from .studies import StudyReport, study
from .trained import TrainedModel, load
from .training import train

__all__ = [
    "PRESETS",
    "Config",
    "RunFolder",
    "StudyReport",
    "TrainedModel",
    "configure",
    "demo",
    "evaluate",
    "load",
    "predict_files",
    "store_features",
    "study",
    "train",
]
