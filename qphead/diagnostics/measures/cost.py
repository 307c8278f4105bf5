"""What a circuit or a model costs: parameters, gates and time."""

import os
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from qiskit import QuantumCircuit
from torch import Tensor, nn

from qphead.arguments import whole_number
from qphead.backends import ExactBackend
from qphead.backends.exact import without_kernels
from qphead.diagnostics.results import Result
from qphead.diagnostics.standard_gates import in_standard_gates
from qphead.layer import QuantumLayer

_ENOUGH_MILLISECONDS = 2000
# The operators that QPredSGG counts.
_LISTED_OPERATORS = ("aten::mul", "aten::einsum", "aten::bmm")


@dataclass(frozen=True)
class ParameterCounts(Result):
    """A model's parameters. The quantum ones are the weights of its `QuantumLayer`s."""

    title = "Parameters"

    total: int
    classical: int
    quantum: int

    def summary(self) -> dict[str, str]:
        share = 100 * self.quantum / max(self.total, 1)
        return {
            "Quantum parameters": f"{self.quantum:,}",
            "Classical parameters": f"{self.classical:,}",
            "Total parameters": f"{self.total:,}",
            "Quantum share": f"{share:.2g}%" if share < 10 else f"{share:.0f}%",
        }


@dataclass(frozen=True)
class GateCounts(Result):
    """A circuit's size, without measurements and barriers."""

    title = "Gates"

    depth: int
    gates: int
    two_qubit_depth: int
    two_qubit_gates: int

    def summary(self) -> dict[str, str]:
        return {"Depth": f"{self.depth:,}", "Two-qubit gates": f"{self.two_qubit_gates:,}"}


@dataclass(frozen=True)
class Profile(Result):
    """One forward pass without gradients.

    Attributes:
        milliseconds: The median wall time, taken with the profiler off.
        quartiles: The first and third quartile of that time.
        operators: Each ATen operator with its calls, nested ones included; the most called first.
            The circuits are counted as a GPU runs them, since the CPU's kernels call no operator.
    """

    title = "Forward pass"

    milliseconds: float
    quartiles: tuple[float, float]
    input_shape: tuple[int, ...]
    device: str
    threads: int
    operators: tuple[tuple[str, int], ...] = field(repr=False)

    def summary(self) -> dict[str, str]:
        calls = dict(self.operators)
        return {
            "Forward pass (ms)": f"{self.milliseconds:,.2f}",
            "Operator calls": f"{sum(calls.values()):,}",
            **{f"{name} calls": f"{calls.get(name, 0):,}" for name in _LISTED_OPERATORS},
        }


def parameter_counts(model: nn.Module) -> ParameterCounts:
    """Count a model's parameters, frozen ones included and shared ones once."""
    weights = {each.weight for each in model.modules() if isinstance(each, QuantumLayer)}
    quantum = sum(weight.numel() for weight in weights)
    total = sum(parameter.numel() for parameter in model.parameters())
    return ParameterCounts(total, total - quantum, quantum)


def gate_counts(circuit: QuantumCircuit) -> GateCounts:
    """Count a circuit's gates, with composite and wider ones expanded to one or two qubits."""
    standard = in_standard_gates(circuit)
    return GateCounts(
        depth=standard.depth(),
        gates=standard.size(),
        two_qubit_depth=standard.depth(lambda gate: len(gate.qubits) == 2),
        two_qubit_gates=standard.num_nonlocal_gates(),
    )


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put a model in evaluation mode, and afterwards each of its modules back as it was."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training


@torch.no_grad()
def profile_forward(model: nn.Module, inputs: Tensor, repeats: int = 20) -> Profile:
    """Time ``model(inputs)``, and count its operators with the torch profiler.

    After a warm-up, ``repeats`` calls are timed, or as many as fill two seconds. The model runs in
    evaluation mode, and is left as it was.

    Raises:
        ValueError: If a layer is on another backend than the exact one, where the calls could
            spend QPU time and torch would see none of the work.
    """
    repeats = whole_number("repeats", repeats, least=2)
    for layer in model.modules():
        if isinstance(layer, QuantumLayer) and not isinstance(layer.backend, ExactBackend):
            raise ValueError(
                f"Only the exact backend can be profiled, but a layer is on {layer.backend}. "
                'Use with_backend("exact").'
            )

    def timed_call() -> float:
        start = time.perf_counter()
        model(inputs)
        if not inputs.is_cpu:
            torch.accelerator.synchronize(inputs.device)
        return 1000 * (time.perf_counter() - start)

    # Without this, torch's profiler prints a line whenever it starts or stops.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    with evaluating(model):
        timed_call()
        times = [timed_call(), timed_call()]
        while len(times) < repeats and sum(times) < _ENOUGH_MILLISECONDS:
            times.append(timed_call())
        with without_kernels():
            model(inputs)  # The first call makes the constants.
            with torch.autograd.profiler.profile() as profiler:
                model(inputs)
    calls = Counter(e.name for e in profiler.function_events if e.name.startswith("aten::"))
    low, median, high = statistics.quantiles(times, method="inclusive")
    setting = tuple(inputs.shape), str(inputs.device), torch.get_num_threads()
    return Profile(median, (low, high), *setting, tuple(calls.most_common()))
