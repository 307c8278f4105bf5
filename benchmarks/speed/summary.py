"""The figures that the speed targets are about, each at its worst cell."""

import statistics
from collections.abc import Iterator

from benchmarks.speed.cases import MOLECULE, TEMPLATE_CASES, WIDE_CASES, Case
from benchmarks.speed.contenders import BASELINE, OURS
from benchmarks.speed.markdown import DASH, number, table
from benchmarks.speed.results import Results

# The paper's heads: amplitudes and SEL, by qubits and layers.
_PAPER_SIZES = ((4, 2), (8, 4))


def summary(results: Results, cases: list[Case]) -> str:
    rows = list(_rows(results, cases))
    return table("Summary", ["Figure", "Target", "Measured", "Where"], rows, numeric=False)


def _rows(results: Results, cases: list[Case]) -> Iterator[list[str]]:
    def least(among: list[Case], name: str | None = None) -> list[str]:
        """Return our least lead over ``name``, or else over the fastest peer, and its place."""
        rivals = {case: name or results.fastest_peer(case) for case in among if case in cases}
        leads = {case: lead for case in rivals if (lead := results.lead(case, rivals[case]))}
        if not leads:
            return [DASH, "not measured"]
        worst = min(leads, key=leads.__getitem__)
        where = str(worst) if name else f"{worst}, {rivals[worst]}"
        partly = f" (of {len(leads)} rows out of {len(among)})" if len(leads) < len(among) else ""
        return [number(leads[worst]), where + partly]

    leads = [lead for case in cases if (lead := results.lead(case, BASELINE))]
    mean = statistics.geometric_mean(leads) if leads else None
    yield ["× baseline, geometric mean", "≥ 3", number(mean), f"{len(leads)} rows"]
    yield ["× baseline, least", "≥ 1.5", *least(cases, BASELINE)]
    yield ["× fastest peer, least", "≥ 4", *least(cases)]
    for batch, target in ((128, 100), (4096, 50)):
        heads = [Case("amplitude+sel", *size, batch, num_heads=4) for size in _PAPER_SIZES]
        figure = f"× default.qubit, the paper's heads at batch {batch}"
        yield [figure, f"≥ {target}", *least(heads, "default.qubit")]
    narrow, wide = WIDE_CASES[0], WIDE_CASES[-1]
    low, high = results.nanoseconds(narrow), results.nanoseconds(wide)
    figure = f"Time for each amplitude and gate, {wide.num_qubits} over {narrow.num_qubits} qubits"
    yield [figure, "≤ 2", number(low and high and high / low), wide.circuit]
    yield ["MB above the baseline, fixed costs aside", "≤ 0", *_most_memory(results, cases)]
    yield ["× lightning.qubit, a VQE step", "≥ 5", *least([MOLECULE], "lightning.qubit")]


def _most_memory(results: Results, cases: list[Case]) -> list[str]:
    """The fixed cost, which is Numba's own memory, is our excess in the smallest case."""

    def excess(case: Case) -> float | None:
        ours, theirs = results[case, OURS].peak_mb, results[case, BASELINE].peak_mb
        return None if ours is None or theirs is None else ours - theirs

    fixed = excess(TEMPLATE_CASES[0])
    excesses = {case: more for case in cases if (more := excess(case)) is not None}
    if fixed is None or not excesses:
        return [DASH, "not measured"]
    worst = max(excesses, key=excesses.__getitem__)
    return [f"{excesses[worst] - fixed:,.0f}", f"{worst}, after {fixed:,.0f} MB fixed"]
