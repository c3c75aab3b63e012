"""Whether the contenders found the same answer."""

from dataclasses import replace

import numpy as np

from benchmarks.records import Cell
from benchmarks.workload import OURS, RECIPE, Answer

MOST_SHIFT = 0.05  # Of an estimate, in standard errors. Minuit's own default allows about 0.015.
MOST_STRETCH = 0.02  # Of a standard error, as a share of it.
MONTE_CARLO_ERRORS = 5


def check(cells: dict[str, Cell]) -> dict[str, Cell]:
    """Mark each answer against the one that most agree with. A tie goes against us."""
    answers = {name: cell.answer for name, cell in cells.items() if cell.answer is not None}
    checked = dict(cells)
    for name, answer in list(answers.items()):
        if not agree(answer, answer):
            note = "its answer has a NaN, an infinity or a standard error of 0"
            checked[name] = replace(cells[name], status="mismatch", note=note)
            del answers[name]
    if len(answers) < 2:
        return checked

    def standing(name: str) -> tuple[int, bool, bool]:
        votes = sum(agree(other, answers[name]) for other in answers.values())
        return votes, name != OURS, name != RECIPE

    reference = max(answers, key=standing)
    for name, answer in answers.items():
        shift, stretch = gaps(answer, answers[reference])
        note = f"{shift:.2g} s.e. from {reference}, errors within {100 * stretch:.2g} %"
        checked[name] = replace(
            cells[name],
            status="ok" if agree(answer, answers[reference]) else "mismatch",
            note="the reference" if name == reference else note,
        )
    return checked


def agree(answer: Answer, reference: Answer) -> bool:
    noise = MONTE_CARLO_ERRORS * (2 / answer.replicates) ** 0.5 if answer.replicates else 0
    shift, stretch = gaps(answer, reference)
    return shift <= max(MOST_SHIFT, noise) and stretch <= max(MOST_STRETCH, noise)


def gaps(answer: Answer, reference: Answer) -> tuple[float, float]:
    """The largest shift of an estimate and stretch of an error, which are NaN if any is."""
    if answer.values.shape != reference.values.shape:
        return np.inf, np.inf
    with np.errstate(all="ignore"):
        shifts = (answer.values - reference.values) / reference.errors
        stretches = np.log(answer.errors / reference.errors)
    return float(np.abs(shifts).max()), float(np.expm1(np.abs(stretches).max()))
