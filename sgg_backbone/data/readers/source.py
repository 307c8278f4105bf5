"""The file or folder that a user named as data, and the search for annotation files in it."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from sgg_backbone.data.readers.folders import folder_split, named, split_named, visible
from sgg_backbone.io.errors import DataError
from sgg_backbone.io.files import read_json
from sgg_backbone.io.json_members import json_members

# Published folders hold further JSON files, so the first of these names that a folder has is read.
_USUAL_NAMES = (
    r"relationships\.json",
    r"annotations_[a-z]+\.json",
    r"scene_graphs\.json",
    r"[a-z]+_scenegraphs\.json",
    r"psg\.json",
)
_COMPANIONS = r"(objects|predicates|categories|image_data|.*_image_metadata|.*dicts.*)\.json"
_SAMPLE = 100


class Source:
    """The file or folder that a `Format` is asked to recognise and read.

    It caches the start of each JSON file, which is parsed once however many formats look at it.

    Attributes:
        path: The file or folder.
        entries: The folder's contents, without hidden files; for a file, that file alone.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries = visible(path) if path.is_dir() else [path]
        self._starts: dict[Path, Any] = {}

    def files(self, pattern: str) -> list[Path]:
        """Return the files whose names match a regular expression, in any letter case.

        They are taken from subfolders named after splits, such as ``train`` and ``val2017``, or,
        if those have none, from `entries`.
        """
        in_splits = [file for folder in self._split_folders for file in named(folder, pattern)]
        return in_splits or named(self.entries, pattern)

    def json_files(self, fits: Callable[[Any], bool]) -> list[Path]:
        """Return the JSON annotation files if ``fits`` accepts their `json_start`, else none."""
        found = [file for file in self._json_candidates if fits(self.json_start(file))]
        if found and (others := [file for file in self._json_candidates if file not in found]):
            raise DataError(
                f"{self.path} mixes formats: {others[0]} is not in the format of {found[0]}. "
                "Pass one file."
            )
        return found

    def json_start(self, file: Path) -> Any:
        """Return a JSON file's content, cut to the first 100 members of its list or object."""
        if file not in self._starts:
            members = {}
            with suppress(DataError):  # `read_json` takes any other value, or names the fault.
                members = dict(islice(json_members(file), _SAMPLE))
            content = list(members.values()) if 0 in members else members
            self._starts[file] = content or read_json(file)
        return self._starts[file]

    def pop_json(self, file: Path) -> Any:
        """Return a JSON file's whole content and drop it from the cache, so it can be freed."""
        start = self._starts.pop(file, None)
        return start if isinstance(start, list | dict) and len(start) < _SAMPLE else read_json(file)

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
            self.json_start(file)
        except DataError:
            if file.suffix.lower() == ".json":
                raise
        return file in self._starts


def _likely_annotations(entries: list[Path]) -> list[Path]:
    files = [file for file in named(entries, r".*\.json") if not named([file], _COMPANIONS)]
    telling = [f for f in files if named([f], ".*(coco|annotation).*") or split_named(f.stem)]
    # Beside files of arrays, any other JSON file is taken for notes or settings.
    return telling or ([] if _has_arrays(entries) else files)


def _has_arrays(entries: list[Path]) -> bool:
    return bool(named(entries, r".*\.npz"))
