"""A fit with absorbed factors, seen as the same model with their levels among its coefficients.

Predictions and marginal effects are then computed as for `C(g)`, and only the covariance differs:

- Observed errors come from the inverse of the Hessian in blocks, at any size.
- A sandwich and its small-sample rule need a basis of all parameters. So the model is fitted once
  more with its levels written out, starting from the maximum.
- Where that is costly or leaves a level without an error, an average over many rows takes its
  sandwich from the influence of each row or cluster.
"""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mle_jax import fitting
from mle_jax.data import Factor, FormulaRows, SparseDesign, lies_within
from mle_jax.inference import Handle
from mle_jax.latents import ProfiledTerm, fitted_levels
from mle_jax.lazy import scipy_linalg
from mle_jax.likelihood import FormulaDensity
from mle_jax.linalg import HESSIAN_UP_TO
from mle_jax.models.factors.absorbing import Effects, clusterings, sorted_order
from mle_jax.models.families.base import (
    of_row,
)
from mle_jax.models.families.distribution import completed
from mle_jax.models.families.linking import Tree
from mle_jax.models.formula_fit import FormulaFit
from mle_jax.models.formula_model import expanded
from mle_jax.models.postestimation.prediction import Estimates, in_entries, places_of
from mle_jax.models.postestimation.random_predictions import of_variances
from mle_jax.results import Bools, Covariance, FitWarning, Floats, InputError, Ints, listing, warn

# As a share of an average's variance: a sandwich may miss this much, which is 5 % of the error.
_MOST_UNSEEN = 0.1
# This bounds the memory of the dense right-hand sides that are solved together.
_ENTRIES_AT_ONCE = 2**22
# Up to this many parameters and levels, a fit with its levels written out takes about a second.
_QUICK_REFIT = 500
_DOUBTFUL = (
    "They depend on absorbed levels or coefficients that run away, are not determined, or lie "
    "within one cluster or row, where a sandwich says nothing about their errors."
)


