"""Circuit diagnostics of run folders, presets and circuit files, side by side."""

from qphead.experiments.diagnosis.main import diagnose
from qphead.experiments.diagnosis.report import Report

__all__ = ["Report", "diagnose"]
