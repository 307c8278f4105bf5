"""``qphead diagnose``."""

import re
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.text import Text

from qphead.cli.options import RunParts, with_option_groups
from qphead.cli.output import JsonFlag, err, out, print_json, print_table

app = typer.Typer()


@app.command()
@with_option_groups
def diagnose(
    parts: RunParts,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(help="Run folders, and OpenQASM 2, OpenQASM 3 or QPY files."),
    ] = None,
    preset: Annotated[
        list[str] | None, typer.Option(help="A preset such as Q3, or several: Q4a,Q4b,Q4c.")
    ] = None,
    qubits: Annotated[str, typer.Option(help="Sweep the presets over widths: 2,4,6 or 2-6.")] = "",
    layers: Annotated[str, typer.Option(help="Sweep the presets over depths.")] = "",
    data: Annotated[
        Path | None, typer.Option(help="Also diagnose each run's trained head on this data set.")
    ] = None,
    split: Annotated[Literal["train", "val", "test"], typer.Option(help="Of --data.")] = "val",
    backend: Annotated[
        str | None, typer.Option(help="Also count gates on a simulated device, such as fake_fez.")
    ] = None,
    free_angles: Annotated[
        bool, typer.Option("--free-angles", help="Make a parameter of each fixed angle in a file.")
    ] = False,
    drop_idle: Annotated[
        bool, typer.Option("--drop-idle", help="Leave out the idle qubits of a file.")
    ] = False,
    subsystem: Annotated[
        str, typer.Option(help="The qubits for the entropy: 0,2. By default the first half.")
    ] = "",
    samples: Annotated[int, typer.Option(help="Pairs of states.")] = 5000,
    bins: Annotated[int, typer.Option(help="Bins of the fidelities' histogram.")] = 75,
    seed: Annotated[int, typer.Option(help="Fixes the random samples.")] = 0,
    max_qubits: Annotated[
        int, typer.Option(help="The widest state to simulate. Time doubles with each qubit.")
    ] = 18,
    page: Annotated[Path | None, typer.Option("--out", help="Write an HTML report.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure expressibility, entanglement, trainability and cost, with standard errors."""
    if page and (page.suffix.lower() not in (".html", ".htm") or page.is_dir()):
        raise ValueError(f"--out must name an .html file, such as report.html, but it is {page}.")
    widths, depths = _numbers("--qubits", qubits), _numbers("--layers", layers)
    chosen = _numbers("--subsystem", subsystem) or None
    from qphead.experiments import diagnosis
    from qphead.experiments.config.own_parts import is_circuit

    code, files = dict(vars(parts)), paths or []
    if is_circuit(code["head"]):
        files.append(Path(code.pop("head")))

    with err.status("") as status:
        report = diagnosis.diagnose(
            *files,
            presets=" ".join(preset or []).replace(",", " ").split(),
            num_qubits=widths,
            num_layers=depths,
            data=data,
            split=split,
            backend=backend,
            inputs=code.pop("inputs"),
            parts=code,
            free_angles=free_angles,
            drop_idle=drop_idle,
            subsystem=chosen,
            num_samples=samples,
            num_bins=bins,
            seed=seed,
            max_qubits=max_qubits,
            progress=lambda text: status.update(Text(text)),
        )
    if as_json:
        print_json(report.to_dict())
    else:
        for table in report.tables():
            out.print(table.title)
            for part in table.parts(out.width):
                print_table(part.columns, part.rows)
        for note in report.notes():
            out.print(note)
    if page:
        report.write_html(page)
        err.print(f"Wrote {page}", soft_wrap=True)


def _numbers(option: str, text: str) -> list[int]:
    """Read a list such as "2,4,6-8"."""
    numbers: list[int] = []
    for part in re.sub(r"\s*-\s*", "-", text).replace(",", " ").split():
        found = re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part)
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
        if not span:
            raise ValueError(f"{option} takes a list such as 2,4,6 or 2-6, but it has {part!r}.")
        numbers += span
    return list(dict.fromkeys(numbers))
