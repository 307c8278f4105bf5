"""Options that the scene-graph commands share."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from qphead.experiments.config.heads import DEFAULT_HEAD
from qphead.experiments.config.models import DEFAULT_MODEL
from qphead.experiments.config.registry import HEADS, MODELS
from sgg_backbone.data import FORMATS

EXTRACTORS = "dinov2, timm/NAME, torchvision/NAME, a hub model, a folder, or a feature file."
DETECTORS = "A detector on the hub or in a folder, or a JSON file of your own detections."

DataArgument = Annotated[
    Path, typer.Argument(help=f"A data set's file or folder. Formats: {', '.join(FORMATS)}.")
]
RunArgument = Annotated[Path, typer.Argument(help="A run folder.")]
DeviceOption = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Precision = Literal["float32", "bfloat16", "float16"]
MovedExtractor = Annotated[
    str | None, typer.Option("--features", help="Where the run's extractor or feature file is.")
]


def in_panel(panel: str, help: str, *names: str) -> Any:
    """Return an option that the help lists under this heading."""
    return typer.Option(*names, help=help, rich_help_panel=panel)


_part = functools.partial(in_panel, "Model and head")


@dataclasses.dataclass(frozen=True)
class Parts:
    """The options that choose the parts of a new run."""

    model: Annotated[
        str | None, _part(f"{', '.join(MODELS)}, or FILE.py:CLASS. By default {DEFAULT_MODEL}.")
    ] = None
    head: Annotated[
        str | None,
        _part(
            f"{', '.join(HEADS)}, FILE.qpy, FILE.qasm or FILE.py:CLASS. By default {DEFAULT_HEAD}."
        ),
    ] = None
    inputs: Annotated[
        str | None, _part("The circuit file's parameter vector that takes the features.")
    ] = None
    encoding: Annotated[str | None, _part("One that `qphead parts` lists, or FILE.py:NAME.")] = None
    ansatz: Annotated[str | None, _part("One that `qphead parts` lists, or FILE.py:NAME.")] = None

    def settings(self) -> dict[str, str]:
        """Return the given options as settings."""
        from qphead.experiments.config.run import PARTS

        return {PARTS[part]: value for part, value in vars(self).items() if value is not None}


_AGAIN = _part("If the run was trained with your own: FILE.py:NAME again.")


@dataclasses.dataclass(frozen=True)
class RunParts(Parts):
    """The same options, to name a trained run's own code again."""

    model: Annotated[str | None, _AGAIN] = None
    head: Annotated[str | None, _AGAIN] = None
    encoding: Annotated[str | None, _AGAIN] = None
    ansatz: Annotated[str | None, _AGAIN] = None


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each parameter that is a dataclass, in that parameter's place."""
    groups, shown = {}, list[inspect.Parameter]()
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(group := parameter.annotation, type) and dataclasses.is_dataclass(group):
            groups[name] = group
            shown += inspect.signature(group).parameters.values()
        else:
            shown.append(parameter)

    @functools.wraps(command)
    def expanded(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(*(given.pop(field.name) for field in dataclasses.fields(group)))
        command(**given)

    keywords = [each.replace(kind=each.KEYWORD_ONLY) for each in shown]
    vars(expanded)["__signature__"] = inspect.Signature(keywords)
    return expanded


def parse_assignments(assignments: list[str] | None) -> dict[str, str]:
    """Return the settings that ``--set`` options give."""
    settings = {}
    for assignment in assignments or []:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise ValueError(f"--set needs KEY=VALUE, such as balance=0, but got {assignment!r}.")
        settings[key.strip()] = value.strip()
    return settings
