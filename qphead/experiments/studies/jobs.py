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
from qphead.experiments.config.heads import QuantumHeadConfig
from qphead.experiments.config.run import Config
from qphead.experiments.fit import loop as training
from qphead.experiments.runs.model import TrainedModel, load
from qphead.experiments.runs.run_folder import RunFolder
from qphead.experiments.studies.plausibility import Triplets
from qphead.experiments.studies.scores import CURVE_BALANCES, KS, Scores
from qphead.experiments.studies.spec import Inference
from qphead.experiments.studies.workers import Bench
from qphead.head import QPHead
from sgg_backbone.data import Scenes
from sgg_backbone.graphs import Prediction
from sgg_backbone.inference.logits import PAIRS_AT_ONCE, predict_logits
from sgg_backbone.inference.scores import measure, scorings
from sgg_backbone.io.files import write_json
from sgg_backbone.metrics import PROTOCOLS, Evaluator
from sgg_backbone.training.trainer import seeded
from sgg_backbone.triplets.plausibility import Method


def train(run: Path, config: Config, bench: Bench) -> None:
    """Train a run, or go on with it."""
    training.train(bench.dataset, run, config, resume=True, device=bench.device)


def score(
    run: Path, inference: Inference, split: str, left_out: Sequence[int], file: Path, bench: Bench
) -> None:
    """Store a run's `Scores`: both protocols and the curve, from one pass of the model."""
    model = load(run, device=bench.device, bonus=inference.bonus)
    config, statistics = model.config, model.statistics
    task = inference.task or config.task
    observed = model.observe(bench.dataset, split)
    truths = observed.annotated.unannotated(np.isin(np.arange(len(observed.annotated)), left_out))
    seen = observed.as_seen(None if task == "predcls" else model.labeller)
    balance = model.balance if inference.balance is None else inference.balance
    nms = config.relational_nms if inference.relational_nms is None else inference.relational_nms

    def evaluator(protocol: str) -> Evaluator:
        return Evaluator(statistics.num_predicates, None, statistics.seen_triplets, KS, protocol)

    evaluators = {protocol: evaluator(protocol) for protocol in PROTOCOLS}
    curve = {each: evaluator("standard") for each in CURVE_BALANCES}
    rows: dict[str, list[np.ndarray]] = {protocol: [] for protocol in PROTOCOLS}
    counts, seconds, balances = statistics.predicate_counts, [], list({balance, *curve})
    for (raw, spent), truth in zip(_timed(model, seen, bench), truths, strict=True):
        seconds.append(spent)
        if not len(truth.relations):
            continue
        scored = evaluators["standard"].tallies_of(scorings(raw, counts, balances, nms), truth)
        standard = dict(zip(balances, scored, strict=True))
        for each, total in curve.items():
            total.tally += standard[each]
        rows["standard"].append(standard[balance].flatten())
        paired = evaluators["annotated-pairs"].tallies_of([raw], truth)
        rows["annotated-pairs"].append(paired.ravel())

    labels = {"task": task, "split": split, "step": model.step}
    labels |= {"balance": balance, "relational_nms": nms}
    if model.backbone.calibration is not None:
        labels["bonus"] = model.backbone.calibration.bonus
    trade_off = [
        {"balance": each} | {key: total.compute()[key] for key in ("R@100", "mR@100")}
        for each, total in curve.items()
    ]
    tallies = {protocol: sparse.csr_array(np.array(each)) for protocol, each in rows.items()}
    costs = _sizes(model) | {"inference_milliseconds": 1000 * float(np.mean(seconds))}
    Scores(tallies, labels, trade_off, costs).write(file)


def _timed(model: TrainedModel, scenes: Scenes, bench: Bench) -> Iterator[tuple[Prediction, float]]:
    # Workers share cores, which stretches wall time. A GPU's work takes no CPU time.
    clock = time.process_time if bench.device.type == "cpu" else time.perf_counter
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


def follow(run: Path, file: Path, bench: Bench) -> None:
    """Store each checkpoint's validation metrics by the annotated-pairs protocol."""
    results = []
    for validation in RunFolder(run).history().validations:
        model = load(run, step=validation.step, device=bench.device)
        observed = model.observe(bench.dataset, "val")
        predictions = predict_logits(model.backbone, observed.as_seen(model.labeller))
        (evaluator,) = measure(
            predictions, observed.annotated, model.statistics, [0], "annotated-pairs"
        )
        results.append(evaluator.compute())
    write_json(file, results)


def circuit_of(config: Config) -> dict[str, Any] | None:
    """Return the settings that decide a run's circuits, if it has any."""
    if not isinstance(config.head, QuantumHeadConfig) or config.model.name == "frequency":
        return None
    return config.head.model_dump()


def diagnose(config: Config, file: Path, bench: Bench) -> None:
    """Store the diagnostics of a run's circuit over random parameters."""
    with seeded(0):
        head = config.head.build(1, 1)
        assert isinstance(head, QPHead)
        layer = head.layer.to(bench.device)
        inputs = torch.randn(PAIRS_AT_ONCE, layer.in_features).to(bench.device)
    results = (
        diagnose_circuit(layer.definition),
        gate_counts(layer.ansatz),
        profile_forward(layer, inputs),
    )
    write_json(file, {key: text for each in results for key, text in each.summary().items()}, 2)


def rank(lists: Triplets, method: Method, seed: int, file: Path, bench: Bench) -> None:
    """Store how well a plausibility method ranks the unseen triplets."""
    write_json(file, lists.rank(method, seed))
