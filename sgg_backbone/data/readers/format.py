"""The interface of a data format, built in or the user's own."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sgg_backbone.data.dataset import Dataset
from sgg_backbone.data.readers.source import Source
from sgg_backbone.data.vocabulary import Vocabulary


@dataclass(frozen=True)
class Format:
    r"""How to recognise and read one format of scene-graph data.

    Pass it to `load_dataset`, or register it so that it is detected wherever a path is accepted::

        def read_tables(files: list[Path], source: Source) -> Dataset: ...

        TABLES = Format("CSV tables", lambda source: source.files(r".*\.csv"), read_tables)
        load_dataset("my-data", format=TABLES)
        FORMATS["tables"] = TABLES

    Attributes:
        description: What error messages call the format.
        find: Returns the source's annotation files, or none if it is not in this format.
        read: Reads the files that ``find`` returned. It should raise `DataError` for bad input.
        priority: Formats are tried from the highest priority down, and the first that finds files
            reads them. The default is above that of every built-in format.
        read_vocabulary: For a format with a separate file of names. Given a path, it returns the
            vocabulary if the path is such a file, and otherwise None.
    """

    description: str
    find: Callable[[Source], list[Path]]
    read: Callable[[list[Path], Source], Dataset]
    priority: int = 0
    read_vocabulary: Callable[[Path], Vocabulary | None] | None = None
