"""Run the core tests and the suite on JAX's default device, and write one report.

It needs no package beyond mle_jax's own, pytest and chex. Tests that need another are skipped.
The exit status is 1 if a test failed, or if mle_jax failed or gave a different answer.
"""

import argparse
import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import processes, reporting
from benchmarks.checking import check
from benchmarks.records import Row
from benchmarks.timing import Job
from benchmarks.workload import OURS, RECIPE, Size
from benchmarks.workloads import WORKLOADS

ON_CPU = f"{OURS} on the CPU"

_CORE_TESTS = "runtime likelihood solvers diagnostics inference fitting efficiency"
_OUTCOME = re.compile(r"^tests/.+ (PASSED|FAILED|ERROR|SKIPPED)\b", re.MULTILINE)
# Each process takes about 1 GB of the device's memory.
_MOST_PROCESSES = 16
# Sizes at which an accelerator has enough to do.
_LARGE = {
    "student_t": Size(100_000_000),
    "logistic": Size(10_000_000),
    "many_fits": Size(100, fits=1_000_000),
}
_ROWS = [*(f"{name}_large" for name in _LARGE), *(w for w in WORKLOADS if "_small" not in w)]


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.accelerator", description=__doc__)
    add, parts = parser.add_argument, ["tests", *_ROWS]
    add("--only", nargs="+", choices=parts, default=parts, metavar="PART", help="of %(choices)s")
    add("--quick", action="store_true", help="small sizes, to see that everything runs")
    add("--limit", type=float, default=300, metavar="SECONDS", help="for a process (%(default)s)")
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
        if ending:
            details = output.rpartition("%]\n")[2]
            lines += [f"**One of {shares} processes {ending}.**", f"```text\n{details}\n```"]
    return "\n\n".join(["## Core tests", *lines]), not any(ending for _, ending in runs)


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
        return os.fsdecode(error.stdout or b""), f"ran out of its {limit:g} s"
    return os.fsdecode(done.stdout), "failed" if done.returncode else ""


def run_rows(part: str, device: str, options: argparse.Namespace) -> Iterator[Row]:
    """Beside the plain JAX recipe, or else beside the CPU. Large data also starts on the device."""
    name = part.removesuffix("_large")
    workload, is_large = WORKLOADS[name], name != part
    size = workload.quick if options.quick else _LARGE[name] if is_large else workload.full
    job, on_cpu = Job(name, OURS, size, repeats=3, patience=1), {}
    if RECIPE not in workload.contenders:
        on_cpu[ON_CPU] = processes.run_cell(job, "cpu", options.limit)
    for is_on_device in (False, True) if is_large else (False,):
        title = workload.title.format(**size._asdict()) + ", already on the device" * is_on_device
        cells = {
            contender: processes.run_cell(
                job._replace(contender=contender, is_on_device=is_on_device), device, options.limit
            )
            for contender in (OURS, RECIPE)
            if contender in workload.contenders
        }
        print(title, *(reporting.duration(c.warm) for c in (cells | on_cpu).values()), sep=" | ")
        yield Row(part + "_on_device" * is_on_device, title, size, check(cells | on_cpu))


def main(arguments: Sequence[str] | None = None) -> int:
    options, device = parse(arguments), processes.default_device()
    machine = processes.describe_machine(device)
    report, rows, tests, passed = options.output / "accelerator.md", [], "", True
    options.output.mkdir(parents=True, exist_ok=True)
    for part in options.only:
        if part == "tests":
            # A TPU serves one process at a time.
            shares = 1 if device == "tpu" else min(machine["cores"], _MOST_PROCESSES)
            tests, passed = run_tests(device, shares, options.limit)
        else:
            rows += run_rows(part, device, options)
        # After each part, so that Ctrl-C loses little.
        report.write_text(f"{reporting.markdown(machine, rows)}\n{tests}\n", "utf-8")
    print(f"Wrote {report}")
    return int(not passed or any(row.is_our_failure for row in rows))


if __name__ == "__main__":
    sys.exit(main())
