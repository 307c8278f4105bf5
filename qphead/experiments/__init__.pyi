from .config.presets import PRESETS
from .config.run import Config, configure
from .demonstration import demo
from .evaluation import evaluate
from .fit.loop import train
from .inputs.splits import store_features
from .predictions import predict_files
from .runs.model import TrainedModel, load
from .runs.run_folder import RunFolder
from .studies import StudyReport, study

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
