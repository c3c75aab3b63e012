"""Time mle_jax beside its peers, each in a fresh process, and check that the answers agree.

The exit status is 1 if mle_jax failed, ran out of time or gave a different answer.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import processes, reporting
from benchmarks.checking import check
from benchmarks.records import Row
from benchmarks.timing import Job
from benchmarks.workload import OURS
from benchmarks.workloads import WORKLOADS


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    names = list(dict.fromkeys(name for w in WORKLOADS.values() for name in w.contenders))
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add, choose = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("--quick", action="store_true", help="small sizes, to see that everything runs")
    add("--device", choices=["cpu", "gpu", "tpu"], default="cpu", help="where JAX runs")
    add("--only", nargs="+", choices=WORKLOADS, metavar="ROW", help="any of %(choices)s")
    choose("--contenders", nargs="+", choices=names, metavar="NAME", help="any of %(choices)s")
    choose("--skip-peers", action="store_true", help="run mle_jax alone, unchecked")
    add("--sorted", action="store_true", help="sort by the response, except many fits and series")
    add("--rows", type=count, metavar="N", help="rows in each data set, such as 1e7")
    add("--limit", type=count, default=600, metavar="SECONDS", help="for a cell (%(default)s)")
    add("--output", type=Path, default=Path(__file__).parent / "results", metavar="DIR")
    options = parser.parse_args(arguments)
    options.contenders = [OURS] if options.skip_peers else options.contenders or names
    options.only = [
        name
        for name in options.only or WORKLOADS
        if set(options.contenders) & set(WORKLOADS[name].contenders)
    ]
    if not options.only:
        parser.error("none of those contenders runs any of those rows")
    return options


def count(text: str) -> int:
    if not 1 <= float(text) < float("inf"):
        raise ValueError(text)
    return int(float(text))


def run_row(name: str, options: argparse.Namespace) -> Row:
    workload = WORKLOADS[name]
    size = workload.quick if options.quick else workload.full
    size = size._replace(rows=options.rows or size.rows)
    is_sorted = options.sorted and size.fits == 1 and workload.can_be_sorted
    title = workload.title.format(**size._asdict()) + (", sorted" if is_sorted else "")
    print(title, file=sys.stderr)
    cells = {}
    for contender in filter(options.contenders.__contains__, workload.contenders):
        job = Job(name, contender, size, is_sorted, patience=0.5 if options.quick else 10)
        cell = cells[contender] = processes.run_cell(job, options.device, options.limit)
        times = f"first {reporting.duration(cell.first)}, warm {reporting.duration(cell.warm)}"
        print(f"  {contender}:", times if cell.seconds else cell.status, file=sys.stderr)
    return Row(name, title, size, check(cells))


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    machine = processes.describe_machine(options.device)
    flags = [flag for flag in ("sorted", "quick") if getattr(options, flag)]
    stem = options.output / "-".join(["speed", options.device, *flags])
    rows = []
    for name in options.only:
        rows.append(run_row(name, options))
        reporting.write(stem, machine, rows)  # After each row, so that Ctrl-C loses little.
    print(reporting.markdown(machine, rows))
    print(f"Wrote {stem}.*", file=sys.stderr)
    return int(any(row.is_our_failure for row in rows))


if __name__ == "__main__":
    sys.exit(main())
