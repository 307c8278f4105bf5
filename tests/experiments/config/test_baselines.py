import json

import numpy as np
import pytest
from typer.testing import CliRunner

from qphead.cli import app
from qphead.experiments import configure, evaluate, load, study, train
from sgg_backbone import synthetic_dataset
from sgg_backbone.data import write_coco
from sgg_backbone.inference import predict_logits

QUICK = {"model": "vctree", "model.width": 8, "training": {"steps": 10, "validations": 1}}


@pytest.fixture(scope="module")
def vctree(dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vctree")
    train(dataset, folder, configure(QUICK))
    return folder


def test_the_command_and_a_study_score_one_run_by_total_direct_effect(dataset, vctree, tmp_path):
    write_coco(dataset, tmp_path / "data")
    command = ["evaluate", str(vctree), str(tmp_path / "data"), "--tde", "--json"]
    result, plain = json.loads(CliRunner().invoke(app, command).stdout), evaluate(vctree, dataset)
    assert (result["tde"], "tde" in plain) == (True, False)
    assert result["R@20"] != plain["R@20"]

    spec = {"seeds": [0], "settings": QUICK | {"head": "linear"}}
    spec["grid"] = {"inference.tde": [False, True]}
    rows = study(spec, dataset, tmp_path / "study", workers=0).to_dict()["rows"]
    (run,) = (tmp_path / "study" / "runs").iterdir()
    for tde in (False, True):
        found = rows[f"tde={json.dumps(tde)}"]["metrics"]["standard"]["R@20"]["mean"]
        assert found == pytest.approx(evaluate(load(run, tde=tde), dataset)["R@20"])


@pytest.mark.parametrize("tde", [False, True])
def test_the_head_can_run_apart_from_the_model(dataset, vctree, tde):
    model, scenes, pairs = load(vctree, tde=tde), dataset.split("test"), [(0, 0, 1)]
    logits = model.logits(model.head(model.head_inputs(scenes, pairs)), scenes, pairs)
    expected = next(predict_logits(model.backbone, scenes)).predicate_scores[:1]
    np.testing.assert_allclose(logits.detach(), expected, atol=1e-4)


def test_a_model_with_no_counterfactual_is_refused(dataset, run, tmp_path):
    with pytest.raises(ValueError, match="not for the cfen model"):
        load(run, tde=True)
    with pytest.raises(ValueError, match="not for the imp model"):
        study({"settings": {"model": "imp", "inference.tde": True}}, dataset, tmp_path / "study")


@pytest.mark.parametrize("setting", ["start_from", "frozen_backbone"])
def test_a_run_with_a_frequency_bias_goes_on_with_other_data(vctree, tmp_path, setting):
    data = synthetic_dataset(20, seed=1)
    history = train(data, tmp_path, configure(QUICK | {setting: str(vctree)}))
    assert evaluate(tmp_path, data, split="val")["R@100"] == history.best.metrics["R@100"]
    source = load(vctree) if setting == "frozen_backbone" else load(tmp_path)
    counted = load(tmp_path).backbone.frequency_bias.counts.sum()
    assert counted == source.statistics.predicate_counts.sum()
