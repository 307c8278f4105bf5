"""Gram matrices from overlap circuits: U(x), then U(y)†, and the share of all-zero outcomes.

The circuits run as an ordinary layer, so budgets, job folders, error mitigation and gradients are
the layer's. Shapes are those of the ``gram`` module.
"""

from collections.abc import Collection

import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector, Qubit
from torch import Tensor

from qphead import backends
from qphead.backends import Backend, aer
from qphead.backends.device import dispatch
from qphead.backends.gate_level.head import MAX_PREPARED_QUBITS
from qphead.circuits import HeadCircuit, Probabilities
from qphead.circuits.rewrite.definitions import expanded
from qphead.circuits.rewrite.noise import checked_noise_model
from qphead.layer import QuantumLayer

# A device gets all circuits in one submission, whose table of angles must fit in memory.
MAX_DEVICE_CIRCUITS = 1_000_000
# Other backends get this many input values at a time.
_CHUNK_VALUES = 2**22


class OverlapGram:
    """Runs one overlap circuit for each head and each pair of different points.

    Attributes:
        on_device: Whether a call is a submission to a real or simulated device.
    """

    def __init__(self, head: HeadCircuit, heads: int, backend: Backend, seed: int | None) -> None:
        self._head, self.on_device = head, isinstance(backend, backends.DeviceBackend)
        _check_width(head, backend)
        model = checked_noise_model(getattr(backend, "noise_model", None))
        circuit = _feature_circuit(head, as_written=model is not None)
        used = set(circuit.parameters)
        self._inputs = [k for k, each in enumerate(head.input_params) if each in used]
        self._weights = [k for k, each in enumerate(head.weight_params) if each in used]
        own = [head.input_params[k] for k in self._inputs]
        own += [head.weight_params[k] for k in self._weights]
        x, y = (ParameterVector(name, len(self._inputs)) for name in ("left", "right"))
        weights = ParameterVector("shared", len(self._weights))
        left, right = (
            circuit.assign_parameters(dict(zip(own, [*inputs, *weights], strict=True)))
            for inputs in (x, y)
        )
        overlap = left.compose(_inverse(right, () if model is None else model.noise_instructions))
        any_ones = Probabilities(interpret=bool, size=2)
        self._layer = QuantumLayer.from_circuit(
            overlap, [*x, *y], weights, any_ones, heads, backend, seed=seed
        )

    def __call__(self, x: Tensor, y: Tensor | None, weights: Tensor) -> Tensor:
        """Return ``(len(x), len(y))``. Equal points have fidelity 1, and take no circuit."""
        values, pairs, places = self._pairs(x, y)
        shared = {"weight": weights[:, self._weights].flatten()}
        size = len(pairs) if self.on_device else _CHUNK_VALUES // (self._layer.in_features + 1)
        # The empty sums give a gradient of zero to what cancels, where there would be none.
        found = [1 + (values[:0].sum() + weights[:0].sum())[None]]
        for part in pairs.split(max(size, 1)) if len(pairs) else ():
            outputs = torch.func.functional_call(self._layer, shared, (_rows(values, part),))
            # Error mitigation may overshoot. The gradient still says which way is better.
            zeros = outputs[:, 0::2]
            found.append((zeros.detach().clamp(0, 1) + (zeros - zeros.detach())).prod(1))
        return torch.cat(found)[places]

    def plan(self, x: Tensor, y: Tensor | None) -> "backends.Plan":
        """Return what the same call would take on the device."""
        values, pairs, _ = self._pairs(x, y)
        if not len(pairs):
            raise ValueError("There is nothing to plan: equal points have fidelity 1, with no job.")
        return backends.plan(self._layer, _rows(values, pairs))

    def _pairs(self, x: Tensor, y: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Return each point's input values, the ``(K, 2)`` pairs to run, and each entry's place.

        Place 0 is that of equal points, and place k that of pair k − 1.
        """
        points = x if y is None else torch.cat([x, y])
        values = self._head.input_values(points)[..., self._inputs]
        if not values.isfinite().all():
            raise ValueError(
                "The features must be finite to run overlap circuits, but some are NaN or "
                "infinite. Nothing was run."
            )
        # A point is known by the first row that equals it, unless each row needs its own gradient.
        names = np.arange(len(points))
        if not values.requires_grad:
            rows = values.flatten(1).numpy(force=True)
            _, first, inverse = np.unique(rows, return_index=True, return_inverse=True, axis=0)
            names = first[inverse]
        left, right = names[: len(x)], names if y is None else names[len(x) :]
        if self.on_device:
            _check_count(set(left.tolist()), set(right.tolist()), x.shape[1])
        low, high = np.minimum.outer(left, right), np.maximum.outer(left, right)
        keys = np.where(low == high, 0, low * len(points) + high)
        needed = np.union1d(keys, 0)
        pairs = np.stack(np.divmod(needed[1:], len(points)), axis=1)
        places = needed.searchsorted(keys)
        return values, torch.from_numpy(pairs).to(x.device), torch.from_numpy(places).to(x.device)


def _rows(values: Tensor, pairs: Tensor) -> Tensor:
    """Map ``(points, heads, inputs)`` to the overlap layer's input for these pairs."""
    return torch.cat([values[pairs[:, 0]], values[pairs[:, 1]]], dim=2).flatten(1)


def _feature_circuit(head: HeadCircuit, as_written: bool) -> QuantumCircuit:
    """Return U. Unless errors attach to its gates as written, those that U† undoes are left out."""
    if as_written:
        if head.source.circuit.layout is not None:
            raise ValueError(
                "With a noise model, the feature map may not be transpiled, since the errors name "
                "its qubits. Pass it as it was before, or use a device such as 'fake_fez'."
            )
        return head.circuit
    circuit, inputs = expanded(head.circuit), set[Parameter](head.input_params)
    kept, blocked = [], set[Qubit]()
    for each in reversed(circuit.data):
        used = {p for value in each.params for p in getattr(value, "parameters", ())}
        if not (inputs.isdisjoint(used) and blocked.isdisjoint(each.qubits)):
            kept.append(each)
            blocked.update(each.qubits)
    return QuantumCircuit.from_instructions(kept[::-1], qubits=circuit.qubits)


def _inverse(circuit: QuantumCircuit, noisy: Collection[str]) -> QuantumCircuit:
    """Return U†, in which no gate has lost its errors by the change of its name."""
    result = circuit.copy_empty_like()
    for each in reversed(circuit.data):
        undone = each.operation.inverse()
        if each.name not in noisy or undone.name in noisy:
            result.append(undone, each.qubits)
        elif each.name == "sx":
            result.rz(np.pi, each.qubits)
            result.sx(each.qubits)
            result.rz(np.pi, each.qubits)
        else:
            raise ValueError(
                f"An overlap circuit undoes {each.name!r} with {undone.name!r}, but the noise "
                "model has errors on the first alone. Add errors on the second."
            )
    return result


def _check_width(head: HeadCircuit, backend: Backend) -> None:
    """Refuse before any circuit is built: all qubits are measured, and amplitudes take 2ⁿ gates."""
    on_chip = isinstance(backend, backends.DeviceBackend | backends.NoiseAwareBackend)
    most = dispatch.MAX_PROBABILITY_QUBITS if on_chip else aer.MAX_PROBABILITY_QUBITS
    if head.preparation:
        most = min(most, MAX_PREPARED_QUBITS)
    if head.num_qubits > most:
        raise ValueError(
            f"On this backend, this kind of feature map may have {most} qubits, but it has "
            f'{head.num_qubits}. Use backend="exact" without noise, or a layer of narrower heads.'
        )


def _check_count(left: set[int], right: set[int], heads: int) -> None:
    shared = len(left & right)
    count = heads * (len(left) * len(right) - shared * (shared + 1) // 2)
    if count > MAX_DEVICE_CIRCUITS:
        raise ValueError(
            f"A Gram matrix may take {MAX_DEVICE_CIRCUITS:,} overlap circuits on a device, but "
            f"this one takes {count:,}. Use fewer points, or a model such as 'noisy_fez'."
        )
