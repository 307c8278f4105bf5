import pytest
import torch
from typer.testing import CliRunner

from qphead.cli import app
from qphead.experiments import configure, evaluate, load, study, train
from sgg_backbone import DataError, Vocabulary, load_dataset
from sgg_backbone.data import restrict, write_coco


@pytest.fixture(scope="module")
def part(dataset):
    """The data with fewer names, in another order."""
    names = dataset.vocabulary
    return restrict(dataset, Vocabulary.from_names(names.classes[:2:-1], names.predicates[:2:-1]))


@pytest.mark.parametrize("setting", ["start_from", "frozen_backbone"])
def test_a_run_goes_on_with_a_part_of_its_vocabulary(dataset, part, run, config, tmp_path, setting):
    settings = configure({setting: str(run), "training.epochs": 1}, base=config)
    train(part, tmp_path / "part", settings)
    train(part.with_vocabulary(dataset.vocabulary), tmp_path / "whole", settings)
    first, second = load(tmp_path / "part"), load(tmp_path / "whole")
    assert first.vocabulary == dataset.vocabulary
    torch.testing.assert_close(first.backbone.state_dict(), second.backbone.state_dict())
    assert evaluate(first, part) == evaluate(second, part)
    assert train(part, tmp_path / "part", resume=True).finished


def test_data_with_more_names_is_cut_to_a_runs_vocabulary(dataset, part, config, tmp_path):
    train(part, run := tmp_path / "run", configure({"training.epochs": 1}, base=config))
    with pytest.raises(DataError, match="--vocabulary RUN"):
        train(dataset, tmp_path / "more", configure({"start_from": str(run)}, base=config))
    write_coco(dataset, tmp_path / "all")
    command = f"data convert {tmp_path}/all --out {tmp_path}/cut --vocabulary {run}"
    assert CliRunner().invoke(app, command).exit_code == 0
    cut = load_dataset(tmp_path / "cut")
    assert cut.vocabulary == part.vocabulary
    assert (cut.split("test").triplet_counts() == part.split("test").triplet_counts()).all()


def test_a_study_needs_the_whole_vocabulary(part, run, tmp_path):
    spec = {"seeds": [0], "variants": {"Tuned": {"start_from": str(run)}}}
    with pytest.raises(ValueError, match="whole vocabulary"):
        study(spec, part, tmp_path, workers=0)
