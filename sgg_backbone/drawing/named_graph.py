"""A prediction in words: as JSON, as a networkx graph and as a picture."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sgg_backbone.data.vocabulary import Vocabulary
from sgg_backbone.graphs import Prediction

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from networkx import DiGraph


@dataclass(frozen=True, eq=False)
class NamedGraph:
    """A prediction's objects and its ``top_k`` best triplets, at most one for each pair.

    Attributes:
        seen: Rows of (subject class, predicate, object class) from training. Any other triplet is
            marked as zero-shot.
    """

    prediction: Prediction
    vocabulary: Vocabulary
    seen: np.ndarray
    top_k: int = 10

    def to_dict(self) -> dict[str, list[dict[str, Any]]]:
        """Return ``objects`` and ``relations``, best first, as plain values."""
        prediction = self.prediction
        names = [self.vocabulary.classes[label] for label in prediction.labels]
        boxes, scores = (
            prediction.boxes.astype(float).round(2).tolist(),
            prediction.label_scores.tolist(),
        )
        ranked = prediction.top_triplets(self.top_k)
        rows = ranked.relations.tolist(), ranked.scores.tolist(), self._triplets()[1].tolist()
        return {
            "objects": [
                {"id": i, "label": name, "score": _rounded(scores[i]), "box": boxes[i]}
                for i, name in enumerate(names)
            ],
            "relations": [
                {
                    "subject": names[subject],
                    "predicate": self.vocabulary.predicates[predicate],
                    "object": names[obj],
                    "score": _rounded(score),
                    "zero_shot": unseen,
                    "subject_id": subject,
                    "object_id": obj,
                }
                for (subject, obj, predicate), score, unseen in zip(*rows, strict=True)
            ],
        }

    def to_networkx(self) -> "DiGraph":
        """Return a node for each object and an edge for each triplet; GraphML can hold both."""
        import networkx

        graph, content = networkx.DiGraph(), self.to_dict()
        for node in content["objects"]:
            corners = dict(zip(("x1", "y1", "x2", "y2"), node["box"], strict=True))
            graph.add_node(node["id"], label=node["label"], score=node["score"], **corners)
        for edge in content["relations"]:
            kept = {key: edge[key] for key in ("predicate", "score", "zero_shot")}
            graph.add_edge(edge["subject_id"], edge["object_id"], **kept)
        return graph

    def draw(self, photo: Any = None) -> "Figure":
        """Return the boxes, over the photo if one is given, beside the best 50 triplets at most."""
        from sgg_backbone.drawing.picture import MAX_TRIPLETS, draw_scene_graph

        triplets, unseen = self._triplets()
        return draw_scene_graph(
            self.prediction,
            self.vocabulary,
            top_k=min(self.top_k, MAX_TRIPLETS),
            photo=photo,
            zero_shot=triplets[unseen],
        )

    def _triplets(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the best triplets as rows like those of ``seen``, and which are zero-shot."""
        subjects, objects, predicates = self.prediction.top_triplets(self.top_k).relations.T
        labels, classes = self.prediction.labels, len(self.vocabulary.classes)
        triplets = np.column_stack([labels[subjects], predicates, labels[objects]])
        digits = np.array([len(self.vocabulary.predicates) * classes, classes, 1])
        return triplets, ~np.isin(triplets @ digits, self.seen @ digits)


def _rounded(score: float) -> float:
    return float(f"{score:.5g}")
