"""Trainability: the size of the gradients, and the parameters that have none."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import Pauli, SparsePauliOp
from torch import Tensor

from qphead.arguments import whole_number
from qphead.backends.exact import Simulator
from qphead.circuits import HeadCircuit, Observables, ObservablesLike
from qphead.circuits.rewrite.qubits import operator_on, operator_qubits
from qphead.diagnostics.random_states import Ensemble, finite, head_simulator, simulable
from qphead.diagnostics.results import Estimate, Result, mean_and_stderr
from qphead.diagnostics.standard_gates import without_idle_qubits

# A derivative that is not zero everywhere is almost surely not zero at a random point.
_PROBES = 4
# Rounding leaves about 1e-16 of an observable's size; a barren plateau at 30 qubits, about 1e-9.
_NO_GRADIENT = 1e-12
_NAMES_SHOWN = 2


@dataclass(frozen=True)
class GradientVariance(Estimate):
    """Var[∂⟨O⟩/∂θ_k], averaged over all parameters k; 0 if there are none.

    Attributes:
        observable: O, as text.
        parameters: The parameters' names, in the circuit's order.
        variances: The variance for each parameter.
        stderrs: The standard error of each.
    """

    title = "Gradient variance"

    observable: str
    num_samples: int
    parameters: tuple[str, ...] = field(repr=False)
    variances: tuple[float, ...] = field(repr=False)
    stderrs: tuple[float, ...] = field(repr=False)

    def summary(self) -> dict[str, str]:
        return {f"Gradient variance, ⟨{self.observable}⟩": str(self)}


@dataclass(frozen=True)
class InertParameters(Result):
    """The parameters that change no output, by name and by index among all ``num_parameters``."""

    title = "Parameters that change no output"

    names: tuple[str, ...]
    indices: tuple[int, ...]
    num_parameters: int

    def summary(self) -> dict[str, str]:
        shown = [*self.names[:_NAMES_SHOWN], *["…"] * (len(self.names) > _NAMES_SHOWN)]
        return {
            "Inert parameters": f"{len(self.names)} of {self.num_parameters}",
            "Inert, by name": " ".join(shown) or "none",
        }


def gradient_variance(
    circuit: QuantumCircuit,
    observable: SparsePauliOp | Pauli | str | None = None,
    num_samples: int = 1000,
    seed: int = 0,
) -> GradientVariance:
    """Return the variance of ∂⟨O⟩/∂θ_k for each k, over parameters uniform in [0, 2π).

    On a barren plateau it falls exponentially with the number of qubits; see `sweep`.

    Args:
        circuit: Any unitary circuit; final measurements are ignored.
        observable: O, on all of the circuit's qubits. By default, Z on qubit 0.
        num_samples: How many random points the gradient is taken at.
        seed: Fixes the parameters drawn.
    """
    unitary = simulable(circuit)
    operator = SparsePauliOp.from_sparse_list([("Z", [0], 1.0)], unitary.num_qubits)
    if observable is not None:
        (operator,) = Observables([observable], unitary.num_qubits).operators
    ensemble = Ensemble(unitary, seed, keep=operator_qubits(operator))
    measured = Observables(operator_on(operator, ensemble.qubits), len(ensemble.qubits))
    simulator = Simulator(ensemble.circuit, ensemble.parameters, observables=measured)

    @torch.inference_mode(False)
    @torch.enable_grad()
    def gradients(values: Tensor) -> Tensor:
        values = values.clone().requires_grad_()
        return finite(torch.autograd.grad(simulator(values[None]).sum(), values)[0])

    samples = ensemble.evaluate(gradients, num_samples)
    return summarise_gradients(samples, operator, ensemble.parameters)


def summarise_gradients(
    samples: np.ndarray, operator: SparsePauliOp, parameters: Iterable[Parameter]
) -> GradientVariance:
    """Return the variance of independent gradients of ⟨operator⟩, ``(samples, parameters)``."""
    squares = (samples - samples.mean(axis=0)) ** 2 * (len(samples) / (len(samples) - 1))
    variances, stderrs = mean_and_stderr(squares)
    return GradientVariance(
        *mean_and_stderr(squares.sum(axis=1) / max(len(variances), 1)),
        observable=" + ".join(_term_name(*term) for term in operator.to_sparse_list()),
        num_samples=len(samples),
        parameters=tuple(parameter.name for parameter in parameters),
        variances=tuple(variances),
        stderrs=tuple(stderrs),
    )


@torch.inference_mode(False)
@torch.enable_grad()
def inert_parameters(
    circuit: QuantumCircuit | HeadCircuit, observables: ObservablesLike | None = None, seed: int = 0
) -> InertParameters:
    """Return the parameters on which no output depends, whatever the values of the others.

    Args:
        circuit: A circuit that starts from |0…0⟩, or a layer's ``definition``, whose weights are
            tried on random inputs.
        observables: The outputs, as for `QuantumLayer`. By default they are a definition's own,
            and for a circuit the probabilities of all bit strings.
        seed: Fixes the points at which the derivatives are taken.
    """
    if isinstance(circuit, HeadCircuit):
        head, measured = circuit, circuit.observables
    else:
        body = simulable(circuit)
        body = without_idle_qubits(body) if observables is None else body
        head, measured = HeadCircuit.from_circuit(body, (), None, "z"), None
    if observables is not None:
        measured = Observables(observables, head.num_qubits)
    rng = np.random.default_rng(whole_number("seed", seed, least=0))
    simulator = head_simulator(head, measured)
    largest = np.zeros(len(head.weight_params))
    for _ in range(_PROBES):
        # Positive features are in the domain of a square root or a logarithm too.
        features = torch.from_numpy(rng.uniform(0, 1, (1, 1, head.num_features)))
        weights = torch.from_numpy(rng.uniform(0, 2 * math.pi, (1, len(largest)))).requires_grad_()
        outputs = simulator(features, weights)
        outputs = outputs.abs().square() if measured is None else outputs / _sizes(measured)
        mixture = torch.from_numpy(rng.normal(size=outputs.shape))
        (gradient,) = torch.autograd.grad(outputs, weights, mixture)
        largest = np.maximum(largest, finite(gradient)[0].abs().numpy())
    indices = np.flatnonzero(largest < _NO_GRADIENT).tolist()
    names = tuple(head.weight_params[index].name for index in indices)
    return InertParameters(names, tuple(indices), len(largest))


def _sizes(observables: Observables) -> Tensor:
    """Return the sum of the sizes of each observable's coefficients, or 1 where that is 0."""
    sizes = np.zeros(len(observables))
    for group in () if observables.probabilities else observables.groups:
        np.add.at(sizes, list(group.outputs), np.abs(group.coefficients))
    return torch.from_numpy(np.where(sizes, sizes, 1))


def _term_name(letters: str, qubits: list[int], coefficient: complex) -> str:
    factors = " ".join(f"{letter}{qubit}" for letter, qubit in zip(letters, qubits, strict=True))
    return ("" if coefficient == 1 else f"{coefficient.real:g} ") + (factors or "I")
