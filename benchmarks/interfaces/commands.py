"""The commands, in an order in which each finds what the ones before it wrote."""

from typing import NamedTuple


class Command(NamedTuple):
    """A command line, in which ``{n}`` is its size: the usual number of ``unit``, times a scale."""

    line: str
    usual: int = 0
    unit: str = ""


_DEVICE = "run data --split train --backend fake_fez --pairs {n}"

# `data download` is left out, since its time is the network's.
COMMANDS = {
    "--help": Command("--help"),
    "parts": Command("parts"),
    "demo": Command("demo --out demo --images {n}", 1000, "images"),
    "data inspect": Command("data inspect data", 2000, "images"),
    "data convert": Command("data convert data --out new --resplit 70 10 20", 2000, "images"),
    "data features": Command("data features photos", 20, "photos"),
    "train": Command("train data --out run --epochs 2", 2000, "images"),
    "train --model tcar": Command("train data --out tcar --model tcar --epochs 2", 2000, "images"),
    "train --frozen-backbone": Command(
        "train data --out twin --frozen-backbone run --head twin --epochs 2", 2000, "images"
    ),
    "evaluate": Command("evaluate run data", 400, "images"),
    "predict": Command("predict run scenes --out graphs", 5, "pictures"),
    "diagnose --preset": Command("diagnose --preset Q3 --samples {n}", 5000, "pairs of states"),
    "diagnose RUN --data": Command("diagnose run --data data --out report.html", 200, "images"),
    "hardware plan": Command(f"hardware plan {_DEVICE}", 1000, "pairs"),
    "hardware run": Command(f"hardware run {_DEVICE} --out job", 10, "pairs"),
    "hardware status": Command("hardware status job", 10, "pairs"),
    "hardware collect": Command("hardware collect job", 10, "pairs"),
    "hardware export": Command("hardware export run --out circuits"),
    "study": Command("study study.toml small --out study", 2, "runs"),
}
