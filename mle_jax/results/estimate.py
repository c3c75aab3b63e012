"""The plain record of an estimate: numbers and text, with no code and no data."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from mle_jax.results import trees
from mle_jax.results.arrays import Bools, Floats, Ints
from mle_jax.results.comparable import Edge, Signature, Sketch
from mle_jax.results.covariance import Covariance, factor_of, picks, propagated
from mle_jax.results.formula_terms import FormulaTerm, RatioKind, Smooth, find
from mle_jax.results.intervals import Interval, wald_interval
from mle_jax.results.latent import LatentLeaf
from mle_jax.results.problems import InputError, Problem, listing
from mle_jax.results.random import Integration, RandomEffects
from mle_jax.results.small_sample import SmallSample, sd_intervals

if TYPE_CHECKING:
    import pandas as pd

CovType: TypeAlias = Literal["observed", "opg", "robust", "cluster", "hac"]
ConstraintKind: TypeAlias = Literal["simplex", "ordered", "positive_definite"]


class JointLeaf(NamedTuple):
    """A leaf of the parameters whose constraint ties its entries together."""

    name: str
    kind: ConstraintKind


@dataclass(frozen=True, eq=False)
class Maximum:
    """One of the distinct end points that the scan or `starts=` met.

    Attributes:
        loglik: The total log-likelihood there, less any penalty.
        values: The parameters there, in the order of `names`.
        count: How many starts ended there.
    """

    loglik: float
    values: Floats
    count: int


class Validation(NamedTuple):
    """The history of a fit on held-out data.

    Attributes:
        steps: How many steps had been taken at each check.
        cross_entropy: The mean negative log-density there, in nats.
    """

    steps: Ints
    cross_entropy: Floats

    @property
    def best(self) -> int:
        """The position of the check whose point the fit reports."""
        return int(np.argmin(self.cross_entropy))


@dataclass(frozen=True, eq=False)
class TermTotal:
    """One term's part of a joint fit. The attributes are as in `Estimate`."""

    name: str
    n: int
    loglik: float
    n_dropped: int = 0
    signature: Signature | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimate:
    """What a fit found. Flat arrays follow `names`, and all are read-only.

    Attributes:
        template: Any tree shaped like `init`; only its structure and shapes count.
        names: One name for each entry of the parameters, fixed ones included.
        values: The estimates.
        cov: Their covariance: 0 for fixed entries, NaN for those that a problem touches.
            It is None above 2,000 free parameters.
        variances: The diagonal of `cov`, where that is None because of many levels.
        floor: The lowest value that each entry's constraint allows.
        ceiling: The highest such value. A fixed entry has `floor == ceiling`.
        loglik: The total log-likelihood, without any penalty.
        n: The number of examples, which is the sum of `freq_weights` if there are any.
        n_free: The number of free parameters, with any absorbed levels.
        converged: Whether the estimates are at a maximum.
        problems: Everything that makes part of the fit unreliable.
        history: The total log-likelihood, less any penalty, after each step. Steps on a
            subsample or a minibatch are scaled up to all rows.
        validation: The history on held-out data, if the fit had any.
        cov_type: The kind of covariance.
        n_clusters: The number of clusters, if any. Two-way clusters report the smaller number.
        n_dropped: How many rows `missing="drop"` removed.
        passes: How many times the fit went over the rows, subsamples counted pro rata.
        maxima: The distinct maxima, best first, if the fit met several or had `starts`.
        notes: Facts for the summary to print that are not problems.
        terms: For a joint fit, the size and log-likelihood of each term.
        expected_count: An extended fit's expected count at the estimates, summed over the terms.
        penalty: A penalized fit's penalty at the estimates.
        n_effective: For a penalized fit, the effective number of parameters.
        has_sampling_weights: Whether the fit had sampling weights, signed or not. It is None for
            a fit that was stored in format 1.
        is_quasi: Whether `loglik` is a pseudo-likelihood, of amounts or shares in a formula.
        df_resid: The conventional degrees of freedom of t and F, in a linear model or a survey.
        bias_factors: In a linear model, what intervals multiply each estimate and error by: 1,
            except that `sigma` becomes the residual standard error.
        constraints: The leaves that `floor` and `ceiling` do not describe in full.
        family: For a formula, the simplest model that this one reduces to, such as "poisson".
        formula_terms: For a formula, the coefficients of each term.
        smooths: For a formula, the curves of its terms `s(...)`.
        ratio_kinds: For a formula, the leaves whose coefficients are logs of ratios.
        changed_links: The links of later formulas, as "sigma: softplus", if not the family's own.
        has_intercept: False if cut points, sets or absorbed levels stand in for a formula's.
        absorbed: For a formula, the names of the factors that it absorbed.
        random: The random effects of each grouping factor.
        latent: The latent leaves. `template` has None in their places.
        integration: How the random effects or latent leaves were integrated out.
        small_sample: The adjusted covariance and the degrees of freedom that intervals and tests
            use, if the fit has a sandwich or random effects.
    """

    template: Any
    names: tuple[str, ...]
    values: Floats
    cov: Floats | None
    variances: Floats | None = None
    floor: Floats
    ceiling: Floats
    loglik: float
    n: int
    n_free: int
    converged: bool
    problems: tuple[Problem, ...]
    history: Floats
    validation: Validation | None = None
    cov_type: CovType = "observed"
    n_clusters: int | None = None
    n_dropped: int = 0
    passes: float = 0.0
    maxima: tuple[Maximum, ...] = ()
    notes: tuple[str, ...] = ()
    terms: tuple[TermTotal, ...] = ()
    expected_count: float | None = None
    penalty: float | None = None
    n_effective: float | None = None
    has_sampling_weights: bool | None = None
    is_quasi: bool = False
    df_resid: int | None = None
    bias_factors: Floats | None = None
    constraints: tuple[JointLeaf, ...] = ()
    family: str | None = None
    formula_terms: tuple[FormulaTerm, ...] = ()
    smooths: tuple[Smooth, ...] = ()
    ratio_kinds: tuple[RatioKind, ...] = ()
    has_intercept: bool = True
    changed_links: tuple[str, ...] = ()
    absorbed: tuple[str, ...] = ()
    random: tuple[RandomEffects, ...] = ()
    latent: tuple[LatentLeaf, ...] = ()
    integration: Integration | None = None
    small_sample: SmallSample | None = None
    # Storing a fit fills in the rest, which stand in for its formula and its data.
    _recipe: Any = None  # the JSON values that a formula predicts from
    _signature: Signature | None = None
    _sketches: tuple[Sketch, ...] = ()
    _edges: tuple[Edge, ...] | None = None

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.setflags(write=False)

    @property
    def params(self) -> Any:
        """The estimates, as a tree shaped like `init`. A latent leaf has its modes."""
        modes = {leaf.name: leaf.modes.copy()[()] for leaf in self.latent}
        return trees.filled(trees.unravel(self.template, self.values.copy()), "params", modes)

    @property
    def stderr(self) -> Any:
        """The standard errors, as a tree like `init`. A latent leaf has its conditional ones."""
        sds = {leaf.name: leaf.sds.copy()[()] for leaf in self.latent}
        return trees.filled(trees.unravel(self.template, self.errors), "params", sds)

    @property
    def errors(self) -> Floats:
        """The standard errors, in the order of `names`."""
        if not self.has_errors:
            return np.full_like(self.values, np.nan)
        return np.sqrt(self.variances if self.cov is None else np.diag(self.cov))  # type: ignore[arg-type]

    @property
    def has_errors(self) -> bool:
        """Whether there are standard errors, which a very large fit lacks."""
        return self.cov is not None or self.variances is not None

    @property
    def fixed(self) -> Bools:
        """Which entries were held by `mle.fixed`."""
        return self.floor == self.ceiling

    @property
    def _centres(self) -> Floats:
        """The values that intervals are built around."""
        return self.values * self._corrections

    @property
    def _corrections(self) -> Floats:
        """The `bias_factors`, or ones if there are none."""
        return np.ones_like(self.values) if self.bias_factors is None else self.bias_factors

    @property
    def is_robust(self) -> bool:
        """Whether the errors are a sandwich, which does not trust the likelihood's curvature."""
        return self.cov_type in ("robust", "cluster", "hac")

    @property
    def is_trained(self) -> bool:
        """Whether it is an optimizer's own result, which has neither errors nor problems."""
        return not (self.converged or self.problems or (self.errors > 0).any())

    @property
    def k(self) -> float:
        """The number of parameters that AIC and BIC count: `n_effective`, or else `n_free`."""
        return self.n_free if self.n_effective is None else self.n_effective

    @property
    def aic(self) -> float:
        """Akaike's criterion, `2 k - 2 loglik`.

        It is NaN under sampling weights and for a pseudo-likelihood, where `loglik` is not the log
        of a density.
        """
        is_pseudo = self.has_sampling_weights or self.is_quasi
        return math.nan if is_pseudo else 2 * self.k - 2 * self.loglik

    @property
    def bic(self) -> float:
        """Schwarz's criterion, `k log(n) - 2 loglik`.

        It is NaN wherever `aic` is, and for one example, where it would have no penalty.
        """
        return self.aic + self.k * (math.log(self.n) - 2) if self.n > 1 else math.nan

    def locate(self, name: str) -> Ints:
        """Find a parameter's positions in `names`, `values` and the other flat arrays.

        Args:
            name: A flat name such as "coef[1]", or a whole leaf's. In a formula, "age" stands for
                "coef[age]", and the name of a term for all of its entries.

        Returns:
            An array of positions, shaped like what is named. For a flat name it has no axes.

        Examples:
            >>> frame = {"treated": [0, 0, 1, 1], "visits": [1, 3, 5, 7]}
            >>> fit = mle.models.poisson("visits ~ treated", frame)
            >>> fit.locate("treated"), fit.locate("coef")
            (array(1), array([0, 1]))
        """
        if name in self.names:
            return np.array(self.names.index(name))
        positions = trees.unravel(self.template, np.arange(len(self.names), dtype=float))
        for path, leaf in trees.leaves_with_path(positions):
            if trees.path_name(path, "params") == name:
                return leaf.astype(int)
        if (of_term := find(self.formula_terms, self.names, str(name))) is not None:
            return of_term
        raise InputError(f"No parameter is called {name!r}. The names are {listing(self.names)}.")

    def _random_effects(self, name: Hashable) -> RandomEffects:
        """The random effects of one grouping factor."""
        named = {each.name: each for each in self.random}
        named |= {leaf.name: leaf.as_effects() for leaf in self.latent}
        if (key := ":".join(map(str, name if isinstance(name, tuple) else [name]))) not in named:
            names = listing(map(repr, [*named, *self.absorbed])) or "none"
            raise InputError(
                f"{name!r} is not among the latent leaves, or the absorbed or random factors: "
                f"{names}."
            )
        return named[key]

    @property
    def _cov_factor(self) -> Floats:
        """A matrix whose outer product is `cov`."""
        if self.cov is None:
            raise InputError(
                "A fit of more than 2,000 free parameters has no covariance. Errors on request "
                'need cov_type="observed", and the fit as mle.fit returned it, with its data.'
            )
        return factor_of(self.cov)

    def _covariance(self, gradients: Any, of_entries: Floats | None = None) -> Covariance:
        """The covariance of some quantities, from a row of gradients in the entries for each.

        A caller that asks for many blocks of quantities passes `_cov_factor` as `of_entries`.
        """
        factor = self._cov_factor if of_entries is None else of_entries
        if self.fixed.any():
            gradients = gradients @ picks(np.arange(len(self.names)), len(self.names), ~self.fixed)
        carried = propagated(gradients, factor)
        return Covariance(gradients, carried, self.df_resid, self.small_sample, factor)

    def _tested(self, positions: Ints) -> Any:
        """The gradients that a test of some entries takes.

        Of a whole curve those are only its least certain shapes, which the penalty has left free
        (Wood 2013). The others would add degrees of freedom, and nothing to the statistic.
        """
        curves = [s for s in self.smooths if {*s.positions} <= {*positions.tolist()}]
        if not curves or self.cov is None:
            return picks(positions, len(self.names))
        alone = positions[~np.isin(positions, [at for each in curves for at in each.positions])]
        rows = [np.eye(len(self.names))[alone]]
        for each in curves:
            at = np.array(each.positions)
            axes = np.linalg.eigh(np.nan_to_num(self.cov[np.ix_(at, at)]))[1][:, -each.rank :]
            rows.append(axes.T @ np.eye(len(self.names))[at])
        return np.vstack(rows)

    def _each_entry(self, positions: Ints | None = None) -> Covariance:
        """The variances of some entries or all, for intervals and tests of one entry at a time."""
        positions = np.arange(len(self.names)) if positions is None else positions
        gradients = self.small_sample and picks(positions, len(self.names))
        return Covariance(gradients, self.errors[positions, None], self.df_resid, self.small_sample)

    def wald(self, level: float = 0.95) -> Interval:
        """Wald intervals of all entries, which stay inside the constraints.

        Args:
            level: The coverage of the intervals.

        Returns:
            `(low, high)`, each in the order of `names`.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mean"])
            >>> fit = mle.fit(normal, np.array([2.0, 3.0, 3.0, 4.0]), {"mean": 0.0})
            >>> np.round(fit.wald(), 2).tolist()  # 3 ± 1.96 / √4
            [[2.02], [3.98]]
        """
        return self._wald(self._each_entry(), level)

    def _wald(self, each: Covariance, level: float) -> Interval:
        errors = each.adjusted * self._corrections
        ends = np.array(
            wald_interval(self._centres, errors, level, self.floor, self.ceiling, each.df)
        )
        if self.small_sample and (sds := list(self.small_sample.sds)):
            values, errors, df = self.values[sds], each.errors[sds], each.df[sds]
            ends[:, sds] = sd_intervals(values, errors, each.widening[sds], df, level)
        return Interval(*ends)

    def to_frame(self, level: float = 0.95) -> "pd.DataFrame":
        """The estimates with their errors, tests against 0 and Wald intervals, as a table.

        z and the two-sided p-value are NaN where the constraint rules 0 out, since that test would
        mean nothing.

        Args:
            level: The coverage of the intervals.

        Returns:
            A data frame with a row for each name: estimate, stderr, z, pvalue, low and high. With a
            sandwich or random effects, adjusted_stderr and df follow. Then z is the estimate over
            that error, and the p-value and the interval take t with those degrees of freedom.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mean"])
            >>> fit = mle.fit(normal, np.array([2.0, 3.0, 3.0, 4.0]), {"mean": 0.0})
            >>> fit.to_frame().round(2)
                       estimate  stderr    z  pvalue   low  high
            parameter
            mean            3.0     0.5  6.0     0.0  2.02  3.98
        """
        import pandas as pd

        return pd.DataFrame(self._wald_columns(level), index=pd.Index(self.names, name="parameter"))

    def _wald_columns(self, level: float = 0.95) -> dict[str, Floats]:
        """The columns of `to_frame`, as arrays."""
        each = self._each_entry()
        low, high = self._wald(each, level)
        tested = np.where((self.floor < 0) & (self.ceiling > 0), self.values, np.nan)
        return {
            "estimate": self.values,
            "stderr": self.errors,
            "z": each.statistics(tested),
            "pvalue": each.pvalues(tested),
            "low": low,
            "high": high,
            **each.adjusted_columns(),
        }
