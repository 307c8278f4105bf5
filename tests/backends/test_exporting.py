import numpy as np
import pytest
import torch
from qiskit import qasm3, qpy
from qiskit.quantum_info import SparsePauliOp, Statevector

from qphead import QPHead, QuantumLayer
from qphead.backends import export, trained_circuits
from tests.backends.impostors import impostors

OBSERVABLES = [SparsePauliOp(["XYII", "ZIZI"], [0.5, -1]), SparsePauliOp("IIYY")]


@pytest.mark.parametrize("bound", [False, True])
@pytest.mark.parametrize("options", [{}, {"encoding": "angle", "observables": OBSERVABLES}])
def test_both_formats_compute_what_the_layer_does(options, bound, tmp_path):
    layer = QuantumLayer(num_heads=2, seed=0, **options).double()
    x = torch.linspace(-1, 2, layer.in_features, dtype=torch.float64)
    angles = layer.definition.input_values(x.view(2, -1)).tolist()
    files = export(layer, tmp_path, x if bound else None)
    with files[-1].open("rb") as file:
        stored = qpy.load(file)
    for circuits in (stored, [qasm3.load(file) for file in files[:-1]]):
        outputs = np.zeros(layer.out_features)
        for circuit, notes in zip(circuits, (each.metadata for each in stored), strict=True):
            gates = circuit.assign_parameters([] if bound else angles[notes["head"]])
            state = Statevector(gates.remove_final_measurements(inplace=False))
            for term in notes["terms"]:
                parity = state.expectation_value(
                    SparsePauliOp("Z" * len(term["bits"])), term["bits"]
                )
                outputs[term["output"]] += term["coefficient"] * parity.real
        np.testing.assert_allclose(outputs, layer(x).detach(), atol=1e-10)


def test_a_users_gate_is_written_as_what_it_does():
    layer = QuantumLayer.from_circuit(impostors(), seed=0)
    (circuit,) = trained_circuits(layer)
    state = Statevector(qasm3.loads(qasm3.dumps(circuit)).remove_final_measurements(inplace=False))
    found = [state.expectation_value(each).real for each in layer.observables]
    np.testing.assert_allclose(found, layer().detach(), atol=1e-6)
    assert "ry" in circuit.count_ops()


def test_a_head_is_told_to_give_its_layer(tmp_path):
    with pytest.raises(TypeError, match=r"head\.layer"):
        export(QPHead(8, 3), tmp_path)
