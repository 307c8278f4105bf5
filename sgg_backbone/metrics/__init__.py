"""Recall of scene-graph predictions."""

from sgg_backbone.metrics.evaluator import PROTOCOLS, TASKS, Evaluator

__all__ = ["PROTOCOLS", "TASKS", "Evaluator"]
