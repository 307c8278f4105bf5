from .aer import AerBackend
from .base import Backend, Runner
from .device.backend import DeviceBackend
from .device.budget import BudgetError
from .device.errors import JobError
from .device.jobs import JobResult, collect, status, submit
from .device.planning import Plan, plan
from .device.tracking import JobStatus
from .exact import ExactBackend
from .exporting import export, trained_circuits
from .noise_aware import NoiseAwareBackend
from .registry import BackendLike, resolve_backend

__all__ = [
    "AerBackend",
    "Backend",
    "BackendLike",
    "BudgetError",
    "DeviceBackend",
    "ExactBackend",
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
