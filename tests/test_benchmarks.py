import typer.main

import qphead
from benchmarks.interfaces.calls import CALLS
from benchmarks.interfaces.commands import COMMANDS
from qphead import diagnostics
from qphead.cli import app


def leaves(command, path=()):
    if not hasattr(command, "commands"):
        return [" ".join(path)]
    return [leaf for name, sub in command.commands.items() for leaf in leaves(sub, (*path, name))]


def test_every_command_is_timed():
    lines = [f"{command.line} " for command in COMMANDS.values()]
    names = leaves(typer.main.get_command(app))
    untimed = [name for name in names if not any(line.startswith(f"{name} ") for line in lines)]
    assert untimed == ["data download"]


def test_every_head_and_diagnostic_is_timed():
    heads = {name for name in qphead.__all__ if name.endswith(("Head", "Layer"))}
    functions = {name for name in diagnostics.__all__ if name.islower()}
    # `qphead diagnose` covers the plots, and the other two are a line of arithmetic.
    covered = {name for name in functions if name.startswith("plot_")}
    assert (heads | functions) - covered - CALLS.keys() == {"page_entropy", "parameter_counts"}
