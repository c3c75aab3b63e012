"""Time everything that users call, on a small and a large input, beside the fastest peer.

The exit status is 1 if mle_jax failed, ran out of time or gave a different answer.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import processes
from benchmarks.checking import check
from benchmarks.records import Row
from benchmarks.reporting import duration, outcome
from benchmarks.timing import Job
from benchmarks.wide import forks, table
from benchmarks.wide.cases import CASES
from benchmarks.workload import OURS

REPEATS, PATIENCE, LIMIT = 5, 0.75, 120  # The last two are in seconds, for one cell.


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    names = f"The cases are {', '.join(CASES)}."
    parser = argparse.ArgumentParser("python -m benchmarks.wide", description=__doc__, epilog=names)
    add = parser.add_argument
    add("--only", nargs="+", default=[""], metavar="TEXT", help="cases with any in their name")
    add("--skip-peers", action="store_true", help="run mle_jax alone, unchecked")
    add("--seed", type=int, default=0, help="of the data (%(default)s)")
    add("--quick", action="store_true", help="one tiny size, to see that everything runs")
    add("--output", type=Path, default=Path(__file__).parent.parent / "results", metavar="DIR")
    options = parser.parse_args(arguments)
    if unknown := [text for text in options.only if not any(text in name for name in CASES)]:
        parser.error(f"no case has {unknown[0]!r} in its name. {names}")
    options.only = [name for name in CASES if any(text in name for text in options.only)]
    return options


def run_row(name: str, scale: str, options: argparse.Namespace) -> Row:
    case, cells = CASES[name], {}
    size, repeats = case.sizes[scale], 1 if options.quick else REPEATS
    for contender in [OURS] if options.skip_peers else case.contenders:
        job = Job(name, contender, size, repeats=repeats, patience=PATIENCE, seed=options.seed)
        cell = cells[contender] = forks.run_cell(job, LIMIT)
        times = f"first {duration(cell.first)}, warm {duration(cell.warm)}"
        print(name, scale, f"{contender}:", times if cell.first else outcome(cell), file=sys.stderr)
    return Row(f"{name}/{scale}", case.title, size, check(cells))


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    machine = processes.describe_machine("cpu")
    file = options.output / ("wide-quick.json" if options.quick else "wide.json")
    rows = []
    for name in options.only:
        for scale in ["quick"] if options.quick else ["small", "large"]:
            rows.append(run_row(name, scale, options))
            table.write(file, machine, options.seed, rows)  # So that Ctrl-C loses little.
    print(table.markdown(machine, rows))
    print(f"Wrote {file}", file=sys.stderr)
    return int(any(row.is_our_failure for row in rows))


if __name__ == "__main__":
    sys.exit(main())
