"""The file or folder that a user named as data, and the search for annotation files in it."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from sgg_backbone.data.readers.folders import folder_split, named, split_named, visible
from sgg_backbone.io.errors import DataError
from sgg_backbone.io.files import read_json

# Published folders hold further JSON files, so the first of these names that a folder has is read.
_USUAL_NAMES = (
    r"relationships\.json",
    r"annotations_[a-z]+\.json",
    r"scene_graphs\.json",
    r"[a-z]+_scenegraphs\.json",
    r"psg\.json",
)
_COMPANIONS = r"(objects|predicates|categories|image_data|.*_image_metadata|.*dicts.*)\.json"


class Source:
    """The file or folder that a `Format` is asked to recognise and read.

    It caches parsed JSON, so a large file is parsed once however many formats look at it.

    Attributes:
        path: The file or folder.
        entries: The folder's contents, without hidden files; for a file, that file alone.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries = visible(path) if path.is_dir() else [path]
        self._parsed: dict[Path, Any] = {}

    def files(self, pattern: str) -> list[Path]:
        """Return the files whose names match a regular expression, in any letter case.

        They are taken from subfolders named after splits, such as ``train`` and ``val2017``, or,
        if those have none, from `entries`.
        """
        in_splits = [file for folder in self._split_folders for file in named(folder, pattern)]
        return in_splits or named(self.entries, pattern)

    def json_files(self, fits: Callable[[Any], bool]) -> list[Path]:
        """Return the JSON annotation files if ``fits`` accepts their parsed content, else none."""
        found = [file for file in self._json_candidates if fits(self.json(file))]
        if found and (others := [file for file in self._json_candidates if file not in found]):
            raise DataError(
                f"{self.path} mixes formats: {others[0]} is not in the format of {found[0]}. "
                "Pass one file."
            )
        return found

    def json(self, file: Path) -> Any:
        """Return a JSON file's content, and cache it."""
        if file not in self._parsed:
            self._parsed[file] = read_json(file)
        return self._parsed[file]

    def pop_json(self, file: Path) -> Any:
        """Return a JSON file's content and drop it from the cache, so its memory can be freed."""
        return self._parsed.pop(file) if file in self._parsed else read_json(file)

    @cached_property
    def _split_folders(self) -> list[list[Path]]:
        return [visible(entry) for entry in self.entries if folder_split(entry) and entry.is_dir()]

    @cached_property
    def _json_candidates(self) -> list[Path]:
        """The JSON files that are likeliest to be annotations, judged by their names."""
        if not self.path.is_dir():
            return self.entries if self._is_json(self.path) else []
        for pattern in _USUAL_NAMES:
            if files := named(self.entries, pattern):
                return files
        for folders in (self._split_folders, [self.entries]):
            files = [file for folder in folders for file in _likely_annotations(folder)]
            if files or any(map(_has_arrays, folders)):
                return files
        return []

    def _is_json(self, file: Path) -> bool:
        try:
            self.json(file)
        except DataError:
            if file.suffix.lower() == ".json":
                raise
        return file in self._parsed


def _likely_annotations(entries: list[Path]) -> list[Path]:
    files = [file for file in named(entries, r".*\.json") if not named([file], _COMPANIONS)]
    telling = [f for f in files if named([f], ".*(coco|annotation).*") or split_named(f.stem)]
    # Beside files of arrays, any other JSON file is taken for notes or settings.
    return telling or ([] if _has_arrays(entries) else files)


def _has_arrays(entries: list[Path]) -> bool:
    return bool(named(entries, r".*\.npz"))
