"""Estimate the outputs from shots, with one set of samples for each measurement setting."""

from collections.abc import Callable

import torch
from torch import Tensor

from qphead.backends.exact.compile.compiler import compile_plan
from qphead.backends.exact.compile.plan import PauliTerm
from qphead.backends.exact.tensors.executor import Readout, TorchExecutor
from qphead.backends.exact.tensors.linear import Place
from qphead.circuits import Observables

# Replaces the probabilities on the last axis by sampled frequencies.
Sampler = Callable[[Tensor], Tensor]


class Settings:
    """The change of basis and the parities of each commuting group of the observables."""

    def __init__(self, observables: Observables, place: Place) -> None:
        self._settings = []
        for group in observables.groups:
            plan = compile_plan(group.rotation())
            members = zip(group.masks, group.coefficients, group.outputs, strict=True)
            terms = [PauliTerm(0, *member) for member in members]
            readout = Readout(terms, plan.num_qubits, len(observables), place)
            self._settings.append((TorchExecutor(plan, place), readout))

    def estimate(self, states: Tensor, sampler: Sampler) -> Tensor:
        """Map states ``(heads, batch, 2**n)`` to estimates ``(heads, batch, outputs)``."""
        parts = []
        for basis, readout in self._settings:
            turned = basis.evolve(states, basis.angles({}))
            parts.append(readout.weighted(sampler(turned.real.square() + turned.imag.square())))
        return torch.stack(parts).sum(0)
