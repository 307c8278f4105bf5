"""``qphead demo``."""

from pathlib import Path
from typing import Annotated

import typer

from qphead.cli.output import JsonFlag, err, out, print_json, print_table
from qphead.cli.progress import training_progress

app = typer.Typer()


@app.command()
def demo(
    folder: Annotated[
        Path | None, typer.Option("--out", help="By default a new folder under runs/.")
    ] = None,
    images: Annotated[int, typer.Option(min=10, help="How many scenes to generate.")] = 1000,
    as_json: JsonFlag = False,
) -> None:
    """Train, evaluate and draw on synthetic scenes, with no download."""
    err.print(f"Training the default model with the quantum head on {images} synthetic scenes.")
    from qphead import experiments

    with training_progress() as observer:
        made = experiments.demo(folder, num_images=images, observer=observer)
    if as_json:
        paths = {"run": str(made.run), "picture": str(made.picture)}
        baseline = {"frequency": made.results["frequency"]}
        print_json({"data": "synthetic"} | paths | made.results["quantum"] | baseline)
        return
    keys = ("R@20", "R@100", "mR@100", "F@100")
    rows = [[name, *(f"{r[key]:.3f}" for key in keys)] for name, r in made.results.items()]
    print_table(["model", *keys], rows, "Test split, standard protocol")
    out.print("The scenes are synthetic, so these figures say nothing of real photos.")
    out.print(f"Run: {made.run}\nPicture: {made.picture}", soft_wrap=True)
