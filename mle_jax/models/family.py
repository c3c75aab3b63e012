"""What makes one model differ from another, and the pieces that models share."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from mle_jax import dist
from mle_jax.results import Array, Bools, Floats

# Parameters, one row, or all rows. A row has "x" and "y", and a number for each keyword given.
Tree: TypeAlias = dict[str, Any]
Kind: TypeAlias = Literal["number", "binary", "nominal", "ordinal"]
Faults: TypeAlias = Iterable[tuple[Bools, str]]

_START_ROWS = 10_000


class Family(NamedTuple):
    """A kind of regression.

    Attributes:
        base: The simplest model that it reduces to. Only models of one base can be nested.
        title: What the summary calls it.
        log_density: `(params, row) -> number`.
        start: From the data, the `init` of `mle.fit`.
        link: `(params, row) ->` the prediction, on a scale where it has no bounds.
        inverse: `(link, params, data) ->` the predictions themselves, in NumPy.
        faults: From the data, which responses lie outside the support, and why.
        kind: What the response holds.
        matrices: The keys in a row of the design matrices, one for each part of the formula.
    """

    base: str
    title: str
    log_density: Callable[[Tree, Tree], Array]
    start: Callable[[Tree], Tree]
    link: Callable[[Tree, Tree], Array]
    inverse: Callable[[Floats, Tree, Tree], Floats]
    faults: Callable[[Tree], Faults] = lambda data: ()
    kind: Kind = "number"
    matrices: tuple[str, ...] = ("x",)


OFFSETS = ("offset", "log_exposure")


def offset(row: Tree) -> Array:
    return sum(row.get("offsets") or [row.get(key, 0.0) for key in OFFSETS])


def predictor(params: Tree, row: Tree) -> Array:
    return row["x"] @ params["coef"] + offset(row)


def elementwise(function: Callable[[Floats], Floats]) -> Callable[[Floats, Tree, Tree], Floats]:
    """An `inverse` that needs only the link."""
    return lambda link, params, data: function(link)


def log_normal_cdf(z: Array) -> Array:
    """log Φ(z). Far in the tail, `log_ndtr` has a wrong second derivative, and this does not."""
    return dist.lognormal.logcdf(1.0, -z, 1.0)


def least_squares(x: Floats, target: Array) -> Floats:
    """Coefficients good enough for a start, from a sample of the rows."""
    chosen = np.random.default_rng(0).choice(len(x), min(len(x), _START_ROWS), replace=False)
    sample = x[chosen]
    sizes = abs(sample).max(axis=0)
    sizes[sizes == 0] = 1
    return np.linalg.lstsq(sample / sizes, np.broadcast_to(target, len(x))[chosen])[0] / sizes
