"""What a run measured while it trained."""

from qphead.experiments.section import Section

SELECTION_METRIC = "F@100"


class Validation(Section):
    """One validation, and so one checkpoint.

    Attributes:
        loss: The mean training loss since the last one; None if there is nothing to learn.
        seconds: Time spent on the run so far, over all its resumptions.
        balance: The one that ``metrics`` were scored with.
        metrics: On the validation split, by the standard protocol.
    """

    step: int
    epoch: float
    loss: float | None
    seconds: float
    balance: float
    metrics: dict[str, float]


class History(Section):
    """A run's validations so far."""

    total_steps: int
    validations: tuple[Validation, ...] = ()

    @property
    def finished(self) -> bool:
        """Whether the last step has been taken and validated."""
        return bool(self.validations) and self.validations[-1].step == self.total_steps

    @property
    def best(self) -> Validation:
        """The validation with the highest F@100; of equals, the latest."""
        return max(self.validations, key=lambda v: (v.metrics[SELECTION_METRIC], v.step))
