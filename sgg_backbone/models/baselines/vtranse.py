"""VTransE (Zhang, Kyaw, Chang and Chua, 2017).

Departures: as in Scene-Graph-Benchmark, an object passes through a hidden layer, and the two boxes'
relative position multiplies the translation, where the paper joins it to each object's features.
The detector is not trained with the model.
"""

from torch import Tensor, nn

from sgg_backbone.data.batches import Batch
from sgg_backbone.models.baselines.gated import Context, GatedBackbone
from sgg_backbone.models.baselines.inputs import ObjectInputs, PairInputs
from sgg_backbone.models.frequency import FrequencyBias


class VTransE(GatedBackbone):
    """Takes a predicate for a translation: W_s f_s + t_p ≈ W_o f_o. No object sees another.

    The head classifies W_o f_o − W_s f_s, so the rows of a linear head are the vectors t_p.

    Args:
        objects: Gives f, to which the label's embedding is added if it holds visual features.
        pairs: As for `GatedBackbone`, like ``head``, ``dropout`` and ``frequency_bias``.
    """

    def __init__(
        self,
        objects: ObjectInputs,
        pairs: PairInputs,
        head: nn.Module,
        *,
        dropout: float = 0.0,
        frequency_bias: FrequencyBias | None = None,
    ) -> None:
        super().__init__(pairs, head, dropout, frequency_bias)
        self.objects, width = objects, objects.width
        self.label_embedding = (
            nn.Embedding(objects.num_classes, width) if objects.visual_features else None
        )
        self.hidden = nn.Linear(width, width)
        self.roles = nn.Linear(width, 2 * pairs.width)

    def encode(self, batch: Batch) -> Context:
        """Project each object into the relation space, as a subject and as an object."""
        inputs = self.objects(batch)
        if self.label_embedding is not None:
            inputs = inputs + self.label_embedding(batch.labels)
        return Context(self.roles(self.dropout(self.hidden(self.dropout(inputs)).relu())))

    def join(self, subjects: Tensor, objects: Tensor) -> Tensor:
        """Return the translation from the subject to the object."""
        return objects - subjects
