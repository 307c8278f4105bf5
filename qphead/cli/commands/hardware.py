"""``qphead hardware``."""

import dataclasses
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from qphead.arguments import picture_file
from qphead.cli.options import DataArgument, RunParts, with_option_groups
from qphead.cli.output import JsonFlag, err, out, print_json, print_table

if TYPE_CHECKING:
    from qphead.backends import Plan
    from qphead.backends.device.jobs.budget import Confirm
    from qphead.experiments.hardware import Trial

app = typer.Typer()
group = typer.Typer(help="Run a trained head on a simulated or real device.", no_args_is_help=True)
app.add_typer(group, name="hardware")

Run = Annotated[Path, typer.Argument(help="A run folder with a quantum head.")]
Folder = Annotated[Path, typer.Argument(help="A job folder.")]
Yes = Annotated[bool, typer.Option("--yes", help="Spend QPU time without being asked.")]
Budget = Annotated[float | None, typer.Option(help="Spend up to this without being asked.")]
Resubmit = Annotated[bool, typer.Option("--resubmit", help="Send the jobs that failed again.")]
Timeout = Annotated[float | None, typer.Option(min=0, help="The most seconds to wait.")]


@dataclasses.dataclass(frozen=True)
class _TrialOptions:
    """What ``plan`` and ``run`` both take, under the names that ``Trial`` has for them."""

    run: Run
    data: DataArgument
    backend: Annotated[str, typer.Option(help="A simulated device (fake_fez) or IBM's (ibm_fez).")]
    pairs: Annotated[int, typer.Option(help="Annotated pairs to draw; all, if fewer.")] = 1000
    shots: Annotated[
        int | None, typer.Option(help="Samples of each circuit; 1,024 by default.")
    ] = None
    agreement: Annotated[
        float | None,
        typer.Option(
            help="Take the fewest shots that are forecast to give this share of the pairs, such "
            "as 0.97, their exact prediction."
        ),
    ] = None
    max_qpu_seconds: Budget = None
    split: Annotated[
        Literal["train", "val", "test"], typer.Option(help="Where to draw the pairs.")
    ] = "test"
    seed: Annotated[int, typer.Option(help="Fixes the pairs, and simulated samples.")] = 0
    gap: Annotated[int, typer.Option(help="Idle qubits between tiles, against crosstalk.")] = 0
    max_readout_error: Annotated[
        float | None,
        typer.Option(help="Use qubits up to this error: 0.05, or 0.1 with --agreement."),
    ] = None
    readout_correction: Annotated[
        bool, typer.Option(help="Measure readout errors, and undo them.")
    ] = True
    rescaling: Annotated[
        bool, typer.Option(help="Measure the signal lost to noise, and rescale.")
    ] = True
    twirling: Annotated[
        bool, typer.Option(help="Have the Runtime twirl gates and measurements.")
    ] = False
    dynamical_decoupling: Annotated[
        bool, typer.Option(help="Have the Runtime fill idle time with pulses.")
    ] = False

    def trial(self, parts: RunParts) -> "Trial":
        from qphead.experiments import load
        from qphead.experiments.hardware import Trial

        options = dict(vars(self))
        return Trial(load(options.pop("run"), **vars(parts)), **options)


