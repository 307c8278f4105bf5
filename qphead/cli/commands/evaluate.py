"""``qphead evaluate``."""

import functools
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from qphead.cli.options import (
    DETECTORS,
    DeviceOption,
    MovedExtractor,
    Precision,
    RunParts,
    in_panel,
    with_option_groups,
)
from qphead.cli.output import JsonFlag, err, out, print_json, print_table

app = typer.Typer()

_file = functools.partial(in_panel, "Predictions in a file")
_FILE_OPTIONS = ("task", "partial", "resize")
_SHARED_OPTIONS = ("paths", "split", "protocol", "zero_shot", "per_predicate", "as_json")
_KS = (20, 50, 100)


@app.command()
@with_option_groups
def evaluate(
    context: typer.Context,
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="[RUN] DATA",
            help="A run folder, unless --predictions is given, and a data set's file or folder.",
        ),
    ],
    parts: RunParts,
    split: Literal["train", "val", "test"] = "test",
    protocol: Annotated[
        Literal["standard", "annotated-pairs", "vrd"],
        typer.Option(
            help="standard ranks all pairs; annotated-pairs is QPredSGG's own; vrd is Lu et al.'s, "
            "by default with no balance or NMS."
        ),
    ] = "standard",
    balance: Annotated[
        float | None, typer.Option(help="0 favours R and 1 mR; by default the run's.")
    ] = None,
    bonus: Annotated[
        float | None, typer.Option(help="For unseen triplets' logits; by default the run's.")
    ] = None,
    tde: Annotated[
        bool, typer.Option("--tde", help="Rank by Total Direct Effect: motifs, vctree, vtranse.")
    ] = False,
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
    save_predictions: Annotated[
        Path | None,
        _file("Write the run's predictions for the split to this .json or .jsonl file."),
    ] = None,
    predictions: Annotated[
        Path | None,
        _file("Score such a file, or Scene-Graph-Benchmark's custom_prediction.json, not a run."),
    ] = None,
    task: Annotated[
        Literal["predcls", "sgcls", "sgdet"] | None,
        _file("The task of --predictions; by default the file's, or sgdet."),
    ] = None,
    partial: Annotated[
        bool, _file("Score only the images that --predictions has.", "--partial")
    ] = False,
    resize: Annotated[
        tuple[int, int] | None,
        _file("Scene-Graph-Benchmark's short and long side, if not 600 1000; 0 0 for none."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a run, or a file of predictions: recall, mean recall, F and zero-shot recall."""
    from qphead import experiments

    _check_usage(context, paths, predictions)
    shared: dict[str, Any] = {
        "split": split,
        "protocol": protocol,
        "per_predicate": per_predicate,
        "zero_shot": zero_shot,
    }
    if predictions:
        result = experiments.evaluate_predictions(
            predictions, paths[0], task=task, partial=partial, resize=resize, **shared
        )
        _report(result, as_json)
        return

    from sgg_backbone.nn import distributed

    run, data = paths
    model = experiments.load(
        run,
        step=step,
        device=device,
        bonus=bonus,
        tde=tde,
        features=features,
        detector=detector,
        **vars(parts),
    )
    if detector and model.config.task != "sgdet":
        raise ValueError(f"--detector is for an SGDet run, but {run} is {model.config.task}.")
    result = experiments.evaluate(
        model,
        data,
        balance=balance,
        nms=nms,
        precision=precision,
        save_predictions=save_predictions,
        **shared,
    )
    if not distributed.rank():
        _report(result, as_json)
    if save_predictions:
        err.print(f"The predictions are in {save_predictions}.", soft_wrap=True)


def _check_usage(context: typer.Context, paths: list[Path], predictions: Path | None) -> None:
    if len(paths) != (1 if predictions else 2):
        raise ValueError(
            "evaluate needs RUN DATA, or --predictions FILE DATA, but got "
            f"{'--predictions and ' * bool(predictions)}{' '.join(map(str, paths))}."
        )
    for option in context.command.params:
        name = str(option.name)
        if name in (*_SHARED_OPTIONS, "predictions") or context.params[name] == option.default:
            continue
        if (name in _FILE_OPTIONS) != bool(predictions):
            owner = (
                "a run, not for --predictions" if predictions else "--predictions, not for a run"
            )
            raise ValueError(f"{option.opts[0]} is for {owner}.")


def _heading(result: dict[str, Any]) -> str:
    words = [result["task"], f"{result['split']} split", f"{result['protocol']} protocol"]
    if result["protocol"] == "vrd":
        kind = "predicate" if result["task"] == "predcls" else "relationship and phrase"
        words[-1] += f" ({kind} detection)"
    words += [f"{key} {result[key]:g}" for key in ("step", "balance", "bonus") if key in result]
    if result.get("relational_nms"):
        words.append("with relational NMS")
    if result.get("tde"):
        words.append("by Total Direct Effect")
    if seen := result["left_out_images"]:
        words.append(f"without {seen:,} seen images")
    if missing := result.get("missing_images"):
        words.append(f"without {missing:,} images that the file lacks")
    return ", ".join(words)


def _report(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    out.print(_heading(result), soft_wrap=True)
    if settings := result.get("saved_with"):
        text = ", ".join(f"{key} {value}" for key, value in settings.items())
        out.print(f"The file's scores were computed with {text}.", soft_wrap=True)
    if source := result.get("zero_shot_unseen_in"):
        out.print(f"zR is on the triplets that are not in {source}.", soft_wrap=True)
    if listed := result.get("zero_shot_list"):
        out.print(
            f"zR is on the {listed['triplets']} triplets of {listed['file']}, without the "
            f"{listed['seen_in_training']} that were seen in training.",
            soft_wrap=True,
        )
    names = [key.removesuffix("@100") for key in result if key.endswith("@100")]
    rows = [[name, *(f"{result[f'{name}@{k}']:.3f}" for k in _KS)] for name in names]
    print_table(["", *(f"@{k}" for k in _KS)], rows)
    if "boxes_detected" in result:
        out.print(
            f"Both boxes were detected for {result['boxes_detected']:.1%} of the relations, and "
            f"with the right labels for {result['boxes_and_labels_detected']:.1%}.",
            soft_wrap=True,
        )
    if "per_predicate" in result:
        recalls = result["per_predicate"].items()
        print_table(["predicate", "R@100"], [[name, f"{value:.3f}"] for name, value in recalls])
