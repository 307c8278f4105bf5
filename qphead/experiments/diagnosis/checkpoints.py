"""A run's trained head on real pairs, at each of its checkpoints."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from qphead.diagnostics.trained import MIN_ROWS, LayerDiagnosis, diagnose_layer
from qphead.experiments.inputs.pairs import circuit_features, draw_pairs, quantum_head
from qphead.experiments.runs.model import TrainedModel, load
from qphead.experiments.runs.run_folder import RunFolder
from sgg_backbone.data import Scenes


@dataclass(frozen=True)
class Checkpoint:
    """The head at one validation, beside the metrics that training measured there."""

    step: int
    epoch: float
    metrics: dict[str, float]
    layer: LayerDiagnosis


@dataclass(frozen=True)
class Trajectory:
    """A head on the same annotated pairs at each checkpoint.

    Attributes:
        step: The checkpoint that the run selected.
        selected: The head at that step.
        missing_steps: Checkpoints whose files are no longer in the folder.
    """

    split: str
    step: int
    selected: LayerDiagnosis
    checkpoints: tuple[Checkpoint, ...]
    missing_steps: tuple[int, ...]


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
    return Trajectory(split, best.step, selected, tuple(checkpoints), tuple(missing))
