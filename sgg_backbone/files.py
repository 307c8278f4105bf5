"""Reading JSON, and writing files that are either whole or absent."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sgg_backbone.errors import DataError


def read_json(path: str | Path) -> Any:
    """Return the content of a JSON file in UTF-8, -16 or -32, with or without a byte-order mark."""
    try:
        return json.loads(Path(path).read_bytes(), object_pairs_hook=_without_conflicts)
    except OSError as error:
        raise DataError(f"{path}: cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise DataError(
            f"{path}: not Unicode text (byte {error.start}). Save it as UTF-8."
        ) from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path}: not valid JSON, or cut off: {error}.") from None


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a key with two values, of which ``json`` would silently keep the last."""
    content = dict(pairs)
    if len(content) < len(pairs):
        for key, value in pairs:
            if value is not content[key] and value != content[key]:
                raise ValueError(f"the key {key!r} has two different values")
    return content


@contextmanager
def atomic_write(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces ``path`` if the block succeeds.

    The temporary file is hidden and keeps the suffix, for writers that choose a format by it::

        with atomic_write(folder / "curves.png") as temporary:
            figure.savefig(temporary)
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial{path.suffix}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
