from .config.registry import HEADS, MODELS
from .config.run import PRESETS, Config, configure
from .demonstration import demo
from .evaluation import evaluate
from .file_evaluation import evaluate_predictions
from .fit.loop import train
from .inputs.splits import store_features
from .predictions import predict_files
from .runs.model import TrainedModel, load
from .runs.run_folder import RunFolder
from .studies import StudyReport, study

__all__ = [
    "HEADS",
    "MODELS",
    "PRESETS",
    "Config",
    "RunFolder",
    "StudyReport",
    "TrainedModel",
    "configure",
    "demo",
    "evaluate",
    "evaluate_predictions",
    "load",
    "predict_files",
    "store_features",
    "study",
    "train",
]
