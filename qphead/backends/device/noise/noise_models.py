"""Refuse an Aer noise model whose errors a device backend would leave out.

A device backend compiles a head into short circuits of the device's own gates. So it honours a
model of a device, whose errors follow those gates. It cannot honour errors that are meant for the
gates as the user wrote them.
"""

from collections.abc import Iterable

from qiskit import QuantumCircuit
from qiskit.providers import BackendV2
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel

from qphead.backends.device.compile.chip import placed_operations

_PULSES, _COUPLERS = {"sx", "u2"}, {"cx", "cz", "ecr"}
_DEVICE_OPERATIONS = _PULSES | _COUPLERS | {"x", "rz", "id", "reset", "delay", "measure"}
_ADVICE = (
    "Use the model of a device: AerSimulator.from_backend(device), a name such as 'fake_fez', or "
    "errors on 'sx' and on one of 'cx', 'cz' and 'ecr'. Readout errors alone work too."
)


def check_noise_model(device: object) -> None:
    """Refuse a simulator whose noise model is not that of a device's gates."""
    if (model := _noise_model(device)) is None:
        return
    if not isinstance(device, AerSimulator):
        raise ValueError(
            "A simulated device takes its noise from its calibration, and would ignore the "
            "noise_model option. Use AerSimulator.from_backend(device, noise_model=...)."
        )
    noisy = set(model.noise_instructions) - {"measure"}
    foreign = noisy - _DEVICE_OPERATIONS - ({"u1", "u3"} if "u2" in noisy else set())
    if foreign or (noisy and noisy.isdisjoint(_PULSES) and not _has_couplers(device)):
        raise ValueError(
            f"The noise model has errors on {', '.join(map(repr, sorted(foreign or noisy)))}, "
            "which would be ignored: the circuit is compiled into a device's gates and shortened, "
            f"so the gates that you wrote are not the ones that run. {_ADVICE}"
        )


def check_noise_is_calibrated(device: object) -> None:
    """Refuse a simulator whose noise is not the one that its calibration describes."""
    check_noise_model(device)
    if isinstance(device, AerSimulator):
        given, calibrated = _noise_model(device), NoiseModel.from_backend(device)
        if not (calibrated.is_ideal() if given is None else given == calibrated):
            raise ValueError(
                "NoiseAwareBackend reads a device's calibration, and would ignore this simulator's "
                "own noise model. Give it a device, such as 'fake_fez' or a GenericBackendV2."
            )


def check_covered(device: BackendV2, circuits: Iterable[QuantumCircuit]) -> None:
    """Refuse compiled two-qubit gates that would escape the errors meant for such gates.

    A simulator without couplers runs a gate on any pair of qubits, also on pairs that its noise
    model does not know.
    """
    if (model := _noise_model(device)) is None or _has_couplers(device):
        return
    covered = {
        (name, qubits and tuple(qubits))
        for error in model.to_dict()["errors"]
        for name in _COUPLERS.intersection(error["operations"])
        for qubits in error.get("gate_qubits", [None])
    }
    for name, qubits in {each for circuit in circuits for each in placed_operations(circuit)}:
        if covered and len(qubits) == 2 and covered.isdisjoint({(name, None), (name, qubits)}):
            raise ValueError(
                f"The compiled circuit has {name!r} on qubits {qubits}, for which the noise model "
                f"has no error, so it would run without noise. {_ADVICE}"
            )


def _noise_model(device: object) -> NoiseModel | None:
    model = getattr(getattr(device, "options", None), "noise_model", None)
    return None if model is None or model.is_ideal() else model


def _has_couplers(device: BackendV2) -> bool:
    return device.target.build_coupling_map() is not None
