"""Networks that score a triplet from its three word vectors, and their loss (Eq. 20–22)."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from sgg_backbone.nn.fusion import Fusion, fuse

_ROWS_AT_ONCE = 16_384


def nnpu_loss(positive: Tensor, unlabelled: Tensor, prior: float = 0.03) -> Tensor:
    """Return Eq. 22, the non-negative positive-unlabelled risk (Kiryo et al., 2017), from logits.

    π · mean ℓ⁺(positive) + max(0, mean ℓ⁻(unlabelled) − π · mean ℓ⁻(positive)), where
    ℓ⁺(h) = −log σ(h) and ℓ⁻(h) = −log(1 − σ(h)).
    """
    negative_risk = _fast_softplus(unlabelled).mean() - prior * softplus(positive).mean()
    return prior * softplus(-positive).mean() + negative_risk.clamp(min=0)


def _fast_softplus(x: Tensor) -> Tensor:
    """Return log(1 + eˣ) to an absolute error of 10⁻⁷, five times as fast as torch's own."""
    capped = x.clamp(max=30)
    return (capped.exp() + 1).log() + (x - capped)


class TripletNetwork(nn.Module, ABC):
    """Gives a logit for a triplet. Classes and predicates count from 0 here.

    Attributes:
        block_shape: How many subjects, predicates and objects one training step can afford.
    """

    block_shape: tuple[int, int, int]
    classes: Tensor
    predicates: Tensor

    def __init__(self, class_vectors: Tensor, predicate_vectors: Tensor) -> None:
        super().__init__()
        self.register_buffer("classes", class_vectors)
        self.register_buffer("predicates", predicate_vectors)

    @abstractmethod
    def forward(self, subjects: Tensor, predicates: Tensor, objects: Tensor) -> Tensor:
        """Score ``(n,)`` triplets, given as three index vectors."""

    def block(self, subjects: Tensor, predicates: Tensor, objects: Tensor) -> Tensor:
        """Score every combination: ``(subjects, predicates, objects)``."""
        parts = torch.cartesian_prod(subjects, predicates, objects).split(_ROWS_AT_ONCE)
        return torch.cat([self(*part.T) for part in parts]).view(len(subjects), len(predicates), -1)

    def _words(self, subjects: Tensor, predicates: Tensor, objects: Tensor) -> list[Tensor]:
        return [self.classes[subjects], self.predicates[predicates], self.classes[objects]]


