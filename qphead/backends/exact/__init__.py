"""Exact simulation: a Qiskit circuit compiled once into a plan, and two executors of it."""

from qphead.backends.exact.backend import ExactBackend
from qphead.backends.exact.memory import check_fits
from qphead.backends.exact.simulator import Simulator, without_kernels

__all__ = ["ExactBackend", "Simulator", "check_fits", "without_kernels"]
