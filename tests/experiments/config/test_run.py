import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qphead.experiments import PRESETS, Config, configure
from qphead.experiments.config.run import SCHEMA
from qphead.experiments.config.schema import flatten
from qphead.experiments.runs.model import build_backbone
from sgg_backbone.data.statistics import TrainingStatistics

VG150 = TrainingStatistics(1, 150, 50, 1024, [[1, 1, 1, 1]])


@pytest.mark.parametrize(
    ("preset", "loss", "circuit", "weights"),
    [
        ("Q1", "weighted", (4, "angle", "bel"), 32),
        ("Q2", "weighted", (4, "angle", "sel"), 96),
        ("Q3", "weighted", (4, "amplitude", "sel"), 96),
        ("q4a", "weighted", (8, "amplitude", "sel"), 192),
        ("Q4b", "weighted", (8, "amplitude", "sel"), 384),
        ("Q4c", "weighted", (8, "amplitude", "sel"), 576),
    ],
)
def test_quantum_presets_are_table_ii(preset, loss, circuit, weights):
    config = configure(preset=preset)
    head = config.head
    assert (head.num_qubits, head.encoding, head.ansatz) == circuit
    assert (config.training.loss, config.balance, head.observables) == (loss, 0, "z")
    assert build_backbone(config, VG150).head.layer.weight.numel() == weights


@pytest.mark.parametrize("preset", [None, *PRESETS])
def test_the_default_has_the_predicate_prior_and_no_preset_does(preset):
    assert (build_backbone(configure(preset=preset), VG150).prior is None) == (preset is not None)


@pytest.mark.parametrize("preset", PRESETS)
def test_relational_nms_is_on_but_for_the_presets_and_the_frequency_table(preset):
    assert not configure(preset=preset).relational_nms
    models = [configure({"model": name}) for name in ("cfen", "tcar", "frequency")]
    assert [config.relational_nms for config in models] == [True, True, False]


@pytest.mark.parametrize("control", ["frozen", "unentangled", "bottleneck", "twin"])
def test_a_control_keeps_the_circuits_gain(control):
    config = configure({"head": control}, base=configure({"head.relative_gain": 0.5}))
    assert config.head.build(8, 3).gain == 0.5 * 17**0.5


@pytest.mark.parametrize("head", ["quantum", "twin"])
def test_the_papers_keep_the_unit_gain(head):
    for config in (
        configure({"head": head}, preset="Q4a"),
        configure({"model": "tcar", "head": head, "head.num_qubits": 8}),
    ):
        assert config.head.build(8, 3).gain == 257**0.5


def test_classical_presets_differ_in_their_loss_alone():
    assert configure({"training.loss": "weighted"}, preset="C1") == configure(preset="C2")
    assert configure(preset="C1").training.loss == "plain"


@pytest.mark.parametrize(
    ("preset", "total"), [("C2", 8_495_155), ("Q3", 263_171), ("Q4b", 4_197_395)]
)
def test_paper_widths_give_the_papers_head_sizes(preset, total):
    config = configure(preset=preset, paper=True)
    head = config.head.build(2 * config.model.state_features, 51)
    assert sum(p.numel() for p in head.parameters()) == total
    assert (config.training.optimizer, config.training.epochs, config.seed) == ("sgd", 56, 1337)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_options_win_over_the_file_and_the_file_over_the_preset(tmp_path, encoding):
    file = tmp_path / "settings.toml"
    file.write_text("seed = 3\r\n[head]\r\nnum_layers = 5\r\nnum_qubits = 5\r\n", encoding)
    config = configure({"head.num_qubits": "6"}, preset="Q1", file=file)
    head = config.head
    assert (config.seed, head.num_layers, head.num_qubits, head.ansatz) == (3, 5, 6, "bel")


def test_another_kind_of_head_drops_the_presets_circuit():
    config = configure({"head": "mlp"}, preset="Q3")
    assert (config.head.name, config.training.loss) == ("mlp", "weighted")


def test_the_frequency_table_is_plain_unless_asked():
    assert configure({"model": "frequency"}).balance == 0
    assert configure({"model": "frequency", "balance": "auto"}).balance == "auto"


