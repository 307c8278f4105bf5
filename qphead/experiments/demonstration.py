"""The demo: train, evaluate and draw on synthetic scenes."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from qphead.experiments.config.run import configure
from qphead.experiments.evaluation import evaluate
from qphead.experiments.fit.loop import Observer, train
from qphead.experiments.runs.model import load
from sgg_backbone.data import synthetic_dataset
from sgg_backbone.drawing.picture import draw_scene_graph
from sgg_backbone.io.files import atomic_write

_SETTINGS = {"training.epochs": 30, "training.validations": 3}


@dataclass(frozen=True)
class Demo:
    """What the demonstration made.

    Attributes:
        run: The quantum head's run folder.
        picture: A test scene with its predicted graph.
        results: What `evaluate` gave on the test split, for "quantum" and "frequency".
    """

    run: Path
    picture: Path
    results: dict[str, dict[str, Any]]


def demo(
    out: str | Path | None = None,
    *,
    num_images: int = 1000,
    observer: Observer = lambda step, history: None,
) -> Demo:
    """Train the default model and the frequency table on synthetic scenes, and draw one.

    Args:
        out: By default, the first free one of ``runs/demo``, ``runs/demo-2``, ...
        num_images: How many scenes to generate.
        observer: Called after each step and each validation.
    """
    if out is None:
        names = (Path("runs", "demo" if n == 1 else f"demo-{n}") for n in count(1))
        out = next(name for name in names if not name.exists())
    folder, dataset = Path(out).expanduser(), synthetic_dataset(num_images)
    # Resuming lets the same folder be given twice, and still never replaces another run.
    quantum, frequency = folder / "quantum", folder / "frequency"
    train(dataset, quantum, configure(_SETTINGS), resume=True, observer=observer)
    train(dataset, frequency, configure({"model": "frequency"}), resume=True)
    results = {run.name: evaluate(run, dataset) for run in (quantum, frequency)}

    scenes = dataset.split("test")
    image = int(abs(scenes.relation_counts - 7).argmin())
    scene, picture = scenes[image], folder / "scene-graph.png"
    figure = draw_scene_graph(
        load(quantum).predict(boxes=scene.boxes, labels=scene.labels),
        dataset.vocabulary,
        top_k=len(scene.relations),
        size=scenes.sizes[image],
    )
    with atomic_write(picture) as temporary:
        figure.savefig(temporary)
    return Demo(quantum, picture, results)
