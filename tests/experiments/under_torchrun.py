"""What test_distributed.py runs in each process: ``under_torchrun.py DATA FOLDER``."""

import atexit
import json
import os
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from qphead.cli import app
from qphead.experiments import configure, train
from sgg_backbone import Evaluator
from sgg_backbone.data.batches import Batch
from sgg_backbone.training import trainer

COMMON = {
    "model.dropout": 0,
    "training": {"epochs": 2, "batch_size": 7, "validations": 2, "loss": "weighted"},
    "training.optimizer": "sgd",
    "training.learning_rate": 0.1,
}
CONFIGS = {
    "cfen": configure(COMMON | {"model.state_features": 8}),
    "default": configure(
        {"model.dropout": 0, "training": {"epochs": 2, "batch_size": 7, "validations": 2}}
    ),
    "vctree": configure(COMMON | {"model.name": "vctree", "model.width": 8}),
    "tcar": configure(
        COMMON
        | {"model.name": "tcar", "model.width": 8, "model.label_embeddings": False}
        | {"calibration.reduction": 0, "calibration.weight": 0.5}
    ),
}


def train_in_float64(*arguments, **options):
    """In float32, rounding can flip a ReLU, and the two runs then part by more than rounding."""
    weights, start = trainer.class_weights, trainer.Trainer.__init__

    def doubled(batch, device):
        return replace(batch, boxes=batch.boxes.double())

    def start_doubled(self, model, *arguments, **options):
        start(self, model.double(), *arguments, **options)

    with (
        patch.object(Batch, "to", doubled),
        patch.object(trainer, "class_weights", lambda *a, **k: weights(*a, **k).double()),
        patch.object(trainer.Trainer, "__init__", start_doubled),
    ):
        train(*arguments, device="cpu", **options)


def stop_after_a_validation(step, history):
    if history.validations:
        raise InterruptedError


def require_no_gloo_threads():
    """One that is left can abort the exit. Only Linux lists them."""
    if any("gloo" in file.read_text() for file in Path("/proc/self/task").glob("*/comm")):
        print("The process group's threads are still running.", file=sys.stderr, flush=True)
        os._exit(1)


def main(data, folder):
    # Each process has a folder of its own, like machines that share no disk.
    folder = Path(folder) / os.environ["RANK"]
    folder.mkdir(exist_ok=True)
    for name, config in CONFIGS.items():
        train_in_float64(data, folder / name, config)
    train_in_float64(data, folder / "stopped", resume=True)
    notes = {"scored": 0}
    try:
        train(data, folder / "cfen", device="cpu")
    except FileExistsError as error:
        notes["refusal"] = str(error)

    tallies_of = Evaluator.tallies_of

    def counted(self, scorings, truth):
        notes["scored"] += 1
        return tallies_of(self, scorings, truth)

    Evaluator.tallies_of = counted
    with suppress(SystemExit):
        app(["evaluate", str(folder.parent / "cfen"), data, "--json", "--device", "cpu"])
    (folder / "notes.json").write_text(json.dumps(notes))


if __name__ == "__main__":
    atexit.register(require_no_gloo_threads)  # The first to be registered runs last.
    main(*sys.argv[1:])