@dataclass(frozen=True, eq=False)
class WrittenOut:
    """An absorbed fit whose "coef" goes on with the effect of every fitted level.

    Its entries are those of `params`. A gradient has a column for each, and may be sparse.
    """

    fit: FormulaFit
    effects: Effects

    @cached_property
    def params(self) -> Tree:
        pairs = zip(self.effects.values, self.effects.sizes, strict=True)
        coef, levels = self.fit.params["coef"], np.vstack([each[:size] for each, size in pairs])
        return self.fit.params | {
            "coef": np.concatenate([coef, levels.reshape(-1, *coef.shape[1:])])
        }

    def data(self, data: Tree, rows: FormulaRows) -> Tree:
        """Add the levels to "x". "effects" is NaN in a row that the fit does not determine."""
        unknown = 0 * self.fit._with_absorbed(rows, {})["effects"]
        x = self._design(
            data["x"], self.effects.codes(rows), np.ones(sum(self.effects.sizes), bool)
        )
        return data | {"x": x, "effects": unknown}

    def for_predictions(self) -> Estimates:
        """The estimates with a covariance that suits single rows, or an error that says why not."""
        if reason := self.obstacle:
            raise InputError(f"These predictions have no intervals. {reason}")
        if self.fit.is_robust:
            return Estimates(self.params, self._by_refit, len(self._is_level))
        return Estimates(self.params, self._observed, len(self.fit.names))

    @cached_property
    def obstacle(self) -> str | None:
        """The reason why the level of a single row has no error, or None if it has one."""
        if self.fit._handle is None:
            return "A loaded fit does not keep the errors of absorbed levels. Fit the model again."
        if self._handle.solution.basis is None or self._levels is None:
            return "The fit reached no maximum in the absorbed levels. See print(fit)."
        if not self._is_sandwich:
            return None
        pairs = zip(self.effects.labels, self._are_decided, strict=True)
        if names := [name for name, is_decided in pairs if is_decided.all()]:
            return (
                f"Each absorbed level of {listing(names)} lies within one cluster, where its "
                f"scores add up to 0, so a sandwich says nothing about its error. Use "
                "observed or robust errors, or clusters that cut across the levels."
            )
        if len(self._is_level) > HESSIAN_UP_TO:
            return (
                f"Above {HESSIAN_UP_TO:,} parameters and absorbed levels, a single level has only "
                "observed errors, and an average also robust and one-way cluster errors."
            )
        return None

    def of_averages(self, gradients: Floats) -> Covariance:
        """The covariance of some averages over rows. A warning explains any NaN in it."""
        covariance = Covariance(gradients, np.full((len(gradients), 1), np.nan), None, None)
        is_costly = self._has_influences and len(self._is_level) > _QUICK_REFIT
        if not (self.obstacle or is_costly):
            covariance = (self._by_refit if self._is_sandwich else self._observed)(gradients)
        if np.isnan(covariance.errors).any() and self._has_influences:
            covariance = self._by_influence(gradients)
        if np.isnan(covariance.errors).any():
            reason = _DOUBTFUL if self._has_influences else self.obstacle or _DOUBTFUL
            warn(f"Some of these effects have no standard error. {reason}")
        return covariance

    def _observed(self, gradients: Any) -> Covariance:
        """The levels vary with the other entries, and independently of those by their Hessian."""
        in_others, in_levels = self._split(gradients)
        shared = self.fit._covariance(in_others + in_levels @ self._response)
        variances = self._handle.inflation * self._level_variances(in_levels)
        if self.effects.runaways:
            variances[abs(in_levels) @ self._levels.runaways.astype(float) > 0] = np.nan
        return shared.plus(variances, *of_variances(self.fit, "sd", "sigma"))

    def _level_variances(self, in_levels: Any) -> Floats:
        """The variance that the levels give each quantity, if the other entries were known."""
        if not isinstance(in_levels, np.ndarray) and len(self.effects.sizes) == 1:
            # A row has one level, and the inverse has a block for each, so one solution serves all.
            picks, blocks = self._inverse_blocks
            return ((in_levels @ picks) * (in_levels @ blocks)).sum(axis=1)
        count, size = in_levels.shape
        variances, step = np.empty(count), max(1, _ENTRIES_AT_ONCE // size)
        for first in range(0, count, step):
            part = in_levels[first : first + step].T
            part = np.nan_to_num(part if isinstance(part, np.ndarray) else part.toarray())
            variances[first : first + step] = (part * self._levels.solve(part)).sum(axis=0)
        return variances

    @cached_property
    def _inverse_blocks(self) -> tuple[Floats, Floats]:
        """A column that marks each predictor's levels, and the inverse Hessian times those."""
        picks = (
            np.eye(self._width)[self._levels.places % self._width]
            * (self._levels.places >= 0)[:, None]
        )
        return picks, self._levels.solve(picks)

    def _by_influence(self, gradients: Floats) -> Covariance:
        """The sandwich of some averages, with the small-sample rule of the coefficients' part."""
        fit, indexed, handle = self.fit, self._term.indexed, self._handle
        in_others, in_levels = self._split(gradients)
        shared = fit._covariance(in_others + in_levels @ self._response)
        point, basis = handle.solution.point, handle.solution.basis
        whitened = shared.gradients @ handle.likelihood.parameters.jacobian(point, basis)
        # Each column is the inverse of the whole Hessian times a gradient.
        directions = self._term.directions(point, basis @ whitened.T)
        directions[: len(self._levels.places)] += (
            solved := self._levels.solve(np.nan_to_num(in_levels.T))
        )
        scores = (
            indexed.passes.scores(self._term.placed(point))
            * indexed.rows.weights
            * self._term.scale
        )
        units, shares = np.arange(len(indexed.rows)), 1 / indexed.rows.frequencies
        if fit.n_clusters:
            (units,), shares = clusterings(handle), np.array(1 + 1 / max(fit.n_clusters - 1, 1))
        influences = (
            indexed.on_host.sums_by_code(scores, units, units.max() + 1, each[:, None])[:, 0]
            for each in directions.T
        )
        errors = np.sqrt([handle.inflation * np.sum(shares * each**2) for each in influences])

        # The scores of a level within one unit add up to 0, so the sandwich misses its variance.
        is_decided = np.concatenate(self._are_decided).repeat(self._width)[self._levels.places]
        curvatures = abs(self._term.refitted_curvature(point).diagonal())
        unseen = in_levels**2 @ (is_decided / np.where(curvatures > 0, curvatures, np.inf))
        under_model = (whitened**2).sum(axis=1) + (in_levels * solved.T).sum(axis=1)
        is_valid = (unseen <= _MOST_UNSEEN * under_model) & (shared.errors > 0)
        ratios = np.divide(errors, shared.errors, out=np.ones(len(errors)), where=is_valid)
        scaled = fit._covariance(shared.gradients * ratios[:, None])
        return replace(scaled, factor=np.where(is_valid[:, None], scaled.factor, np.nan))

    @property
    def _has_influences(self) -> bool:
        """Whether the errors are a sandwich of independent rows, or of one way of clusters."""
        if self.fit._handle is None or not self._is_sandwich or self._levels is None:
            return False
        return not (self._handle.is_serial or self._handle.model.terms[0].sampling)

    def _by_refit(self, gradients: Any) -> Covariance:
        refit, factor, jacobian = self._handle.once("written out", self._refitted)
        return refit._covariance(gradients @ jacobian, factor)

    def _refitted(self) -> tuple[fitting.Fit, Floats, Floats]:
        """The fit with `C(g)`, its covariance's factor, and the map from its entries to ours."""
        fit, handle, family = self.fit, self._handle, self.fit._formula_model("This").family
        sample, coef = fit._sample(None, {}, True), fit.params["coef"]
        handle.checked()
        is_kept, count = self._are_not_references(), len(coef)
        x, coding = sample.data["x"], np.eye(len(is_kept))[:, is_kept]
        if family.has_intercept:
            x = np.column_stack([x, np.ones(len(x))])
            coding = np.column_stack([np.arange(len(is_kept)) < self.effects.sizes[0], coding])
        # The fitted effects stay in the data as an offset, so the new coefficients start at 0.
        data = sample.data | {"x": self._design(x, self._codes, is_kept)}
        start = np.concatenate([coef, np.zeros((coding.shape[1], *coef.shape[1:]))])
        init = handle.likelihood.parameters.init_at(handle.solution.point) | {"coef": start}
        options: dict[str, Any] = {
            **self.effects.options,
            "labels": None,
            "starts": 1,
            "progress": False,
        }
        if penalty := options.get("penalty"):
            handle.model.check_penalty(penalty, handle.solution.point)

            def of_own(params: Tree) -> Any:
                return penalty(params | {"coef": params["coef"][:count]})

            prior = handle.model.prior
            options["penalty"] = replace(prior, function=of_own) if prior else of_own
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            family = completed(family, "log_density", fit.params, sample.data)
            density = FormulaDensity(of_row(family), True, is_trusted=family.is_smooth)
            refit = fitting.fit(density, expanded(family, data, sample.rows), init, **options)
        # A linear model's conventions count the levels alike, whether they are absorbed or not.
        rule = refit.small_sample
        if rule and fit.small_sample:
            rule = replace(rule, most_df=min(rule.most_df, fit.small_sample.most_df))
        of_coef = np.kron(scipy_linalg.block_diag(np.eye(count), coding), np.eye(self._width))
        jacobian = np.zeros((len(self._is_level), len(refit.names)))
        for leaf, places in places_of(self.params).items():
            block = np.ix_(places.ravel(), np.ravel(refit.locate(leaf)))
            jacobian[block] = of_coef if leaf == "coef" else np.eye(places.size)
        factor = refit._cov_factor * np.sqrt(handle.inflation)
        return replace(refit, df_resid=fit.df_resid, small_sample=rule), factor, jacobian

    def _are_not_references(self) -> Bools:
        """As in `C(g)`, a factor's reference is its first level, unless that has no error.

        A factor that only groups the levels of another adds nothing, so it keeps no level.
        """
        codes, marks = self._codes, []
        for k, labels in enumerate(self.effects.labels.values()):
            order = sorted_order(labels[: self.effects.sizes[k]])
            finer = (
                c
                for j, c in enumerate(codes)
                if (self.effects.sizes[j], j) > (self.effects.sizes[k], k)
            )
            is_needed = not any(lies_within(each, codes[k]) for each in finer)
            reference = order[self._are_decided[k][order].argmin()]
            marks.append(is_needed & (np.arange(len(order)) != reference))
        return np.concatenate(marks)

    def _design(self, x: Floats, codes: list[Ints], is_kept: Bools) -> SparseDesign:
        """`x` and a column for each kept level. A level that was set aside has none."""
        columns = np.where(is_kept, x.shape[1] + is_kept.cumsum() - 1, -1)
        by_factor = zip(codes, np.split(columns, np.cumsum(self.effects.sizes)[:-1]), strict=True)
        factors = tuple(
            Factor(np.minimum(each, len(places)), np.append(places, -1))
            if each.max() >= len(places)
            else Factor(each, places)
            for each, places in by_factor
        )
        return replace(SparseDesign.of(x), factors=factors, width=x.shape[1] + is_kept.sum())

    def _split(self, gradients: Any) -> tuple[Floats, Any]:
        """The gradients in the fit's own entries, and in the levels as its Hessian orders them."""
        others = gradients[:, np.flatnonzero(~self._is_level)]
        # A reference level gets some other column, which its curvature of 0 makes harmless.
        in_levels = gradients[:, np.flatnonzero(self._is_level)[self._levels.places]]
        return others if isinstance(others, np.ndarray) else others.toarray(), in_levels

    @cached_property
    def _is_level(self) -> Bools:
        places = places_of(self.params)
        is_level = np.zeros(len(self.fit.names) + sum(self.effects.sizes) * self._width, bool)
        is_level[places["coef"][len(self.fit.params["coef"]) :]] = True
        return is_level

    @cached_property
    def _response(self) -> Floats:
        """The derivatives of the best levels in the fit's own entries."""
        return in_entries(self.fit, self._levels.responses(self._handle.solution.basis))

    @cached_property
    def _are_decided(self) -> list[Bools]:
        """For each factor, the levels that lie within one cluster, or else have a single row."""
        frequencies, ways = self._term.indexed.rows.frequencies, clusterings(self._handle)
        are_decided = []
        for codes in self._codes:
            is_decided = np.bincount(codes, frequencies) <= 1
            for clusters in ways:
                example = np.zeros(len(is_decided), int)
                example[codes] = clusters
                is_decided |= np.bincount(codes, clusters != example[codes]) == 0
            are_decided.append(is_decided)
        return are_decided

    @property
    def _codes(self) -> list[Ints]:
        """For each factor, the level of each fitted row."""
        assert self.effects.fitted is not None
        return self.effects.fitted.codes

    @property
    def _width(self) -> int:
        """The number of linear predictors, each of which has its own effects."""
        return self.effects.values[0].shape[1]

    @property
    def _handle(self) -> Handle:
        return self.fit._handle_for("An error of absorbed levels")

    @property
    def _term(self) -> Any:
        """The `ProfiledTerm`, whose rows a sandwich needs."""
        term = self._handle.likelihood.term
        assert isinstance(term, ProfiledTerm)
        return term

    @cached_property
    def _levels(self) -> Any:
        """The `FittedLevels` at the estimate, or None if their search failed there."""
        return fitted_levels(self._handle.likelihood, self._handle.solution.point)

    @property
    def _is_sandwich(self) -> bool:
        """Whether the levels have robust errors. Beside random effects, theirs are the model's."""
        return self.fit.is_robust and self._handle.likelihood.has_row_densities
