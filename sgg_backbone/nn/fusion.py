"""The fusion operator of VCTree (Tang et al., 2019), which T-CAR writes as ⋆."""

from torch import Tensor, nn


def fuse(x: Tensor, y: Tensor) -> Tensor:
    """Return ReLU(x + y) − (x − y)² for two projected vectors."""
    return (x + y).relu() - (x - y).square()


class Fusion(nn.Module):
    """x ⋆ y = ReLU(W_x x + W_y y) − (W_x x − W_y y) ⊙ (W_x x − W_y y). Leading axes broadcast.

    Where one x meets many y, project each once with ``left`` and ``right``, and call `fuse`.
    """

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.left = nn.Linear(in_features, out_features, bias=False)
        self.right = nn.Linear(in_features, out_features, bias=False)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """Return x ⋆ y."""
        return fuse(self.left(x), self.right(y))
