"""A fixed ladder of CZ and RY gates on a line, whose angles are fitted to each real state.

The ladder begins with an RY on every qubit. Each rung is a CZ between neighbours and an RY on both,
and so adds two angles. A state has 2ⁿ − 1 free values, which takes (2ⁿ − 1 − n) / 2 rungs: half the
gates of a binary tree, and none to route. Qubit 0 is the highest bit of an amplitude's index.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from rich.console import Console
from rich.progress import track

from qphead.backends.exact import Simulator
from qphead.backends.exact.threads import run_all
from qphead.backends.gate_level.preparation import append_ry

# Narrower states have exact circuits that are as short. A fit's time grows as 8ⁿ.
LADDER_QUBITS = range(5, 11)
LEAST_FIDELITY = 0.999
# With no rung to spare, many fits would end in a local minimum.
_SPARE_RUNGS = 2
# A fit ends at the first of these fidelities. Below the second, it starts again from other angles.
_GOAL, _ENOUGH = 1 - 1e-5, 1 - 1e-4
_STEPS, _STARTS = 100, 30
# A thread's share of a batch is this over 8ⁿ states, or one: a fraction of a second.
_BATCH_WORK = 2**28


def rungs(num_qubits: int) -> np.ndarray:
    """Return the first qubit of each rung. They alternate as bricks do, from the middle out."""
    inside_out = sorted(range(num_qubits - 1), key=lambda qubit: abs(2 * qubit + 2 - num_qubits))
    count = math.ceil((2**num_qubits - 1 - num_qubits) / 2) + _SPARE_RUNGS
    return np.resize(np.array(sorted(inside_out, key=lambda qubit: qubit % 2), np.int64), count)


def ladder_size(num_qubits: int) -> int:
    """Return the number of angles."""
    return num_qubits + 2 * len(rungs(num_qubits))


def ladder_circuit(num_qubits: int, angles: Sequence[Parameter]) -> QuantumCircuit:
    """Return the circuit whose ``angles`` come from `fit_ladder`."""
    circuit, remaining = QuantumCircuit(num_qubits), iter(angles)
    for qubit in range(num_qubits):
        append_ry(circuit, next(remaining), qubit)
    for first in rungs(num_qubits).tolist():
        circuit.cz(first, first + 1)
        for qubit in (first, first + 1):
            append_ry(circuit, next(remaining), qubit)
    return circuit


def ladder_states(num_qubits: int, angles: np.ndarray) -> np.ndarray:
    """Map ``(rows, angles)`` to the states ``(rows, 2ⁿ)`` of `ladder_circuit`, in float64."""
    return _simulator(num_qubits)(torch.from_numpy(angles)[None])[0].real.numpy()


@cache
def _simulator(num_qubits: int) -> Simulator:
    angles = list(ParameterVector("a", ladder_size(num_qubits)))
    return Simulator(ladder_circuit(num_qubits, angles).reverse_bits(), angles)


def fit_ladder(states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the angles ``(rows, angles)`` for real unit states ``(rows, 2ⁿ)``, and the fidelities.

    A state's angles depend on that state alone. Its fidelity is that of the circuit itself, on the
    exact backend. In a terminal, a fit of several batches shows a progress bar.

    Raises:
        ValueError: If a state stays below ``LEAST_FIDELITY``.
    """
    num_qubits = states.shape[1].bit_length() - 1
    distinct, places = np.unique(states, axis=0, return_inverse=True)
    size = max(1, _BATCH_WORK // 8**num_qubits) * torch.get_num_threads()
    batches = np.split(distinct, range(size, len(distinct), size))
    console = Console(stderr=True)
    hidden = len(batches) == 1 or not console.is_terminal
    shown = track(batches, "Fitting states", console=console, transient=True, disable=hidden)
    angles, fidelities = zip(*(_fit_batch(num_qubits, each) for each in shown), strict=True)
    return np.concatenate(angles)[places], np.concatenate(fidelities)[places]


def _fit_batch(num_qubits: int, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # Importing Numba takes time, which a program that fits nothing is spared.
    from qphead.backends.gate_level.ladder_kernels import compiled, descend

    compiled()  # Before the threads begin, so that only one compiles.
    angles, fidelities = np.zeros((len(states), ladder_size(num_qubits))), np.zeros(len(states))
    rng, pending = np.random.default_rng(0), np.arange(len(states))
    for _ in range(_STARTS):
        targets = states[pending]
        found = np.tile(rng.uniform(0, 2 * np.pi, angles.shape[1]), (len(pending), 1))
        parts = (np.array_split(each, torch.get_num_threads()) for each in (targets, found))
        settings = rungs(num_qubits), _GOAL, _STEPS
        run_all(descend, [(*own, *settings) for own in zip(*parts, strict=True)])
        reached = (ladder_states(num_qubits, found) * targets).sum(axis=1) ** 2
        better = reached > fidelities[pending]
        angles[pending[better]], fidelities[pending[better]] = found[better], reached[better]
        pending = np.flatnonzero(fidelities < _ENOUGH)
        if not len(pending):
            break
    if fidelities.min() < LEAST_FIDELITY:
        raise ValueError(
            f"A device needs each state prepared with a fidelity of {LEAST_FIDELITY}, but one "
            f"reached {fidelities.min():.4f} in {_STARTS} fits. Nothing was sent. Leave that "
            "sample out, and please report its features."
        )
    return angles, fidelities.clip(max=1)
