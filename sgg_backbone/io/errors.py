"""The error for bad data, and helpers that build its messages."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class DataError(ValueError):
    """A file or an array is not what its format requires."""

    def __str__(self) -> str:
        return "\n".join(map(printable, super().__str__().split("\n")))


def printable(text: str) -> str:
    """Escape terminal control characters. File names come from other people's data."""
    return "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in text)


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put ``place``, a file or a record, in front of any :class:`DataError` raised inside."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{place}: {error}") from None


@contextmanager
def vision_extra(purpose: object) -> Iterator[None]:
    """Turn a failed import into advice to install the vision extra, which ``purpose`` needs."""
    try:
        yield
    except ImportError as error:
        cause = error.name or str(error).strip().partition("\n")[0]
        raise OSError(
            f"{purpose} needs the vision extra (missing: {cause}). "
            "Install it with: pip install 'qphead[vision]'"
        ) from None


def listing(lines: Sequence[object], most: int = 50) -> str:
    """Return indented lines to end a message with, and a count of any past the first ``most``."""
    more = [f"and {len(lines) - most:,} more"] if len(lines) > most else []
    return "".join(f"\n  {line}" for line in [*lines[:most], *more])
