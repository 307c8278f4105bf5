"""Tell simulated devices from real ones, and find the executor of each."""

import difflib
from functools import cache
from typing import TypeAlias

from qiskit.providers import BackendV2
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime import IBMBackend, fake_provider
from qiskit_ibm_runtime.fake_provider.fake_backend import FakeBackendV2

from qphead.backends.device.executors.base import Executor
from qphead.backends.device.executors.ibm import IBMExecutor
from qphead.backends.device.executors.provider import ProviderExecutor
from qphead.backends.device.executors.simulated import SimulatedExecutor

Device: TypeAlias = str | BackendV2

_FAKES = {
    each.backend_name: each
    for each in vars(fake_provider).values()
    if hasattr(each, "backend_name")
}


def device_name(device: Device) -> str:
    return device if isinstance(device, str) else device.name


def is_simulated(device: Device) -> bool:
    """Return whether ``device`` is known to run on this computer. Anything else may cost money."""
    if isinstance(device, str):
        return device.startswith("fake_")
    return isinstance(device, FakeBackendV2 | GenericBackendV2 | AerSimulator)


def check_device(device: object) -> None:
    """Refuse what cannot be a device, without contacting anyone."""
    if not isinstance(device, str | BackendV2):
        raise TypeError(f"A device is a name or a BackendV2, not {type(device).__name__}.")
    if isinstance(device, str) and is_simulated(device) and device not in _FAKES:
        close = difflib.get_close_matches(device, _FAKES, n=3, cutoff=0)
        raise ValueError(
            f"Unknown simulated device {device!r}. The closest names are {', '.join(close)}; "
            f"qiskit_ibm_runtime.fake_provider has {len(_FAKES)}, such as 'fake_fez'."
        )


def connect(device: Device, instance: str | None = None) -> Executor:
    """Return the executor of ``device``. For a real one, this contacts its provider."""
    check_device(device)
    if isinstance(device, str):
        return _fake(device) if is_simulated(device) else IBMExecutor(device, instance)
    if is_simulated(device):
        return SimulatedExecutor(device, "simulator")
    if isinstance(device, IBMBackend):
        return IBMExecutor(device)
    return ProviderExecutor(device)


@cache
def _fake(name: str) -> Executor:
    return SimulatedExecutor(_FAKES[name](), "fake")
