from .trainer import Recipe as Recipe
from .trainer import Trainer as Trainer
