"""Time the exact backend beside its peers: ``python -m benchmarks.speed``."""

import argparse
import multiprocessing
import re
import sys
from pathlib import Path

from benchmarks.speed.cases import CASES
from benchmarks.speed.contenders import CONTENDERS
from benchmarks.speed.measure import measure, takes_part
from benchmarks.speed.report import PEERS, Results, tables, write_docs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", default="", help="a pattern such as 'amplitude.sel 4x2'")
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--docs", type=Path, help="write the table and the chart to this folder")
    options = parser.parse_args()
    if options.docs and (options.cases or options.peers != PEERS):
        parser.error("--docs needs every case and every peer")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.speed.measure"])
    results: Results = {}
    with context.Pool(1, maxtasksperchild=1) as pool:
        for case in (each for each in CASES if re.search(options.cases, str(each))):
            results[case] = {}
            for name in CONTENDERS:
                if name in ("qphead", *options.peers) and takes_part(name, case):
                    results[case][name] = pool.apply(measure, (name, case))
                    print(case, name, results[case][name], file=sys.stderr)
    print(tables(results))
    if options.docs:
        write_docs(results, options.docs)


if __name__ == "__main__":
    main()
