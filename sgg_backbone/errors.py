"""The error for input that cannot be used."""

from collections.abc import Iterator
from contextlib import contextmanager


class DataError(ValueError):
    """A file or an array is not what its format requires."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put ``place``, a file or a record, in front of any :class:`DataError` raised inside."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{place}: {error}") from None
