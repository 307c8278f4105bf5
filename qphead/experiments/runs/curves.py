"""A run's training curves as a picture."""

from matplotlib.figure import Figure

from qphead.experiments.runs.history import History


def draw_curves(history: History) -> Figure:
    """Plot the training loss and the validation metrics against epochs."""
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    losses, metrics = figure.subplots(1, 2, sharex=True)
    records = history.validations
    epochs = [record.epoch for record in records]
    losses.plot(epochs, [record.loss for record in records], "o-", color="0.3")
    losses.set(title="Training loss", xlabel="epoch")
    for key in ("R@100", "mR@100", "F@100"):
        metrics.plot(epochs, [record.metrics[key] for record in records], "o-", label=key)
    metrics.axvline(history.best.epoch, color="0.6", linestyle=":", label="selected")
    metrics.set(title="Validation (standard protocol)", xlabel="epoch", ylim=(0, None))
    metrics.legend()
    return figure
