"""A bidirectional tree LSTM, batched over all the trees of a batch level by level."""

import torch
from torch import Tensor, nn


class BiTreeLSTM(nn.Module):
    """One LSTM pass from the leaves up and one from the root down, with their states joined.

    Upwards it is the child-sum tree LSTM of Tai, Socher and Manning (2015). For node j with input
    x and children k::

        i, o, u = W x + U Σₖ hₖ        fₖ = W_f x + U_f hₖ
        c = σ(i) tanh(u) + Σₖ σ(fₖ) cₖ        h = σ(o) tanh(c)

    Downwards the equations are the same, with weights of their own and the parent as the only k.

    Args:
        out_features: The width of a node's state, half from each direction.
        in_features: The width of its input; by default the same.
    """

    def __init__(self, out_features: int, in_features: int | None = None) -> None:
        super().__init__()
        if out_features < 2 or out_features % 2:
            raise ValueError(
                f"A BiTreeLSTM's width is shared by two directions, so it must be even and "
                f"positive, but it is {out_features}."
            )
        self.in_features = in_features or out_features
        self.out_features = out_features
        half = out_features // 2
        # Gates are stored in the order i, o, u, f.
        self.up_input = nn.Linear(self.in_features, 4 * half)
        self.up_state = nn.Linear(half, 4 * half, bias=False)
        self.down_input = nn.Linear(self.in_features, 4 * half)
        self.down_state = nn.Linear(half, 4 * half, bias=False)

    def forward(self, inputs: Tensor, parents: Tensor, depths: Tensor) -> Tensor:
        """Return the states ``(nodes, ..., out_features)`` of a forest.

        Args:
            inputs: Shape ``(nodes, ..., in_features)``. The middle axes share the forest.
            parents: Each node's parent; ignored for a root.
            depths: Each node's distance from its root.
        """
        order = depths.argsort(stable=True)
        ranks = order.argsort()
        sizes = depths.bincount(minlength=1)
        # For each level, where its nodes' parents stand within the level above.
        places = ranks - (sizes.cumsum(0) - sizes)[depths]
        levels = sizes.tolist()
        links = places[parents[order]].split(levels)
        inputs = inputs.index_select(0, order)
        up = self._upwards(self.up_input(inputs).split(levels), links)
        down = self._downwards(self.down_input(inputs).split(levels), links)
        return torch.cat([up, down], dim=-1).index_select(0, ranks)

    def _upwards(self, gates: tuple[Tensor, ...], links: tuple[Tensor, ...]) -> Tensor:
        state, cell = _update(_split(gates[-1])[0], 0.0)
        states = [state]
        for level, link in zip(gates[-2::-1], links[:0:-1], strict=True):
            own, forget = _split(level)
            sent, sent_forget = _split(self.up_state(state))
            kept = (forget.index_select(0, link) + sent_forget).sigmoid() * cell
            carried = torch.zeros_like(forget).index_add_(0, link, kept)
            state, cell = _update(own.index_add(0, link, sent), carried)
            states.append(state)
        return torch.cat(states[::-1])

    def _downwards(self, gates: tuple[Tensor, ...], links: tuple[Tensor, ...]) -> Tensor:
        state, cell = _update(_split(gates[0])[0], 0.0)
        states = [state]
        for level, link in zip(gates[1:], links[1:], strict=True):
            own, forget = _split(level + self.down_state(state.index_select(0, link)))
            state, cell = _update(own, forget.sigmoid() * cell.index_select(0, link))
            states.append(state)
        return torch.cat(states)


def _split(gates: Tensor) -> tuple[Tensor, ...]:
    """Separate the gates i, o, u from f."""
    return gates.split(3 * gates.shape[-1] // 4, dim=-1)


def _update(gates: Tensor, carried: Tensor | float) -> tuple[Tensor, Tensor]:
    """Return h and c from the gates i, o, u and the cell carried in."""
    write, read, content = gates.chunk(3, dim=-1)
    cell = write.sigmoid() * content.tanh() + carried
    return read.sigmoid() * cell.tanh(), cell
