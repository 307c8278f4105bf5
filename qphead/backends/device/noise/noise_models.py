"""Honour an Aer noise model, or refuse one whose errors a device backend would leave out.

For a device, or a simulator with a device's couplers, a head is compiled into the shortest circuit
of the device's gates. For a simulator with only a noise model, it is translated gate by gate, so
that each of the user's gates keeps its errors. Errors on other gates than a device's are refused.
"""

import warnings
from collections.abc import Iterable

import networkx as nx
import numpy as np
from qiskit import transpile
from qiskit.providers import BackendV2
from qiskit.transpiler import CouplingMap
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel

from qphead.backends.device.compile.chip import placed_operations, restricted
from qphead.backends.device.compile.placement import Placement, check_width
from qphead.backends.device.compile.router import with_measurements
from qphead.backends.device.compile.workload import Pub
from qphead.backends.gate_level import Setting, gate_level_head
from qphead.circuits import HeadCircuit
from qphead.circuits.rewrite.definitions import expanded
from qphead.circuits.rewrite.qubits import drop_idle_qubits

_PULSES, _COUPLERS = {"sx", "u2"}, {"cx", "cz", "ecr"}
_DEVICE_OPERATIONS = _PULSES | _COUPLERS | {"x", "rz", "id", "reset", "measure"}
_ADVICE = (
    'To keep the errors on your own gates, use with_backend("exact", noise_model=model). Or '
    "use the model of a device: AerSimulator.from_backend(device), a name such as 'fake_fez', or "
    "errors on 'sx' and on one of 'cx', 'cz' and 'ecr'. Readout errors alone work too."
)

# ``None`` stands for every pair of qubits.
_Pair = tuple[int, ...] | None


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
    if _has_couplers(device):  # Its delays come from scheduling. A user's own are left out.
        foreign.discard("delay")
    if foreign or (noisy and noisy.isdisjoint(_PULSES) and not _has_couplers(device)):
        raise ValueError(
            f"The noise model has errors on {', '.join(map(repr, sorted(foreign or noisy)))}, "
            "which would be ignored: the circuit is compiled into a device's gates, so the "
            f"gates that you wrote are not the ones that run. {_ADVICE}"
        )


def has_own_noise(device: object) -> bool:
    """Return whether this is a simulator whose noise is not what its calibration describes."""
    if not isinstance(device, AerSimulator):
        return False
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*has no QubitProperties", UserWarning)
        given, calibrated = _noise_model(device), NoiseModel.from_backend(device)
    return not (calibrated.is_ideal() if given is None else given == calibrated)


def check_noise_is_calibrated(device: object) -> None:
    """Refuse a simulator that `has_own_noise`."""
    check_noise_model(device)
    if has_own_noise(device):
        raise ValueError(
            "NoiseAwareBackend reads a device's calibration, and would ignore this simulator's "
            "own noise model. Give it a device, such as 'fake_fez' or a GenericBackendV2."
        )


def place_as_written(head: HeadCircuit, device: BackendV2) -> list[Placement] | None:
    """Compile a head with no gate removed, for a simulator that has a noise model and no couplers.

    Qubit q starts on the simulator's qubit q. Returns ``None`` for any other device.
    """
    if (model := _noise_model(device)) is None or _has_couplers(device):
        return None
    check_width(head, device.num_qubits, device.name)
    noisy = _noisy_couplers(model)
    # A two-qubit gate without errors is translated into one that has them, if there is one.
    couplers = {name for name, _ in noisy}
    gates = restricted(device.target, [0, 1]).operations
    basis = [g.name for g in gates if g.num_qubits == 1 or g.name in couplers or not couplers]
    pairs = _routing_graph([pair for _, pair in noisy], head.num_qubits, device.num_qubits)
    settings = gate_level_head(head).build_settings(shorten=False)
    placements = [_translated(setting, basis, pairs) for setting in settings]
    written, compiled = expanded(head.body).count_ops(), placements[0].routed.count_ops()
    if lost := [g for g in model.noise_instructions if compiled.get(g, 0) < written.get(g, 0)]:
        raise ValueError(
            f"The noise model has errors on {', '.join(map(repr, lost))}, which would be ignored: "
            "compiling replaces those gates of your circuit. Write it with 'rz', 'sx', 'x', 'cx' "
            "and 'cz', and put the errors on these, or use "
            'with_backend("exact", noise_model=model).'
        )
    return placements


def _routing_graph(pairs: list[_Pair], width: int, available: int) -> nx.DiGraph | None:
    """Return the pairs that connect the first ``width`` qubits; ``None`` for no routing."""
    graph = nx.DiGraph([pair for pair in pairs if pair and max(pair) < available])
    graph.add_nodes_from(range(width))
    for part in (graph.subgraph(range(width)), graph):
        reached = nx.node_connected_component(part.to_undirected(), 0)
        if None not in pairs and width > 1 and reached.issuperset(range(width)):
            return graph.subgraph(reached)
    return None


def _translated(setting: Setting, basis: list[str], pairs: nx.DiGraph | None) -> Placement:
    """Return a setting in the gates ``basis``, with swaps to bring them onto ``pairs``."""
    own = list(range(setting.circuit.num_qubits))
    qubits, coupling = own, None
    if pairs is not None:
        qubits = sorted(pairs)
        edges = nx.convert_node_labels_to_integers(pairs, ordering="sorted").edges
        coupling = CouplingMap(sorted(edges))
    routed = transpile(
        setting.circuit,
        basis_gates=basis,
        coupling_map=coupling,
        initial_layout=own,
        optimization_level=0,
        seed_transpiler=0,
    )
    circuit, used = drop_idle_qubits(with_measurements(routed, setting.measured))
    # With no calibration to predict the signal from, rescaling starts from none being lost.
    signal = np.ones((1, len(setting.masks)))
    return Placement(setting, circuit, [tuple(qubits[wire] for wire in used)], signal, native=True)


def check_covered(device: BackendV2, pubs: Iterable[Pub]) -> None:
    """Refuse compiled two-qubit gates that would escape the errors meant for such gates.

    A simulator without couplers runs a gate on any pair of qubits, and the pairs that its noise
    model knows may not connect all of a head's qubits.
    """
    if (model := _noise_model(device)) is None or _has_couplers(device):
        return
    covered = _noisy_couplers(model)
    for name, qubits in {
        (name, tuple(pub.tiles[0][wire] for wire in wires))
        for pub in pubs
        for name, wires in placed_operations(pub.circuits[0])
    }:
        if covered and len(qubits) == 2 and covered.isdisjoint({(name, None), (name, qubits)}):
            raise ValueError(
                f"The compiled circuit has {name!r} on qubits {qubits}, for which the noise model "
                f"has no error, so it would run without noise. {_ADVICE}"
            )


def _noisy_couplers(model: NoiseModel) -> set[tuple[str, _Pair]]:
    """Return each two-qubit gate that has an error, with its qubits."""
    return {
        (name, qubits and tuple(qubits))
        for error in model.to_dict()["errors"]
        for name in _COUPLERS.intersection(error["operations"])
        for qubits in error.get("gate_qubits", [None])
    }


def _noise_model(device: object) -> NoiseModel | None:
    model = getattr(getattr(device, "options", None), "noise_model", None)
    return None if model is None or model.is_ideal() else model


def _has_couplers(device: BackendV2) -> bool:
    return device.target.build_coupling_map() is not None
