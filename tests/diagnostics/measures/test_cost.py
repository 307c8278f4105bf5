import pytest
import torch
from qiskit import QuantumCircuit
from torch import nn

from qphead import QPHead, QuantumLayer
from qphead.diagnostics import GateCounts, gate_counts, parameter_counts, profile_forward
from tests.diagnostics.circuits import ghz


@pytest.mark.parametrize(
    ("options", "total", "quantum"),
    [({}, 263_171, 96), ({"num_qubits": 8, "num_layers": 4}, 4_197_395, 384)],
)
def test_the_papers_parameter_counts(options, total, quantum):
    head = QPHead(4096, 51, **options)
    counts = parameter_counts(nn.ModuleList([head, head.with_backend("exact")]))
    assert (counts.total, counts.classical, counts.quantum) == (total, total - quantum, quantum)


def test_gates_are_counted_inside_boxes_and_without_measurements():
    circuit = QuantumCircuit(3)
    circuit.append(ghz(3).to_gate(), range(3))
    circuit.measure_all()
    assert gate_counts(circuit) == GateCounts(
        depth=3, gates=3, two_qubit_depth=2, two_qubit_gates=2
    )
    toffoli = QuantumCircuit(3)
    toffoli.ccx(0, 1, 2)
    assert gate_counts(toffoli).two_qubit_gates == 6


def test_the_profile_counts_one_pass_and_leaves_the_model_as_it_was():
    model = nn.Sequential(
        nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 64).eval(), QuantumLayer()
    )
    result = profile_forward(model, torch.ones(8, 4), repeats=3)
    assert dict(result.operators)["aten::batch_norm"] == 1
    assert 0 < result.quartiles[0] <= result.milliseconds <= result.quartiles[1]
    assert [part.training for part in model] == [True, True, False, True]
    assert model[1].num_batches_tracked == 0
