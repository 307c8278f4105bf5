"""Many configurations and seeds, and one report."""

from qphead.experiments.config.registry import BUILT_IN
from qphead.experiments.studies.main import study
from qphead.experiments.studies.reports.report import StudyReport

__all__ = ["BUILT_IN", "StudyReport", "study"]
