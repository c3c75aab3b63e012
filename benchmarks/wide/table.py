"""A run as one Markdown table, worst first, and as JSON."""

import json
import math
from pathlib import Path
from typing import Any

from benchmarks.records import Row
from benchmarks.reporting import best_of, duration, outcome, record, setting, table, verdict
from benchmarks.workload import OURS

NOTICEABLE, LEAD = 0.05, 2  # Where a peer takes over so many seconds, be so many times as fast.
_COLUMNS = ["Work", "Size", OURS, "Fastest peer", "Warm", "First call", "Target", "Answer"]


def markdown(machine: dict[str, Any], rows: list[Row]) -> str:
    met = sum(bool(meets_target(row)) for row in rows)
    legend = (
        f"{met} of {len(rows)} rows meet the target: {LEAD}× faster when warm where the peer takes "
        f"over {duration(NOTICEABLE)}, and no slower elsewhere. Times are warm, and each ratio is "
        "to the peer that is fastest at that call. A size is rows, or fits × rows."
    )
    lines = [_line(row) for row in sorted(rows, key=_rank)]
    return "\n\n".join([setting(machine), legend, table(_COLUMNS, lines)]) + "\n"


def write(file: Path, machine: dict[str, Any], seed: int, rows: list[Row]) -> None:
    records = {
        row.name: record(row)
        | {f"{call}_ratio": ratio(row, call) for call in ("warm", "first")}
        | {"meets_target": meets_target(row)}
        for row in rows
    }
    file.parent.mkdir(parents=True, exist_ok=True)
    run = {"machine": machine, "seed": seed, "rows": records}
    file.write_text(json.dumps(run, indent=1), "utf-8")


def ratio(row: Row, call: str) -> float | None:
    """The fastest peer's time over ours. A wrong answer claims no speed."""
    return None if row.is_our_failure else row.speedup(row.peers, call)


def meets_target(row: Row) -> bool | None:
    """None if there is no peer to go by."""
    if (warm := ratio(row, "warm")) is None:
        return False if row.is_our_failure else None
    peer = row.cells[row.fastest(row.peers, "warm")]
    return warm >= (LEAD if peer.warm > NOTICEABLE else 1)


def _rank(row: Row) -> float:
    return 0 if row.is_our_failure else ratio(row, "warm") or math.inf


def _line(row: Row) -> list[str]:
    ours, (rows, fits) = row.cells[OURS], row.size
    ratios = [ratio(row, call) for call in ("warm", "first")]
    notes = [
        f"{name} {outcome(cell)}"
        for name in row.peers
        if (cell := row.cells[name]).status not in ("ok", "unchecked")
    ]
    return [
        f"{row.title} (`{row.name.partition('/')[0]}`)",
        f"{fits:,} × {rows:,}" if fits > 1 else f"{rows:,}",
        duration(ours.warm),
        best_of(row, row.peers, "warm"),
        *(verdict(each) if each else "–" for each in ratios),
        {True: "met", False: "**missed**", None: "–"}[meets_target(row)],
        "; ".join([outcome(ours) if row.is_our_failure else ours.status, *notes]),
    ]
