from .detectors import load_detector as load_detector
from .extractors import load_extractor as load_extractor
from .files.writer import ImageFeatures as ImageFeatures
from .files.writer import write_features as write_features
from .vision import Vision as Vision
