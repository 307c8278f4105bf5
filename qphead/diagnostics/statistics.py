"""Scores over seeds or folds, and intervals for the paired differences between two models."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from scipy.special import stdtrit


@dataclass(frozen=True)
class Spread:
    """A mean over seeds or folds, with the sample standard deviation if there are several."""

    mean: float
    sd: float | None

    @classmethod
    def of(cls, values: Iterable[float]) -> "Spread":
        """Summarise one value for each seed or fold."""
        listed = list(values)
        return cls(statistics.fmean(listed), statistics.stdev(listed) if listed[1:] else None)

    def text(self, scale: float = 100, places: int = 1) -> str:
        """Write it as ``mean ± sd``, by default in percent."""
        parts = [value for value in (self.mean, self.sd) if value is not None]
        return " ± ".join(f"{scale * value:,.{places}f}" for value in parts)


@dataclass(frozen=True)
class PairedDifference:
    """One model's score minus another's, with its confidence interval.

    Attributes:
        clear: Whether the difference is shown not to be 0.
    """

    difference: float
    low: float
    high: float
    clear: bool

    @classmethod
    def over_folds(
        cls, differences: Sequence[float], overlap: float, confidence: float, resolution: float = 0
    ) -> "PairedDifference":
        """Return the corrected resampled t interval (Nadeau and Bengio, 2003).

        Folds share training rows, so the variance of the mean of J differences is not s² / J. It
        is taken as s² (1 / J + overlap), with J − 1 degrees of freedom.

        Args:
            differences: One for each fold, and at least two.
            overlap: A fold's test rows divided by its training rows.
            confidence: The share of such intervals that should cover the true difference.
            resolution: The least that s may be. Scores that count rows can agree in every fold by
                chance, which is no sign of a precise difference.
        """
        count, mean = len(differences), statistics.fmean(differences)
        error = max(statistics.stdev(differences), resolution) * math.sqrt(1 / count + overlap)
        margin = float(stdtrit(count - 1, (1 + confidence) / 2)) * error
        return cls(mean, mean - margin, mean + margin, abs(mean) > margin)

    def text(self, scale: float = 100, places: int = 1) -> str:
        """Write it with its interval, by default in points, and with a star if it is clear."""
        mean, low, high = (
            f"{round(scale * value, places) + 0.0:+,.{places}f}"
            for value in (self.difference, self.low, self.high)
        )
        return f"{mean} [{low}, {high}]" + " *" * self.clear

    def __str__(self) -> str:
        return self.text()
