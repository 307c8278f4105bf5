"""What the paired differences of a comparison show, in plain words."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from qphead.diagnostics.statistics import PairedDifference
from qphead.estimators.comparison.models import CONSTANT, ModelScores

Outcome = Literal["better", "worse", "unclear"]

# What it means if the trained circuit is ahead of this control, level with it, or behind it.
_ABLATIONS = {
    "frozen": (
        "Training the circuit's angles helps",
        "Training the circuit's angles is not shown to help",
        "Training the circuit's angles hurts",
    ),
    "unentangled": (
        "The ansatz's entangling gates help",
        "The ansatz's entangling gates are not shown to help",
        "The ansatz's entangling gates hurt",
    ),
}


class _Gap(NamedTuple):
    phrase: str
    lead: PairedDifference


def _deciding(models: Sequence[ModelScores]) -> list[_Gap]:
    """Return the classical controls, the strongest first."""
    gaps = [_Gap(each.phrase, each.lead) for each in models if each.is_classical and each.lead]
    return sorted(gaps, key=lambda gap: gap.lead.difference)


def _has_rival(models: Sequence[ModelScores]) -> bool:
    """Whether a classical model was trained. Any model that learns beats a constant guess."""
    return any(each.is_classical and each.name != CONSTANT for each in models)


def outcome_of(models: Sequence[ModelScores]) -> Outcome:
    """Return "better" if all classical controls are clearly behind, or "worse" if one is ahead."""
    leads = [gap.lead for gap in _deciding(models)]
    if _has_rival(models) and all(lead.low > 0 for lead in leads):
        return "better"
    return "worse" if any(lead.high < 0 for lead in leads) else "unclear"


def sentences(models: Sequence[ModelScores], amount: Callable[[float], str]) -> Iterator[str]:
    """Yield the answer, and then which part of the circuit matters. ``amount`` writes a gap."""
    gaps, outcome = _deciding(models), outcome_of(models)

    def margin(gap: _Gap) -> str:
        side = "behind" if gap.lead.difference < 0 else "ahead of"
        return f"{amount(abs(gap.lead.difference))} {side} {gap.phrase}"

    if outcome == "better":
        yield (
            "The circuit helps on this data. It clearly beats every classical control that was "
            f"tried, and is {margin(gaps[0])}, the closest. That shows a model that suits the "
            "data, and no computational advantage: the circuit was simulated classically."
        )
    elif outcome == "worse":
        ahead = next(gap for gap in gaps if gap.lead.high < 0)
        yield f"The circuit does not help on this data. It is clearly worse: {margin(ahead)}."
    elif not _has_rival(models):
        yield "No classical model was trained, so this does not show whether the circuit helps."
    else:
        level = next(gap for gap in gaps if not gap.lead.clear)
        yield (
            f"There is no evidence that the circuit helps on this data. It is {margin(level)}, "
            "which is within chance. The intervals put its lead over the best classical control "
            f"at no more than {amount(min(gap.lead.high for gap in gaps))}."
        )
    for model in models:
        if model.name in _ABLATIONS and (lead := model.lead):
            meaning = _ABLATIONS[model.name][0 if lead.low > 0 else 2 if lead.high < 0 else 1]
            yield f"{meaning}: the trained circuit is {margin(_Gap(model.phrase, lead))}."
        elif model.name == CONSTANT and model.lead and model.lead.low <= 0:
            yield "It is not shown to beat a constant guess, so it may have learned nothing."
