from .detectors import load_detector as load_detector
from .extractors import load_extractor as load_extractor
from .vision import Vision as Vision
