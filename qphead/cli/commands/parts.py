"""``qphead parts``."""

import inspect

import typer

from qphead.cli.output import JsonFlag, print_json, print_table

app = typer.Typer()


@app.command()
def parts(as_json: JsonFlag = False) -> None:
    """List the built-in models, heads, encodings, ansätze, presets and data formats."""
    from qphead.circuits import ANSATZE, ENCODINGS
    from qphead.experiments import HEADS, MODELS, PRESETS
    from qphead.experiments.config.schema import flatten
    from sgg_backbone.data import FORMATS

    registries = {"model": MODELS, "head": HEADS, "encoding": ENCODINGS, "ansatz": ANSATZE}
    found = {
        kind: {
            name: (inspect.getdoc(each) or "").partition("\n")[0] for name, each in known.items()
        }
        for kind, known in registries.items()
    }
    found["preset"] = {
        preset: ", ".join(f"{key}={value}" for key, value in flatten(settings))
        for preset, settings in PRESETS.items()
    }
    found["format"] = {name: each.description for name, each in FORMATS.items()}
    if as_json:
        print_json(found)
        return
    for kind, described in found.items():
        print_table([kind, ""], described.items())
