"""The plain record of an estimate: numbers and text, with no code and no data."""

import math
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from scipy import special

from mle_jax.results import trees
from mle_jax.results.arrays import Bools, Floats, Ints
from mle_jax.results.intervals import Interval, wald_interval
from mle_jax.results.problems import InputError, Problem, listing

if TYPE_CHECKING:
    import pandas as pd

CovType: TypeAlias = Literal["observed", "opg", "robust", "cluster"]


@dataclass(frozen=True, eq=False)
class Maximum:
    """One of the distinct end points that `starts=` met.

    Attributes:
        loglik: The total log-likelihood there.
        values: The parameters, in the order of `names`.
        count: How many starts ended there.
    """

    loglik: float
    values: Floats
    count: int


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimate:
    """What a fit found. Flat arrays follow `names`, and all are read-only.

    Attributes:
        template: Any tree shaped like `init`; only its structure and shapes count.
        names: One name for each entry of the parameters, fixed ones included.
        values: The estimates.
        cov: Their covariance: 0 for fixed entries, NaN for those that a problem touches.
            None above 2,000 free parameters.
        floor: The lowest value that each entry's constraint allows.
        ceiling: The highest. A fixed entry has `floor == ceiling`.
        loglik: The total log-likelihood.
        n: The number of examples, which is the sum of `freq_weights` if there are any.
        n_free: The number of free parameters.
        converged: Whether the estimates are at a maximum.
        problems: Everything that makes part of the fit unreliable.
        history: The total log-likelihood after each step. Steps on a subsample or a
            minibatch are scaled up to all rows.
        cov_type: The kind of covariance.
        n_clusters: The number of clusters, or None without `clusters`.
        n_dropped: How many rows `missing="drop"` removed.
        passes: How many times the fit went over the rows, subsamples counted pro rata.
        maxima: With `starts`, the distinct maxima that were met, best first.
        notes: Facts for the summary to print that are not problems.
    """

    template: Any
    names: tuple[str, ...]
    values: Floats
    cov: Floats | None
    floor: Floats
    ceiling: Floats
    loglik: float
    n: int
    n_free: int
    converged: bool
    problems: tuple[Problem, ...]
    history: Floats
    cov_type: CovType = "observed"
    n_clusters: int | None = None
    n_dropped: int = 0
    passes: float = 0.0
    maxima: tuple[Maximum, ...] = ()
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for field in fields(self):
            if isinstance(array := getattr(self, field.name), np.ndarray):
                array.setflags(write=False)

    @property
    def params(self) -> Any:
        """The estimates, as a tree shaped like `init`."""
        return trees.unravel(self.template, self.values.copy())

    @property
    def stderr(self) -> Any:
        """The standard errors, as a tree shaped like `init`."""
        return trees.unravel(self.template, self.errors)

    @property
    def errors(self) -> Floats:
        """The standard errors, in the order of `names`."""
        if self.cov is None:
            return np.full_like(self.values, np.nan)
        return np.sqrt(np.diag(self.cov))

    @property
    def fixed(self) -> Bools:
        """Which entries were held by `mle.fixed`."""
        return self.floor == self.ceiling

    @property
    def aic(self) -> float:
        """Akaike's criterion, `2 k - 2 loglik` for k free parameters."""
        return 2 * self.n_free - 2 * self.loglik

    @property
    def bic(self) -> float:
        """Schwarz's criterion, `k log(n) - 2 loglik` for k free parameters."""
        return self.n_free * math.log(self.n) - 2 * self.loglik

    def locate(self, name: str) -> Ints:
        """Positions in `names`: one for a flat name, or an array shaped like the leaf named."""
        if name in self.names:
            return np.array(self.names.index(name))
        positions = trees.unravel(self.template, np.arange(len(self.names)))
        for path, leaf in trees.leaves_with_path(positions):
            if trees.path_name(path, "params") == name:
                return leaf
        raise InputError(f"No parameter is called {name!r}. The names are {listing(self.names)}.")

    def wald(self, level: float = 0.95) -> Interval:
        """Wald intervals that stay inside the constraints, in the order of `names`."""
        return wald_interval(self.values, self.errors, level, self.floor, self.ceiling)

    def to_frame(self, level: float = 0.95) -> "pd.DataFrame":
        """One row for each name: estimate, stderr, z, pvalue, and the Wald interval low, high.

        z and the two-sided p-value test against 0. They are NaN where the constraint rules 0
        out, since that test would mean nothing.
        """
        import pandas as pd

        low, high = self.wald(level)
        with np.errstate(all="ignore"):
            z = np.where((self.floor < 0) & (self.ceiling > 0), self.values / self.errors, np.nan)
        columns = {
            "estimate": self.values,
            "stderr": self.errors,
            "z": z,
            "pvalue": 2 * special.ndtr(-abs(z)),
            "low": low,
            "high": high,
        }
        return pd.DataFrame(columns, index=pd.Index(self.names, name="parameter"))
