"""Qiskit's parameter expressions as a differentiable function of a batch."""

from collections.abc import Sequence

import sympy
import torch
from qiskit.circuit import ParameterExpression
from torch import Tensor

from qphead.circuits import HeadCircuit
from qphead.circuits.rewrite.translation import as_sympy


class Formulas:
    """Evaluates expressions over a head's ``body_inputs`` and ``weight_params``.

    Attributes:
        kinds: For each expression, which of "inputs" and "weights" it depends on.
    """

    def __init__(self, expressions: Sequence[ParameterExpression], head: HeadCircuit) -> None:
        inputs = set(head.body_inputs)
        self.kinds = [
            {"inputs" if parameter in inputs else "weights" for parameter in each.parameters}
            for each in expressions
        ]
        # The generated code sees plain names only, never a user's.
        parameters = (*head.body_inputs, *head.weight_params)
        plain = {each.name: sympy.Symbol(f"p{k}", real=True) for k, each in enumerate(parameters)}
        parsed = [sympy.sympify(as_sympy(each)) for each in expressions]
        renamed = [each.xreplace({s: plain[s.name] for s in each.free_symbols}) for each in parsed]
        self._function = sympy.lambdify([list(plain.values())], renamed, "torch", docstring_limit=0)
        self._num_inputs = len(inputs)

    def __call__(self, inputs: Tensor, weights: Tensor) -> Tensor:
        """Map ``(rows, inputs)`` and ``(rows, weights)`` to ``(rows, expressions)``."""
        values = torch.cat([inputs[:, : self._num_inputs], weights], dim=1)
        zeros = values[:, :0].sum(dim=1)
        # The zeros give every column its length, also where an expression is constant.
        columns = [zeros + each for each in self._function(values.unbind(1))]
        return torch.stack([zeros, *columns], dim=1)[:, 1:]
