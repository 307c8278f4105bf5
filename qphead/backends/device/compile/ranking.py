"""Choose among a head's circuits and routes: never more two-qubit gates than Qiskit's level 3."""

import math
from collections.abc import Iterator

import numpy as np

from qphead.backends.device.compile.router import Couplers, Route, on_a_line, on_the_chip, unrouted
from qphead.backends.gate_level import GateLevelHead, Setting

# So that compiling stays quick, a head's settings share this many two-qubit gates' worth of tries.
_GATES_FOR_ALL_TRIES, _GATES_A_TRY = 10_000, 30
_TRIES = (2, 96)


def unrouted_gates(setting: Setting) -> int:
    return setting.circuit.num_nonlocal_gates()


def rankings(
    gate_head: GateLevelHead, index: int, couplers: Couplers
) -> Iterator[list[tuple[Setting, Route]]]:
    """Yield routes for setting ``index``, best first, and more if none of those fits the chip.

    A line that adds no gate needs no search. Otherwise routes with no more qubits than the head
    come first, since more of them fit on the chip, and among equals a line does.
    """
    exact, settings = gate_head.settings[index], gate_head.variants[index]
    shortest, *others = sorted(settings, key=unrouted_gates)
    size = (unrouted_gates(shortest) + _GATES_A_TRY) * len(gate_head.settings)
    tries = int(np.clip(_GATES_FOR_ALL_TRIES // size, *_TRIES))
    line = on_a_line(shortest, tries)
    if line.gates <= unrouted(shortest).num_nonlocal_gates():
        yield [(shortest, line)]

    routes: list[tuple[Setting, Route]] = []
    most = math.inf
    for setting in (shortest, *others):
        if any(route.gates <= unrouted_gates(setting) for _, route in routes):
            break
        plain, *searched = on_the_chip(setting, couplers, tries)
        routes += [(setting, route) for route in (on_a_line(setting, tries), *searched, plain)]
        # Qiskit has no ladder, and would need at least the gates that one saves.
        saved = gate_head.has_ladder(setting) * (unrouted_gates(exact) - unrouted_gates(setting))
        most = min(most, plain.gates + max(saved, 0))
    yield sorted(
        ((setting, route) for setting, route in routes if route.gates <= most),
        key=lambda each: (len(each[1].shape) > exact.circuit.num_qubits, each[1].gates),
    )
