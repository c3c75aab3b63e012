"""`s(x)`: a natural cubic spline, in a basis in which its roughness is a weighted sum of squares.

The first column is x itself, and the others grow rougher. On the rows of the fit, or on a sample
of many, all have a mean of 0 and a variance of 1, and are uncorrelated (Demmler and Reinsch 1975).
The roughness is the integral of the squared second derivative, in units of the range of x.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from mle_jax.data import is_number
from mle_jax.formula.evaluation.marked import Marked, as_marked
from mle_jax.lazy import sparse
from mle_jax.results import Floats, Ints, listing

DEFAULT_KNOTS, MOST_KNOTS = 10, 200
# The curves of one term may have this many coefficients together.
_MOST_COLUMNS = 1000


class Curve(NamedTuple):
    """One curve of a smooth term, which has one for each level of a factor in `by`.

    Attributes:
        level: That level, or None.
        columns: Its places among the term's columns.
        roughness: That of each column. It is 0 for a constant or a line.
    """

    level: Any
    columns: Ints
    roughness: Floats


def smooth(
    data: Any, *, k: int = DEFAULT_KNOTS, by: Any = None, _state: dict[str, Any]
) -> dict[str, Floats]:
    """The columns of a smooth term. `_state` learns its knots and levels from the first rows."""
    import pandas as pd

    if isinstance(data, Marked) or not is_number(data := pd.Series(data)):
        raise TypeError("s takes numbers. For a curve in each level of a factor, pass that as by=.")
    x = data.to_numpy(np.float64)
    if not np.isfinite(x).all():
        raise ValueError("s takes finite numbers.")
    labels = None if by is None else pd.Series(as_marked(by).data)
    if not _state:
        _state.update(_learned(x, k))
        if labels is not None:
            levels = pd.Categorical(labels).remove_unused_categories().categories
            _state["levels"] = levels.tolist() if is_factor(by) else []
        if (count := len(keys(_state))) > _MOST_COLUMNS:
            raise ValueError(
                f"Its curves have {count:,} coefficients, and may have {_MOST_COLUMNS:,}. Lower k, "
                "or merge levels."
            )
    columns = list(np.ascontiguousarray(_splines(x, _state["knots"], _state["values"]).T))
    if labels is not None and _state["levels"]:
        codes = pd.Index(_state["levels"]).get_indexer(labels)
        if (codes < 0).any():
            known = listing(map(repr, _state["levels"]))
            raise ValueError(f"by has {labels[codes < 0].tolist()[0]!r}, and the fit had {known}.")
        columns = [
            each * (codes == code) for code in range(len(_state["levels"])) for each in columns
        ]
    elif labels is not None:
        columns = [each * labels.to_numpy(np.float64) for each in (1.0, *columns)]
    return dict(zip(keys(_state), columns, strict=True))


def is_factor(by: Any) -> bool:
    """Whether the value of `by` has levels, and is not a number that multiplies the curve."""
    import pandas as pd

    return isinstance(by, Marked) or pd.Series(by).dtype.kind not in "fiu"


def curves(state: Mapping[str, Any]) -> Iterator[Curve]:
    """The curves of a term, from what it has learned."""
    roughness, levels = state["roughness"], state.get("levels")
    # A curve that multiplies a number has a constant too.
    roughness = np.append(0.0, roughness) if levels == [] else roughness
    for number, level in enumerate(levels or [None]):
        yield Curve(level, number * len(roughness) + np.arange(len(roughness)), roughness)


def keys(state: Mapping[str, Any]) -> list[str]:
    """What stands in brackets in the name of each column: its level, and its degree."""
    first, levels = int(state.get("levels") != []), state.get("levels") or [None]
    degrees = range(first, len(state["knots"]))
    return [f"{degree}" if e is None else f"{e}:{degree}" for e in levels for degree in degrees]


def _learned(x: Floats, k: Any) -> dict[str, Any]:
    """Knots at quantiles of the distinct values, and each column's values there and roughness."""
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or not 3 <= k <= MOST_KNOTS:
        raise ValueError(f"k must be a whole number from 3 to {MOST_KNOTS}; got {k!r}.")
    if len(distinct := np.unique(x)) < 3:
        raise ValueError("A curve needs at least 3 distinct values. Write the term without s.")
    knots = np.quantile(distinct, np.linspace(0, 1, min(k, len(distinct))))
    places = (knots - knots[0]) / np.ptp(knots)
    slopes_of, roughness_of = _second_derivatives(places)
    # Each of these has a roughness of 1, and they have none in common.
    rough = np.linalg.pinv(slopes_of) @ np.linalg.cholesky(roughness_of)
    values = np.column_stack([np.ones_like(places), places, rough])
    some = np.sort(x)[np.linspace(0, len(x) - 1, min(len(x), 2**14)).round().astype(int)]
    columns = _splines(np.append(some, knots) if len(some) < len(x) else x, knots, values)
    triangle = np.linalg.qr(columns / np.sqrt(len(columns))).R
    axes, sizes, _ = np.linalg.svd(triangle[2:, 2:])
    values = np.linalg.solve(triangle.T, values.T).T
    values = np.column_stack([values[:, 1], values[:, 2:] @ axes])
    values *= np.where(values[-1] < 0, -1, 1)
    return {"knots": knots, "values": values, "roughness": np.append(0.0, sizes**-2)}


def _second_derivatives(knots: Floats) -> tuple[Floats, Floats]:
    """D and B, by which a natural spline has `B @ second derivatives = D @ values` at its knots."""
    widths = np.diff(knots)
    changes = np.diff(np.diff(np.eye(len(knots)), axis=0) / widths[:, None], axis=0)
    beside = np.diag(widths[1:-1] / 6, 1)
    return changes, np.diag((widths[:-1] + widths[1:]) / 3) + beside + beside.T


def _splines(x: Floats, knots: Floats, values: Floats) -> Floats:
    """Natural splines through each column of values. Beyond the knots they are straight."""
    x, knots = ((each - knots[0]) / np.ptp(knots) for each in (x, knots))
    changes, weights = _second_derivatives(knots)
    seconds = np.pad(np.linalg.solve(weights, changes @ values), [(1, 1), (0, 0)])
    piece = (np.searchsorted(knots, x, "right") - 1).clip(0, len(knots) - 2)
    width = np.diff(knots)[piece]
    share = (x - knots[piece]) / width
    inside = share.clip(0, 1)
    # These are the cubic's tangents at the nearest point inside the piece.
    cubics = (
        t**3 - t + (3 * t**2 - 1) * (s - t) for s, t in ((1 - share, 1 - inside), (share, inside))
    )
    entries = np.column_stack([1 - share, share, *(each * width**2 / 6 for each in cubics)])
    places = piece[:, None] + [0, 1, len(knots), len(knots) + 1]
    pattern = places.ravel(), np.arange(0, entries.size + 1, 4)
    design = sparse.csr_array((entries.ravel(), *pattern), (len(x), 2 * len(knots)))
    return design @ np.vstack([values, seconds])
