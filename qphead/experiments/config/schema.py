"""Reading, merging and checking settings: nested or with dotted keys, in any letter case."""

import difflib
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError

from qphead.experiments.config.own_parts import with_own_parts
from qphead.experiments.config.registry import HEADS, MODELS
from qphead.experiments.config.section import Settings
from sgg_backbone.io.files import open_text

# The name of a head or a model that is the user's own class, and so may have any settings.
_CUSTOM = "custom"


def read_toml(path: Path) -> Settings:
    """Return the content of a TOML file in UTF-8, -16 or -32."""
    with open_text(path) as file:
        try:
            content = tomllib.loads(file.read())
        except UnicodeError:
            raise ValueError(f"{path} is not Unicode text. Save it as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is not valid TOML: {error}.") from None
    if not content:
        raise ValueError(f"{path} has no settings. Was it saved?")
    return content


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield nested settings as dotted keys with their values."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def tidy(pairs: Iterable[tuple[str, Any]], aliases: Mapping[str, str] = {}) -> Settings:
    """Return the values under normalised keys: "Batch-size " becomes "batch_size"."""
    settings: Settings = {}
    for written, value in dict(pairs).items():
        key = ".".join(part.strip().lower().replace("-", "_") for part in str(written).split("."))
        key = aliases.get(key, key)
        if (first := settings.setdefault(key, value)) is not value and first != value:
            raise ValueError(f"{key} is given twice, as {first!r} and as {value!r}.")
    return settings


def suggestion(key: str, known: Iterable[str]) -> str:
    """Return a sentence with the dotted key that ends most like ``key``, if one is near."""
    by_name = {full.rpartition(".")[2]: full for full in known}
    near = difflib.get_close_matches(key.rpartition(".")[2], by_name, n=1)
    return f" Did you mean {by_name[near[0]]}?" if near else ""


class Schema:
    """The dotted keys of a configuration class, and the values that they take.

    Attributes:
        options: For each key, its types and its literal values.
    """

    def __init__(self, root: type[BaseModel]) -> None:
        self._root = root
        self.options: dict[str, list[Any]] = {}
        # For the key "head.name", and each head's name, the keys of that head.
        self._kinds: dict[str, dict[str, set[str]]] = defaultdict(dict)
        self._add(root, "")
        self._short = {key.removesuffix(".name"): key for key in self._kinds}

    def _add(self, section: type[BaseModel], prefix: str) -> None:
        for name, field in section.model_fields.items():
            for option in _options(field.annotation):
                if isinstance(option, type) and issubclass(option, BaseModel):
                    self._add(option, f"{prefix}{name}.")
                    continue
                self.options.setdefault(prefix + name, []).append(option)
                if name == "name":
                    keys = {prefix + each for each in section.model_fields}
                    self._kinds[prefix + name][option] = keys

    def dotted(self, settings: Mapping[str, Any]) -> Settings:
        """Return the user's settings, normalised, under dotted keys. ``head`` is ``head.name``."""
        given = tidy(flatten(settings), self._short)
        return with_own_parts({key: self._normalised(key, value) for key, value in given.items()})

    def _normalised(self, key: str, value: Any) -> Any:
        options = self.options.get(key, [])
        if isinstance(value, bool) and options and bool not in options:
            return str(value).lower()  # As text it is refused, where a number would take it for 1.
        if not isinstance(value, str):
            return value
        choices: Settings = {"none": None} if NoneType in options else {}
        choices |= {each.casefold(): each for each in options if isinstance(each, str)}
        return choices.get(value.strip().casefold(), value.strip())

    def combine(self, *sources: Mapping[str, Any], base: Mapping[str, Any] = {}) -> Settings:
        """Merge sources into `dotted` settings. Each wins over those before it, and over ``base``.

        A change of head keeps the settings that both heads have, so that a control has the widths
        of the circuit that it replaces. A change of model, or from or to a user's own class, keeps
        none. A length in steps replaces an earlier one in epochs.

        ``base`` may come from a run folder, so no file that it names is opened.
        """
        merged = dict(flatten(base))
        for source in map(self.dotted, sources):
            for part in ("model", "head"):
                dropped = self._dropped(part, merged, source)
                merged = {key: value for key, value in merged.items() if key not in dropped}
            if source.get("training.steps") is not None:
                merged["training.epochs"] = None
            merged |= source
        return merged

    def _dropped(self, part: str, earlier: Settings, later: Settings) -> set[str]:
        """Return the earlier keys that no longer apply, if ``later`` changes the model or head."""
        old, new = (each.get(f"{part}.name") for each in (earlier, later))
        classes = {getattr(each.get(f"{part}.code"), "name", None) for each in (earlier, later)}
        if not isinstance(new, str) or (new == old and len(classes) == 1):
            return set()
        if part == "head" and _CUSTOM not in (old, new):
            return self.lacked_by(new)
        return {key for key in earlier if old is not None and key.startswith(f"{part}.")}

    def lacked_by(self, head: str) -> set[str]:
        """Return the keys that other heads have, and the one of this name has not."""
        heads = self._kinds["head.name"]
        return set().union(*heads.values()) - heads.get(head, set())

    def validate(self, settings: Settings) -> Any:
        """Return the configuration with these `dotted` settings, or name each bad key."""
        listed = (k for k in settings if settings.get(f"{k.rpartition('.')[0]}.name") != _CUSTOM)
        if unknown := [key for key in listed if key not in self.options]:
            raise ValueError(" ".join(self._unknown(key, settings[key]) for key in unknown[:10]))
        nested: Settings = {}
        for key, value in settings.items():
            section, _, name = key.rpartition(".")
            (nested.setdefault(section, {}) if section else nested)[name] = value
        try:
            return self._root.model_validate(nested)
        except ValidationError as error:
            problems = dict(map(self._problem, reversed(error.errors())))
            raise ValueError(" ".join(f"{k} {text}" for k, text in problems.items())) from None

    def _unknown(self, key: str, value: Any) -> str:
        if within := [each for each in self.options if each.startswith(f"{key}.")]:
            return f"{key} is {value!r}, but must be a section, with keys such as {within[0]}."
        return f"{key} is not a setting.{suggestion(key, self.options)}"

    def _problem(self, problem: Mapping[str, Any]) -> tuple[str, str]:
        path = list(map(str, problem["loc"]))
        # Pydantic puts the member of a union that it tried second in the path.
        member = path.pop(1) if len(path) > 1 and path[0] in (*self._short, *self.options) else ""
        if problem["type"] == "union_tag_invalid":
            names = ", ".join(map(repr, HEADS if path[0] == "head" else MODELS))
            own = "FILE.qpy, FILE.qasm or FILE.py:CLASS" if path[0] == "head" else "FILE.py:CLASS"
            text = f"is {problem['ctx']['tag']!r}, but must be one of {names}, or your own {own}."
        elif problem["type"] == "value_error":
            text = str(problem["ctx"]["error"])
            if path[0] in self._short and len(path) == 1:  # A whole sentence on the user's part.
                return f"{path[0]}:", text
        elif problem["type"] == "extra_forbidden":
            text = f"is not a setting of the {member} {path[0]}."
        else:
            text = f"is {problem['input']!r}: {problem['msg']}."
        return ".".join(path), text


def _options(annotation: Any) -> list[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _options(arguments[0])
    if origin in (Union, UnionType, Literal):
        return [option for each in arguments for option in _options(each)]
    return [annotation]
