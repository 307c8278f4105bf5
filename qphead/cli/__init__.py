"""The ``qphead`` command. Commands import what they need when they run, so help is quick."""

import os
import sys

import typer

from qphead.cli.commands import data, demo, diagnose, evaluate, hardware, predict, study, train

app = typer.Typer(
    help="Train, run and diagnose quantum heads for PyTorch models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _command in (demo, train, evaluate, predict, diagnose, study, hardware, data):
    app.add_typer(_command.app)


def main() -> None:
    """Run the command, and give a user's mistake as one message."""
    try:
        app()
    except (ValueError, OSError, MemoryError) as error:
        if os.environ.get("QPHEAD_DEBUG"):
            raise
        sys.exit(f"Error: {error}")
