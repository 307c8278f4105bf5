"""Turn what a user passes as ``backend`` into a ``Backend``."""

import dataclasses
from types import NoneType
from typing import Any, TypeAlias, get_args

from qiskit.providers import BackendV2

from qphead import backends
from qphead.backends.base import Backend

BackendLike: TypeAlias = str | Backend | BackendV2


def resolve_backend(backend: BackendLike, **options: Any) -> Backend:
    """Return the backend with these options.

    An option that is ``...`` keeps the backend's value. So does ``None``, for an option that cannot
    be ``None``, such as the shots of a device.

    ``backend`` is ``"exact"``, ``"aer"``, a simulated device (``"fake_fez"``), the noise-aware
    model of one (``"noisy_fez"``), an IBM device (``"ibm_fez"``), a ``BackendV2`` or a ``Backend``.
    """
    if isinstance(backend, BackendV2):
        backend = backends.DeviceBackend(backend)
    elif not isinstance(backend, Backend):
        backend = _named(backend)
    known = {field.name: field.type for field in dataclasses.fields(backend) if field.repr}
    given = {
        name: value
        for name, value in options.items()
        if value is not ... and (value is not None or NoneType in get_args(known.get(name)))
    }
    if unknown := sorted(given.keys() - known.keys()):
        raise ValueError(
            f"{type(backend).__name__} has no option {unknown[0]!r}. It takes {', '.join(known)}."
        )
    return dataclasses.replace(backend, **given)


def _named(given: object) -> Backend:
    name = str(given).strip().lower()
    if name == "exact":
        return backends.ExactBackend()
    if name == "aer":
        return backends.AerBackend()
    if name.startswith("noisy_"):
        return backends.NoiseAwareBackend(name.replace("noisy_", "fake_", 1))
    if name.startswith(("fake_", "ibm")):
        return backends.DeviceBackend(name)
    raise ValueError(
        f"Unknown backend {given!r}. Choose 'exact', 'aer', a simulated device such as 'fake_fez', "
        "its differentiable model 'noisy_fez', an IBM device such as 'ibm_fez', or a BackendV2."
    )
