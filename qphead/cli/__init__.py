"""The ``qphead`` command. Commands import what they need when they run, so help is quick."""

import importlib
import os
import pkgutil
import sys

import typer

from qphead.cli import commands

app = typer.Typer(
    help="Train, run and diagnose quantum heads for PyTorch models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _module in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
    app.add_typer(importlib.import_module(_module.name).app)


def main() -> None:
    """Run the command, and give a user's mistake as one message."""
    try:
        app()
    except (ValueError, OSError, MemoryError) as error:
        if os.environ.get("QPHEAD_DEBUG"):
            raise
        sys.exit(f"Error: {error}")
