"""Finding a start at which every row is possible, or naming the rows that never are."""

import numpy as np

from mle_jax.data import Rows
from mle_jax.likelihood import Likelihood, Term
from mle_jax.results import Bools, Floats, InputError, listing

_ROUNDS = 4
# These bound the memory and the time of one round's candidates.
_MOST_NUMBERS = 2_000_000
_MOST_CANDIDATES = 1500


def feasible(likelihood: Likelihood, start: Floats) -> Floats:
    """`start` if the likelihood is finite there, else a nearby point where it is.

    If none is found, the error describes the point that had the fewest impossible rows.
    """
    rng, point = np.random.default_rng(0), start
    tested: dict[Term, list[Rows]] = {}
    for round_ in range(_ROUNDS + 1):
        samples = {term: _some_rows(term, point) for term in likelihood.terms}
        count = sum(len(rows) for failed, _ in samples.values() for rows in failed)
        if not likelihood.processes.sum(np.array(count)):
            return point
        if round_ == _ROUNDS:
            break
        # A block's worth of rows is enough to search with, and keeps the search quick.
        tested = {t: [*tested.get(t, others), *failed] for t, (failed, others) in samples.items()}
        candidates = np.vstack([point, _candidates(point, likelihood.logarithmic, rng)])
        trials = (term.on(Rows.joined(rows)) for term, rows in tested.items())
        failures, values = np.sum([trial.shortfall(candidates) for trial in trials], axis=0)
        best = np.lexsort([values, failures])[0]
        if failures[best] < failures[0]:
            point = candidates[best]
    raise InputError(_impossible(likelihood, point))


def impossible(likelihood: Likelihood, start: Floats) -> str:
    """The message that says why `feasible` fails from this start."""
    try:
        feasible(likelihood, start)
    except InputError as error:
        return str(error)
    return "Try another start."


def infinite_rows(likelihood: Likelihood, point: Floats) -> str:
    """The rows whose log-density is +inf right beside a point, in words, or "" if none is."""
    nudge = 1e-9 * np.where(likelihood.logarithmic, 1.0, abs(point)) * np.cos(np.arange(len(point)))
    for term in likelihood.data_terms:
        blocks = (each for side in (nudge, -nudge) for each in term.per_row("rows", point + side))
        parts = [np.zeros(0, int), *(rows.positions[logs == np.inf] for rows, logs in blocks)]
        if len(numbers := np.concatenate(term.processes.gather(np.unique(np.concatenate(parts))))):
            return term.describe(numbers)
    return ""


def _some_rows(term: Term, point: Floats) -> tuple[list[Rows], list[Rows]]:
    """About a block each of the rows that fail and of those that do not."""
    failed: list[Rows] = []
    others = [term.data.head(0)]
    for rows, logs in term.per_row("rows", point):
        for kept, chosen in ((failed, ~np.isfinite(logs)), (others, np.isfinite(logs))):
            if chosen.any() and sum(map(len, kept)) < term.block_rows:
                kept.append(rows[chosen])
    return failed, others


def _candidates(point: Floats, logarithmic: Bools, rng: np.random.Generator) -> Floats:
    """Points moved by steps of every size, in one coordinate, about half of them or all."""
    size = len(point)
    count = max(24, min(_MOST_CANDIDATES, 300 + 100 * size, _MOST_NUMBERS // size))
    decades = rng.choice(np.r_[-3:3:0.25, 3:14:0.5, -12:-3], (count, 1))
    signs = rng.choice([-1.0, 1.0], (count, size))
    plain = np.where(
        rng.random((count, 1)) < 0.3,
        point * signs * 10.0 ** -abs(decades),
        point + signs * 10.0**decades * np.where(point == 0, 1.0, abs(point)),
    )
    leaps = np.where(decades > 0, np.log(10) * decades + 1, 10.0**decades)
    leaps = np.where(rng.random((count, 1)) < 0.5, leaps, rng.uniform(0, 30, signs.shape))
    alone = rng.integers(size, size=(count, 1)) == np.arange(size)
    share = rng.choice([0.0, 0.0, 0.5, 1.0], (count, 1))
    is_moved = alone | (rng.random((count, size)) < share)
    return np.where(is_moved, np.where(logarithmic, point + signs * leaps, plain), point)


def _impossible(likelihood: Likelihood, point: Floats) -> str:
    """The message that names what is not finite at `point`, and says what to check."""
    counts = {term: int(term.shortfall(point[None])[0][0]) for term in likelihood.terms}
    term = next((term for term in counts if counts[term]), likelihood.terms[0])
    total = counts[term]
    if failures := term.density.failures:
        return (
            f"At the start, and at other points tried, the function raised {failures[0]} Check the "
            "start and the rows, or give its solver more steps."
        )
    what = {"penalty": "The penalty", "count": "expected_count"}.get(term.summand.kind)
    what = (what or "The log-density") + ("" if term.name is None else f" of term {term.name!r}")
    if total == term.counts.rows == 1 and term.summand.kind == "series":
        return (
            f"{what} of the series is not finite, at the start or at other points tried. One row "
            "outside the support is enough for that. Check the rows, the step and the start."
        )
    if total == term.counts.rows and term.summand.kind != "series":
        return (
            f"{what} is not finite{' for any row' * term.summand.has_data}, at the start or at "
            "other points tried. Check the function and the start, and "
            "constrain parameters with mle.positive or "
            "mle.bounded. Convert long integers to floats before a loop multiplies them."
        )
    failed, _ = _some_rows(term, point)
    positions = np.concatenate([np.zeros(0, int), *(rows.positions for rows in failed)])
    numbers = term.processes.gather(positions)
    places = [
        term.describe(np.sort(rows)[:8]) + (f" of process {rank}" if len(numbers) > 1 else "")
        for rank, rows in enumerate(numbers)
        if len(rows)
    ]
    return (
        f"No parameters were found that make every row possible: the log-density is not finite "
        f"for {total:,} of {term.counts.rows:,}, such as {listing(places)} (counting from "
        "0). Correct or remove such rows, or use a model whose support covers them."
    )
