"""Circuit diagnostics of run folders, presets and circuit files, side by side."""

from qphead.diagnostics.report.report import Report
from qphead.experiments.diagnosis.main import diagnose

__all__ = ["Report", "diagnose"]
