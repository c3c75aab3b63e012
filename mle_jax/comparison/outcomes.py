"""Which numbers of a row a log-density describes: those over which its density adds up to 1."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mle_jax.data import Data, Rows
from mle_jax.lazy import scipy_special
from mle_jax.likelihood import Likelihood, Term
from mle_jax.results import Floats

# In a row of more numbers than this, only those that are a column to themselves are tried.
_MOST_CANDIDATES = 32
_ROWS_TRIED = 4
# A total may miss 1 by this much, as the trapezoid rule does at a kink or the end of a support.
_TOLERANCE = 0.02
# Nodes lie at these distances from a row's own value, in standard deviations of its column.
_DISTANCES = np.geomspace(1e-7, 1e3, 400)


def outcomes(term: Term, point: Floats) -> list[tuple[int, ...]]:
    """Return, for each field, the positions of the numbers that prove to be an outcome.

    Nothing is proved of a vector that is described jointly, or where unusual constants are dropped.
    """
    density = term.density
    sizes = [int(np.prod(field.shape)) for field in density.fields]
    if sizes == [1]:
        return [(0,)]
    rows = term.data.head(term.block_rows)
    if not (len(rows) and density.program.always_ends):
        return [()] * len(sizes)

    def logs(field: int, entry: int, row: int, values: Floats) -> Floats:
        copies = rows[np.full(len(values), row)]
        columns = list(copies.columns)
        columns[field] = columns[field].astype(density.fields[field].dtype)
        columns[field].reshape(len(values), -1)[:, entry] = values
        varied = replace(copies, columns=tuple(columns), numbers=range(len(values)))
        trial = Likelihood.of(density, Data.of(varied), term.placement, term.block_rows)
        return trial.log_densities(point)

    def is_outcome(field: int, entry: int) -> bool:
        seen = _numbers(rows, field, entry)
        return any(
            _adds_up(logs(field, entry, row, values), values, widths)
            for row in np.linspace(0, len(rows) - 1, _ROWS_TRIED).astype(int).tolist()
            for values, widths in _grids(seen, seen[row], density.fields[field].dtype.kind == "f")
        )

    widest = _MOST_CANDIDATES if sum(sizes) <= _MOST_CANDIDATES else 1
    with np.errstate(all="ignore"):
        return [
            tuple(entry for entry in range(size) if size <= widest and is_outcome(field, entry))
            for field, size in enumerate(sizes)
        ]


def _numbers(rows: Rows, field: int, entry: int) -> Floats:
    return rows.columns[field].reshape(len(rows), -1)[:, entry].astype(np.float64)


def _grids(seen: Floats, value: float, takes_fractions: bool) -> Iterator[tuple[Floats, Floats]]:
    """Yield nodes that are dense near `value`, and their widths, for each possible support."""
    levels = np.unique(seen[np.isfinite(seen)])
    if len(levels) < 2 or not np.isfinite(value):
        return
    offsets = np.r_[-_DISTANCES[::-1], _DISTANCES]
    if (levels % 1 == 0).all():
        yield levels, np.ones(len(levels))
        counts = np.unique(np.round(value + levels.std() * offsets).clip(0))
        if len(levels) > 2 and len(counts) > 1:
            yield counts, np.gradient(counts)
    # Each pair maps a support to the whole line and back: any numbers, positive ones, and shares.
    scales = (np.asarray, np.asarray), (np.log, np.exp), (scipy_special.logit, scipy_special.expit)
    for forward, back in scales if takes_fractions and len(levels) > 2 else ():
        if np.isfinite(free := forward(levels)).all():
            nodes = forward(value) + free.std() * offsets
            values = back(nodes).clip(-1e150, 1e150)
            yield values, np.gradient(values)
            if back is not np.asarray:
                yield values, np.gradient(nodes)  # For a density of log x, with no Jacobian.


def _adds_up(logs: Floats, values: Floats, widths: Floats) -> bool:
    """Whether a density adds up to 1, as it is or with a normal or Poisson constant put back."""
    constants = (0.0, np.log(2 * np.pi) / 2, scipy_special.gammaln(values + 1))
    totals = (np.nansum(widths * np.exp(logs - constant)) for constant in constants)
    return any(abs(total - 1) < _TOLERANCE for total in totals)
