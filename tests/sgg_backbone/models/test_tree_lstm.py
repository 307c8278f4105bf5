import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sgg_backbone import BiTreeLSTM
from sgg_backbone.nn.seeds import seeded


def recursive_states(lstm, inputs, parents):
    """The docstring's equations, one node at a time."""

    def cell(node, sources, from_input, from_state):
        i, o, u, f = from_input(inputs[node]).chunk(4, -1)
        carried = 0
        for h, c in sources:
            di, do, du, df = from_state(h).chunk(4, -1)
            i, o, u, carried = i + di, o + do, u + du, carried + torch.sigmoid(f + df) * c
        c = i.sigmoid() * u.tanh() + carried
        return o.sigmoid() * c.tanh(), c

    def up(node):
        children = [k for k, parent in enumerate(parents) if parent == node != k]
        return cell(node, map(up, children), lstm.up_input, lstm.up_state)

    def down(node):
        above = [] if parents[node] == node else [down(parents[node])]
        return cell(node, above, lstm.down_input, lstm.down_state)

    return torch.stack([torch.cat([up(n)[0], down(n)[0]], -1) for n in range(len(parents))])


@st.composite
def forests(draw):
    order = draw(st.permutations(range(draw(st.integers(1, 10)))))
    parents, depths = list(range(len(order))), [0] * len(order)
    for place, node in enumerate(order):
        parents[node] = order[draw(st.integers(0, place))]
        depths[node] = depths[parents[node]] + (parents[node] != node)
    return parents, depths


@given(forests())
def test_states_and_gradients_match_a_recursive_lstm(forest):
    parents, depths = forest
    with seeded(0):
        lstm = BiTreeLSTM(6, in_features=5).double()
        inputs = torch.randn(len(parents), 2, 5, dtype=torch.float64, requires_grad=True)
    found = lstm(inputs, torch.tensor(parents), torch.tensor(depths))
    expected = recursive_states(lstm, inputs, parents)
    torch.testing.assert_close(found, expected)
    leaves = [inputs, *lstm.parameters()]
    gradients = [
        torch.autograd.grad(states.square().sum(), leaves, materialize_grads=True)
        for states in (found, expected)
    ]
    torch.testing.assert_close(*gradients)


def test_an_odd_width_is_refused():
    with pytest.raises(ValueError, match="even"):
        BiTreeLSTM(7)
