"""The models of a comparison: what each one is, and its scores."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from qphead.diagnostics.statistics import PairedDifference, Spread
from qphead.estimators.heads import MLP_UNITS

CIRCUIT, CONSTANT = "quantum", "constant"
# Each model's name in a sentence, and what it is.
DESCRIPTIONS = {
    CIRCUIT: ("the trained circuit", "The circuit, with a linear readout"),
    "frozen": ("the frozen circuit", "The circuit at its random first angles"),
    "unentangled": ("the unentangled circuit", "The circuit without its ansatz's entangling gates"),
    "bottleneck": ("the bottleneck", "A classical layer with the circuit's widths and size"),
    "twin": ("the twin", "A classical imitation: normalise, rotate, square"),
    "linear": ("the linear model", "Logistic or ridge regression"),
    "mlp": ("the MLP", f"One hidden layer of {MLP_UNITS} rectified units"),
    CONSTANT: ("the constant guess", "The commonest label, or the mean"),
}


@dataclass(frozen=True)
class ModelScores:
    """One model's results.

    Attributes:
        name: The ``head`` of its estimator, or the name of a baseline.
        scores: On each fold's test rows.
        lead: The trained circuit's score minus this model's; ``None`` for the circuit itself.
        settings: What each fold chose. Empty for a model that is no head.
        num_parameters: The trained ones, in the first fold; ``None`` for such a model.
        fit_seconds: The mean time of a fit, with its tuning.
    """

    name: str
    scores: tuple[float, ...]
    lead: PairedDifference | None
    settings: tuple[Mapping[str, Any], ...]
    num_parameters: int | None
    fit_seconds: float

    @property
    def score(self) -> Spread:
        """The mean and standard deviation over the folds."""
        return Spread.of(self.scores)

    @property
    def is_classical(self) -> bool:
        """Whether it runs no part of the circuit."""
        return self.name not in (CIRCUIT, "frozen", "unentangled")

    @property
    def phrase(self) -> str:
        """What a sentence calls it."""
        return DESCRIPTIONS[self.name][0] if self.name in DESCRIPTIONS else self.name

    @property
    def label(self) -> str:
        """What a table calls it."""
        if self.name not in DESCRIPTIONS:
            return self.name
        return self.phrase[4].upper() + self.phrase[5:]
