"""``qphead train``."""

import shlex
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from qphead.cli.options import (
    DETECTORS,
    EXTRACTORS,
    DataArgument,
    DeviceOption,
    Parts,
    Precision,
    in_panel,
    parse_assignments,
    with_option_groups,
)
from qphead.cli.output import JsonFlag, err, out, print_json
from qphead.cli.progress import describe, training_progress

app = typer.Typer()
_setting = partial(in_panel, "Settings")


def _absolute(path: Path | None) -> str | None:
    """A run stores its paths, and may be resumed from another folder."""
    return None if path is None else str(path.expanduser().resolve())


@app.command()
@with_option_groups
def train(
    data: DataArgument,
    run: Annotated[Path, typer.Option("--out", help="The run folder to write.")],
    parts: Parts,
    preset: Annotated[str | None, _setting("Such as Q3; `qphead parts` lists them.")] = None,
    paper: Annotated[
        bool, _setting("Use the paper's widths and optimiser; meant for a GPU.", "--paper")
    ] = False,
    task: Annotated[
        str | None,
        _setting("predcls (the default: boxes and labels are given), sgcls (boxes) or sgdet."),
    ] = None,
    features: Annotated[str | None, _setting(f"Visual features: {EXTRACTORS}")] = None,
    detector: Annotated[str | None, _setting(f"For sgdet; DETR by default. {DETECTORS}")] = None,
    seed: Annotated[int | None, _setting("0 by default.")] = None,
    epochs: Annotated[int | None, _setting("By default, set by the data's size.")] = None,
    batch_size: Annotated[int | None, _setting("Images in a step, over all processes.")] = None,
    learning_rate: Annotated[float | None, _setting("The peak of the schedule.")] = None,
    precision: Annotated[Precision | None, _setting("float32 by default.")] = None,
    balance: Annotated[
        str | None,
        _setting("0 favours R and 1 mR; auto (the default) picks it on validation."),
    ] = None,
    calibrate: Annotated[
        bool | None,
        _setting(
            "Favour unseen triplets; the model sets the default.", "--calibrate/--no-calibrate"
        ),
    ] = None,
    glove: Annotated[
        Path | None, _setting("A GloVe text file, to judge which triplets are plausible.")
    ] = None,
    text_encoder: Annotated[
        str | None, _setting("A Hugging Face model or its folder, for the same.")
    ] = None,
    backend: Annotated[
        str | None, _setting("exact (the default), or a device's noise, such as noisy_fez.")
    ] = None,
    start_from: Annotated[
        Path | None, _setting("A run to fine-tune; its settings are the defaults.", "--from")
    ] = None,
    frozen_backbone: Annotated[
        Path | None, _setting("A run whose backbone is kept, to train a new head alone.")
    ] = None,
    config: Annotated[Path | None, _setting("A TOML file of settings; options win.")] = None,
    assignments: Annotated[
        list[str] | None, _setting("Any setting, such as head.num_qubits=6.", "--set")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the run in --out, with its own settings.")
    ] = False,
    device: DeviceOption = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Train a scene-graph model, and select a checkpoint on validation."""
    from qphead import experiments
    from sgg_backbone import load_dataset
    from sgg_backbone.nn import distributed

    options = {
        "task": task,
        "features": features,
        "detector": detector,
        "seed": seed,
        "balance": balance,
        "calibration.enabled": calibrate,
        "calibration.glove": _absolute(glove),
        "calibration.text_encoder": text_encoder,
        "backend": backend,
        "start_from": _absolute(start_from),
        "frozen_backbone": _absolute(frozen_backbone),
        "training.precision": precision,
        "training.epochs": epochs,
        "training.batch_size": batch_size,
        "training.learning_rate": learning_rate,
    }
    overrides = {key: value for key, value in options.items() if value is not None}
    overrides |= parts.settings() | parse_assignments(assignments)
    folder = experiments.RunFolder(run)
    base = folder.config() if resume and folder.started else None
    if resume and not base and not distributed.launched():
        err.print(f"{run} holds no run to resume, so a new one starts.", soft_wrap=True)
    if (source := start_from or frozen_backbone) and not base:
        lineage = {"start_from": None, "frozen_backbone": None}
        base = experiments.RunFolder(source).config().model_copy(update=lineage)
    settings = experiments.configure(overrides, preset=preset, paper=paper, file=config, base=base)
    settings.require_code(run if resume and folder.started else source)
    code = [
        word for part, own in settings.own_code().items() for word in (f"--{part}", own.reference)
    ]

    if not resume:
        folder.require_free()
    dataset = load_dataset(data)
    try:
        with training_progress() as observer:
            history = experiments.train(
                dataset,
                run,
                settings,
                resume=resume,
                device=device,
                observer=observer,
                notify=partial(err.print, soft_wrap=True),
            )
    except (KeyboardInterrupt, OSError) as error:
        unfinished = folder.started and not isinstance(error, BlockingIOError | FileExistsError)
        if unfinished and not distributed.launched():
            again = shlex.join(["qphead", "train", str(data), "--out", str(run), "--resume", *code])
            err.print(f"Stopped. To go on from the last validation:\n  {again}", soft_wrap=True)
        if unfinished and isinstance(error, KeyboardInterrupt):
            raise typer.Exit(130) from None  # The general advice would leave out --resume.
        raise

    if distributed.rank():
        return
    best = history.best
    if as_json:
        labels = {"run": str(run), "protocol": "standard", "task": settings.task, "split": "val"}
        totals = {"total_steps": history.total_steps, "seconds": history.validations[-1].seconds}
        scoring = {"balance": best.balance, "relational_nms": settings.relational_nms}
        print_json(labels | totals | {"step": best.step} | scoring | best.metrics)
    else:
        tested = "test" in dataset.splits and len(dataset.split("test").relations) > 0
        split, choice = ("test", []) if tested else ("validation", ["--split", "val"])
        score = shlex.join(["qphead", "evaluate", str(run), str(data), *choice, *code])
        protocol = "standard protocol" + " with relational NMS" * settings.relational_nms
        zero_shot = f"  zR@100 {best.metrics['zR@100']:.3f}" if "zR@100" in best.metrics else ""
        out.print(f"Selected, by the {protocol}: {describe(best)}{zero_shot}", soft_wrap=True)
        out.print(f"Saved in {run}. To score the {split} split:\n  {score}", soft_wrap=True)
