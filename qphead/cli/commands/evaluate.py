"""``qphead evaluate``."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from qphead.cli.options import (
    DETECTORS,
    DataArgument,
    DeviceOption,
    MovedExtractor,
    Precision,
    RunArgument,
    RunParts,
    with_option_groups,
)
from qphead.cli.output import JsonFlag, out, print_json, print_table

app = typer.Typer()


@app.command()
@with_option_groups
def evaluate(
    run: RunArgument,
    data: DataArgument,
    parts: RunParts,
    split: Literal["train", "val", "test"] = "test",
    protocol: Annotated[
        Literal["standard", "annotated-pairs"],
        typer.Option(help="standard ranks all pairs; annotated-pairs is QPredSGG's own."),
    ] = "standard",
    balance: Annotated[
        float | None, typer.Option(help="0 favours R and 1 mR; by default the run's.")
    ] = None,
    bonus: Annotated[
        float | None, typer.Option(help="For unseen triplets' logits; by default the run's.")
    ] = None,
    nms: Annotated[
        bool | None, typer.Option("--nms/--no-nms", help="Relational NMS; by default the run's.")
    ] = None,
    zero_shot: Annotated[
        Path | None, typer.Option(help="A CSV list of triplets for zR; by default all unseen ones.")
    ] = None,
    step: Annotated[int | None, typer.Option(help="A checkpoint; by default the best.")] = None,
    per_predicate: Annotated[
        bool, typer.Option("--per-predicate", help="Also print each predicate's recall at 100.")
    ] = False,
    features: MovedExtractor = None,
    detector: Annotated[
        str | None, typer.Option(help=f"In place of the run's. {DETECTORS}")
    ] = None,
    device: DeviceOption = "auto",
    precision: Annotated[Precision, typer.Option(help="Of the matrix products.")] = "float32",
    as_json: JsonFlag = False,
) -> None:
    """Score a run: recall, mean recall, F and zero-shot recall."""
    from qphead import experiments
    from sgg_backbone.nn import distributed

    model = experiments.load(
        run,
        step=step,
        device=device,
        bonus=bonus,
        features=features,
        detector=detector,
        **vars(parts),
    )
    if detector and model.config.task != "sgdet":
        raise ValueError(f"--detector is for an SGDet run, but {run} is {model.config.task}.")
    result = experiments.evaluate(
        model,
        data,
        split=split,
        protocol=protocol,
        balance=balance,
        per_predicate=per_predicate,
        nms=nms,
        zero_shot=zero_shot,
        precision=precision,
    )
    if distributed.rank():
        return
    if as_json:
        print_json(result)
        return
    out.print(
        f"{result['task']}, {split} split, {protocol} protocol, step {result['step']}, "
        f"balance {result['balance']:g}"
        + (f", bonus {result['bonus']:g}" if "bonus" in result else "")
        + (", with relational NMS" if result["relational_nms"] else "")
        + (f", without {seen:,} seen images" if (seen := result["left_out_images"]) else ""),
        soft_wrap=True,
    )
    if listed := result.get("zero_shot_list"):
        out.print(
            f"zR is on the {listed['triplets']} triplets of {listed['file']}, without the "
            f"{listed['seen_in_training']} that the run was trained on.",
            soft_wrap=True,
        )
    names = [key.removesuffix("@100") for key in result if key.endswith("@100")]
    ks = (20, 50, 100)
    rows = [[name, *(f"{result[f'{name}@{k}']:.3f}" for k in ks)] for name in names]
    print_table(["", *(f"@{k}" for k in ks)], rows)
    if per_predicate:
        recalls = result["per_predicate"].items()
        print_table(["predicate", "R@100"], [[name, f"{value:.3f}"] for name, value in recalls])
