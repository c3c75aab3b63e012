"""Time first calls beside a peer, each in a fresh process, and check that the answers agree.

The exit status is 1 if any do not.
"""

import argparse
import json
import statistics
import sys
import time

import numpy as np

from benchmarks import processes, reporting
from benchmarks.checking import agree
from benchmarks.first_calls.densities import DENSITIES
from benchmarks.first_calls.script import MODELS
from benchmarks.workload import OURS, Answer

ROWS = (100, 1000, 10_000, 500_000, 2_000_000)
COLUMNS = ["Work", "Rows", OURS, "Peer", "First call", "Answers"]
_ROWS_OF_A_SCRIPT = 1000


def run(module: str, *arguments: object) -> tuple[float, Answer]:
    """The seconds that a process reports, or else all that it takes, and its answer."""
    began = time.perf_counter()
    output = processes.python(["-m", f"{__package__}.{module}", *map(str, arguments)], "cpu")
    *reported, values, errors = json.loads(output.splitlines()[-1])
    return [*reported, time.perf_counter() - began][0], Answer(np.array(values), np.array(errors))


def line(module: str, name: str, rows: int, peer: str, options: argparse.Namespace) -> list[str]:
    """The two contenders take turns, so that a slow spell of the machine falls on both."""
    turns = [
        [run(module, contender, name, rows, options.seed) for contender in (OURS, peer)]
        for _ in range(options.repeats)
    ]
    ours, theirs = (statistics.median(turn[k][0] for turn in turns) for k in (0, 1))
    title = name if module == "fit" else f"A whole script, {name}"
    times = reporting.duration(ours), f"{peer}, {reporting.duration(theirs)}"
    check = "agree" if all(agree(a[1], b[1]) for a, b in turns) else "**differ**"
    found = [title, f"{rows:,}", *times, reporting.verdict(theirs / ours), check]
    print(*found, sep="; ", file=sys.stderr)
    return found


def main(arguments: list[str] | None = None) -> int:
    names = [*DENSITIES, *MODELS]
    parser = argparse.ArgumentParser("python -m benchmarks.first_calls", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--rows", nargs="+", type=lambda text: int(float(text)), default=ROWS)
    parser.add_argument("--repeats", type=int, default=3, help="processes for each median")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    lines = [
        line("fit", name, rows, "SciPy", options)
        for rows in options.rows
        for name in options.only
        if name in DENSITIES
    ]
    scripts = (name for name in options.only if name in MODELS)
    lines += [line("script", name, _ROWS_OF_A_SCRIPT, "statsmodels", options) for name in scripts]
    print(reporting.table(COLUMNS, lines))
    return int(any(each[-1] != "agree" for each in lines))


if __name__ == "__main__":
    sys.exit(main())
