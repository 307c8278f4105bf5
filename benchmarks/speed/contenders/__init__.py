"""Each library's way to get outputs, input gradients and weight gradients.

A contender's module has a function that takes a ``Problem`` and returns a ``Pass``. Whatever can be
done once is done before that is returned. Only a contender's own process imports its module.
"""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.speed.cases import Case

Rule = Callable[[Case], str | None]


@dataclass(frozen=True)
class Contender:
    module: str
    distribution: str
    function: str = "prepare"
    rules: tuple[Rule, ...] = ()
    # If it runs sample after sample: the most that are timed, to be scaled to the batch.
    samples: int | None = None
    # Its adjoint takes one observable, so it returns only the weighted sum of a head's outputs.
    sums_outputs: bool = False

    def reason_to_leave_out(self, case: Case) -> str | None:
        return next(filter(None, (rule(case) for rule in self.rules)), None)

    def samples_timed(self, case: Case) -> int:
        if self.samples is None:
            return case.batch
        slow_loading = case.loads_amplitudes and case.num_qubits > 4
        few = 2 if slow_loading else max(2, 2**15 >> case.num_qubits)
        return min(case.batch, self.samples, few)


def _rule(reason: str, applies: Callable[[Case], bool]) -> Rule:
    return lambda case: reason if applies(case) else None


_NO_LOADING = _rule(
    "Its adjoint gives no gradient for a loaded state.", lambda case: case.loads_amplitudes
)
_ONLY_Z = _rule("Its adjoint takes only Z and ZZ terms.", lambda case: case.is_molecule)
# Backpropagation keeps about three complex64 states for each gate.
_TAPE = _rule("Backpropagation would keep over 12 GB.", lambda case: 24 * case.work > 12e9)
_WIDEST = _rule("Left out above 20 qubits, for its time.", lambda case: case.num_qubits > 20)
_SLOW_LOADING = _rule(
    "Left out for amplitudes on more than 8 qubits, which it prepares gate by gate.",
    lambda case: case.loads_amplitudes and case.num_qubits > 8,
)
_SMALLEST = _rule(
    "Takes seconds for a sample, so it runs only at 4 qubits and batch 128.",
    lambda case: (case.num_qubits, case.batch) != (4, 128),
)
_LONG_COMPILE = _rule(
    "Left out above 300 gates, for its compile time.", lambda case: case.num_gates > 300
)
_WIDE_COMPILE = _rule(
    "Left out for its compile time from 12 qubits (8 at batch 1), unless amplitudes are loaded.",
    lambda case: not case.loads_amplitudes and case.num_qubits >= (8 if case.batch == 1 else 12),
)

OURS, BASELINE = "qphead", "baseline"
PEERS = {
    "default.qubit": Contender("pennylane", "pennylane", "default_qubit", (_TAPE,)),
    "TensorCircuit": Contender(
        "tensorcircuit", "tensorcircuit-ng", rules=(_WIDE_COMPILE, _LONG_COMPILE)
    ),
    "DeepQuantum": Contender("deepquantum", "deepquantum", rules=(_TAPE,)),
    "lightning.qubit": Contender(
        "pennylane", "pennylane-lightning", "lightning_qubit", (_SLOW_LOADING,), samples=16
    ),
    "FlagQuantum": Contender(
        "flagquantum", "flagquantum", rules=(_NO_LOADING, _ONLY_Z), samples=8, sums_outputs=True
    ),
    "MindQuantum": Contender(
        "mindquantum", "mindquantum", rules=(_NO_LOADING, _WIDEST), samples=128, sums_outputs=True
    ),
    "Qulacs": Contender(
        "qulacs", "qulacs", rules=(_NO_LOADING, _WIDEST), samples=128, sums_outputs=True
    ),
    "EstimatorQNN": Contender(
        "estimator", "qiskit-machine-learning", rules=(_SMALLEST,), samples=1
    ),
}
CONTENDERS = dict.fromkeys((OURS, BASELINE), Contender("qphead", "qphead")) | PEERS
