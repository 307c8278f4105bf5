"""The registries of built-in heads, models and studies. To add one, add a file to its folder."""

import importlib
import pkgutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any


class Registry(Mapping[str, Any]):
    """Maps the name of each file in a folder to the settings class that the file defines.

    Listing the names imports nothing, so the command line's help does not wait for torch.
    """

    def __init__(self, folder: str) -> None:
        self._package = f"{__package__}.{folder}"
        files = pkgutil.iter_modules([str(Path(__file__).with_name(folder))])
        self._names = [file.name for file in files]

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        module = importlib.import_module(f"{self._package}.{name}")
        for each in vars(module).values():
            field = isinstance(each, type) and getattr(each, "model_fields", {}).get("name")
            if field and field.default == name:
                return each
        raise ImportError(f"{module.__file__} must define a settings class with name = {name!r}.")

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


HEADS, MODELS = Registry("heads"), Registry("models")
# The file of each built-in study.
BUILT_IN = {
    file.stem: file for file in sorted(Path(__file__).parents[1].glob("studies/builtin/*.toml"))
}
