import json

import pytest
from PIL import Image
from typer.testing import CliRunner

from qphead.cli.commands.data import app
from tests.sgg_backbone.data import samples


def run(*arguments):
    return CliRunner().invoke(app, ["data", *map(str, arguments)], catch_exceptions=False).stdout


def counts(output):
    summary = json.loads(output)
    splits = {n: (s["images"], s["boxes"], s["relations"]) for n, s in summary["splits"].items()}
    return splits, summary["num_classes"], summary["num_predicates"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("vrd", ({"train": (4000, 26430, 30355), "test": (1000, 6735, 7638)}, 100, 70)),
        ("vrd-photos/val", ({"val": (50, 371, 433)}, 100, 70)),
        ("vg150-mini", ({"test": (1000, 9188, 4045)}, 150, 50)),
        ("vg-raw", ({"train": (25, 676, 846)}, 295, 121)),
    ],
)
def test_inspect_counts_published_data(shared, name, expected):
    assert counts(run("inspect", shared / "data" / name, "--json")) == expected


def test_inspect_lists_suspects_and_plots(tmp_path):
    odd = ([[0, 0, 400, 9], [5, 5, 5, 9]], [1, 2], [[0, 1, 1], [1, 1, 2], [0, 1, 1]])
    files = samples.coco([*samples.IMAGES, odd]) | samples.coco(samples.IMAGES[:1], "test/a.json")
    files["test/a.json"]["rel_categories"][0]["name"] = "[red]$\\x{$"
    samples.write(tmp_path, files)
    (tmp_path / "train" / "0.jpg").touch()
    suspects = json.loads(run("inspect", tmp_path, "--json", "--records", 1))["suspects"]
    assert [(s["problem"], s["count"], *s["records"]) for s in suspects] == [
        ("box past the image's edge", 1, "image '3.jpg', box 0"),
        ("box with no width or height", 1, "image '3.jpg', box 1"),
        ("relation from a box to itself", 1, "image '3.jpg', relation 1"),
        ("repeated relation", 1, "image '3.jpg', relation 2"),
        ("missing photo", 3, repr(str(tmp_path / "train" / "1.jpg"))),
        ("image also in the training split", 1, "'0.jpg'"),
    ]
    assert "[red]$\\x{$" in run("inspect", tmp_path, "--plot", tmp_path / "tail.png")
    with Image.open(tmp_path / "tail.png") as plot:
        assert plot.format == "PNG"


def test_convert_cuts_maps_and_resplits(tmp_path):
    raw = samples.write(tmp_path / "raw", samples.visual_genome())
    output = run(
        "convert", raw, "--out", tmp_path / "a", "--classes", 2, "--predicates", 1, "--json"
    )
    assert counts(output) == ({"train": (3, 4, 2)}, 2, 1)
    output = run("convert", raw, "--out", tmp_path / "b", "--vocabulary", tmp_path / "a", "--json")
    assert counts(output) == ({"train": (3, 4, 2)}, 2, 1)
    splits, _, _ = counts(
        run("convert", raw, "--out", tmp_path / "c", "--resplit", 1, 1, 1, "--json")
    )
    assert sorted(splits.values()) == [(1, 0, 0), (1, 2, 1), (1, 3, 2)]


@pytest.mark.parametrize("name", ["tail.pgf", "tail.json", ""])
def test_a_plots_name_is_checked_before_the_data_is_read(tmp_path, name):
    with pytest.raises(ValueError, match="--plot must name a file"):
        run("inspect", tmp_path / "absent", "--plot", tmp_path / name)
