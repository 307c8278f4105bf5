"""A trained run's head on a device: choosing pairs, submitting them, and scoring the result."""

from qphead.experiments.hardware.accuracy import report
from qphead.experiments.hardware.trial import Trial

__all__ = ["Trial", "report"]
