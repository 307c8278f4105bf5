"""Running a trained quantum head on a device, for annotated pairs of a data set."""

import json
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qphead import backends
from qphead.arguments import whole_number
from qphead.backends.device.forecasts import Goal
from qphead.backends.device.jobs.budget import Confirm
from qphead.backends.device.jobs.folder import JobFolder
from qphead.experiments.evaluation import split_for
from qphead.experiments.hardware.accuracy import GOAL_FILE, AnswerKey, read_goal
from qphead.experiments.inputs.pairs import circuit_features, draw_pairs, quantum_head
from qphead.experiments.runs.model import TrainedModel, load
from sgg_backbone.data import Dataset

_GOAL_READOUT_ERROR = 0.1
# From this ratio of two weights on, shots in the ratio 2 : 1 beat equal ones.
_TWICE = 2**0.5


class Trial:
    """The circuits that classify some annotated pairs, with every branch of the backbone.

    Args:
        run: A loaded model or its folder.
        data: A data set or its path.
        backend: A device, as for ``QuantumLayer``.
        pairs: How many to draw, at random; all, if the split has no more.
        split: Where to draw them.
        seed: Fixes the pairs, and a simulated device's samples.
        agreement: Takes the fewest shots that are forecast to give this share of the pairs the
            exact backend's prediction. To save executions, a branch that weighs twice as much in
            the logits then runs twice, and ``max_readout_error`` defaults to 0.1.
        options: Of ``DeviceBackend``, such as ``shots`` and ``max_qpu_seconds``.

    Attributes:
        layer: The head's circuits, on the device.
        features: Their input, ``(branches, pairs, layer.in_features)``.
        branch_runs: How often each branch is run for each pair.
    """

    def __init__(
        self,
        run: TrainedModel | str | Path,
        data: Dataset | str | Path,
        backend: backends.BackendLike,
        *,
        pairs: int = 1000,
        split: str = "test",
        seed: int = 0,
        agreement: float | None = None,
        **options: Any,
    ) -> None:
        self._agreement = Goal(agreement, None).agreement
        if agreement and options.get("shots") is not None:
            raise ValueError("Give either shots or agreement, which chooses the shots.")
        if agreement and options.get("readout_correction", True):
            # Once corrected, poor readout costs shots but adds no bias, and more tiles fit.
            options["max_readout_error"] = options.get("max_readout_error") or _GOAL_READOUT_ERROR
        self._model = run if isinstance(run, TrainedModel) else load(run)
        self._head, self._split = quantum_head(self._model.head), split
        if not isinstance(backends.resolve_backend(backend), backends.DeviceBackend):
            raise ValueError(
                f"This needs a device, simulated ('fake_fez') or IBM's ('ibm_fez'), not "
                f"{backend!r}. The report has the exact backend's figures too."
            )
        self.layer = self._head.layer.with_backend(backend, seed=seed, **options)
        self._scenes = split_for(self._model, data, split)
        self._pairs, self._truth = draw_pairs(self._scenes, whole_number("pairs", pairs), seed)
        inputs = self._model.head_inputs(self._scenes, self._pairs)
        self.features = circuit_features(self._head, inputs)
        self.branch_runs = [1] * len(self.features)
        if agreement:
            # The variance of a weighted sum is least with shots in proportion to the weights.
            weights = np.linalg.norm(self._answer_key.slopes, axis=(0, 2))
            self.branch_runs = np.where(weights > _TWICE * weights.min(), 2, 1).tolist()
        self._branches = np.repeat(np.arange(len(self.features)), self.branch_runs)

    def plan(self) -> backends.Plan:
        """Return the trial's gates, jobs, QPU time and forecasts, and send nothing."""
        return self._plan

    def submit(
        self, out: str | Path, *, resubmit: bool = False, confirm: Confirm | None = None
    ) -> Path:
        """Call ``backends.submit``, and store in the job folder all that ``report`` needs."""
        notes, folder = self._repeated_key.files(), JobFolder(out)
        if self._agreement:
            # A device's calibration changes, but a repeated submission must keep its shots.
            if (read_goal(folder) or {}).get("agreement_goal") == self._agreement:
                shots = folder.manifest().request.sampling.shots
            else:
                shots, forecast = self._plan.shots, self._plan.forecast
                goal = {
                    "agreement_goal": self._agreement,
                    "forecast": forecast and asdict(forecast),
                }
                notes[GOAL_FILE] = json.dumps(goal).encode()
            if shots != self.layer.backend.shots:
                self.layer = self.layer.with_backend(self.layer.backend, shots)
        features = self.features[self._branches]
        return backends.submit(
            self.layer, features, out=out, resubmit=resubmit, confirm=confirm, notes=notes
        )

    @cached_property
    def _plan(self) -> backends.Plan:
        return backends.plan(
            self.layer,
            self.features[self._branches],
            agreement=self._agreement,
            predict=partial(_guesses, self._repeated_key),
        )

    @cached_property
    def _repeated_key(self) -> AnswerKey:
        """The key for the branches as they are run. The runs of one share its slopes."""
        key, runs = self._answer_key, np.array(self.branch_runs, dtype=np.float32)
        slopes = (key.slopes / runs[:, None])[:, self._branches]
        return replace(key, outputs=key.outputs[self._branches], slopes=slopes)

    @cached_property
    @torch.no_grad()
    def _answer_key(self) -> AnswerKey:
        head = self._head
        exact = head.layer.with_backend("exact")(self.features)

        def fused(outputs: Tensor) -> Tensor:
            return self._model.backbone.fuse(head.decode(outputs))

        # Logits are affine in the circuits' outputs, so one matrix stands in for the model.
        # A triplet calibration only adds to them what follows from each pair's labels.
        slopes = torch.func.jacrev(lambda outputs: fused(outputs)[0])(exact[:, :1])[:, :, 0]
        moved = fused(exact) - torch.einsum("cbo,bpo->pc", slopes, exact)
        if not torch.allclose(moved, fused(torch.zeros_like(exact)), atol=1e-2):
            raise ValueError("This backbone does not combine its head's outputs linearly.")
        logits = self._model.logits(head.decode(exact), self._scenes, self._pairs)
        return AnswerKey(
            split=self._split,
            predicates=self._model.vocabulary.predicates,
            quantum_parameters=head.layer.weight.numel(),
            pairs=self._pairs,
            truth=self._truth,
            outputs=exact.numpy(force=True),
            logits=logits.numpy(force=True),
            slopes=slopes.numpy(force=True),
        )


def _guesses(key: AnswerKey, outputs: Tensor) -> np.ndarray:
    return key.guesses(outputs.numpy(force=True))
