"""Fit random problems with default settings, and count the answers that are silently wrong.

    python -m benchmarks.sweep [--each 12] [--seed 0] [--only NAME ...] [--peer NAME]

It fails on any silent wrong answer, or if 1% of the healthy problems report a problem.
"""

import argparse
import sys
import time
from collections import Counter

from benchmarks.sweep import broken, by_hand, healthy, latent, mixed, multimodal, rough
from benchmarks.sweep.peers import PEERS
from benchmarks.sweep.scoring import OUTCOMES, draw, judge, judge_peer


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each", type=int, default=12, help="problems from each family")
    parser.add_argument("--seed", type=int, default=0, help="the first of their seeds")
    parser.add_argument("--only", nargs="+", help="names of families")
    parser.add_argument("--peer", choices=PEERS, help="score another fitter on the same problems")
    args = parser.parse_args()
    groups = {
        "healthy": healthy.FAMILIES + multimodal.FAMILIES + by_hand.HEALTHY,
        "broken": broken.FAMILIES + rough.FAMILIES + by_hand.BROKEN,
        "mixed": [] if args.peer else mixed.FAMILIES,
        "latent": [] if args.peer else latent.FAMILIES,
    }
    totals = {group: Counter[str]() for group in groups}
    for group, families in groups.items():
        for family in families:
            if args.only and family.__name__ not in args.only:
                continue
            began, tally = time.perf_counter(), Counter[str]()
            for seed in range(args.seed, args.seed + args.each):
                case = draw(family, seed)
                outcome, why = judge_peer(args.peer, case) if args.peer else judge(case)
                tally[outcome] += 1
                if why:
                    print(f"    seed {seed}, {outcome}: {why}")
            totals[group] += tally
            print(f"{family.__name__:26}{time.perf_counter() - began:5.1f} s  {_counts(tally)}")
    for group, tally in totals.items():
        print(f"{tally.total()} {group}: {_counts(tally)}")
    judged = totals["healthy"] + totals["mixed"] + totals["latent"]
    alarms = judged["false_alarm"] + judged["flagged"]
    is_silent = any(tally["silent"] for tally in totals.values())
    return int(is_silent or alarms > 0.01 * judged.total())


def _counts(tally: Counter[str]) -> str:
    return ", ".join(f"{tally[outcome]} {outcome}" for outcome in OUTCOMES if tally[outcome])


if __name__ == "__main__":
    sys.exit(main())
