"""The files that the cases read, generated in the working folder."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from sgg_backbone import synthetic_dataset
from sgg_backbone.data import write_coco
from sgg_backbone.data.synthetic import SIZE


def write_inputs(scale: int) -> None:
    """Write ``data``, ``small``, ``photos`` and ``scenes``."""
    dataset = synthetic_dataset(2000 * scale)
    write_coco(dataset, "data")
    write_coco(synthetic_dataset(200), "small")

    Path("pixels").mkdir()
    random, photos = np.random.default_rng(0), []
    for index in range(20 * scale):
        photos.append(Path("pixels", f"{index}.jpg"))
        blotches = Image.fromarray(random.integers(256, size=(48, 64, 3), dtype=np.uint8))
        blotches.resize(SIZE).save(photos[-1])
    scenes = dataset.split("test").select(slice(len(photos)))
    write_coco(replace(dataset, splits={"test": replace(scenes, photos=tuple(photos))}), "photos")

    Path("scenes").mkdir()
    for index, scene in enumerate(scenes.select(slice(5 * scale))):
        content = {"boxes": scene.boxes.tolist(), "labels": scene.labels.tolist()}
        Path("scenes", f"{index}.json").write_text(json.dumps(content))

    Path("study.toml").write_text(
        f"seeds = {list(range(scale))}\n"
        "settings.training = { epochs = 5, validations = 1 }\n"
        'grid.head = ["quantum", "mlp"]\n'
    )
