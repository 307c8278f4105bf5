"""The registry of data formats, and loading data in any of them."""

import importlib
import pkgutil
from collections import UserDict
from collections.abc import MutableMapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sgg_backbone.data import formats
from sgg_backbone.io.errors import DataError, listing

if TYPE_CHECKING:  # The command's help lists the formats, and should not wait for NumPy.
    from sgg_backbone.data.dataset import Dataset
    from sgg_backbone.data.readers.format import Format
    from sgg_backbone.data.vocabulary import Vocabulary


_RUN_VOCABULARY = "vocabulary.json"


class _Registry(UserDict[str, Any]):
    """Holds a built-in format as its module's entry, and imports the module on first use."""

    def __getitem__(self, name: str) -> Any:
        if isinstance(entry := self.data[name], pkgutil.ModuleInfo):
            return importlib.import_module(f"{formats.__name__}.{name}").FORMAT
        return entry


FORMATS: MutableMapping[str, "Format"] = _Registry(
    {module.name: module for module in pkgutil.iter_modules(formats.__path__)}
)
"""Every data format by name. Add your own with ``FORMATS["name"] = Format(...)``."""


def load_dataset(path: str | Path, format: "str | Format | None" = None) -> "Dataset":
    """Read a file or a folder of scene graphs.

    Args:
        path: The file or folder.
        format: A name in `FORMATS`, or a `Format`. By default it is detected from the files.

    Raises:
        DataError: Naming the file, the record and the cause.
    """
    from sgg_backbone.data.dataset import Dataset
    from sgg_backbone.data.readers.source import Source

    path, candidates = Path(path).expanduser(), _candidates(format)
    advice = "Give a file or a folder in one of these formats:" + listing(
        [each.description for each in candidates]
    )
    if not path.exists():
        raise DataError(f"{path} does not exist. {advice}")
    source = Source(path)
    for each in candidates:
        if files := each.find(source):
            if not isinstance(dataset := each.read(files, source), Dataset):
                raise TypeError(
                    f"The reader of {each.description} must return a Dataset, but returned "
                    f"{type(dataset).__name__}. Return Dataset(vocabulary, splits)."
                )
            return dataset
    problem = "holds no annotations" if path.is_dir() else "does not hold annotations"
    raise DataError(f"{path} {problem} that can be read. {advice}")


def load_vocabulary(path: str | Path, format: "str | Format | None" = None) -> "Vocabulary":
    """Read the vocabulary of a data set, a run folder, or a file such as VG150's dictionary."""
    from sgg_backbone.data.readers.records import read_records
    from sgg_backbone.data.vocabulary import Vocabulary

    path = Path(path).expanduser()
    file = path / _RUN_VOCABULARY if (path / "run.json").is_file() else path
    if file.name == _RUN_VOCABULARY:
        return read_records(file, Vocabulary)
    for each in _candidates(format):
        if each.read_vocabulary and (vocabulary := each.read_vocabulary(path)):
            return vocabulary
    return load_dataset(path, format).vocabulary


def _candidates(format: "str | Format | None") -> list["Format"]:
    """Return the formats to try, in order."""
    from sgg_backbone.data.readers.format import Format

    if isinstance(format, str) and format not in FORMATS:
        raise ValueError(
            f"format must be a Format or one of {', '.join(FORMATS)}, but is {format!r}."
        )
    chosen = FORMATS[format] if isinstance(format, str) else format
    candidates = list(FORMATS.values()) if chosen is None else [chosen]
    for each in candidates:
        if not isinstance(each, Format):
            raise TypeError(
                f"A data format must be a Format, but {each!r} is not. "
                "Make one with sgg_backbone.data.Format(description, find, read)."
            )
    return sorted(candidates, key=lambda each: -each.priority)
