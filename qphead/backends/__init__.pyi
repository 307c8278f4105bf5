from .aer import AerBackend
from .base import Backend, Runner
from .circuit_export import export, trained_circuits
from .device.backend import DeviceBackend
from .device.forecasts import Forecast
from .device.jobs.budget import BudgetError
from .device.jobs.errors import JobError
from .device.plans import Plan, plan
from .device.submission import JobResult, collect, status, submit
from .device.tracker import JobStatus
from .exact import ExactBackend
from .noise_aware import NoiseAwareBackend
from .registry import BackendLike, resolve_backend

__all__ = [
    "AerBackend",
    "Backend",
    "BackendLike",
    "BudgetError",
    "DeviceBackend",
    "ExactBackend",
    "Forecast",
    "JobError",
    "JobResult",
    "JobStatus",
    "NoiseAwareBackend",
    "Plan",
    "Runner",
    "collect",
    "export",
    "plan",
    "resolve_backend",
    "status",
    "submit",
    "trained_circuits",
]
