"""An Aer noise model is honoured or refused, and never ignored."""

import math

import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, amplitude_damping_error, depolarizing_error
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qphead import QuantumLayer
from qphead.backends import NoiseAwareBackend

RAW = {"readout_correction": False, "rescaling": False}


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


def test_a_gate_between_qubits_that_the_model_does_not_couple_is_refused():
    simulator = AerSimulator(noise_model=NoiseModel.from_backend(FakeManilaV2()))
    layer = QuantumLayer(4, 2, 1, "angle").with_backend(simulator)
    with pytest.raises(ValueError, match=r"would run without noise.*from_backend"):
        layer(torch.ones(4))


def test_the_option_of_a_simulated_device_is_refused():
    device = GenericBackendV2(2, seed=0)
    device.set_options(noise_model=model(sx=depolarizing_error(0.3, 1)))
    with pytest.raises(ValueError, match="would ignore the noise_model option"):
        flip().with_backend(device)
