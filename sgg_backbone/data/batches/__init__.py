"""Mini-batches: the tensors that a model is given."""

from sgg_backbone.data.batches.batcher import Batch, Batcher, pair_places

__all__ = ["Batch", "Batcher", "pair_places"]
