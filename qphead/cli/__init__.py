"""The ``qphead`` command. Commands import what they need when they run, so help is quick."""

import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from qphead.cli.commands import (
    data,
    demo,
    diagnose,
    evaluate,
    hardware,
    parts,
    predict,
    study,
    train,
)
from qphead.cli.output import err, harmless


class _Commands(TyperGroup):
    """Typer turns Ctrl-C into a silent exit, so it is caught before that."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            err.print("Stopped. To go on, give the same command again.")
            raise


app = typer.Typer(
    cls=_Commands,
    help="Train, run and diagnose quantum heads for PyTorch models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _command in (demo, train, evaluate, predict, diagnose, study, hardware, data, parts):
    app.add_typer(_command.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"qphead {version('qphead')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command, and give a user's mistake as one message."""
    try:
        app()
    except (ValueError, OSError, MemoryError) as error:
        if os.environ.get("QPHEAD_DEBUG"):
            raise
        sys.exit(harmless(f"Error: {_message(error)}"))


def _message(error: Exception) -> str:
    if isinstance(error, FileExistsError) and error.filename:  # Making a folder ran into a file.
        return f"A folder is needed, but {error.filename} is a file. Choose another path."
    if isinstance(error, OSError) and error.strerror:  # Without "[Errno 2]" in front.
        return f"{error.filename}: {error.strerror}." if error.filename else error.strerror
    return str(error) or (
        "There is not enough memory." if type(error) is MemoryError else repr(error)
    )
