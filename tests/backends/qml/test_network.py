import numpy as np
import pytest
from qiskit.circuit.library import real_amplitudes, z_feature_map
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning.neural_networks import (
    EffectiveDimension,
    EstimatorQNN,
    LocalEffectiveDimension,
)

from qphead import QuantumLayer

ENCODING, ANSATZ = z_feature_map(2, reps=1), real_amplitudes(2, reps=1)
PARTS = {
    "circuit": ENCODING.compose(ANSATZ),
    "input_params": ENCODING.parameters,
    "weight_params": ANSATZ.parameters,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("kind", "points"), [(EffectiveDimension, 2), (LocalEffectiveDimension, 1)]
)
@pytest.mark.parametrize("labels", [["ZZ"], ["ZI", "XY"]])
@pytest.mark.parametrize(
    ("backend", "tolerance"),
    [("exact", 1e-8), ("aer", 1e-8), ("noisy_manila", 0.1), ("fake_manila", 0.1)],
)
def test_the_effective_dimension_is_that_of_the_equal_estimator_qnn(
    kind, points, labels, backend, tolerance
):
    observables, rng = list(map(SparsePauliOp, labels)), np.random.default_rng(0)
    samples = rng.uniform(0, 3, (points, 4)), rng.normal(size=(4, 2))
    shots = {"shots": 20_000} if "manila" in backend else {}
    layer = QuantumLayer.from_circuit(
        **PARTS, observables=observables, backend=backend, seed=0, **shots
    )
    theirs = EstimatorQNN(**PARTS, observables=observables, default_precision=0)
    found, expected = (
        kind(each, *samples).get_effective_dimension(5000)
        for each in (layer.neural_network, theirs)
    )
    assert found == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("backend", ["exact", "aer"])
@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_arrays_of_any_number_type_give_the_same(backend, dtype):
    network = QuantumLayer.from_circuit(**PARTS, backend=backend).neural_network
    x, weights = np.array([[1.0, 2.0]]), np.arange(4.0)
    for method in (network.forward, lambda *given: network.backward(*given)[1]):
        found = method(x.astype(dtype), weights.astype(dtype))
        np.testing.assert_allclose(found, method(x, weights), atol=1e-12)
