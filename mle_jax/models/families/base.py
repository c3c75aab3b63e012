"""What makes one model differ from another, and the pieces that models share."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from mle_jax import tracing
from mle_jax.data import SparseDesign
from mle_jax.dist import calls
from mle_jax.likelihood import Grouped
from mle_jax.parameters import Constrained
from mle_jax.results import Array, Bools, Floats

# Parameters, one row, or all rows. A row has "x" and "y", and a number for each keyword given.
Tree: TypeAlias = dict[str, Any]
Kind: TypeAlias = Literal["number", "binary", "nominal", "ordinal"]
Faults: TypeAlias = Iterable[tuple[Bools, str]]
# Logs of the chances of a response below the recorded one, like it, and above it. None stands for
# the density, where that is a probability.
Tails: TypeAlias = tuple[Floats, Any, Floats]

_START_ROWS = 10_000


class Outcome(NamedTuple):
    """The distribution of the response, beyond its density.

    Attributes:
        support: From the parameters, that of the efficiency module.
        sample: `(key, params, row) ->` a response.
        integrand: If the density has point masses, one on `support` with the same information.
    """

    support: Callable[[Tree], Any]
    sample: Callable[[Array, Tree, Tree], Array]
    integrand: Callable[[Tree, Tree], Array] | None = None


class Family(NamedTuple):
    """A kind of regression.

    Attributes:
        base: The simplest model that it reduces to. Only models of one base can be nested.
        title: What the summary calls it.
        log_density: As in `mle.fit`.
        start: From the data, the `init` of `mle.fit`.
        link: `(params, row) ->` the prediction, on a scale where it has no bounds.
        inverse: `(link, params, data) ->` the predictions themselves, in NumPy.
        mean: `(params, row) ->` the same predictions, in JAX.
        tails: `(params, data) ->` their `Tails`. None if the predictions are the chances of levels.
        faults: From the data, which responses lie outside the support, and why.
        kind: What the response holds.
        has_intercept: False if something else stands in for it, as cut points do.
        for_data: From it and the data, the family to fit, if its density depends on their sizes.
        is_unimodal: Whether the likelihood of any data is known to have just one maximum.
        matrices: The keys in a row of the design matrices, one for each part of the formula.
        ends: From the data, a number from 0 for each row that is fitted best by an infinite
            predictor, the same for rows that agree in its direction, and NaN for the others.
        mean_link: What the predictor is of the response's mean, about, if it is that simple.
        absorbs_consistently: Whether absorbed levels of few rows leave the rest unbiased.
        outcome: None if rows are not independent.
        unit: From the parameters, a change in the predictor over which predictions are smooth.
        name: Its key in `FAMILIES`.
    """

    base: str
    title: str
    log_density: Any
    start: Callable[[Tree], Tree]
    link: Callable[[Tree, Tree], Array]
    inverse: Callable[[Floats, Tree, Tree], Floats]
    mean: Callable[[Tree, Tree], Array]
    tails: Callable[[Tree, Tree], Tails] | None
    faults: Callable[[Tree], Faults] = lambda data: ()
    kind: Kind = "number"
    matrices: tuple[str, ...] = ("x",)
    has_intercept: bool = True
    for_data: Callable[["Family", Tree], "Family"] | None = None
    is_unimodal: bool = True
    ends: Callable[[Tree], Floats] | None = None
    mean_link: Literal["identity", "log"] | None = None
    absorbs_consistently: bool = False
    outcome: Outcome | None = None
    unit: Callable[[Tree], float] = lambda params: 1.0
    name: str = ""

    @property
    def set_keys(self) -> tuple[str, ...]:
        """The keys in a row that label its set, if an example is a whole set of rows."""
        return self.log_density.by if isinstance(self.log_density, Grouped) else ()


COEFFICIENTS = {"x": "coef", "z": "zero"}
CENSORING = ("event", "entry", "upper")
OFFSETS = ("offset", "log_exposure", "effects")


def offset(row: Tree) -> Array:
    return sum(row.get("offsets") or [row.get(key, 0.0) for key in OFFSETS])


def predictor(params: Tree, row: Tree) -> Array:
    return row["x"] @ params["coef"] + offset(row)


def elementwise(function: Callable[[Floats], Floats]) -> Callable[[Floats, Tree, Tree], Floats]:
    """An `inverse` that needs only the link."""
    return lambda link, params, data: function(link)


def through(function: Callable[[Array], Array], link: Any) -> Callable[[Tree, Tree], Array]:
    """A `mean` that is a function of the link alone."""
    return lambda params, row: function(link(params, row))


def log_chance(chances: Floats) -> Floats:
    """One that underflows is taken as the least that a float holds."""
    return np.log(np.maximum(chances, np.finfo(float).tiny))


# Compiled, and in float64 when it is given NumPy arrays.
log_normal_cdf = calls.elementwise(tracing.log_normal_cdf)


def sampled(data: Tree) -> Tree:
    """Enough rows for a start."""
    if (count := len(data["y"])) <= _START_ROWS:
        return data
    starts = np.linspace(0, count, _START_ROWS, endpoint=False)
    chosen = starts + np.random.default_rng(0).uniform(0, count / _START_ROWS, _START_ROWS)
    return {key: column[chosen.astype(int).clip(max=count - 1)] for key, column in data.items()}


def least_squares(x: Floats | SparseDesign, target: Array) -> Floats:
    """Coefficients good enough for a start. Levels start alike."""
    design, target = SparseDesign.of(x), np.broadcast_to(target, len(x))
    sample = design.dense
    # Without an intercept, the first factor has a column for every level.
    whole = [f.columns for f in design.factors if f.values is None and f.columns.min() >= 0][:1]
    sample = np.hstack([sample, np.ones((len(sample), 1))]) if whole else sample
    sizes = abs(sample).max(axis=0)
    sizes[sizes == 0] = 1
    found, coef = np.linalg.lstsq(sample / sizes, target)[0] / sizes, np.zeros(design.width)
    coef[design.columns] = found[: len(design.columns)]
    if whole:
        coef[whole[0]] = found[-1]
    return coef


def fitted_line(data: Tree, target: Floats) -> tuple[Floats, float]:
    """Least-squares coefficients, and the size of the residuals."""
    target = target - offset(data)
    coef = least_squares(data["x"], target)
    return coef, float(np.sqrt(np.mean((target - data["x"] @ coef) ** 2))) or 1.0


def constrains(init: Any, *leaves: str) -> bool:
    """Whether the user's `init` puts a constraint on any of these."""
    given = init if isinstance(init, Mapping) else {}
    return any(isinstance(given.get(name), Constrained) for name in leaves)
