"""The work that a study hands to its workers. Each job leaves its result on disk."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse

from qphead.diagnostics.ansatz import diagnose_circuit
from qphead.diagnostics.measures.cost import gate_counts, parameter_counts, profile_forward
from qphead.experiments.config.run import Config
from qphead.experiments.evaluation import evaluate, scoring_of
from qphead.experiments.fit import loop
from qphead.experiments.runs.model import TrainedModel, load
from qphead.experiments.runs.run_folder import RunFolder
from qphead.experiments.studies.plausibility import Triplets
from qphead.experiments.studies.scores import CURVE_BALANCES, Scores
from qphead.experiments.studies.spec import Inference
from qphead.experiments.studies.workers import WorkerContext
from qphead.head import QPHead
from sgg_backbone.data import Scenes
from sgg_backbone.graphs import Prediction
from sgg_backbone.inference.evaluation import Scorer
from sgg_backbone.inference.logits import PAIRS_AT_ONCE, predict_logits
from sgg_backbone.io.files import write_json
from sgg_backbone.nn.seeds import seeded
from sgg_backbone.triplets.plausibility import Method


def train(run: Path, config: Config, context: WorkerContext) -> None:
    """Train a run, or go on with it."""
    loop.train(context.dataset, run, config, resume=True, device=context.device)


def score(
    run: Path,
    config: Config,
    inference: Inference,
    split: str,
    left_out: Sequence[int],
    file: Path,
    context: WorkerContext,
) -> None:
    """Store a run's `Scores`: both protocols and the curve, from one pass of the model."""
    bonus, tde = inference.bonus, bool(inference.tde)
    model = load(run, device=context.device, bonus=bonus, tde=tde, **config.own_code())
    task = inference.task or config.task
    scoring = scoring_of(model, "standard", inference.balance, inference.relational_nms)
    observed = model.observe(context.dataset, split)
    truths = observed.annotated.unannotated(np.isin(np.arange(len(observed.annotated)), left_out))
    inputs = observed.as_seen(None if task == "predcls" else model.labeller)

    balances = [*dict.fromkeys([scoring["balance"], *CURVE_BALANCES])]
    scorers = {
        "standard": Scorer(model.statistics, balances, nms=scoring["relational_nms"]),
        "annotated-pairs": Scorer(model.statistics, [0], "annotated-pairs"),
    }
    rows: dict[str, list[np.ndarray]] = {protocol: [] for protocol in scorers}
    seconds = []
    for (raw, spent), truth in zip(_timed(model, inputs, context), truths, strict=True):
        seconds.append(spent)
        for protocol, scorer in scorers.items() if len(truth.relations) else ():
            rows[protocol].append(scorer.add(raw, truth)[0].flatten())

    totals = {
        b: each.compute() for b, each in zip(balances, scorers["standard"].evaluators, strict=True)
    }
    trade_off = [
        {"balance": each} | {key: totals[each][key] for key in ("R@100", "mR@100")}
        for each in CURVE_BALANCES
    ]
    tallies = {protocol: sparse.csr_array(np.array(each)) for protocol, each in rows.items()}
    costs = _sizes(model) | {"inference_milliseconds": 1000 * float(np.mean(seconds))}
    labels = {"task": task, "split": split, "step": model.step} | scoring
    Scores(tallies, labels, trade_off, costs).write(file)


def _timed(
    model: TrainedModel, scenes: Scenes, context: WorkerContext
) -> Iterator[tuple[Prediction, float]]:
    # Workers share cores, which stretches wall time. A GPU's work takes no CPU time.
    clock = time.process_time if context.device.type == "cpu" else time.perf_counter
    began = clock()
    for raw in predict_logits(model.backbone, scenes):
        yield raw, clock() - began
        began = clock()


def _sizes(model: TrainedModel) -> dict[str, float]:
    whole = parameter_counts(model.backbone)
    trained = model.backbone if model.config.frozen_backbone is None else model.head
    return {
        "model_parameters": whole.total,
        "classical_parameters": whole.classical,
        "quantum_parameters": whole.quantum,
        "head_parameters": parameter_counts(model.head).total,
        "trained_parameters": sum(p.numel() for p in trained.parameters() if p.requires_grad),
    }


def score_checkpoints(run: Path, config: Config, file: Path, context: WorkerContext) -> None:
    """Store each checkpoint's validation metrics by the annotated-pairs protocol."""
    results = []
    for validation in RunFolder(run).history().validations:
        model = load(run, step=validation.step, device=context.device, **config.own_code())
        result = evaluate(model, context.dataset, split="val", protocol="annotated-pairs")
        results.append({k: v for k, v in result.items() if "@" in k or k == "protocol"})
    write_json(file, results)


def circuit_of(config: Config) -> dict[str, Any] | None:
    """Return the settings that decide a run's circuits, if it may have any."""
    head = config.head.model_dump(mode="json")
    if config.head.name == "custom":  # Its circuit may depend on the width of the model.
        return head | {"model": config.model.model_dump(mode="json")}
    module = config.head.builder()
    quantum = config.model.has_head and isinstance(module, type) and issubclass(module, QPHead)
    return head if quantum else None


def diagnose(run: Path, config: Config, file: Path, context: WorkerContext) -> None:
    """Store the diagnostics of a run's circuit, if it has one, over random parameters."""
    head = load(run, device=context.device, **config.own_code()).head
    if not isinstance(head, QPHead):
        write_json(file, {})
        return
    layer = head.layer
    with seeded(0):
        inputs = torch.randn(PAIRS_AT_ONCE, layer.in_features).to(context.device)
    results = (
        diagnose_circuit(layer.definition),
        gate_counts(layer.ansatz),
        profile_forward(layer, inputs),
    )
    write_json(file, {key: text for each in results for key, text in each.summary().items()}, 2)


def rank(lists: Triplets, method: Method, seed: int, file: Path, context: WorkerContext) -> None:
    """Store how well a plausibility method ranks the unseen triplets."""
    write_json(file, lists.rank(method, seed))