@group.command()
@with_option_groups
def plan(
    options: _TrialOptions,
    parts: RunParts,
    *,
    picture: Annotated[
        Path | None, typer.Option("--out", help="Draw the tiles here: .png, .svg or .pdf.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a run's gates, tiles, QPU time, and expected error and agreement. Nothing is sent."""
    picture = picture and picture_file("--out", picture)
    trial = options.trial(parts)
    found, (branches, drawn, _) = trial.plan(), trial.features.shape
    if picture:
        found.draw(picture)
    figures: dict[str, Any] = {
        "pairs": drawn,
        "branches": branches,
        "branch_runs": trial.branch_runs,
    }
    figures |= found.as_dict()
    if as_json:
        print_json(figures)
        return
    for name in ("tiles", "refusal", "forecast", "forecasts", "forecast_obstacle"):
        del figures[name]
    figures["branch_runs"] = " + ".join(map(str, trial.branch_runs))
    figures["open_plan_share"] = f"{found.open_plan_share:.1%}"
    print_table(["", ""], [[name.replace("_", " "), _number(v)] for name, v in figures.items()])
    out.print(found.text_map(), soft_wrap=True)
    if found.refusal:
        out.print(f"This run would be refused. {found.refusal}")
    elif found.forecast_obstacle:
        out.print(found.forecast_obstacle)
    else:
        _print_forecasts(found)


@group.command()
@with_option_groups
def run(
    options: _TrialOptions,
    parts: RunParts,
    *,
    folder: Annotated[Path, typer.Option("--out", help="The job folder.")],
    yes: Yes = False,
    resubmit: Resubmit = False,
    wait: Annotated[bool, typer.Option(help="Wait for the result, or leave it to collect.")] = True,
    timeout: Timeout = None,
    as_json: JsonFlag = False,
) -> None:
    """Classify annotated pairs on a device. Run again, it sends only what never arrived."""
    trial = options.trial(parts)
    trial.submit(folder, resubmit=resubmit, confirm=_confirmation(yes, folder, trial))
    again = shlex.join(["qphead", "hardware", "collect", str(folder)])
    err.print(f"Submitted. It is safe to stop here, and finish with:\n  {again}", soft_wrap=True)
    if wait:
        collect(folder, timeout=timeout, as_json=as_json)
    else:
        status(folder, as_json)


@group.command()
def status(folder: Folder, as_json: JsonFlag = False) -> None:
    """Show the state of each job of a folder."""
    from qphead import backends

    jobs = backends.status(folder)
    if as_json:
        done = all(job.state in ("finished", "collected") for job in jobs)
        print_json({"done": done, "jobs": [dataclasses.asdict(job) for job in jobs]})
    else:
        rows = [[k, job.state, job.job_id or "", job.reason or ""] for k, job in enumerate(jobs)]
        print_table(["job", "state", "id", "reason"], rows)


@group.command()
def collect(
    folder: Folder,
    timeout: Timeout = None,
    resubmit: Resubmit = False,
    yes: Yes = False,
    max_qpu_seconds: Budget = None,
    as_json: JsonFlag = False,
) -> None:
    """Wait for a folder's jobs, save their counts, and report."""
    from qphead import backends
    from qphead.experiments.hardware import report

    result = backends.collect(
        folder,
        timeout=timeout,
        resubmit=resubmit,
        max_qpu_seconds=max_qpu_seconds,
        confirm=_confirmation(yes, folder),
    )
    figures = report(folder, result)
    if as_json:
        print_json(figures)
    else:
        _print_report(figures)
        out.print(f"Saved in {folder / 'job-report.json'}.", soft_wrap=True)


@group.command()
@with_option_groups
def export(
    run: Run,
    parts: RunParts,
    folder: Annotated[Path, typer.Option("--out", help="The folder to write to.")],
    as_json: JsonFlag = False,
) -> None:
    """Write a run's trained circuits as OpenQASM 3 and QPY."""
    from qphead import backends, experiments
    from qphead.experiments.inputs.pairs import quantum_head

    head = quantum_head(experiments.load(run, **vars(parts)).head)
    files = list(map(str, backends.export(head.layer, folder)))
    if as_json:
        print_json({"files": files})
    else:
        out.print("\n".join(files), soft_wrap=True)


def _confirmation(yes: bool, folder: Path, trial: "Trial | None" = None) -> "Confirm":
    from qphead.backends.device.jobs.budget import OVERRUN
    from qphead.backends.device.jobs.folder import JobFolder

    def confirm(seconds: float) -> bool:
        cost = f"This takes about {seconds:.0f} QPU seconds (at most {OVERRUN * seconds:.0f})."
        files = JobFolder(folder)
        planned = trial.plan() if trial and not files.exists() else None
        signal = planned.signal if planned else files.signal()
        if signal is not None:
            cost += f" The expected signal, the share of an output that survives, is {signal:.2f}."
        if planned and (forecast := planned.forecast):
            cost += f" At {forecast.shots:,} shots, {forecast.agreement:.1%} of the predictions are"
            cost += " expected to agree with the exact ones."
        if yes:
            err.print(cost)
            return True
        try:
            return typer.confirm(f"{cost} Send it to a real device?", err=True)
        except typer.Abort:
            return False

    return confirm


def _number(value: object) -> str:
    if isinstance(value, float):
        # A fidelity must not be rounded up to 1.
        return f"{value:.7g}" if 0.99 < value < 1 else f"{value:,.2f}"
    return f"{value:,}" if isinstance(value, int) else str(value or "unknown")


def _print_forecasts(planned: "Plan") -> None:
    rows = [
        [
            f"{each.shots:,}" + " *" * (each.shots == planned.shots),
            f"{each.error:.4f}",
            f"{each.agreement:.1%}",
            f"{each.executions:,}",
            f"{each.qpu_seconds:,.0f}",
            f"{each.open_plan_share:.1%}",
        ]
        for each in planned.forecasts
    ]
    columns = ["shots", "RMSE", "agreement", "executions", "QPU seconds", "Open Plan"]
    print_table(columns, rows, "Forecast (* this plan)")


def _print_report(figures: dict[str, Any]) -> None:
    kind = "simulated" if figures["simulated"] else "real"
    out.print(f"{figures['backend']} ({kind}, {figures['num_qubits']} qubits)")
    costs = ("shots", "executions", "estimated_qpu_seconds", "qpu_seconds", "latency_seconds")
    known = [name for name in ("pairs", "quantum_parameters", *costs) if figures.get(name)]
    known += ["preparation_fidelity"] * (figures["preparation_fidelity"] < 1)
    print_table(["", ""], [[name.replace("_", " "), _number(figures[name])] for name in known])
    if "accuracy" not in figures:
        return
    low, high = figures["accuracy_interval"]
    spreads = figures["spread"], figures["exact_spread"]
    accuracies = (f"{figures[name]:.1%}" for name in ("accuracy", "exact_accuracy", "raw_accuracy"))
    rmse, shot = (
        [f"{figures[name]:.4f}", "", f"{figures[f'raw_{name}']:.4f}"]
        for name in ("expectation_rmse", "shot_error")
    )
    rows = [
        ["accuracy", *accuracies],
        ["95% interval", f"{low:.1%} to {high:.1%}"],
        ["agreement with exact", f"{figures['agreement']:.1%}"],
        ["RMSE of the outputs", *rmse],
        ["expected error", *shot],
        ["classes predicted", *(each["classes"] for each in spreads)],
        ["effective classes", *(f"{each['effective_classes']:.1f}" for each in spreads)],
        ["largest class", *(f"{each['largest_share']:.1%}" for each in spreads)],
    ]
    if forecast := figures.get("forecast"):
        rows.insert(3, ["forecast agreement", f"{forecast['agreement']:.1%}"])
    print_table(["", "device", "exact", "uncorrected"], rows)
    counts = [list(each.values()) for each in figures["predictions"]]
    print_table(["predicate", "index", "device", "exact"], counts)
