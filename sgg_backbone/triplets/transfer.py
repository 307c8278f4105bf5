"""The knowledge-transfer loss of T-CAR's section 4.4, for which the paper gives no equation."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from sgg_backbone.data import Vocabulary
from sgg_backbone.triplets.table import TripletTable

_PAIRS_AT_ONCE = 256


def caption(subject: str, predicate: str, obj: str) -> str:
    """Return the paper's sentence for a triplet."""
    first, second = (f"{'an' if n[0].lower() in 'aeiou' else 'a'} {n}" for n in (subject, obj))
    return f"A photo of {first} {predicate} {second}"


def caption_similarities(
    table: TripletTable, vocabulary: Vocabulary, embed: Callable[[Sequence[str]], Tensor]
) -> Tensor:
    """Return ``(seen, predicates + 1)`` cosines, in the order of ``table.triplets()``.

    Entry [i, c] compares seen triplet i's `caption` with that of the same two classes and the
    plausible unseen predicate c. It is 0 for any other c. Each caption is embedded once.
    """
    classes, predicates = table.triplets()
    pairs, owners = classes.unique_consecutive(dim=0, return_inverse=True)
    cosines = torch.zeros(len(classes), table.num_predicates + 1)
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        some = pairs[start : start + _PAIRS_AT_ONCE]
        seen, unseen, _ = table(some)
        names = [[vocabulary.classes[label] for label in pair] for pair in some.tolist()]
        sentences = [
            caption(names[pair][0], vocabulary.predicates[predicate], names[pair][1])
            for pair, predicate in (seen | unseen).nonzero().tolist()
        ]
        embedded = functional.normalize(embed(sentences))
        vectors = embedded.new_zeros(*seen.shape, embedded.shape[1])
        vectors[seen | unseen] = embedded
        among = (vectors @ vectors.mT) * unseen[:, None]
        here = (owners >= start) & (owners < start + len(some))
        cosines[here] = among[owners[here] - start, predicates[here]]
    return cosines


class KnowledgeTransfer(nn.Module):
    """Teaches an annotated pair which of its unseen predicates mean nearly the same.

    For an annotation (s, p, o) whose classes have the plausible unseen predicates U, the loss is

        ``weight`` · KL(softmax_U(cos / ``temperature``) ‖ softmax_U(logits)),

    averaged over annotations, where cos compares the captions of (s, p, o) and (s, c, o). Both
    distributions are over U alone: this loss orders the unseen predicates, and L_cal decides how
    much probability they get together.

    Args:
        similarities: From `caption_similarities`.
        weight: Of the loss.
        temperature: Captions that differ in one word have cosines within about 0.2.
    """

    similarities: Tensor

    def __init__(self, similarities: Tensor, weight: float, temperature: float = 0.05) -> None:
        super().__init__()
        self.weight, self.temperature = weight, temperature
        self.register_buffer("similarities", similarities, persistent=False)

    def forward(self, logits: Tensor, places: Tensor, unseen: Tensor) -> Tensor:
        """Return the loss of annotations whose triplets are rows ``places`` of the similarities."""
        both = torch.stack([self.similarities[places] / self.temperature, logits])
        # A finite floor keeps a pair with no unseen predicate at 0, where −∞ would give NaN.
        teacher, student = both.masked_fill(~unseen, -1e9).log_softmax(-1)
        divergence = functional.kl_div(student, teacher, reduction="sum", log_target=True)
        return self.weight * divergence / max(len(logits), 1)
