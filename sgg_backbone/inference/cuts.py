"""Choosing, on validation images, the least score of a relation that is shown."""

import numpy as np
from scipy.special import softmax

from sgg_backbone.graphs import Prediction, SceneGraph
from sgg_backbone.metrics.ranks import matching_boxes, matching_relations
from sgg_backbone.nn import distributed

USUAL_CUTS = {"predcls": 0.35, "sgcls": 0.2, "sgdet": 0.1}
"""For a run that was stored without a cut. Predicted labels lower a triplet's score."""

CUTS = np.r_[0, 0.01, 0.02, 0.03, np.arange(1, 20) / 20]

_SHOWN = 10
_NEAR_BEST = 0.99


class CutSearch:
    """Finds the cut at which the relations that are shown best match the annotations.

    Of each image's ten best triplets, S reach a cut and H of those are annotated. With A
    annotations, F1 = 2 H / (S + A). It is flat near its peak, so the highest cut within 1% of the
    peak is taken.
    """

    def __init__(self) -> None:
        self._counts = np.zeros((3, len(CUTS)))

    def add(self, raw: Prediction, truth: SceneGraph) -> None:
        """Add one image, whose prediction holds logits. With no annotation it does not count."""
        if not len(truth.relations):
            return
        guess = raw.rescored(softmax(raw.predicate_scores, axis=1)).one_way()
        relations, scores = guess.top_triplets(_SHOWN)
        right = matching_relations(relations, truth.relations, matching_boxes(raw, truth)).any(0)
        shown = scores[:, None] >= CUTS
        self._counts[0] += shown[right].sum(0)
        self._counts[1] += shown.sum(0)
        self._counts[2] += len(truth.relations)

    def best(self) -> float:
        """Return the cut, for the images of all processes. With no hit at all it is 0."""
        hits, shown, annotations = np.sum(distributed.on_each(lambda: self._counts), axis=0)
        f1 = 2 * hits / np.maximum(shown + annotations, 1)
        return float(CUTS[f1 >= _NEAR_BEST * f1.max()][-1]) if f1.any() else 0.0
