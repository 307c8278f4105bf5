"""Recall of scene-graph predictions."""

from sgg_backbone.metrics.evaluator import PROTOCOLS, Evaluator

__all__ = ["PROTOCOLS", "Evaluator"]
