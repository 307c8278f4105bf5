from .dataset import Dataset as Dataset
from .loading import load_dataset as load_dataset
from .scenes import Scenes as Scenes
from .synthetic import synthetic_dataset as synthetic_dataset
from .vocabulary import Vocabulary as Vocabulary
