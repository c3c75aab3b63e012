"""A logistic regression on a Parquet table larger than the memory that the fit may use.

    python -m benchmarks.scale [--rows 100000000] [--folder DIR]

It fits a tenth of the table and then all of it, each in a fresh process, and fails if the whole
takes over 6 passes, 1.5 GB, or 11 times as long. The table needs about 33 bytes of disk a row.
"""

import argparse
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

import mle_jax as mle

TRUTH = {"a": 0.5, "b": -0.3, "c": 0.1, "d": 0.0}
FILES = 100


class Run(NamedTuple):
    rows: int
    seconds: float
    passes: float
    gigabytes: float
    worst_z: float


def log_density(params: Any, row: Any) -> Any:
    logit = sum(params[name] * row[name] for name in TRUTH)
    return row["y"] * logit - jax.nn.softplus(logit)


def write(path: Path, rows: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    columns = {name: rng.normal(size=rows) for name in TRUTH}
    y = rng.random(rows) < expit(sum(TRUTH[name] * columns[name] for name in TRUTH))
    pq.write_table(pa.table(columns | {"y": y}), path, compression="none", use_dictionary=False)


def run(paths: list[Path]) -> Run:
    began = time.perf_counter()
    fit = mle.fit(log_density, mle.stream(paths), dict.fromkeys(TRUTH, 0.0))
    seconds = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e6
    )
    worst = abs((fit.values - list(TRUTH.values())) / fit.errors).max()
    # The pass that checks the rows evaluates nothing, so `passes` leaves it out.
    return Run(fit.n, seconds, fit.passes + 1, peak, worst)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10**8)
    parser.add_argument("--folder", help="where to put the table for the time of the run")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        paths = [Path(folder, f"{number}.parquet") for number in range(FILES)]
        for number, path in enumerate(paths):
            write(path, args.rows // FILES, number)
        print(f"{sum(path.stat().st_size for path in paths) / 1e9:.2f} GB on disk")
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as processes:
            tenth, whole = processes.map(run, [paths[: FILES // 10], paths])
    for found in (tenth, whole):
        print(
            f"{found.rows:>13,} rows: {found.seconds:5.1f} s, {found.passes:.1f} passes, peak "
            f"{found.gigabytes:.2f} GB, within {found.worst_z:.1f} standard errors of the truth"
        )
    is_lean = whole.passes <= 6 and whole.gigabytes < 1.5 and whole.seconds <= 11 * tenth.seconds
    return int(not (is_lean and whole.worst_z < 4.5))


if __name__ == "__main__":
    sys.exit(main())
