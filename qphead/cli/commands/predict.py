"""``qphead predict``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from qphead.cli.options import (
    DeviceOption,
    MovedExtractor,
    RunArgument,
    RunParts,
    with_option_groups,
)
from qphead.cli.output import JsonFlag, err, out, print_json
from sgg_backbone.io.errors import printable

app = typer.Typer()


@app.command()
@with_option_groups
def predict(
    run: RunArgument,
    images: Annotated[
        list[Path],
        typer.Argument(
            metavar="IMAGE...",
            help="Photos, JSON files of boxes with labels, or folders of either.",
        ),
    ],
    parts: RunParts,
    folder: Annotated[
        Path | None,
        typer.Option("--out", help="Write NAME.json, NAME.png and NAME.graphml into this folder."),
    ] = None,
    boxes: Annotated[
        Path | None, typer.Option(help="A JSON file of the photos' boxes, with or without labels.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="The most triplets; a picture shows 50.")] = 10,
    min_score: Annotated[
        float, typer.Option(min=0, max=1, help="The detector's least score of a box.")
    ] = 0.5,
    min_relation_score: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="By default the run's, chosen on validation."),
    ] = None,
    both_directions: Annotated[
        bool,
        typer.Option("--both-directions", help="Also relate two objects the weaker way round."),
    ] = False,
    balance: Annotated[
        float,
        typer.Option(min=0, max=1, help="0 gives the probabilities; more favours rare predicates."),
    ] = 0.0,
    nms: Annotated[bool, typer.Option("--nms", help="Apply relational NMS.")] = False,
    features: MovedExtractor = None,
    detector: Annotated[
        str | None, typer.Option(help="A detector on the hub or in a folder; by default the run's.")
    ] = None,
    device: DeviceOption = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Give the scene graph of each photo: from the photo alone, or with your boxes and labels."""
    from qphead import experiments

    if detector and detector.lower().endswith(".json"):
        raise ValueError(f"Give your own boxes as --boxes {detector}.")
    model = experiments.load(
        run, device=device, features=features, detector=detector, **vars(parts)
    )
    scoring: dict[str, Any] = {"balance": balance, "nms": nms}
    graphs = []
    for graph in experiments.predict_files(
        model,
        images,
        folder,
        boxes=boxes,
        top_k=top,
        min_score=min_score,
        min_relation_score=min_relation_score,
        both_directions=both_directions,
        **scoring,
    ):
        if as_json:
            graphs.append(graph)
            err.print(_heading(graph), soft_wrap=True)
        else:
            _show(graph)
    if as_json:
        print_json({"run": str(run), "task": model.config.task, **scoring, "graphs": graphs})
    elif folder:
        out.print(f"JSON, pictures and GraphML are in {folder}.", soft_wrap=True)
    else:
        out.print("Add --out FOLDER for JSON, a picture and GraphML.")


def _heading(graph: dict[str, Any]) -> str:
    source = printable(graph["source"])
    return f"{source}: objects {len(graph['objects'])}, relations {len(graph['relations'])}"


def _show(graph: dict[str, Any]) -> None:
    out.print(_heading(graph), soft_wrap=True)
    if len(graph["objects"]) > 1 and not graph["relations"]:
        out.print("  No relation is likely enough. Lower --min-relation-score to see weaker ones.")
    line = "  {score:.3f}  {subject} ({subject_id})  {predicate}  {object} ({object_id})"
    for relation in graph["relations"]:
        mark = "  [zero-shot]" if relation["zero_shot"] else ""
        out.print(line.format(**relation) + mark, soft_wrap=True)
