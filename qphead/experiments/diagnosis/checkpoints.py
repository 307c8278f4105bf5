"""A run's trained head on real pairs, at each of its checkpoints."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np

from qphead.diagnostics.report.findings import OnData
from qphead.diagnostics.results import Table
from qphead.diagnostics.states import FIGURES
from qphead.diagnostics.trained import MIN_ROWS, LayerDiagnosis, diagnose_layer
from qphead.experiments.inputs.pairs import circuit_features, draw_pairs, quantum_head
from qphead.experiments.runs.model import TrainedModel, load
from qphead.experiments.runs.run_folder import RunFolder
from sgg_backbone.data import Scenes

if TYPE_CHECKING:
    from qphead.diagnostics.report.page import Block

METRICS = ("R@100", "mR@100")
_PLOTTED = ("equal_probability", "entropy", "meyer_wallach")


@dataclass(frozen=True)
class Checkpoint:
    """The head at one validation, beside the metrics that training measured there."""

    step: int
    epoch: float
    metrics: dict[str, float]
    layer: LayerDiagnosis


@dataclass(frozen=True)
class Trajectory(OnData):
    """A head on the same annotated pairs at each checkpoint.

    Attributes:
        step: The checkpoint that the run selected, whose head is ``selected``.
        missing_steps: Checkpoints whose files are no longer in the folder.
    """

    split: str
    step: int
    checkpoints: tuple[Checkpoint, ...]
    missing_steps: tuple[int, ...]

    def describe_rows(self) -> str:
        pairs = f"{self.selected.num_rows:,} annotated pairs of the {self.split} split"
        return f"step {self.step}, {pairs}"

    def notes(self) -> list[str]:
        gone = list(self.missing_steps)
        return [f"the checkpoints of steps {gone} are gone, so left out."] if gone else []

    def tables(self, name: str) -> list[Table]:
        """Return the selected checkpoint by head, and all checkpoints beside their metrics."""
        rows = [
            (
                f"{each.epoch:.1f}" + "*" * (each.step == self.step),
                {key: f"{each.metrics[key]:.3f}" for key in METRICS} | each.layer.summary(),
            )
            for each in self.checkpoints
        ]
        means = "validation recall (standard protocol), and means over the heads; * was selected"
        title = f"{self.title}: {name}, by checkpoint: {means}"
        return [*super().tables(name), Table.down(title, "Epoch", rows)]

    def pictures(self) -> list["Block"]:
        """Return the recall and the head's figures against the epoch."""
        # Matplotlib takes a second to import, which a table alone should not wait for.
        from qphead.diagnostics.report.page import Picture, panels

        figure, (recall, *axes) = panels(2, 2)
        epochs = [each.epoch for each in self.checkpoints]
        for key in METRICS:
            recall.plot(epochs, [each.metrics[key] for each in self.checkpoints], ".-", label=key)
        recall.set(ylabel="Validation recall")
        recall.legend(ncols=2)
        for ax, shown in zip(axes, _PLOTTED, strict=True):
            label, path = FIGURES[shown]
            value = attrgetter(f"{path}.value")
            values = np.array([list(map(value, each.layer.heads)) for each in self.checkpoints])
            ax.plot(epochs, values, color="C0", alpha=0.3, linewidth=1)
            ax.plot(epochs, values.mean(axis=1), ".-", color="C0", linewidth=2)
            ax.set(ylabel=label)
        for ax in (recall, *axes):
            ax.set(xlabel="epoch")
            for selected in (each.epoch for each in self.checkpoints if each.step == self.step):
                ax.axvline(selected, color="0.6", linestyle=":")
        caption = (
            "The trained head on data at each checkpoint. Thin lines are heads, the thick line is "
            "their mean, and the dotted one marks the selected checkpoint."
        )
        return [Picture(figure, caption)]


def diagnose_checkpoints(
    folder: RunFolder,
    best: TrainedModel,
    scenes: Scenes,
    split: str,
    progress: Callable[[str], object],
    *,
    subsystem: Iterable[int] | None,
    num_samples: int,
    num_bins: int,
    seed: int,
) -> Trajectory:
    """Diagnose each checkpoint on what its backbone gives the head for the same annotated pairs.

    Of a backbone with several branches, the first is taken.
    """
    pairs, _ = draw_pairs(scenes, 2 * num_samples, seed, least=MIN_ROWS)

    def diagnosed(model: TrainedModel) -> LayerDiagnosis:
        progress(f"the trained head at step {model.step}")
        head = quantum_head(model.head)
        features = circuit_features(head, model.head_inputs(scenes, pairs)[0])
        return diagnose_layer(
            head.layer, features, subsystem=subsystem, num_bins=num_bins, seed=seed
        )

    selected, checkpoints, missing = diagnosed(best), [], []
    for record in folder.history().validations:
        if record.step == best.step:
            layer = selected
        elif folder.checkpoint_file(record.step).exists():
            layer = diagnosed(load(folder.path, step=record.step, **best.config.own_code()))
        else:
            missing.append(record.step)
            continue
        checkpoints.append(Checkpoint(record.step, record.epoch, record.metrics, layer))
    return Trajectory(selected, "trained", split, best.step, tuple(checkpoints), tuple(missing))
