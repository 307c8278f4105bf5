"""The user's own classes and functions as settings. A run folder stores only name and version."""

import hashlib
import re
import sys
import traceback
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Self

from torch import nn

from qphead.circuits import Encoding
from qphead.experiments.config.own.versions import Versioned, is_installed, version_of

FILE_REFERENCE = re.compile(r"(.+\.py)(?::+(.*))?", re.IGNORECASE)
_LABEL = re.compile(r"(.+) \(version ([0-9a-f]{12})\)")


class OwnCode(Versioned):
    """A class, function or other object of the user's.

    Attributes:
        given: False if it was read from a run folder, and the user has not named it again.
    """

    def __init__(self, name: str, version: str, source: object = None) -> None:
        self.name, self.version, self._source = name, version, source
        self.given = source is not None

    @classmethod
    def of(cls, source: object) -> Self:
        """Take an object, or import the one that the text ``FILE.py:NAME`` refers to."""
        if isinstance(source, nn.Module) and not isinstance(source, Encoding):
            raise ValueError(
                f"Each run builds its own module, from its seed and its data's sizes. Give the "
                f"class, or a function that makes one, in place of this {type(source).__name__}."
            )
        if isinstance(source, str) and (reference := FILE_REFERENCE.fullmatch(source)):
            path = Path(reference[1]).expanduser().resolve()
            if not path.is_file():
                raise ValueError(f"{reference[1]} does not exist. Give the path of a Python file.")
            source = _FileReference(path, path.read_bytes(), reference[2] or "")
        thing = source.load() if isinstance(source, _FileReference) else source
        named = thing.func if isinstance(thing, partial) else thing
        return cls(
            getattr(named, "__name__", f"<{type(named).__name__}>"), version_of(thing), source
        )

    @classmethod
    def validate(cls, value: Any) -> Self:
        if isinstance(value, str) and (label := _LABEL.fullmatch(value)):
            return cls(label[1], label[2])
        return super().validate(value)

    @property
    def reference(self) -> str:
        """How to name it on the command line."""
        if isinstance(file := self._source, _FileReference):
            return f"{file.path}:{file.name}"
        return f"FILE.py:{self.name}"

    def load(self) -> Any:
        """Return the object itself."""
        if not self.given:
            raise ValueError(f"A run folder holds no code, so name your {self.name} again.")
        return self._source.load() if isinstance(self._source, _FileReference) else self._source


class _FileReference(NamedTuple):
    """Holds the file's text, so that a study's workers run the version that it started with."""

    path: Path
    text: bytes
    name: str

    def load(self) -> object:
        key = "_qphead_own_" + hashlib.sha256(bytes(self.path) + self.text).hexdigest()[:16]
        names = vars(sys.modules.get(key) or self._import(key))
        if self.name not in names:
            own = [name for name, each in names.items() if getattr(each, "__module__", "") == key]
            raise ValueError(
                f"Give a class or function as {self.path.name}:NAME"
                + (f"; the file has no {self.name!r}" if self.name else "")
                + f". It defines {', '.join(own) or 'none'}."
            )
        return names[self.name]

    def _import(self, key: str) -> ModuleType:
        module = sys.modules[key] = ModuleType(key)
        module.__file__ = str(self.path)
        sys.path.append(str(self.path.parent))  # So that it can import the files beside it.
        try:
            exec(compile(self.text, self.path, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            del sys.modules[key]
            raise ValueError(f"{self.path} cannot be imported: {located_error(error)}") from error
        finally:
            sys.path.remove(str(self.path.parent))
        return module


def located_error(error: BaseException) -> str:
    """Describe an error, with the last line of the user's own code that led to it."""
    frames = traceback.walk_tb(error.__traceback__)
    places = [
        f" (in {frame.f_code.co_filename}, line {line})"
        for frame, line in frames
        if not is_installed(frame.f_globals.get("__name__", ""))
    ]
    return f"{type(error).__name__}: {error}{''.join(places[-1:])}"
