import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qphead.experiments.studies import BUILT_IN
from qphead.experiments.studies.design import Design
from qphead.experiments.studies.reports.columns import check_columns
from qphead.experiments.studies.spec import Study, Variant, read_study


def plan(dataset, study, existing=None, overrides=None, **options):
    return Design(read_study(study), dataset, existing or {}, overrides=overrides or {}, **options)


@pytest.mark.parametrize("paper", [False, True])
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_study_plans_with_known_columns(dataset, name, paper):
    planned = plan(dataset, name, paper=paper)
    configs = [run.config for run in planned.runs.values()]
    check_columns([column for table in planned.study.tables for column in table.columns])
    assert {arm.variant for arm in planned.arms} == set(planned.study.variants)
    assert {config.seed for config in configs} == set(planned.study.seeds)


def test_the_papers_settings_replace_the_short_schedule(dataset):
    for name, key, value in [("qpredsgg", "epochs", 56), ("tcar", "steps", 16_000)]:
        first = next(iter(plan(dataset, name, paper=True).runs.values()))
        assert getattr(first.config.training, key) == value


def test_every_control_has_the_same_budget_and_the_circuits_widths(dataset):
    arms = plan(dataset, "controls").arms
    for group in (arms[:7], arms[7:]):
        configs = [[run.config for each in arm.candidates for run in each.runs] for arm in group]
        assert (
            len({tuple(c.model_dump_json(exclude={"head"}) for c in arm) for arm in configs}) == 1
        )
        heads = [arm[0].head for arm in configs]
        assert len({head.name for head in heads}) == 7
        assert len({(head.num_qubits, head.num_heads, head.observables) for head in heads[:5]}) == 1


def test_rows_with_equal_settings_share_runs_and_old_runs_are_found(dataset):
    study = {
        "seeds": [0, 1],
        "grid": {"inference.balance": [0, 1]},
        "variants": {"a": {}, "same": {"head": "quantum"}, "A": {"head": "mlp"}},
    }
    planned = plan(dataset, study)
    assert len(planned.arms) == 6
    assert list(planned.runs) == ["a-seed0", "a-seed1", "a-seed0-2", "a-seed1-2"]
    again = plan(dataset, study, {"a-seed1": planned.runs["a-seed0-2"].config}, only=["A"])
    assert list(again.runs) == ["a-seed1", "a-seed1-2"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_reads_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "mine.toml").write_text('[variants."λ"]\r\nhead = "mlp"\r\n', encoding)
    study = read_study(tmp_path / "mine.toml")
    assert (study.title, list(study.variants)) == ("mine", ["λ"])


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"epochs": 3}, "not a key of a study"),
        ({"seeds": [1, 1]}, "seeds must differ"),
        ({"seeds": []}, "seeds: "),
        ({"settings": {"seed": 3}}, "list of seeds"),
        ({"grid": {"head": []}}, "grid.head: "),
        ({"grid": {"head": "mlp"}}, "grid.head: "),
        ({"grid": {"head": ["mlp", "mlp"]}}, "given twice"),
        ({"grid": {"head.num_heads": list(range(1, 9999))}}, "may have 5,000 runs"),
        ({"variants": {"a": {"head.qubits": 3}}}, "a: Bad settings.*Did you mean head.num_qubits"),
        ({"variants": {"a": {"like": "a"}}}, "no earlier variant"),
        ({"variants": {"a": {"frozen_backbone": "a"}}}, "one plain run"),
        ({"variants": {"a": {"inference.tau": 1}}}, "settings of inference are"),
        ({"tuning": {"inference.balance": [0]}}, "belong under grid"),
        ({"tables": [{"title": "t", "baseline": "b"}]}, "no variant 'b'"),
        ({"tabels": []}, "Did you mean tables"),
        ({"grid": {"inference.task": ["SGDet"]}}, "predcls run cannot be scored as sgdet"),
        ({"grid": {"inference.bonus": [1]}}, "needs a run with calibration"),
        (
            {"variants": {"a": {"model.dropout": 0.1234}, "b": {"frozen_backbone": "a"}}},
            "b: its model",
        ),
        ("qpred", "no file and no built-in study"),
    ],
)
def test_a_mistake_is_named(dataset, study, message):
    with pytest.raises((ValueError, OSError), match=message):
        plan(dataset, study)


@pytest.mark.parametrize(
    ("study", "overrides", "message"),
    [
        (
            {"tuning": {"training.learning_rate": [1]}},
            {"training.learning_rate": 1},
            "varies training",
        ),
        ({"grid": {"head": ["mlp", "twin"]}}, {"head.name": "linear"}, "varies head"),
        ("controls", {"head": "mlp"}, "differ in head.name alone"),
        ("qpredsgg", {"training.loss": "plain"}, "differ in training.loss alone"),
    ],
)
def test_a_varied_setting_cannot_be_overridden(dataset, study, overrides, message):
    with pytest.raises(ValueError, match=message):
        plan(dataset, study, overrides=overrides)


def configs(planned):
    return [run.config for run in planned.runs.values()]


def test_a_length_in_steps_replaces_the_studys_epochs(dataset):
    planned = plan(dataset, "controls", overrides={"training.steps": 7})
    assert {(c.training.epochs, c.training.steps) for c in configs(planned)} == {(None, 7)}


def test_the_later_source_wins_however_its_keys_are_spelt(dataset):
    variants = {
        "a": {"Head": "Frozen", "head.num_qubits": 3, "head.num_layers": 5},
        "b": {"Like ": "a", "head.name": "twin"},
        "c": {"like": "b", "head": "mlp"},
    }
    study = {"Seeds": [0], "settings": {"head.name": "linear"}, "variants": variants}
    a, b, c = (config.head for config in configs(plan(dataset, study)))
    assert (a.name, a.num_layers, b.name, b.num_qubits, c.name) == ("frozen", 5, "twin", 3, "mlp")


def test_a_head_is_not_reused_on_another_backbone_that_took_a_deleted_ones_name(dataset):
    def study(width):
        body = {"head": {"name": "mlp", "hidden_features": width}}
        return {"seeds": [0], "variants": {"body": body, "top": {"frozen_backbone": "body"}}}

    left = {"top-seed0": plan(dataset, study(8)).runs["top-seed0"].config}
    assert "top-seed0" not in plan(dataset, study(9), left).runs


KEYS = st.sampled_from(
    [
        *Study.model_fields,
        *Variant.model_fields,
        "a",
        "head",
        "preset",
        "paper",
        "balance",
        "inference.task",
    ]
)
CONTENT = st.recursive(
    st.sampled_from(["a", "mlp", "Q3", "", "人", 0, 1, -1, 0.5, float("nan"), True]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)
SETTINGS = st.dictionaries(KEYS, CONTENT, max_size=2)
PARTS = {"variants": st.fixed_dictionaries({"a": SETTINGS}), "grid": SETTINGS, "settings": SETTINGS}


@settings(max_examples=150)
@given(
    SETTINGS | st.sampled_from(list(PARTS)).flatmap(lambda k: st.fixed_dictionaries({k: PARTS[k]}))
)
def test_any_content_gives_a_plan_or_our_message(dataset, content):
    try:
        found = len(plan(dataset, content).runs)
    except ValueError as error:
        found = error
    assert type(found) is ValueError or found > 0
