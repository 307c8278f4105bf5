"""An IBM Quantum account, with a separate connection to each instance.

No other module uses the private names of IBM's client.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from qiskit.providers.exceptions import QiskitBackendNotFoundError
from qiskit_ibm_runtime import IBMBackend, IBMInputValueError, QiskitRuntimeService
from urllib3 import Retry

from qphead.backends.device.executors.ibm_errors import HOW_TO_SIGN_IN, reaching_ibm
from qphead.backends.device.jobs.errors import RateLimitError

_SIGN_IN = ("channel", "token", "url", "proxies", "verify", "private_endpoint")


class Account:
    """The credentials of a ``QiskitRuntimeService``, which itself is left as it is."""

    def __init__(self, service: QiskitRuntimeService) -> None:
        self.signed_in = service
        self._services: dict[str, QiskitRuntimeService] = {}

    @classmethod
    def default(cls, instance: str | None) -> "Account":
        """Sign in with Qiskit's saved account or its environment variables."""
        with reaching_ibm():
            try:
                return cls(QiskitRuntimeService(instance=instance))
            except IBMInputValueError:
                # Its message quotes the instance, where a token is easily pasted by mistake.
                raise no_access(instance) from None

    def instances(self) -> list[str]:
        with reaching_ibm():
            return [each["crn"] for each in self.signed_in.instances()]

    def service(self, instance: str) -> QiskitRuntimeService:
        """Return a service that reaches ``instance`` alone, and posts no job twice.

        The client sends a job to its service's default instance, whichever the backend is from.
        It also repeats a POST that is answered with a 5xx, although the job may have been created.
        """
        if instance not in self._services:
            saved = self.signed_in.active_account() or {}
            given = {name: saved[name] for name in _SIGN_IN if name in saved}
            with reaching_ibm(), _without_notice_of_token():
                service = QiskitRuntimeService(
                    instance=instance, url_resolver=self.signed_in._url_resolver, **given
                )
            for adapter in service._get_api_client()._session.adapters.values():
                own = adapter.max_retries
                adapter.max_retries = Retry(
                    own.total,
                    own.connect,
                    other=0,
                    status_forcelist=own.status_forcelist,
                    backoff_factor=own.backoff_factor,
                    raise_on_status=False,
                )
            self._services[instance] = service
        return self._services[instance]


def instance_of(backend: IBMBackend) -> str:
    return backend._instance


def no_access(instance: str | None) -> ValueError:
    which = f"the job's instance, {instance}" if instance else "the instance given"
    return ValueError(f"Your IBM Quantum account has no access to {which}. {HOW_TO_SIGN_IN}")


def backend_of(service: QiskitRuntimeService, name: str, **options: Any) -> IBMBackend:
    """Return a new object for the device, which reads the calibration as it is now."""
    with reaching_ibm(), finding(service, name):
        return service.backend(name, **options)


@contextmanager
def finding(service: QiskitRuntimeService, name: str) -> Iterator[None]:
    """Say whether "backend not found" means a missing device or only a failed request."""
    try:
        yield
    except QiskitBackendNotFoundError:
        clients = service._get_api_clients().values()
        listed = {each["name"]: client for client in clients for each in client.list_backends()}
        if name in listed:
            listed[name].backend_configuration(name)
            raise RateLimitError(
                f"IBM Quantum lists {name}, but did not describe it when asked. Try again."
            ) from None
        raise ValueError(
            f"Your IBM Quantum account has no device {name!r}. "
            f"Choose from: {', '.join(sorted(listed)) or 'none'}."
        ) from None


@contextmanager
def _without_notice_of_token() -> Iterator[None]:
    """Drop the client's warning that no saved account is used, as its token may be from one."""
    logger = logging.getLogger(QiskitRuntimeService.__module__)

    def shown(record: logging.LogRecord) -> bool:
        return "with the given token" not in record.getMessage()

    logger.addFilter(shown)
    try:
        yield
    finally:
        logger.removeFilter(shown)
