"""Time and peak memory of every interface: ``python -m benchmarks.interfaces``.

Each case runs in a fresh process. A command's time includes its imports. A call's is the median
after a warm-up, or the first call's where that takes over three seconds.
"""

import argparse
import re
import tempfile
from pathlib import Path

from benchmarks.interfaces import measure
from benchmarks.interfaces.commands import COMMANDS
from benchmarks.interfaces.measure import Cost, run_command
from benchmarks.processes import in_fresh_process

SCALES = (1, 10)


def row(name: str, usual: int, unit: str, costs: list[Cost], factor: float) -> str:
    """Return a line of the table. A case with no size has one cost."""
    times = [f"{float(f'{factor * cost.seconds:.3g}'):,g}" for cost in costs]
    peaks = [f"{cost.peak / 1e6:,.0f}" for cost in costs]
    cells = [f"{usual:,} {unit}", *times, *peaks] if usual else ["", *times, "", *peaks, ""]
    return f"| `{name}` | {' | '.join(cells)} |"


def heading(kind: str, unit: str) -> str:
    names = f"| {kind} | Usual size | {unit} | At 10× | Peak MB | At 10× |"
    return f"\n{names}\n| --- | --- |{' ---: |' * 4}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    chosen = re.compile(parser.parse_args().only).search
    with tempfile.TemporaryDirectory() as root:
        folders = {scale: Path(root, str(scale)) for scale in SCALES}
        for scale, folder in folders.items():
            folder.mkdir()
            in_fresh_process(measure.write_inputs, scale, folder=folder)

        print(heading("Command", "Seconds"))
        for name, (line, usual, unit) in COMMANDS.items():
            # The other cases need the run that training writes.
            if chosen(name) or name == "train":
                scales = SCALES if usual else SCALES[:1]
                costs = [run_command(folders[s], line.format(n=usual * s)) for s in scales]
                print(row(name, usual, unit, costs, 1), flush=True)

        print(heading("Call", "Milliseconds"))
        for name, usual, unit in in_fresh_process(measure.list_calls):
            if chosen(name):
                scales = SCALES if usual else SCALES[:1]
                costs = [
                    in_fresh_process(measure.time_call, name, s, folder=folders[s]) for s in scales
                ]
                print(row(name, usual, unit, costs, 1000), flush=True)


if __name__ == "__main__":
    main()
