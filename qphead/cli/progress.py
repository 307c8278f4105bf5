"""Showing a training run's progress on standard error."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from rich.progress import MofNCompleteColumn, Progress

from qphead.cli.output import err

if TYPE_CHECKING:
    from qphead.experiments.fit.loop import Observer
    from qphead.experiments.runs.history import History, Validation


def describe(validation: "Validation") -> str:
    """Return one line on a validation."""
    loss = "" if validation.loss is None else f"loss {validation.loss:.3f}  "
    metrics = "  ".join(f"{k} {validation.metrics[k]:.3f}" for k in ("R@100", "mR@100", "F@100"))
    return f"epoch {validation.epoch:.1f}  {loss}val {metrics}  balance {validation.balance:g}"


@contextmanager
def training_progress() -> Iterator["Observer"]:
    """Yield an observer that moves a bar in a terminal, and prints a line for each validation."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=err, transient=True, disable=not err.is_terminal)
    task = bar.add_task("Training", total=None, start=False)
    with ExitStack() as stack:

        def observe(step: int, history: "History") -> None:
            if not bar.tasks[0].started:  # Until now, feature extraction had a bar of its own.
                stack.enter_context(bar).start_task(task)
            bar.update(task, completed=step, total=history.total_steps)
            if history.validations and history.validations[-1].step == step:
                err.print(describe(history.validations[-1]), soft_wrap=True)

        yield observe
