"""TensorCircuit: JAX ``jit`` over ``vmap`` of heads and samples, called from PyTorch at batch 1."""

from typing import Any

import jax
import tensorcircuit as tc

from benchmarks.speed.contenders.autograd import all_heads
from benchmarks.speed.problems import Pass, Problem
from qphead.backends.exact.tensors.linear import parity_signs


def prepare(problem: Problem) -> Pass:
    case, n = problem.case, problem.case.num_qubits
    tc.set_backend("jax")
    signs = parity_signs([1 << bit for bit in reversed(range(n))], n).astype("f")

    def head(x: Any, weights: Any) -> Any:
        state = (
            (x / jax.numpy.linalg.norm(x)).astype("complex64") if case.loads_amplitudes else None
        )
        circuit = tc.Circuit(n, inputs=state)

        def add(name: str, on: list[int], *angles: Any) -> None:
            if name == "rot":
                circuit.u(*on, lbd=angles[0], theta=angles[1], phi=angles[2])
            else:
                getattr(circuit, name)(*on, **dict(zip(["theta"], angles, strict=False)))

        case.spell(add, x, weights)
        return signs @ circuit.probability()

    function = jax.vmap(jax.vmap(head), in_axes=(0, None))
    if case.batch == 1:
        return all_heads(tc.interfaces.torch_interface(function, jit=True), problem)

    @jax.jit
    def both(x: Any, weights: Any, direction: Any) -> tuple[Any, ...]:
        outputs, pull_back = jax.vjp(function, x, weights)
        return outputs, *pull_back(direction)

    on_device = jax.device_put((problem.inputs, problem.weights, problem.direction))
    return lambda: jax.block_until_ready(both(*on_device))
