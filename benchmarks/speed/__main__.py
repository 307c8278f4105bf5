"""Time the exact backend beside its peers: ``python -m benchmarks.speed``."""

import argparse
import functools
import re
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

from benchmarks.speed.cases import CASES, Case
from benchmarks.speed.cells import fill
from benchmarks.speed.contenders import BASELINE, CONTENDERS, OURS, PEERS
from benchmarks.speed.markdown import number
from benchmarks.speed.report import tables, write_docs
from benchmarks.speed.results import Results
from benchmarks.speed.worker import Worker


def main() -> None:
    options = _options()
    cases = [case for case in CASES if re.search(options.cases, str(case))]
    if not cases:
        sys.exit(f"No case matches {options.cases!r}. A case is named like '{CASES[0]}'.")
    results = Results(options.results)
    if not options.report:
        _run(cases, results, options)
    print(tables(results, cases))
    failures = [
        f"{case}, {name}: {results[case, name].reason}"
        for case in cases
        for name in CONTENDERS
        if results[case, name].failed
    ]
    if failures:
        sys.exit("\n".join(["These cells failed:", *failures]))
    if options.docs:
        write_docs(results, cases, options.docs)


def _run(cases: list[Case], results: Results, options: argparse.Namespace) -> None:
    names = [OURS, *([BASELINE] if options.baseline else []), *options.peers]
    with ExitStack() as stack:

        @functools.cache
        def workers(name: str) -> Worker:
            python = dict(options.python).get(name, sys.executable)
            checkout = options.baseline if name == BASELINE else None
            return stack.enter_context(Worker(name, python, checkout))

        for case in cases:
            for name in names:
                if name in options.again or not results[case, name].is_settled:
                    cell = fill(name, case, workers, options.limit)
                    results.add(case, name, cell)
                    print(
                        f"{case}, {name}:", cell.reason or f"{number(cell.ms)} ms", file=sys.stderr
                    )


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--cases", default="", help="a pattern such as 'amplitude.sel 4x2'")
    add("--peers", nargs="*", default=list(PEERS), choices=PEERS)
    add("--baseline", type=_checkout, metavar="PATH", help="a checkout of an earlier qphead")
    add(
        "--python",
        type=_interpreter,
        action="append",
        default=[],
        metavar="PEER=PATH",
        help="the interpreter of a peer that has its own environment",
    )
    add("--limit", type=float, default=120, help="the seconds that one cell may take")
    add("--results", type=Path, metavar="FILE", help="add each cell to this file, and resume it")
    add("--again", nargs="*", default=[], choices=CONTENDERS, help="time these afresh on resuming")
    add("--report", action="store_true", help="time nothing, and make the tables from --results")
    add("--docs", type=Path, help="write the tables and the chart to this folder")
    options = parser.parse_args()
    if options.docs and (options.cases or options.peers != list(PEERS)):
        parser.error("--docs needs every case and every peer")
    if options.report and not (options.results and options.results.is_file()):
        parser.error("--report needs the --results of an earlier run")
    if not options.limit > 0:
        parser.error("--limit must be positive")
    return options


def _checkout(text: str) -> Path:
    if not Path(text, "qphead", "__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a checkout of qphead")
    return Path(text)


def _interpreter(text: str) -> tuple[str, str]:
    name, _, path = text.partition("=")
    if name not in PEERS or not (python := shutil.which(path)):
        raise argparse.ArgumentTypeError(f"{text} is not a peer's name, '=' and an interpreter")
    return name, str(Path(python).absolute())


if __name__ == "__main__":
    main()
