"""Many configurations and seeds, and one report."""

from qphead.experiments.studies.main import study
from qphead.experiments.studies.reports.report import StudyReport
from qphead.experiments.studies.spec import BUILT_IN

__all__ = ["BUILT_IN", "StudyReport", "study"]
