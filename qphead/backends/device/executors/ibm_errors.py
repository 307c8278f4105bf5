"""Turn the errors of IBM's client into ones that say what happened and what to do."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

import qiskit_ibm_runtime as runtime
from ibm_cloud_sdk_core import ApiException
from qiskit_ibm_runtime.accounts import AccountNotFoundError, InvalidAccountError
from requests import RequestException, Response

from qphead.backends.device.jobs.errors import RateLimitError, RefusalError

HOW_TO_SIGN_IN = (
    "Save an account with QiskitRuntimeService.save_account(token=..., instance=...), or set "
    "QISKIT_IBM_TOKEN and QISKIT_IBM_INSTANCE. To try without one, use 'fake_fez'."
)
_NO_ACCESS = HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN


@contextmanager
def reaching_ibm(submitting: bool = False) -> Iterator[None]:
    """Replace the client's errors, some of which quote the API token, according to HTTP status.

    Raises:
        RateLimitError: If the service asks for a wait.
        RefusalError: If it turns a request down, or with ``submitting`` the credentials.
        PermissionError: If the credentials are missing or not accepted.
        ConnectionError: If it is unknown whether the request took effect.
    """
    try:
        yield
    except AccountNotFoundError:
        raise PermissionError(f"No IBM Quantum credentials were found. {HOW_TO_SIGN_IN}") from None
    except InvalidAccountError:
        raise PermissionError(
            "IBM Quantum did not accept the credentials, or could not be reached to check them. "
            f"{HOW_TO_SIGN_IN}"
        ) from None
    except (runtime.IBMError, ApiException, RequestException) as error:
        if (response := _refusal(error)) is not None:
            raise _explained(response, submitting) from None
        raise ConnectionError(
            f"The request to IBM Quantum failed: {error} Whatever was submitted is on record, so "
            "it is safe to try again."
        ) from error


def _refusal(error: BaseException | None) -> Response | None:
    """Return the 4xx response behind an error. The client keeps it only in the chain of causes."""
    while error is not None and not isinstance(error, RequestException):
        error = error.__cause__ or error.__context__
    response = None if error is None else error.response
    if response is None or response.status_code == HTTPStatus.REQUEST_TIMEOUT:
        return None
    return response if response.status_code // 100 == 4 else None


def _explained(response: Response, submitting: bool) -> OSError:
    status, reason = response.status_code, " ".join(response.text.split())[:500]
    refused = (
        f"IBM Quantum refused {'a job' if submitting else 'a request'} (HTTP {status}: {reason})."
    )
    if submitting:
        refused += " It did not run and is not charged; jobs that were sent before it go on."
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        error = RateLimitError(
            f"{refused} Wait for its rate limit to pass, and repeat the command."
        )
        wait = response.headers.get("Retry-After", "")
        error.retry_after = float(wait) if wait.isdecimal() else None
        return error
    if status in _NO_ACCESS and not submitting:
        return PermissionError(f"{refused} The account needs access to this. {HOW_TO_SIGN_IN}")
    return RefusalError(
        f"{refused} The same request would be refused again, so fix that cause first. The "
        "instance's access and usage limit are at https://quantum.cloud.ibm.com/instances."
    )
