"""An Aer noise model is honoured or refused, and never ignored."""

import math

import pytest
import torch
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, amplitude_damping_error, depolarizing_error
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qphead import QuantumLayer
from qphead.backends import NoiseAwareBackend

RAW = {"readout_correction": False, "rescaling": False}
STAR = [[0, 4], [4, 1], [2, 4], [3, 4]]


def model(**errors):
    noise = NoiseModel()
    for gate, error in errors.items():
        noise.add_all_qubit_quantum_error(error, gate)
    return noise


def flip():
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("x"), 0)
    return QuantumLayer.from_circuit(circuit, circuit.parameters)


@pytest.mark.parametrize("wrap", [lambda simulator: simulator, NoiseAwareBackend])
@pytest.mark.parametrize(
    "errors",
    [
        {"ry": amplitude_damping_error(0.5)},
        {"x": amplitude_damping_error(0.5)},
        {"cx": depolarizing_error(0.5, 2)},
        {"sx": depolarizing_error(0.1, 1), "h": depolarizing_error(0.1, 1)},
        {"sx": depolarizing_error(0.1, 1), "delay": depolarizing_error(0.1, 1)},
    ],
    ids=lambda errors: "+".join(errors),
)
def test_errors_on_the_gates_as_written_are_refused(errors, wrap):
    with pytest.raises(ValueError, match=f"'{list(errors)[-1]}', which would be ignored"):
        flip().with_backend(wrap(AerSimulator(noise_model=model(**errors))))


def test_errors_on_a_devices_gates_are_honoured():
    simulator = AerSimulator(noise_model=model(sx=depolarizing_error(0.3, 1)))
    found = flip().with_backend(simulator, shots=20_000, **RAW)(torch.tensor([math.pi]))
    assert found.item() == pytest.approx(-(0.7**2), abs=0.03)
    with pytest.raises(ValueError, match="would ignore this simulator's own noise model"):
        NoiseAwareBackend(simulator)


def test_the_noise_aware_model_takes_a_simulator_only_with_its_calibrations_noise():
    x = torch.tensor([math.pi])
    found, expected = (
        flip().with_backend(NoiseAwareBackend(device, shots=None))(x)
        for device in (AerSimulator.from_backend(FakeManilaV2()), "fake_manila")
    )
    assert found == expected > -0.99
    other = model(sx=depolarizing_error(0.3, 1))
    with pytest.raises(ValueError, match="own noise model"):
        NoiseAwareBackend(AerSimulator.from_backend(FakeManilaV2(), noise_model=other))


SLIGHT, HALF = depolarizing_error(0.001, 1), depolarizing_error(0.5, 2)


def one_pair():
    noise = model(sx=SLIGHT)
    noise.add_quantum_error(HALF, "cx", [0, 1])
    return noise


def misread():
    noise = NoiseModel()
    noise.add_all_qubit_readout_error(ReadoutError([[1, 0], [0.3, 0.7]]))
    return noise


def written(*gates):
    circuit = QuantumCircuit(2)
    circuit.ry(Parameter("x"), 0)
    for name, *qubits in gates:
        getattr(circuit, name)(*qubits)
    return circuit


@pytest.mark.parametrize(
    "noise",
    [
        model(cx=HALF, sx=SLIGHT, x=SLIGHT),
        model(cx=HALF, u1=SLIGHT, u2=SLIGHT, u3=SLIGHT),
        model(cx=HALF, cz=depolarizing_error(0.2, 2), sx=SLIGHT),
        model(x=amplitude_damping_error(0.5), sx=SLIGHT),
        one_pair(),
        misread(),
    ],
    ids=["cx", "cx and u", "cx and cz", "x", "one pair", "readout"],
)
@pytest.mark.parametrize(
    "circuit",
    [
        written(("cx", 0, 1)),
        written(("x", 0), ("x", 1)),
        written(("cx", 0, 1), ("cx", 0, 1), ("x", 1), ("x", 1), ("ry", 0.4, 0), ("ry", 0.4, 1)),
    ],
    ids=["last cx", "last x", "gates that cancel"],
)
def test_each_written_gate_keeps_its_errors_as_on_aer(circuit, noise):
    simulator, shots = AerSimulator(noise_model=noise), 10_000
    measured = circuit.assign_parameters([2.5]).measure_all(inplace=False)
    job = simulator.run(
        transpile(measured, simulator, optimization_level=0), shots=shots, seed_simulator=0
    )
    counts = job.result().get_counts().items()
    expected = [sum(n * (1 - 2 * int(bits[~q])) for bits, n in counts) / shots for q in (0, 1)]
    layer = QuantumLayer.from_circuit(circuit, circuit.parameters, seed=0)
    found = layer.with_backend(simulator, shots=shots, **RAW)(torch.tensor([2.5]))
    assert found.tolist() == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("gate", [("id", 0), ("ecr", 0, 1)], ids=lambda gate: gate[0])
def test_a_noisy_gate_that_compiling_replaces_is_refused_by_name(gate):
    circuit, noise = written(gate), model(sx=SLIGHT, id=SLIGHT, cx=HALF, ecr=HALF)
    layer = QuantumLayer.from_circuit(circuit, circuit.parameters)
    with pytest.raises(ValueError, match=f"errors on '{gate[0]}', which would be ignored"):
        layer.with_backend(AerSimulator(noise_model=noise))(torch.ones(1))


@pytest.mark.parametrize("encoding", ["amplitude", "angle"])
@pytest.mark.parametrize(
    "noise",
    [
        *(model(sx=SLIGHT, **{g: depolarizing_error(0.01, 2)}) for g in ("cx", "cz", "ecr")),
        NoiseModel.from_backend(FakeManilaV2()),
        NoiseModel.from_backend(
            GenericBackendV2(5, ["rz", "sx", "x", "ecr"], coupling_map=STAR, seed=0)
        ),
    ],
    ids=["cx", "cz", "ecr", "manila", "one-way pairs through a further qubit"],
)
def test_a_template_head_runs_on_the_gates_and_pairs_that_the_model_has(noise, encoding):
    layer = QuantumLayer(3, 1, 1, encoding, seed=0)
    x = torch.randn(2, layer.in_features, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        found = layer.with_backend(AerSimulator(noise_model=noise), shots=4000)(x)
        torch.testing.assert_close(found, layer(x), atol=0.1, rtol=0)


def test_a_gate_between_qubits_that_the_model_does_not_connect_is_refused():
    layer = QuantumLayer(4, 2, 1, "angle").with_backend(AerSimulator(noise_model=one_pair()))
    with pytest.raises(ValueError, match=r"would run without noise.*from_backend"):
        layer(torch.ones(4))


def test_the_option_of_a_simulated_device_is_refused():
    device = GenericBackendV2(2, seed=0)
    device.set_options(noise_model=model(sx=depolarizing_error(0.3, 1)))
    with pytest.raises(ValueError, match="would ignore the noise_model option"):
        flip().with_backend(device)
