"""What makes one model differ from another, and the pieces that models share."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from mle_jax import special
from mle_jax.data import SparseDesign
from mle_jax.dist import calls
from mle_jax.likelihood import Grouped
from mle_jax.parameters import Constrained
from mle_jax.results import Array, Bools, Floats

# Parameters, one row, or all rows. A row has "x" and "y", and a number for each keyword given.
Tree: TypeAlias = dict[str, Any]
Kind: TypeAlias = Literal["number", "binary", "nominal", "ordinal"]
Faults: TypeAlias = Iterable[tuple[Bools, str]]
# The log-probabilities of a response below the recorded one, equal to it, and above it. The middle
# one is None where the log-density is that probability.
Tails: TypeAlias = tuple[Floats, Any, Floats]

# A start from more rows would be no better, and slower.
_START_ROWS = 10_000


class Outcome(NamedTuple):
    """The distribution of the response, beyond its density.

    Attributes:
        support: `params ->` the support, as the efficiency module takes it.
        sample: `(key, params, row) ->` a response.
        integrand: If the density has point masses, a density on `support` that has none and gives
            the same information.
    """

    support: Callable[[Tree], Any]
    sample: Callable[[Array, Tree, Tree], Array]
    integrand: Callable[[Tree, Tree], Array] | None = None


class Family(NamedTuple):
    """A kind of regression.

    Attributes:
        base: The simplest model that it reduces to. Only models of one base can be nested.
        title: What the summary calls it.
        log_density: `(params, row) ->` the log-density of one row, or a `Grouped` of a set.
        start: `data ->` the `init` of `mle.fit`.
        link: `(params, row) ->` the prediction, on a scale where it has no bounds.
        inverse: `(link, params, data) ->` the predictions themselves, in NumPy.
        mean: `(params, row) ->` the same predictions, in JAX.
        tails: `(params, data) ->` the `Tails` of the responses. It is None if the predictions are
            the chances of levels, which give them.
        faults: `data ->` marks on the responses outside the support, each with the rule they break.
        kind: What the response holds.
        has_intercept: False if something else stands in for it, as cut points do.
        for_data: `(family, data) ->` the family to fit, if its density depends on the data's sizes.
        is_unimodal: Whether the likelihood of any data is known to have just one maximum.
        matrices: The keys in a row of the design matrices, one for each part of the formula.
        ends: `data ->` a code for each row that an infinite predictor would fit best, and NaN for
            the others. Rows that need the same direction share a code, which is 0 or more.
        mean_link: The link, if the predictor is roughly the response's mean or its logarithm.
        absorbs_consistently: Whether absorbed levels of few rows leave the rest unbiased.
        outcome: The support and a sampler. Sets and pseudo-likelihoods have none.
        unit: `params ->` a change in the predictor over which predictions are smooth.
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
    """The sum of a row's offsets. A fit passes them as one tuple, and a prediction by key."""
    return sum(row.get("offsets") or [row.get(key, 0.0) for key in OFFSETS])


def predictor(params: Tree, row: Tree) -> Array:
    """The linear predictor of a row, or of all rows."""
    return row["x"] @ params["coef"] + offset(row)


def elementwise(function: Callable[[Floats], Floats]) -> Callable[[Floats, Tree, Tree], Floats]:
    """An `inverse` that needs only the link."""
    return lambda link, params, data: function(link)


def through(
    function: Callable[[Array], Array], link: Callable[[Tree, Tree], Array]
) -> Callable[[Tree, Tree], Array]:
    """A `mean` that is a function of the link alone."""
    return lambda params, row: function(link(params, row))


def log_chance(chances: Floats) -> Floats:
    """The logarithm of probabilities, where one that underflowed is the least normal float."""
    return np.log(np.maximum(chances, np.finfo(float).tiny))


# This version is compiled, and works in float64 when it is given NumPy arrays.
log_normal_cdf = calls.elementwise(special.log_normal_cdf)


def sampled(data: Tree) -> Tree:
    """An evenly spread sample of the rows, which is enough for a start."""
    if (count := len(data["y"])) <= _START_ROWS:
        return data
    starts = np.linspace(0, count, _START_ROWS, endpoint=False)
    chosen = starts + np.random.default_rng(0).uniform(0, count / _START_ROWS, _START_ROWS)
    return {key: column[chosen.astype(int).clip(max=count - 1)] for key, column in data.items()}


def least_squares(x: Floats | SparseDesign, target: Array) -> Floats:
    """Coefficients good enough for a start. The levels of a factor in codes all start alike."""
    design, target = SparseDesign.of(x), np.broadcast_to(target, len(x))
    sample = design.dense
    # Without an intercept, the first factor has a column for every level.
    whole = [f.columns for f in design.factors if f.values is None and f.columns.min() >= 0][:1]
    sample = np.hstack([sample, np.ones((len(sample), 1))]) if whole else sample
    sizes = abs(sample).max(axis=0)
    sizes[sizes == 0] = 1
    solved, coef = np.linalg.lstsq(sample / sizes, target)[0] / sizes, np.zeros(design.width)
    coef[design.columns] = solved[: len(design.columns)]
    if whole:
        coef[whole[0]] = solved[-1]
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
