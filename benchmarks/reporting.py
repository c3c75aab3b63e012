"""A run as JSON, Markdown and a plot."""

import json
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.records import Cell, Row
from benchmarks.workload import FLOOR, OURS, RECIPE

_CALLS = {"warm": "Warm", "first": "First call"}
_COLOURS = {OURS: "#0072b2", RECIPE: "#e69f00", FLOOR: "#cccccc"}


def write(stem: Path, machine: dict[str, Any], rows: list[Row]) -> None:
    """Write `stem` with the endings .json, .md and, if there is matplotlib, .png."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    run = {"machine": machine, "rows": {row.name: record(row) for row in rows}}
    stem.with_suffix(".json").write_text(json.dumps(run, indent=1), "utf-8")
    stem.with_suffix(".md").write_text(markdown(machine, rows), "utf-8")
    if find_spec("matplotlib"):
        _plot(stem.with_suffix(".png"), rows)


def markdown(machine: dict[str, Any], rows: list[Row]) -> str:
    ours = [row for row in rows if OURS in row.cells]
    parts = [setting(machine)]
    for call, heading in _CALLS.items():
        columns = ["Work", OURS, "Against the fastest peer", "Against plain JAX"]
        parts += [f"## {heading}", table(columns, [_summary(row, call) for row in ours])]
    columns = ["Contender", "First call", "Warm", "Peak memory above the data", "Passes", "Answer"]
    for row in rows:
        details = [_details(name, cell) for name, cell in row.cells.items()]
        parts += [f"## {row.title}", table(columns, details)]
    return "\n\n".join(parts) + "\n"


def setting(machine: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return f"{machine['cpu']}, {machine['cores']} cores, JAX on {machine['device']}. {versions}."


def versus(row: Row, rivals: Sequence[str], call: str) -> str:
    """Our time beside the best of `rivals`. A rival's mismatch is marked and does not excuse us."""
    ratio = row.speedup(rivals, call)
    return "–" if ratio is None else f"{verdict(ratio)} ({best_of(row, rivals, call)})"


def verdict(ratio: float) -> str:
    return f"{_figure(ratio)}× faster" if ratio >= 1 else f"**{_figure(1 / ratio)}× slower**"


def best_of(row: Row, rivals: Sequence[str], call: str) -> str:
    """The name and time of the fastest of `rivals`."""
    if not (best := row.fastest(rivals, call)):
        return "–"
    flag = ", mismatch" if row.cells[best].status == "mismatch" else ""
    return f"{best}, {duration(getattr(row.cells[best], call))}{flag}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    return f"{_figure(seconds)} s" if seconds >= 0.1 else f"{_figure(1000 * seconds)} ms"


def outcome(cell: Cell) -> str:
    status = f"**{cell.status}**" if cell.status in ("mismatch", "failed") else cell.status
    return f"{status}: {cell.note}" if cell.note else status


def table(columns: list[str], lines: list[list[str]]) -> str:
    return "\n".join(
        "| " + " | ".join(text.replace("|", r"\|") for text in line) + " |"
        for line in [columns, ["---"] * len(columns), *lines]
    )


def record(row: Row) -> dict[str, Any]:
    keys = ("status", "note", "first", "warm", "seconds", "peak_bytes", "passes")
    cells = {name: {key: getattr(cell, key) for key in keys} for name, cell in row.cells.items()}
    return {"title": row.title, **row.size._asdict(), "cells": cells}


def _figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 99.5 else f"{number:.3g}"


def _summary(row: Row, call: str) -> list[str]:
    if row.is_our_failure:
        return [row.title, f"**{row.cells[OURS].status}**", "–", "–"]
    time = duration(getattr(row.cells[OURS], call))
    return [row.title, time, versus(row, row.peers, call), versus(row, [RECIPE], call)]


def _details(name: str, cell: Cell) -> list[str]:
    memory = "–" if cell.peak_bytes is None else f"{cell.peak_bytes / 1e6:,.0f} MB"
    passes = "–" if cell.passes is None else _figure(cell.passes)
    answer = "–" if name == FLOOR and cell.seconds else outcome(cell)
    return [name, duration(cell.first), duration(cell.warm), memory, passes, answer]


def _plot(file: Path, rows: list[Row]) -> None:
    """A dot for each time on one log axis, since the length of a bar would mean nothing there."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    heights = [len(row.cells) + 0.5 for row in rows]
    figure = Figure((8, 1 + 0.2 * sum(heights) + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots(len(rows), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for ax, row in zip(axes, rows, strict=True):
        labels = []
        for place, (name, cell) in enumerate(row.cells.items()):
            labels.append(name if cell.status in ("ok", "unchecked") else f"{name} ({cell.status})")
            colour = _COLOURS.get(name, "#555555")
            ax.plot([cell.first, cell.warm], [place] * 2, "o-", color=colour, mfc="white")
            ax.plot([cell.warm], [place], "o", color=colour)
        ax.set_yticks(range(len(labels)), labels)
        ax.set(xscale="log", ylim=(len(labels) - 0.25, -0.75))
        ax.set_title(row.title, loc="left", fontsize=10)
        ax.grid(axis="x", alpha=0.3)
    if not any(cell.seconds for row in rows for cell in row.cells.values()):
        axes[-1].set_xlim(0.1, 10)
    axes[-1].set_xlabel("Seconds (further left is faster)")
    dots = [Line2D([], [], ls="", marker="o", color="k", mfc=fill) for fill in ("k", "white")]
    figure.legend(dots, _CALLS.values(), loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(file, dpi=130)
