"""CFEN's settings, with those of the QPredSGG paper."""

from typing import ClassVar, Literal

from pydantic import Field

from qphead.experiments.config.parts import HeadConfig, ModelConfig
from qphead.experiments.config.section import Settings
from sgg_backbone.data.statistics import TrainingStatistics
from sgg_backbone.models import CFEN, Backbone, BiTreeLSTM
from sgg_backbone.models.prior import PredicatePrior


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


class CFENConfig(ModelConfig):
    """CFEN, which sets a scene against an average one. See `sgg_backbone.CFEN`.

    Attributes:
        object_features: The width of the BiTreeLSTM's inputs.
        state_features: The width of its states. A pair's feature is twice as wide.
        label_embeddings: If false, as in the paper, an object is its box and visual features.
        predicate_prior: Give the model a `PredicatePrior` of the training split.
    """

    # QPredSGG's Tables I and II.
    paper: ClassVar[Settings] = {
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
    }
    presets: ClassVar[dict[str, Settings]] = {
        "C1": _preset(_MLP, loss="plain"),
        "C2": _preset(_MLP),
        "Q1": _preset(_circuit(4, "angle", "bel", 2)),
        "Q2": _preset(_circuit(4, "angle", "sel", 2)),
        "Q3": _preset(_circuit(4, "amplitude", "sel", 2)),
        "Q4a": _preset(_circuit(8, "amplitude", "sel", 2)),
        "Q4b": _preset(_circuit(8, "amplitude", "sel", 4)),
        "Q4c": _preset(_circuit(8, "amplitude", "sel", 6)),
    }

    name: Literal["cfen"] = "cfen"
    object_features: int = Field(default=128, gt=0)
    state_features: int = Field(default=64, gt=0, multiple_of=2)
    label_embeddings: bool = True
    pair_geometry: bool = True
    predicate_prior: bool = True
    dropout: float = Field(default=0.3, ge=0, lt=1)
    dm_weight: float = Field(default=0.4, ge=0)

    def build(self, head: HeadConfig, statistics: TrainingStatistics) -> Backbone:
        """Return an untrained model."""
        return CFEN(
            BiTreeLSTM(self.state_features, self.object_features),
            head.build(2 * self.state_features, statistics.num_predicates + 1),
            statistics.num_classes + 1,
            visual_features=statistics.visual_features,
            label_embeddings=self.label_embeddings,
            pair_geometry=self.pair_geometry,
            dropout=self.dropout,
            dm_weight=self.dm_weight,
            prior=PredicatePrior(statistics.predicate_counts) if self.predicate_prior else None,
        )

    def decodes_labels(self) -> bool:
        """Return whether the fact is free of labels."""
        return not self.label_embeddings
