"""The error for input that cannot be used."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class DataError(ValueError):
    """A file or an array is not what its format requires."""

    def __str__(self) -> str:
        # File names come from other people's data, and must not steer the terminal.
        text = super().__str__()
        return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put ``place``, a file or a record, in front of any :class:`DataError` raised inside."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{place}: {error}") from None


def listing(lines: Sequence[object], most: int = 50) -> str:
    """Return indented lines to end a message with, and a count of any past the first ``most``."""
    more = [f"and {len(lines) - most:,} more"] if len(lines) > most else []
    return "".join(f"\n  {line}" for line in [*lines[:most], *more])
