"""Iterative Message Passing (Xu, Zhu, Choy and Fei-Fei, 2017).

Departures: a node takes the mean of its edges' messages and not their sum, so that training on a
sample of the edges matches inference on all. An edge starts from its boxes' relative position and
its two objects' inputs as well, which stand in for the union box where there is no photo. Boxes
are not refined.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sgg_backbone.data.batches import Batch
from sgg_backbone.models.backbone import Backbone
from sgg_backbone.models.baselines.inputs import ObjectInputs, PairInputs


class Graph(NamedTuple):
    """The GRUs' states ``(objects, width)`` and ``(pairs, width)``, and each pair's two objects."""

    nodes: Tensor
    edges: Tensor
    pairs: Tensor


class _Gates(nn.Module):
    """σ(w·[h_node, h_edge]) for each edge's subject and object: ``(2, pairs, 1)``."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.node, self.edge = nn.Linear(width, 2, bias=False), nn.Linear(width, 2)

    def forward(self, graph: Graph) -> Tensor:
        logits = self.node(graph.nodes).gather(0, graph.pairs) + self.edge(graph.edges)
        return logits.sigmoid().T[..., None]


class IMP(Backbone):
    """Objects and pairs each have a GRU, and pass gated messages to each other::

        m_i  = mean_j σ(v₁·[h_i, h_ij]) h_ij + mean_j σ(v₂·[h_i, h_ji]) h_ji
        m_ij = σ(w₁·[h_i, h_ij]) h_i + σ(w₂·[h_j, h_ij]) h_j

    The head reads the last h_ij. With visual features, labels are decoded from the last h_i.

    Args:
        objects: Gives the nodes' first input.
        pairs: Gives the edges' first input. It must be as wide.
        head: Any module from that width to one logit for each predicate and one, the first, for
            background.
        iterations: Rounds of messages. An edge hears of other edges from the second on.
        dropout: On the objects' inputs and on the head's.
        context_pairs: How many pairs of an image pass messages in training.
    """

    def __init__(
        self,
        objects: ObjectInputs,
        pairs: PairInputs,
        head: nn.Module,
        *,
        iterations: int = 2,
        dropout: float = 0.0,
        context_pairs: int = 1024,
    ) -> None:
        super().__init__(head)
        if pairs.width != (width := objects.width):
            raise ValueError(
                f"Nodes and edges must be equally wide, but are {width} and {pairs.width}."
            )
        if iterations < 2:
            raise ValueError(f"Context takes at least 2 iterations, but there are {iterations}.")
        self.objects, self.pairs, self.union_features = objects, pairs, pairs.union_features
        self.iterations, self.context_pairs = iterations, context_pairs
        self.roles, self.dropout = nn.Linear(width, 2 * width), nn.Dropout(dropout)
        self.node_gru, self.edge_gru = nn.GRUCell(width, width), nn.GRUCell(width, width)
        self.to_nodes, self.to_edges = _Gates(width), _Gates(width)
        self.decodes_labels = objects.visual_features > 0
        if self.decodes_labels:
            self.label_decoder = nn.Linear(width, objects.num_classes)

    def encode(self, batch: Batch) -> Graph:
        """Return the states before the last round, which runs only where its result is read."""
        inputs = self.dropout(self.objects(batch))
        roles = zip(self.roles(inputs).chunk(2, dim=1), batch.pairs.unbind(1), strict=True)
        subjects, objects = (role.index_select(0, end) for role, end in roles)
        edges = (self.pairs(batch, slice(None)) + subjects + objects).relu()
        graph = Graph(self.node_gru(inputs), self.edge_gru(edges), batch.pairs)
        for _ in range(self.iterations - 1):
            graph = Graph(self._next_nodes(graph), self._next_edges(graph), batch.pairs)
        return graph

    def pair_features(self, context: Graph, batch: Batch, rows: Tensor | slice) -> Tensor:
        """Return the last h_ij: ``(1, rows, width)``."""
        part = Graph(context.nodes, context.edges[rows], context.pairs[rows])
        return self.dropout(self._next_edges(part))[None]

    def label_logits(self, context: Graph) -> Tensor:
        """Decode the labels from the last h_i."""
        return self.label_decoder(self._next_nodes(context))

    def _next_nodes(self, graph: Graph) -> Tensor:
        messages = torch.zeros_like(graph.nodes)
        for gate, end in zip(self.to_nodes(graph), graph.pairs.unbind(1), strict=True):
            share = gate / end.bincount()[end, None]
            messages = messages.index_add(0, end, (share * graph.edges).to(messages.dtype))
        return self.node_gru(messages, graph.nodes)

    def _next_edges(self, graph: Graph) -> Tensor:
        ends = zip(self.to_edges(graph), graph.pairs.unbind(1), strict=True)
        subjects, objects = (gate * graph.nodes.index_select(0, end) for gate, end in ends)
        return self.edge_gru(subjects + objects, graph.edges)
