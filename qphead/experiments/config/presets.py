"""Named sets of settings, each in the shape of a configuration file."""

from typing import Any

from qphead.experiments.config import tcar

Settings = dict[str, Any]


def _preset(head: Settings, loss: str = "weighted") -> Settings:
    return {
        "model": {"name": "cfen", "pair_geometry": False, "predicate_prior": False},
        "head": head,
        "training": {"loss": loss},
        "balance": 0.0,
        "relational_nms": False,
    }


def _circuit(num_qubits: int, encoding: str, ansatz: str, num_layers: int) -> Settings:
    return {
        "name": "quantum",
        "num_qubits": num_qubits,
        "num_layers": num_layers,
        "num_heads": 4,
        "encoding": encoding,
        "ansatz": ansatz,
        "observables": "z",
        "relative_gain": 1.0,
    }


_MLP = {"name": "mlp", "hidden_features": 2048}

# QPredSGG's Table II.
PRESETS: dict[str, Settings] = {
    "C1": _preset(_MLP, loss="plain"),
    "C2": _preset(_MLP),
    "Q1": _preset(_circuit(4, "angle", "bel", 2)),
    "Q2": _preset(_circuit(4, "angle", "sel", 2)),
    "Q3": _preset(_circuit(4, "amplitude", "sel", 2)),
    "Q4a": _preset(_circuit(8, "amplitude", "sel", 2)),
    "Q4b": _preset(_circuit(8, "amplitude", "sel", 4)),
    "Q4c": _preset(_circuit(8, "amplitude", "sel", 6)),
}

# Where a model's defaults differ from the general ones.
MODEL_DEFAULTS: dict[str, Settings] = {
    "frequency": {"balance": 0.0, "relational_nms": False},
    "tcar": tcar.DEFAULTS,
}

# The widths and optimiser of the paper that a model comes from. CFEN: QPredSGG's Table I.
PAPER_SETTINGS: dict[str, Settings] = {
    "cfen": {
        "seed": 1337,
        "model": {"name": "cfen", "object_features": 1024, "state_features": 2048, "dropout": 0.0},
        "training": {
            "epochs": 56,
            "batch_size": 128,
            "optimizer": "sgd",
            "learning_rate": 1e-3,
            "schedule": "constant",
            "weight_decay": 1e-4,
            "momentum": 0.9,
            "validations": 14,
        },
    },
    "tcar": tcar.PAPER,
}
