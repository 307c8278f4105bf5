import pytest

from qphead.experiments import PRESETS, Config, configure
from qphead.experiments.trained import build_backbone
from sgg_backbone.statistics import TrainingStatistics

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
