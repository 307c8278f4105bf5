"""Options that the scene-graph commands share."""

from typing import Annotated

import typer

EXTRACTORS = "dinov2, timm/NAME, torchvision/NAME, a vision model on the hub, or a folder."
DETECTORS = "A detector on the hub or in a folder, or a JSON file of your own detections."

DeviceOption = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
MovedExtractor = Annotated[
    str | None, typer.Option("--features", help="Where the run's extractor is now, if it moved.")
]
