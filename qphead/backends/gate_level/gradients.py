"""Parameter-shift and SPSA Jacobians, whose shifted circuits all run in one call.

The shifted coordinates are the angles of the body's RZ gates and, for an amplitude encoding, an
orthonormal basis of the directions v in which the state ψ can turn. Along cos(t/2) ψ + sin(t/2) v
an expectation is a + b cos t + c sin t, just as it is along a gate's angle, so the same shift
rule is exact. These directions stay well conditioned at every state, unlike the angles that
prepare it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qphead.backends.gate_level.head import GateLevelHead
from qphead.backends.gate_level.preparation import preparation_angles

Evaluate = Callable[[np.ndarray], np.ndarray]

SPSA_STEP = 0.1


class Differences(NamedTuple):
    """A difference rule: a row's gradient is Σₛ (f(+steps[s]) − f(−steps[s])) · factors[s].

    Both arrays broadcast to ``(rows, steps, coordinates)``.
    """

    steps: np.ndarray
    factors: np.ndarray


def _parameter_shift(rows: int, coordinates: int, rng: np.random.Generator) -> Differences:
    axes = np.eye(coordinates)[None]
    return Differences(np.pi / 2 * axes, axes / 2)


def _spsa(rows: int, coordinates: int, rng: np.random.Generator) -> Differences:
    signs = rng.choice([-1.0, 1.0], (rows, 1, coordinates))
    return Differences(SPSA_STEP * signs, signs / (2 * SPSA_STEP))


GRADIENTS = {"parameter-shift": _parameter_shift, "spsa": _spsa}


def jacobians(
    gate_head: GateLevelHead,
    evaluate: Evaluate,
    features: Tensor,
    weights: Tensor,
    wanted: set[str],
    method: Callable[[int, int, np.random.Generator], Differences],
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the derivatives of each row's outputs by its own features and weights.

    Args:
        gate_head: The head, in elementary gates.
        evaluate: Maps ``(circuits, angles)`` to ``(circuits, outputs)``. It is called once.
        features: Shape ``(rows, features)``, float64.
        weights: Shape ``(rows, weights)``, float64.
        wanted: "inputs", "weights" or both. No circuit is run for the other, and its Jacobian
            means nothing.
        method: One of ``GRADIENTS``.
        rng: For a method that draws its steps.

    Returns:
        Shapes ``(rows, outputs, features)`` and ``(rows, outputs, weights)``.
    """
    angles = gate_head.angles(features, weights)
    rows, start = len(angles), angles.shape[1] - len(gate_head.body_kinds)
    gates = np.flatnonzero([kinds & wanted != set() for kinds in gate_head.body_kinds])
    turns = start if "inputs" in wanted else 0
    slopes = np.zeros((rows, len(gate_head.head.observables), turns + len(gates)))
    if turns:
        states, norms = gate_head.states(features)
    if slopes.size:
        steps, factors = method(rows, slopes.shape[2], rng)
        steps = np.stack([steps, -steps], axis=2).reshape(len(steps), -1, slopes.shape[2])
        shifted = np.repeat(angles[:, None], steps.shape[1], axis=1)
        shifted[:, :, start + gates] += steps[:, :, turns:]
        if turns:
            moved = steps[0, :, :turns].any(axis=1)
            turned = _turn(states, _tangent(states, steps[:, moved, :turns]))
            prepared = preparation_angles(turned.reshape(-1, turns + 1))
            shifted[:, moved, :turns] = prepared.reshape(rows, -1, turns)
        values = evaluate(shifted.reshape(-1, angles.shape[1])).reshape(*shifted.shape[:2], -1)
        slopes = (values[:, 0::2] - values[:, 1::2]).transpose(0, 2, 1) @ factors

    of_inputs, of_weights = _chain(gate_head, features, weights, gates, slopes[:, :, turns:])
    if turns:
        # A step dx moves the state by dx / ‖x‖, which is a turn by twice that angle.
        of_amplitudes = 2 * _tangent(states, slopes[:, :, :turns]) / norms[:, None]
        places = getattr(gate_head.head.preparation, "places", None)
        of_inputs = of_amplitudes[:, :, slice(features.shape[1]) if places is None else places]
    return of_inputs, of_weights


def _tangent(states: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Map ``(rows, k, 2ⁿ − 1)`` isometrically to vectors orthogonal to each row's state.

    The map is the Householder reflection that takes the first axis to ∓ψ.
    """
    normal = states.copy()
    normal[:, 0] += np.where(states[:, 0] < 0, -1, 1)
    normal = (normal / np.linalg.norm(normal, axis=1, keepdims=True))[:, None]
    vectors = np.pad(coordinates, ((0, 0), (0, 0), (1, 0)))
    return vectors - 2 * normal * (vectors * normal).sum(axis=2, keepdims=True)


def _turn(states: np.ndarray, directions: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(directions, axis=2, keepdims=True)
    return np.cos(lengths / 2) * states[:, None] + np.sin(lengths / 2) * directions / lengths


def _chain(
    gate_head: GateLevelHead,
    features: Tensor,
    weights: Tensor,
    gates: np.ndarray,
    slopes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Apply the chain rule, from derivatives by the angles of ``gates`` to features and weights."""
    _, pull_back = torch.func.vjp(
        lambda *arguments: gate_head.body_angles(*arguments)[:, gates], features, weights
    )[:2]
    # Each pass goes back from one output or, if there are fewer of those, from one gate.
    by_gate = 0 < len(gates) < slopes.shape[1]
    starts = np.tile(np.eye(len(gates)), (len(slopes), 1, 1)) if by_gate else slopes
    passes = zip(*map(pull_back, torch.from_numpy(starts).unbind(1)), strict=True)
    of_inputs, of_weights = (torch.stack(each, dim=1).numpy() for each in passes)
    return (slopes @ of_inputs, slopes @ of_weights) if by_gate else (of_inputs, of_weights)
