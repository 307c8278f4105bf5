"""T-CAR's Triplet Calibration Loss (Eq. 10–15) and calibrated inference (Eq. 16)."""

import torch
from torch import Tensor, nn

from sgg_backbone.nn.distributed import weight_of
from sgg_backbone.nn.losses import cross_entropy
from sgg_backbone.triplets.table import PairRows, TripletTable
from sgg_backbone.triplets.transfer import KnowledgeTransfer


def unseen_loss(logits: Tensor, unseen: Tensor) -> Tensor:
    """Return Eq. 10, −log Σ softmax(logits) over the ``unseen`` columns, as a mean over pairs.

    A pair with no unseen column, whose term would be infinite, adds 0 and has no gradient.
    """
    wanted = unseen | ~unseen.any(1, keepdim=True)
    return (logits.logsumexp(1) - logits.masked_fill(~wanted, -torch.inf).logsumexp(1)).mean()


class TripletCalibration(nn.Module):
    """Shifts a pair's logits towards plausible unseen triplets. Any backbone takes one.

    The shifts are:

    ================  =======================  ==================  ==================
    Triplet           Cross-entropy (Eq. 14)   L_cal (Eq. 11, 12)  Inference (Eq. 16)
    ================  =======================  ==================  ==================
    seen              −α                       −α                  −1
    plausible unseen  0                        +1                  +``bonus``
    implausible       0                        −1                  −1
    background        0                        0                   0
    ================  =======================  ==================  ==================

    Args:
        table: The seen and the plausible triplets.
        weight: λ of Eq. 15.
        bonus: The paper's is 1. More finds more unseen triplets, and fewer seen ones.
        alpha_in_calibration: Table 5's MU. If false, α is 1 in L_cal, which gives Eq. 11.
        alpha_in_cross_entropy: Table 5's MCE. If false, α is 1 in the cross-entropy.
        transfer: A further term of the loss.
    """

    def __init__(
        self,
        table: TripletTable,
        *,
        weight: float = 0.01,
        bonus: float = 1.0,
        alpha_in_calibration: bool = True,
        alpha_in_cross_entropy: bool = True,
        transfer: KnowledgeTransfer | None = None,
    ) -> None:
        super().__init__()
        self.table, self.transfer = table, transfer
        self.weight, self.bonus = weight, bonus
        self.alpha_in_calibration = alpha_in_calibration
        self.alpha_in_cross_entropy = alpha_in_cross_entropy

    def forward(self, classes: Tensor) -> Tensor:
        """Return what Eq. 16 adds to the logits of pairs with these classes ``(pairs, 2)``."""
        return _margins(self.table(classes), 1.0, self.bonus)

    def loss(
        self, logits: Tensor, classes: Tensor, targets: Tensor, class_weights: Tensor | None = None
    ) -> Tensor:
        """Return Eq. 15 for logits ``(pairs, predicates + 1)`` and the pairs' true predicates."""
        rows = self.table(classes)
        fixed = rows.seen.to(logits.dtype)
        alpha = rows.alpha if self.alpha_in_cross_entropy else fixed
        loss = cross_entropy(logits - alpha, targets, class_weights)
        if self.weight:
            margins = _margins(rows, rows.alpha if self.alpha_in_calibration else 1.0, 1.0)
            unseen = unseen_loss(logits + margins, rows.unseen)
            loss = loss + self.weight * weight_of(len(logits)) * unseen
        if self.transfer is not None:
            related = targets > 0
            places = self.table.places(classes[related], targets[related])
            transfer = self.transfer(logits[related], places, rows.unseen[related])
            loss = loss + weight_of(len(places)) * transfer
        return loss


def _margins(rows: PairRows, alpha: Tensor | float, bonus: float) -> Tensor:
    margins = torch.where(rows.unseen, bonus, torch.where(rows.seen, -alpha, -1.0))
    margins[:, 0] = 0
    return margins