@pytest.mark.parametrize("preset", [None, *PRESETS])
def test_a_stored_configuration_reads_back(preset):
    config = configure(preset=preset)
    assert Config.model_validate_json(config.model_dump_json()) == config == configure(base=config)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"head.num_qbits": 3}, "Did you mean head.num_qubits"),
        ({"epochs": 3}, "Did you mean training.epochs"),
        ({"head": "mlp", "head.num_qubits": 3}, "not a setting of the mlp head"),
        ({"model": "cfn"}, "'cfn', but must be one of 'cfen'"),
        ({"training.learning_rate": "nan"}, "training.learning_rate is 'nan'"),
        ({"balance": -1}, "balance is -1"),
        ({"training": 3}, "training is 3"),
        ({"training.epochs": True}, "training.epochs is 'true'"),
        ({"head": "mlp", "Head.name": "twin"}, "head.name is given twice"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        configure(settings)


def test_a_files_sections_are_for_the_model_and_head_that_options_name(tmp_path):
    (file := tmp_path / "settings.toml").write_text("model.width = 64\nhead.hidden_features = 7")
    config = configure({"model": "tcar", "head": "mlp"}, file=file)
    assert (config.model.width, config.head.hidden_features) == (64, 7)


def test_paper_widths_survive_a_change_of_model():
    config = configure({"model": "cfen"}, paper=True, base=configure({"model": "tcar"}))
    assert config.model == configure(paper=True).model != configure().model


def test_the_later_length_wins_in_steps_or_in_epochs():
    training = configure({"training.steps": 9}, paper=True).training
    assert (training.epochs, training.steps) == (None, 9)
    assert configure({"model": "tcar", "training.epochs": 9}, paper=True).training.epochs == 9


@pytest.mark.parametrize("control", ["frozen", "unentangled", "bottleneck", "twin"])
@pytest.mark.parametrize("source", [{"preset": "Q4b"}, {"base": configure(preset="Q4b")}])
def test_a_control_has_the_widths_of_the_circuit_that_it_replaces(control, source):
    head = configure({"head": control}, **source).head.model_dump()
    circuit = configure(preset="Q4b").head.model_dump()
    assert head["num_qubits"] == 8
    assert head.items() <= (circuit | {"name": control}).items()


def test_none_takes_a_setting_back_unless_it_is_a_choice():
    base = configure({"model": "tcar", "training.epochs": 2})
    config = configure({"training.epochs": "None", "model.spatial": "None"}, base=base)
    assert (config.training.epochs, config.model.spatial) == (None, "none")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('features = "é"'.encode("cp1252"), "Save it as UTF-8"),
        ("task = “sgcls”".encode(), "not valid TOML.*line 1"),
        (b"a = " + b"[" * 5000, "not valid TOML"),
        (b"", "has no settings"),
    ],
    ids=["ansi", "quotes", "deep", "empty"],
)
def test_a_file_that_is_no_toml_is_named(tmp_path, content, message):
    (tmp_path / "mine.toml").write_bytes(content)
    with pytest.raises(ValueError, match=f"mine.toml.*{message}"):
        configure(file=tmp_path / "mine.toml")


@given(
    st.randoms(use_true_random=True),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]),
)
def test_a_file_gives_the_same_settings_however_it_was_typed(tmp_path_factory, random, encoding):
    def typed(text):
        spell = random.choice([str, str.upper, str.title])
        return json.dumps(" " * random.randint(0, 1) + spell(text) + " " * random.randint(0, 1))

    clean = configure({"model": "tcar", "task": "sgcls", "head": "twin", "select_by": "zR"})
    lines = [
        ".".join(typed(part.replace("_", random.choice("_-"))) for part in key.split("."))
        + f" = {typed(value) if isinstance(value, str) else json.dumps(value)}  # 注释"
        for key, value in flatten(clean.model_dump(exclude_none=True))
    ]
    file = tmp_path_factory.getbasetemp() / "typed.toml"
    file.write_bytes(random.choice(["\n", "\r\n"]).join(lines).encode(encoding))
    assert configure(file=file) == clean


KEYS = st.sampled_from([*SCHEMA.options, "head", "model", "training", "head.name.x", ""])
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=5)
    | st.sampled_from(["mlp", "twin", "tcar", "frequency", "auto"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=2,
)


@settings(max_examples=200)
@given(st.dictionaries(KEYS, VALUES, max_size=2), st.sampled_from([None, "Q3"]))
def test_any_settings_give_a_configuration_that_reads_back_or_our_message(given, preset):
    try:
        found = configure(given, preset=preset)
    except ValueError as error:
        found = str(error)
    if isinstance(found, str):
        assert found.startswith("Bad settings: ")
    else:
        assert Config.model_validate_json(found.model_dump_json()) == found
