"""``qphead data``: inspect, convert and download data sets, and store their photos' features."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from qphead.arguments import picture_file
from qphead.cli.options import DETECTORS, EXTRACTORS, DataArgument, DeviceOption
from qphead.cli.output import JsonFlag, err, out, print_json, print_table

app = typer.Typer()
group = typer.Typer(
    help="Inspect, convert, download and describe scene-graph data.", no_args_is_help=True
)
app.add_typer(group, name="data")

NewFolder = Annotated[Path, typer.Option("--out", help="A new or empty folder.")]


@group.command()
def inspect(
    path: DataArgument,
    plot: Annotated[Path | None, typer.Option(help="Save a plot of the predicates' tail.")] = None,
    records: Annotated[int, typer.Option(min=0, help="Suspect records to list of each kind.")] = 5,
    as_json: JsonFlag = False,
) -> None:
    """Count a data set's images, boxes and relations, and list its suspect records."""
    from sgg_backbone.data import inspect_dataset, load_dataset, plot_long_tail
    from sgg_backbone.io.files import atomic_write

    plot = plot and picture_file("--plot", plot)
    dataset = load_dataset(path)
    if plot:
        with atomic_write(plot) as temporary:
            plot_long_tail(dataset).savefig(temporary, dpi=120)
    _report(inspect_dataset(dataset, records), as_json)


@group.command()
def convert(
    path: DataArgument,
    folder: NewFolder,
    resplit: Annotated[
        tuple[float, float, float] | None,
        typer.Option(metavar="TRAIN VAL TEST", help="Split anew in these shares, as in 70 10 20."),
    ] = None,
    seed: Annotated[int, typer.Option(help="The seed of the new split.")] = 0,
    classes: Annotated[int | None, typer.Option(min=1, help="Keep the N commonest.")] = None,
    predicates: Annotated[int | None, typer.Option(min=1, help="Keep the N commonest.")] = None,
    vocabulary: Annotated[
        Path | None, typer.Option(help="Keep the names of this run, data set or VG150 dictionary.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a data set as COCO with relations, one folder a split."""
    from sgg_backbone import data

    dataset = data.load_dataset(path)
    if resplit:
        dataset = data.resplit(dataset, resplit, seed)
    if vocabulary:
        dataset = data.restrict(dataset, data.load_vocabulary(vocabulary))
    if classes or predicates:
        dataset = data.restrict(dataset, data.most_frequent(dataset, classes, predicates))
    missing = [str(photo) for photo in data.write_coco(dataset, folder)]
    if missing:
        err.print(f"{len(missing)} photos are missing or broken, such as {missing[:10]}.")
    _report(data.inspect_dataset(data.load_dataset(folder), 0) | {"missing": missing}, as_json)


@group.command()
def features(
    path: DataArgument,
    extractor: Annotated[str, typer.Option("--features", help=EXTRACTORS)] = "dinov2",
    task: Annotated[
        Literal["predcls", "sgcls", "sgdet"] | None,
        typer.Option(help="sgdet also stores detections; the other tasks share a store."),
    ] = None,
    detector: Annotated[str | None, typer.Option(help=f"Implies sgdet. {DETECTORS}")] = None,
    file: Annotated[
        Path | None, typer.Option("--out", help="Also write them to this new .safetensors file.")
    ] = None,
    device: DeviceOption = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Store the visual features of a data set's boxes under $QPHEAD_CACHE. Run again to resume."""
    from qphead import experiments

    task = task or ("sgdet" if detector else "predcls")
    config = experiments.configure({"task": task, "features": extractor, "detector": detector})
    result = experiments.store_features(path, config, device, file)
    if as_json:
        print_json(result)
        return
    rows = ([name, *(f"{n:,}" for n in row.values())] for name, row in result["splits"].items())
    print_table(["Split", "Images", "Boxes", "Detections"], rows)
    out.print(f"{result['width']} features a box from {result['features']}.", soft_wrap=True)
    if stores := result["stores"]:
        out.print(f"{result['bytes'] / 1e6:,.1f} MB in:", *stores, sep="\n  ", soft_wrap=True)
    if file:
        out.print(f"To train without the photos, pass --features {file}", soft_wrap=True)


@group.command()
def download(
    name: Annotated[str, typer.Argument(help="vg150, psg or indoorvg.")],
    folder: NewFolder,
    as_json: JsonFlag = False,
) -> None:
    """Fetch a data set and its photos from the Hugging Face hub. Run it again to resume."""
    from rich.progress import Progress

    from sgg_backbone.data import download_dataset, inspect_dataset, load_dataset

    with Progress(console=err, transient=True) as bar:
        download_dataset(name, folder, lambda files: bar.track(files, description="Downloading"))
    _report(inspect_dataset(load_dataset(folder), 0), as_json)


def _report(summary: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(summary)
        return
    print_table(
        ["Split", "Images", "With relations", "Boxes", "Relations"],
        ([name, *(f"{n:,}" for n in row.values())] for name, row in summary["splits"].items()),
    )
    out.print(f"{summary['num_classes']:,} classes, {summary['num_predicates']:,} predicates.")
    if commonest := list(summary["predicate_counts"].items())[:5]:
        out.print("Commonest: " + ", ".join(f"{name} ({count:,})" for name, count in commonest))
    for suspect in summary["suspects"]:
        out.print(f"\nSuspect in {suspect['split']}: {suspect['problem']} ({suspect['count']:,})")
        for record in suspect["records"]:
            out.print(f"  {record}")
