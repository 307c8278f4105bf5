"""Atomic writes: a crash leaves the old file or the new one, never part of one."""

from pathlib import Path

from boltons.fileutils import atomic_save


def write_atomically(path: Path, content: bytes) -> None:
    """Replace ``path`` atomically. If it is a link, the link is replaced, and not its target."""
    try:
        with atomic_save(str(path), overwrite_part=True) as file:
            file.write(content)
    except OSError as error:
        # The error of a full disk names no file.
        raise OSError(
            error.errno,
            f"{path} could not be written: {error.strerror}. Nothing is lost: fix the cause, "
            "and run the same command again.",
        ) from None
