"""Print how often each 95% interval misses the truth, and each 5% test rejects a true null.

    python -m benchmarks.calibration [--seed 0] [--replicates N] [--only TEXT ...] [--jobs 1]

One table has each method under the conditions that it is for, with names like "methods/wald". The
other crosses each kind of error with hard designs, with names like "grid/cluster/few_treated/30".
It fails if any rate is outside the bounds that its table states.
"""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks.calibration import grid, methods

TABLES = {"methods": methods, "grid": grid}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--replicates", type=int, help="2,000 for methods, and 1,000 in the grid")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of names, such as grid/")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    args = parser.parse_args()
    verdicts = {}
    # JAX has threads of its own, so a forked process could deadlock.
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        for title, table in TABLES.items():
            names = [n for n in table.NAMES if any(part in f"{title}/{n}" for part in args.only)]
            if not names:
                continue
            replicates = args.replicates or table.REPLICATES
            print(f"{table.legend(replicates)}\n\n| {' | '.join(table.COLUMNS)} |")
            print("|---" * len(table.COLUMNS) + "|")
            judged = partial(table.judged, replicates=replicates, seed=args.seed)
            rows = pool.map(judged, names) if args.jobs > 1 else map(judged, names)
            for name, (entries, holds) in zip(names, rows, strict=True):
                print(f"| {' | '.join(entries)} |", flush=True)
                verdicts[f"{title}/{name}"] = holds
            print()
    if not verdicts:
        parser.error(f"No name contains {' or '.join(args.only)}.")
    failed = [name for name, holds in verdicts.items() if not holds]
    print(f"{len(failed)} of {len(verdicts)} rows fail with seed {args.seed}.", *failed, sep="\n")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
