import pytest
import torch
from torch.testing import assert_close

from qphead import MLPHead, QPHead, QuantumLayer
from qphead.circuits import Probabilities


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize(
    ("options", "circuit", "total"),
    [({}, 96, 263_171), ({"num_qubits": 8, "num_layers": 4}, 384, 4_197_395)],
)
def test_the_papers_parameter_counts(options, circuit, total):
    head = QPHead(4096, 51, **options)
    assert (count(head.layer), count(head)) == (circuit, total)


def test_the_classical_heads_parameter_count():
    assert count(MLPHead(4096, 51)) == 8_495_155


@pytest.mark.parametrize("kind", [QPHead, MLPHead])
def test_a_head_learns_xor(kind):
    torch.manual_seed(0)
    x = torch.randn(256, 2)
    target = (x.prod(dim=1) > 0).long()
    head = kind(2, 2)
    optimiser = torch.optim.Adam(head.parameters(), lr=0.02)
    for _ in range(80):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(head(x), target).backward()
        optimiser.step()
    assert (head(x).argmax(dim=1) == target).float().mean() > 0.9


def test_the_gain_gives_the_readout_about_unit_variance():
    head = QPHead(64, 3, num_qubits=6, seed=0)
    x = torch.randn(500, 64, generator=torch.Generator().manual_seed(0))
    assert 0.6 < (head.gain * head.layer(head.encode(x))).std() < 1.5


def test_a_seed_fixes_the_head_and_leaves_the_global_stream_alone():
    before = torch.get_rng_state()
    assert_close(QPHead(8, 3, seed=1).state_dict(), QPHead(8, 3, seed=1).state_dict())
    assert torch.equal(torch.get_rng_state(), before)


def test_with_backend_shares_every_weight():
    head = QPHead(8, 3)
    other = head.with_backend("exact", shots=10)
    assert [id(each) for each in other.parameters()] == [id(each) for each in head.parameters()]
    assert (head.layer.backend.shots, other.layer.backend.shots) == (None, 10)


def test_a_head_takes_a_layer_or_its_options():
    layer = QuantumLayer(2, encoding="angle")
    assert QPHead(8, 3, layer=layer)(torch.zeros(5, 8)).shape == (5, 3)
    with pytest.raises(ValueError, match="num_qubits"):
        QPHead(8, 3, layer=layer, num_qubits=2)


@pytest.mark.parametrize("kind", [QPHead, MLPHead])
def test_a_wrong_width_is_named(kind):
    with pytest.raises(ValueError, match=r"takes 8 features.*\(2, 7\)"):
        kind(8, 3)(torch.zeros(2, 7))


@pytest.mark.parametrize("seed", [-1, 0.5, 2**64])
def test_a_seed_that_torch_cannot_take_is_refused(seed):
    with pytest.raises(ValueError, match="seed must be a whole number"):
        QPHead(4, 2, layer=QuantumLayer(2, 1, 1), seed=seed)


@pytest.mark.parametrize("qubits", [[0], range(5)])
def test_probabilities_reach_the_readout_with_unit_variance(qubits):
    head = QPHead(32, 3, num_qubits=5, ansatz="bel", observables=Probabilities(qubits), seed=0)
    head.readout = torch.nn.Identity()
    values = head(torch.randn(200, 32))
    assert abs(values.mean()) < 0.2
    assert 0.6 < values.std() < 1.5
