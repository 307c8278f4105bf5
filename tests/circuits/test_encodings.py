import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from qiskit import transpile
from qiskit.quantum_info import Statevector
from qiskit_aer import AerSimulator

from qphead.circuits import AmplitudeEncoding


def prepared(features):
    encoding = AmplitudeEncoding(len(features).bit_length() - 1)
    angles = encoding.angles(torch.tensor(features, dtype=torch.float64))
    return encoding.circuit.assign_parameters(angles.tolist())


@given(
    st.integers(1, 5).flatmap(
        lambda n: st.lists(st.just(0.0) | st.floats(-5, 5, width=32), min_size=2**n, max_size=2**n)
    )
)
def test_the_tree_prepares_signed_and_sparse_rows(features):
    expected = np.array(features) if any(features) else np.eye(len(features))[0]
    state = Statevector(prepared(features)).reverse_qargs().data
    np.testing.assert_allclose(state, expected / np.linalg.norm(expected), atol=1e-12)


def test_the_tree_transpiles_unbound_and_runs_on_aer():
    encoding, aer = AmplitudeEncoding(2), AerSimulator()
    circuit = transpile(encoding.circuit.measure_all(inplace=False), aer)
    angles = encoding.angles(torch.tensor([0.0, -3, 0, 4])).tolist()
    result = aer.run(circuit.assign_parameters(angles), shots=4000, seed_simulator=0).result()
    assert result.get_counts() == pytest.approx({"10": 1440, "11": 2560}, abs=120)


def test_angles_are_differentiable():
    features = torch.from_numpy(np.random.default_rng(0).normal(size=(2, 8))).requires_grad_()
    assert torch.autograd.gradcheck(AmplitudeEncoding(3).angles, features)


@pytest.mark.parametrize("row", [[0, 0, 0, 0], [0, 0, 1, 0], [1e-30, 1e-30, 1, 1]])
def test_gradients_are_finite_at_empty_branches(row):
    features = torch.tensor(row, dtype=torch.float32, requires_grad=True)
    AmplitudeEncoding(2).angles(features).sum().backward()
    assert features.grad.isfinite().all()
