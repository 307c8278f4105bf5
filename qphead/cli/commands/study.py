"""``qphead study``."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from qphead.cli.options import DataArgument, Parts, in_panel, parse_assignments, with_option_groups
from qphead.cli.output import JsonFlag, err, out, print_json, print_table
from qphead.experiments.config.registry import BUILT_IN

app = typer.Typer()
_change, _machine = partial(in_panel, "Changes"), partial(in_panel, "Machine")


@app.command()
@with_option_groups
def study(
    name: Annotated[str, typer.Argument(help=f"{', '.join(BUILT_IN)}, or a TOML file.")],
    data: DataArgument,
    folder: Annotated[
        Path, typer.Option("--out", help="The study's folder. Give it again to resume.")
    ],
    parts: Parts,
    seeds: Annotated[str | None, _change("Such as 0,1,2, in place of the study's.")] = None,
    only: Annotated[list[str] | None, _change("Keep only this variant; can be repeated.")] = None,
    assignments: Annotated[
        list[str] | None, _change("For all runs: training.epochs=30.", "--set")
    ] = None,
    paper: Annotated[
        bool, _change("The papers' widths and schedules; for GPUs.", "--paper")
    ] = False,
    split: Annotated[Literal["val", "test"], _change("val leaves the test split unseen.")] = "test",
    triplets: Annotated[
        Path | None, _change("A folder of triplet lists for a plausibility table.")
    ] = None,
    workers: Annotated[
        int | None, _machine("Runs at a time; by default one a GPU or core.")
    ] = None,
    threads: Annotated[int, _machine("CPU threads of each run.")] = 1,
    device: Annotated[str, _machine("auto, cpu, cuda or cuda:N.")] = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Train many configurations over several seeds, and write one report."""
    from qphead import experiments

    report = experiments.study(
        name,
        data,
        folder,
        seeds=None if seeds is None else _numbers(seeds),
        only=only or (),
        overrides=parts.settings() | parse_assignments(assignments),
        paper=paper,
        split=split,
        triplets=triplets,
        workers=workers,
        threads=threads,
        device=device,
        progress=lambda text: err.print(text, soft_wrap=True),
    )
    if as_json:
        print_json(report.to_dict())
    else:
        for table in report.tables():
            for part in table.parts(out.width):
                print_table(part.columns, part.rows, part.title)
        out.print(f"The report is {folder / 'report.html'}.", soft_wrap=True)
    if report.failures:
        err.print(f"Failed jobs: {len(report.failures)}. The same command tries them again.")
        raise typer.Exit(1)


def _numbers(text: str) -> list[int]:
    try:
        return [int(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise ValueError(f"--seeds needs whole numbers, such as 0,1,2, but got {text!r}.") from None
