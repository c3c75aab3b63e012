"""Run the core tests and the suite on JAX's default device, and write one report.

It needs no package beyond mle_jax's own, pytest and chex. Tests that need another are skipped.
It ends within its time on any device, and the report says what that left out.
The exit status is 1 if a test failed, or if mle_jax failed or gave a different answer.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import processes, reporting
from benchmarks.checking import check
from benchmarks.records import Cell, Row
from benchmarks.timing import Job
from benchmarks.workload import OURS, RECIPE, Size
from benchmarks.workloads import WORKLOADS

ON_CPU = f"{OURS} on the CPU"

_CORE_TESTS = "runtime latents likelihood solvers diagnostics inference fitting efficiency"
_OUTCOME = re.compile(r"^tests/.+ (PASSED|FAILED|ERROR|SKIPPED)\b", re.MULTILINE)
_FAILURE = re.compile(r"^tests/.+ (?:FAILED|ERROR)\b", re.MULTILINE)
# Each process takes about 1 GB of the device's memory.
_MOST_PROCESSES = 16
# Sizes at which an accelerator has enough to do.
_LARGE = {
    "student_t": Size(100_000_000),
    "logistic": Size(10_000_000),
    "many_fits": Size(100, fits=1_000_000),
}
# A CPU takes those sizes divided by this.
_SMALLER_ON_CPU = 50
# The tests may take this share of the time, unless they are all that is asked for.
_SHARE_FOR_TESTS = 0.4
# In seconds: a row is not begun with less time left, and the report is left this much.
_LEAST_FOR_A_ROW, _FOR_THE_REPORT = 20, 10
_ROWS = [*(f"{name}_large" for name in _LARGE), *(w for w in WORKLOADS if "_small" not in w)]


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.accelerator", description=__doc__)
    add, parts = parser.add_argument, ["tests", *_ROWS]
    add("--only", nargs="+", choices=parts, default=parts, metavar="PART", help="of %(choices)s")
    add("--quick", action="store_true", help="small sizes, to see that everything runs")
    add("--minutes", type=float, default=10, help="for everything (%(default)s)")
    add("--limit", type=float, default=90, metavar="SECONDS", help="for a cell (%(default)s)")
    add("--output", type=Path, default=Path(__file__).parent / "results", metavar="DIR")
    return parser.parse_args(arguments)


def run_tests(device: str, shares: int, limit: float) -> tuple[str, bool]:
    """A section of the report, and whether all passed."""
    with ThreadPoolExecutor(shares) as threads:
        runs = list(threads.map(partial(_run_share, device, shares, limit), range(shares)))
    outcomes = (found for output, _ in runs for found in _OUTCOME.findall(output))
    counts = Counter(map(str.lower, outcomes))
    lines = [", ".join(f"{count:,} {outcome}" for outcome, count in counts.most_common()) + "."]
    for output, ending in runs:
        if ending == "failed":
            details = output.rpartition("%]\n")[2]
            lines += [f"**One of {shares} processes failed.**", f"```text\n{details}\n```"]
        elif ending:
            failed = "".join(f" {line}." for line in _FAILURE.findall(output))
            lines.append(
                f"One of {shares} processes {ending}, so its other tests did not run.{failed}"
            )
    has_passed = counts["passed"] > 0 and not counts["failed"] + counts["error"]
    return "\n\n".join(["## Core tests", *lines]), has_passed and all(
        e != "failed" for _, e in runs
    )


def _run_share(device: str, shares: int, limit: float, share: int) -> tuple[str, str]:
    """What pytest printed, and how it ended if not well."""
    folders = [f"tests/{name}" for name in _CORE_TESTS.split()]
    options = ["-v", "--tb=short", "-Wignore::pytest.PytestConfigWarning", "--share"]
    # JAX would otherwise give the first process most of the device's memory.
    environment = processes.environment(device) | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    try:
        done = subprocess.run(
            [sys.executable, "-u", "-m", "pytest", *folders, *options, f"{share}/{shares}"],
            cwd=Path(__file__).parent.parent,
            env=environment,
            timeout=limit,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except subprocess.TimeoutExpired as error:
        return os.fsdecode(error.stdout or b""), f"ran out of its {limit:.0f} s"
    return os.fsdecode(done.stdout), "failed" if done.returncode else ""


def run_rows(part: str, device: str, options: argparse.Namespace, deadline: float) -> Iterator[Row]:
    """Beside the plain JAX recipe, or else beside the CPU. Large data also starts on the device."""
    name = part.removesuffix("_large")
    workload, is_large = WORKLOADS[name], name != part
    size = workload.quick if options.quick else _large(name, device) if is_large else workload.full

    def run(job: Job, device: str) -> Cell:
        if (left := deadline - time.monotonic()) < options.limit:
            cell = processes.run_cell(job, device, left) if left > 0 else Cell("timed out")
            return Cell("skipped", "no time was left") if cell.status == "timed out" else cell
        return processes.run_cell(job, device, options.limit)

    job, on_cpu = Job(name, OURS, size, repeats=3, patience=1), {}
    if RECIPE not in workload.contenders and device != "cpu":
        on_cpu[ON_CPU] = run(job, "cpu")
    for is_on_device in (False, True) if is_large and device != "cpu" else (False,):
        title = workload.title.format(**size._asdict()) + ", already on the device" * is_on_device
        cells = {
            contender: run(job._replace(contender=contender, is_on_device=is_on_device), device)
            for contender in (OURS, RECIPE)
            if contender in workload.contenders
        }
        print(title, *(reporting.duration(c.warm) for c in (cells | on_cpu).values()), sep=" | ")
        yield Row(part + "_on_device" * is_on_device, title, size, check(cells | on_cpu))


def _large(name: str, device: str) -> Size:
    """A size at which this kind of device has enough to do, and soon finishes."""
    (rows, fits), divisor = _LARGE[name], _SMALLER_ON_CPU if device == "cpu" else 1
    return Size(rows // divisor) if fits == 1 else Size(rows, fits // divisor)


def main(arguments: Sequence[str] | None = None) -> int:
    began, options = time.monotonic(), parse(arguments)
    deadline, device = began + 60 * options.minutes - _FOR_THE_REPORT, processes.default_device()
    machine = processes.describe_machine(device)
    report, rows, tests, passed = options.output / "accelerator.md", [], "", True
    options.output.mkdir(parents=True, exist_ok=True)
    waiting = list(options.only)

    def write() -> None:
        left_out = f"Not run, for lack of time: {', '.join(waiting)}. Name them after `--only`."
        parts = reporting.markdown(machine, rows), tests, left_out * bool(waiting)
        report.write_text("\n".join(f"{part}\n" for part in parts if part), "utf-8")

    # The report is written before each part too, so that a crash or Ctrl-C loses only that part.
    write()
    while waiting and (left := deadline - time.monotonic()) > _LEAST_FOR_A_ROW:
        if waiting[0] == "tests":
            # A TPU serves one process at a time.
            shares = 1 if device == "tpu" else min(machine["cores"], _MOST_PROCESSES)
            tests, passed = run_tests(
                device, shares, left * (_SHARE_FOR_TESTS if waiting[1:] else 1)
            )
        else:
            rows += run_rows(waiting[0], device, options, deadline)
        del waiting[0]
        write()
    print(f"Wrote {report}")
    failures = (row.is_our_failure and row.cells[OURS].status != "skipped" for row in rows)
    return int(not passed or any(failures))


if __name__ == "__main__":
    sys.exit(main())
