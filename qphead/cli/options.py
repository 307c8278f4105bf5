"""Options that the scene-graph commands share."""

from typing import Annotated, Literal

import typer

EXTRACTORS = "dinov2, timm/NAME, torchvision/NAME, a vision model on the hub, or a folder."
DETECTORS = "A detector on the hub or in a folder, or a JSON file of your own detections."

DeviceOption = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Precision = Literal["float32", "bfloat16", "float16"]
MovedExtractor = Annotated[
    str | None, typer.Option("--features", help="Where the run's extractor is now, if it moved.")
]


def parse_assignments(assignments: list[str] | None) -> dict[str, str]:
    """Return the settings that ``--set`` options give."""
    settings = {}
    for assignment in assignments or []:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise ValueError(f"--set needs KEY=VALUE, such as balance=0, but got {assignment!r}.")
        settings[key.strip()] = value.strip()
    return settings
