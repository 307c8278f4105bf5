import dataclasses
import json
import math
from operator import attrgetter

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import efficient_su2

from qphead import diagnostics
from qphead.circuits import strongly_entangling_layers as sel
from qphead.diagnostics import diagnose_circuit, random_states
from tests.diagnostics.circuits import ghz, sim_circuit, tangled

FUNCTIONS = [
    diagnostics.expressibility,
    diagnostics.entanglement_entropy,
    diagnostics.meyer_wallach,
    diagnostics.gradient_variance,
    diagnostics.fisher_information,
    diagnose_circuit,
]


def test_one_pass_gives_what_the_single_functions_give_whatever_the_chunks(monkeypatch):
    circuit, options = efficient_su2(3, reps=1), {"num_samples": 50, "seed": 3}
    found = diagnose_circuit(circuit, **options)
    monkeypatch.setattr(random_states, "_CHUNK_AMPLITUDES", 56)
    together = found.expressibility, found.entropy, found.meyer_wallach, found.gradient_variance
    for result, function in zip(together, FUNCTIONS, strict=False):
        assert result.value == pytest.approx(function(circuit, **options).value)
    alone = diagnostics.fisher_information(circuit, seed=3)
    assert found.fisher_information.eigenvalues == pytest.approx(alone.eigenvalues)


@pytest.mark.parametrize("circuit", [sim_circuit(2), sel(3, 2)])
def test_errors_match_the_spread_over_seeds(circuit):
    results = [diagnose_circuit(circuit, num_samples=1000, num_bins=30, seed=s) for s in range(50)]
    for path in (
        "expressibility",
        "expressibility.equal_probability",
        "entropy",
        "meyer_wallach",
        "gradient_variance",
    ):
        values, errors = np.array(
            [attrgetter(f"{path}.value", f"{path}.stderr")(r) for r in results]
        ).T
        assert errors.mean() == pytest.approx(values.std(ddof=1), rel=0.35), path


@pytest.mark.parametrize("circuit", [QuantumCircuit(1), ghz(3), sel(1, 1), tangled()])
def test_edge_cases_give_frozen_results_in_strict_json(circuit):
    result = diagnose_circuit(circuit, num_samples=20)
    assert diagnose_circuit(circuit.measure_all(inplace=False), num_samples=20) == result
    content = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (content["mode"], content["num_parameters"]) == (
        "random parameters",
        circuit.num_parameters,
    )
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.entropy.value = 1


def test_a_seed_fixes_the_result_and_no_global_stream_is_used():
    before = torch.get_rng_state()
    first, again, other = (diagnose_circuit(sel(2, 1), num_samples=20, seed=s) for s in (1, 1, 2))
    assert first == again != other
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("function", FUNCTIONS)
def test_refusals_give_the_reason(function):
    with pytest.raises(MemoryError, match=r"60 qubits.*fewer qubits"):
        function(sel(60, 1))
    with pytest.raises(MemoryError, match="154 idle qubits"):
        function(ghz(156, [3, 70]))
    circuit = ghz(2)
    circuit.reset(1)
    with pytest.raises(ValueError, match="'reset'"):
        function(circuit)
    for angle in (Parameter("a").arcsin(), math.nan):
        circuit = ghz(2)
        circuit.ry(Parameter("b"), 0)
        circuit.rx(angle, 0)
        with pytest.raises(ValueError, match="finite"):
            function(circuit)
    for name, value in (("num_samples", 1), ("num_samples", 10**9), ("seed", -1)):
        with pytest.raises(ValueError, match=name):
            function(sel(2, 1), **{name: value})
