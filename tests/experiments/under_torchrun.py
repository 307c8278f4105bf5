"""What test_distributed.py runs in each process: ``under_torchrun.py DATA FOLDER``."""

import atexit
import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from qphead.cli import app
from qphead.experiments import configure, train
from sgg_backbone import Evaluator

# Weights are compared under SGD. Adam turns the rounding of a gradient that should be 0 into a full
# step, so under the default recipe it is the predictions that must agree.
COMMON = {
    "model.dropout": 0,
    "training": {"epochs": 2, "batch_size": 7, "validations": 2, "loss": "weighted"},
    "training.optimizer": "sgd",
    "training.learning_rate": 0.1,
}
CONFIGS = {
    "cfen": configure(COMMON | {"model.state_features": 8}),
    "default": configure(
        {"model.dropout": 0, "training": {"epochs": 2, "batch_size": 7, "validations": 1}}
    ),
    "tcar": configure(
        COMMON
        | {"model.name": "tcar", "model.width": 8, "model.label_embeddings": False}
        | {"calibration.reduction": 0, "calibration.weight": 0.5}
    ),
}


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
        train(data, folder / name, config, device="cpu")
    train(data, folder / "stopped", resume=True, device="cpu")
    notes = {"scored": 0}
    try:
        train(data, folder / "cfen", device="cpu")
    except FileExistsError as error:
        notes["refusal"] = str(error)

    update = Evaluator.update

    def counted(self, prediction, truth):
        notes["scored"] += 1
        update(self, prediction, truth)

    Evaluator.update = counted
    with suppress(SystemExit):
        app(["evaluate", str(folder.parent / "cfen"), data, "--json", "--device", "cpu"])
    (folder / "notes.json").write_text(json.dumps(notes))


if __name__ == "__main__":
    atexit.register(require_no_gloo_threads)  # The first to be registered runs last.
    main(*sys.argv[1:])