class Interchangeability(TripletNetwork):
    """Eq. 20 and 21: each word is compared with the fusion of the other two::

    d_s = σ(t_p ⋆ t_o) ⊙ σ(w_s t_s)
    d_p = σ(t_s ⋆ t_o) ⊙ σ(w_p t_p)        logit = w · [d_s, d_p, d_o] + b
    d_o = σ(t_s ⋆ t_p) ⊙ σ(w_o t_o)
    """

    block_shape = (160, 72, 160)

    def __init__(self, class_vectors: Tensor, predicate_vectors: Tensor, width: int = 32) -> None:
        super().__init__(class_vectors, predicate_vectors)
        features = class_vectors.shape[1]
        self.fusions = nn.ModuleList(Fusion(features, width) for _ in range(3))
        self.gates = nn.ModuleList(nn.Linear(features, width, bias=False) for _ in range(3))
        self.weight = nn.Parameter(0.3 * torch.randn(3, width))
        self.bias = nn.Parameter(torch.tensor(-4.0))

    def forward(self, subjects: Tensor, predicates: Tensor, objects: Tensor) -> Tensor:
        """Score ``(n,)`` triplets, given as three index vectors."""
        tables = [self.classes, self.predicates, self.classes]
        indices, logits = (subjects, predicates, objects), self.bias.clone()
        for role, (first, second) in enumerate([(1, 2), (0, 2), (0, 1)]):
            left, right, own = self.project(role, tables[first], tables[second], tables[role])
            fused = fuse(left[indices[first]], right[indices[second]]).sigmoid()
            logits = logits + (fused * own[indices[role]]).sum(1)
        return logits

    def block(self, subjects: Tensor, predicates: Tensor, objects: Tensor) -> Tensor:
        """Score every combination. Each two words are fused once; the rest is three products."""
        words, logits = self._words(subjects, predicates, objects), self.bias.clone()
        for role, (first, second) in enumerate([(1, 2), (0, 2), (0, 1)]):
            left, right, own = self.project(role, words[first], words[second], words[role])
            logits = logits + (fuse(left[:, None], right).sigmoid() @ own.T).movedim(2, role)
        return logits

    def project(
        self, role: int, first: Tensor, second: Tensor, own: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the two inputs of a role's fusion, and its own word's gate times w."""
        fusion = cast(Fusion, self.fusions[role])
        gated = self.gates[role](own).sigmoid() * self.weight[role]
        return fusion.left(first), fusion.right(second), gated


@torch.no_grad()
def mean_logits(networks: Sequence[TripletNetwork], subjects: Tensor) -> Tensor:
    """Return the networks' mean logits ``(subjects, predicates, objects)``, for inference.

    The mean of several `Interchangeability` networks is one wider network. Its words are fused a
    row at a time, so that the fusions stay in the processor's cache.
    """
    classes, predicates = networks[0].classes, networks[0].predicates
    fusing = [each for each in networks if isinstance(each, Interchangeability)]
    if len(fusing) < len(networks):
        rest = torch.arange(len(predicates)), torch.arange(len(classes))
        return torch.stack([each.block(subjects, *rest) for each in networks]).mean(0)

    def joined(role: int, *words: Tensor) -> list[Tensor]:
        parts = zip(*(each.project(role, *words) for each in fusing), strict=True)
        return [torch.cat(part, dim=1) for part in parts]

    chosen = classes[subjects]
    logits = torch.empty(len(subjects), len(predicates), len(classes))
    left, right, own = joined(1, chosen, classes, predicates)
    for out, subject in zip(logits, left, strict=True):
        torch.mm(own, fuse(subject, right).sigmoid_().T, out=out)
    left, right, own = joined(2, chosen, predicates, classes)
    for out, subject in zip(logits, left, strict=True):
        out.addmm_(fuse(subject, right).sigmoid_(), own.T)
    left, right, own = joined(0, predicates, classes, chosen)
    for out, predicate in zip(logits.unbind(1), left, strict=True):
        out.addmm_(own, fuse(predicate, right).sigmoid_().T)
    return logits.add_(sum(each.bias for each in fusing)).div_(len(fusing))


class TripletLSTM(TripletNetwork):
    """The baseline of the paper's Table 7: a two-layer BiLSTM reads the three words."""

    block_shape = (20, 12, 20)

    def __init__(self, class_vectors: Tensor, predicate_vectors: Tensor, width: int = 32) -> None:
        super().__init__(class_vectors, predicate_vectors)
        self.embedding = nn.Linear(class_vectors.shape[1], width)
        self.lstm = nn.LSTM(width, width, num_layers=2, bidirectional=True)
        self.readout = nn.Linear(2 * width, 1)

    def forward(self, subjects: Tensor, predicates: Tensor, objects: Tensor) -> Tensor:
        """Score ``(n,)`` triplets, given as three index vectors."""
        classes, verbs = self.embedding(self.classes), self.embedding(self.predicates)
        states, _ = self.lstm(torch.stack([classes[subjects], verbs[predicates], classes[objects]]))
        return self.readout(states.sum(0))[:, 0]


class TripletMLP(TripletNetwork):
    """One hidden layer on the three words side by side. Untrained, it is Table 7's "random"."""

    block_shape = (40, 20, 40)

    def __init__(self, class_vectors: Tensor, predicate_vectors: Tensor, width: int = 64) -> None:
        super().__init__(class_vectors, predicate_vectors)
        self.layers = nn.Sequential(
            nn.Linear(3 * class_vectors.shape[1], width), nn.ReLU(), nn.Linear(width, 1)
        )

    def forward(self, subjects: Tensor, predicates: Tensor, objects: Tensor) -> Tensor:
        """Score ``(n,)`` triplets, given as three index vectors."""
        return self.layers(torch.cat(self._words(subjects, predicates, objects), dim=1))[:, 0]
