"""The cells of a run, kept as JSON lines. A cell's last line counts."""

import dataclasses
import json
from pathlib import Path

from benchmarks.speed.cases import Case
from benchmarks.speed.contenders import OURS, PEERS


@dataclasses.dataclass(frozen=True)
class Cell:
    """A measurement, or the reason that there is none."""

    ms: float | None = None
    first_s: float | None = None
    peak_mb: float | None = None
    version: str | None = None
    reason: str | None = None
    timed_out: bool = False
    failed: bool = False

    @property
    def is_settled(self) -> bool:
        """Whether a resumed run keeps it."""
        return self.ms is not None or self.timed_out


class Results:
    def __init__(self, file: Path | None = None) -> None:
        self._file = file
        self._cells: dict[tuple[Case, str], Cell] = {}
        if file and file.exists():
            for record in map(json.loads, file.read_text(encoding="utf-8").splitlines()):
                key = Case(**record.pop("case")), record.pop("contender")
                self._cells[key] = Cell(**record)

    def __getitem__(self, key: tuple[Case, str]) -> Cell:
        return self._cells.get(key, Cell(reason="Not run."))

    def add(self, case: Case, name: str, cell: Cell) -> None:
        if cell == self[case, name]:
            return
        self._cells[case, name] = cell
        if self._file:
            fields = {key: value for key, value in vars(cell).items() if value is not None}
            with self._file.open("a", encoding="utf-8") as stream:
                print(json.dumps({"case": vars(case), "contender": name, **fields}), file=stream)

    def fastest_peer(self, case: Case) -> str | None:
        timed = [name for name in PEERS if self[case, name].ms]
        return min(timed, key=lambda name: self[case, name].ms, default=None)

    def lead(self, case: Case, name: str | None) -> float | None:
        """Return how many times as long as ours a contender takes."""
        ours, theirs = self[case, OURS].ms, name and self[case, name].ms
        return ours and theirs and theirs / ours

    def nanoseconds(self, case: Case, name: str = OURS) -> float | None:
        """Return the time for each amplitude and gate."""
        ms = self[case, name].ms
        return ms and 1e6 * ms / case.work
