"""`Fit`: the record of an estimate, and all that can be computed from it later."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import numpy as np

from mle_jax import comparison, fitting, inference, report
from mle_jax.fitting import evaluating
from mle_jax.fitting.planning import Planning
from mle_jax.parameters import with_values_of
from mle_jax.released import Pickled
from mle_jax.results import Floats, InputError, Interval, Ints, listing, picks, trees, warn
from mle_jax.runtime import with_progress

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from mle_jax.fitting.derived import Derived, Method
    from mle_jax.fitting.limits import UpperLimit
    from mle_jax.fitting.profiles import Quantity
    from mle_jax.inference import Bootstrap, TestResult

Missing: TypeAlias = Literal["raise", "drop"] | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(Planning, Pickled):
    """An `Estimate`, with a handle on its likelihood for what is computed later.

    The handle refers to your arrays without copying them, and refuses if they have changed. A
    loaded or unpickled fit has none.
    """

    _KIND = "fit"

    def __repr__(self) -> str:
        return report.summary_text(self)

    def _repr_html_(self) -> str:
        return report.summary_html(self)

    def _packed(self) -> dict[str, Any]:
        return report.ESTIMATE.in_pickle.write(self._for_storing())

    @classmethod
    def _unpacked(cls, stored: dict[str, Any]) -> Self:
        return cls(**report.ESTIMATE.in_pickle.read(stored))

    @with_progress
    def confint(
        self,
        name: str | None = None,
        level: float = 0.95,
        method: "Method" = "wald",
        **bootstrap: Any,
    ) -> "Interval | pd.DataFrame":
        """Confidence intervals, which stay inside the constraints.

        Args:
            name: A flat name such as "coef[1]", or a whole leaf's. The default is every entry.
            level: The coverage of the intervals.
            method: "wald", "profile" or "bootstrap". A profile's open end is infinite, and an end
                that reaches a constraint is the bound itself.
            **bootstrap: The keywords of `Fit.bootstrap`.

        Returns:
            `(low, high)` for a name, or else a data frame with those two columns.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mean"])
            >>> fit = mle.fit(normal, np.array([2.0, 3.0, 3.0, 4.0]), {"mean": 0.0})
            >>> np.round(fit.confint("mean"), 2)  # 3 ± 1.96 / √4
            array([2.02, 3.98])
        """
        positions = np.arange(len(self.names)) if name is None else self.locate(name)
        flat = positions.ravel()
        low, high = fitting.derived.intervals(
            self,
            lambda: inference.Quantities.entries(self, flat),
            lambda: self._wald_of_entries(flat, level),
            level,
            method,
            bootstrap,
        )
        if name is not None:
            return Interval(*(end.reshape(positions.shape)[()] for end in (low, high)))
        import pandas as pd

        return pd.DataFrame({"low": low, "high": high}, pd.Index(self.names, name="parameter"))

    @with_progress
    def derive(self, function: Callable[[Any], Any]) -> "Derived":
        """Estimate a function of the parameters, with errors by the delta method.

        Args:
            function: `params -> value`, written with `jax.numpy`. For a formula's fit, it may look
                up a coefficient or a term by name, as in `params["age"]`. If it reads latent
                leaves, its error includes their own uncertainty and that of the parameters.

        Returns:
            A `Derived`, which has `value`, `stderr`, `cov` and `confint`.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mean"])
            >>> fit = mle.fit(normal, np.array([2.0, 3.0, 3.0, 4.0]), {"mean": 0.0})
            >>> square = fit.derive(lambda params: params["mean"] ** 2)
            >>> print(f"{square.value:.2f} ± {square.stderr:.2f}")  # the error is 2 · 3 · 0.5
            9.00 ± 3.00
        """
        return fitting.Derived._of(self, function)

    @with_progress
    def bootstrap(
        self,
        replicates: int = 1000,
        sample: Callable[..., Any] | Mapping[str, Callable[..., Any]] | None = None,
        seed: int | None = None,
        progress: bool | None = None,
    ) -> "Bootstrap":
        """Refit resampled rows, or whole groups, series or clusters, or simulated data.

        Args:
            replicates: The number of refits.
            sample: For the parametric bootstrap, `sample(key, params)` draws one example. A
                conditional model's sampler takes a third argument, the row whose covariates it
                keeps. A sampler of groups or series takes `(key, params, rows, mask)` and draws all
                the rows of one. That of random effects takes `(key, params, effects, row)`. A joint
                fit needs a dict with a sampler for each term. With latent leaves, one function
                `(key, params, data)` draws those and then all the data.
            seed: The seed of the draws. The default is the fit's own.
            progress: Whether to show a progress bar, as in `mle.fit`.

        Returns:
            A `Bootstrap`, whose `values` has a row of estimates for each refit.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mean"])
            >>> fit = mle.fit(normal, np.linspace(1, 5, 20), {"mean": 0.0})
            >>> fit.bootstrap(50).values.shape
            (50, 1)
        """
        handle = self._handle_for("The bootstrap")
        if sample is None:
            inference.check_inside_support(handle, ~self.fixed)
        return inference.run_bootstrap(handle, replicates, sample, seed, progress)

    @with_progress
    def wald_test(
        self, hypothesis: str | Sequence[str] | Mapping[str, Any] | Callable[[Any], Any]
    ) -> "TestResult":
        """Test restrictions jointly, with the fit's own covariance.

        Args:
            hypothesis: One name or several, to test that they are 0; a mapping from names to
                values; or a function of the parameters that returns zeros under the null. The name
                of a formula's term stands for all of its coefficients.

        Returns:
            A `TestResult`, with the `statistic`, its `df` and the `pvalue`.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mean"])
            >>> fit = mle.fit(normal, np.array([2.0, 3.0, 3.0, 4.0]), {"mean": 0.0})
            >>> test = fit.wald_test({"mean": 2.0})  # the estimate is two errors away
            >>> print(f"{test.statistic:.2f}, p = {test.pvalue:.4f}")
            4.00, p = 0.0455
        """
        if callable(hypothesis):
            quantities = inference.Quantities.derived(
                self.template, self.values, self._by_name(hypothesis)
            )[0]
            quantities, at = quantities.stretched(self._corrections), self.values[None]
            covariance = self._covariance(quantities.gradients(at)[0])
            return inference.wald(self, quantities.values(at)[0], covariance)
        named = [hypothesis] if isinstance(hypothesis, str) else hypothesis
        nulls = named if isinstance(named, Mapping) else dict.fromkeys(named, 0.0)
        if not nulls:
            raise InputError("The hypothesis names no parameter.")
        positions = [self.locate(name) for name in nulls]
        try:
            gaps = [
                self.values[p] - np.broadcast_to(v, p.shape) / self._corrections[p]
                for p, v in zip(positions, nulls.values(), strict=True)
            ]
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Each value must be a number, or shaped like its parameter: {error}"
            ) from None
        gradients, departures = self._tested(flat := trees.ravel(positions)), trees.ravel(gaps)
        if self.smooths:
            departures = gradients[:, flat] @ departures
        self._warn_of_interactions(positions)
        return inference.wald(self, departures, self._covariance(gradients))

    def _warn_of_interactions(self, tested: Sequence[Ints]) -> None:
        """Say so if a term is tested, and an interaction that contains it is not."""
        everything = {place for places in tested for place in np.ravel(places)}
        named = [{*np.ravel(places)} for places in tested]
        for term in (each for each in self.formula_terms if {*each.positions} in named):
            within = term.interactions(self.formula_terms)
            if others := [each.label for each in within if not {*each.positions} <= everything]:
                warn(
                    f"{term.label} is part of {listing(others)}, so this tests it only where the "
                    "other variables are 0 or at their reference levels. fit.anova() tests it "
                    "whatever the reference."
                )

    def _wald_of_entries(self, positions: Ints, level: float) -> Interval:
        """Wald intervals of some entries. A fit too large for `cov` computes their errors now."""
        is_known = (self.errors[positions] >= 0).any()
        if (
            not is_known
            and self._has_errors_on_request
            and len(positions) <= inference.MOST_QUANTITIES
        ):
            covariance = self._covariance(picks(positions, len(self.names)))
            limits = self.floor[positions], self.ceiling[positions]
            return covariance.interval(self.values[positions], level, *limits)
        if not self.has_errors:
            warn(
                "Above 2,000 free parameters, intervals are NaN unless they are for at most "
                f"{inference.MOST_QUANTITIES} numbers of a live fit with observed errors."
            )
        return Interval(*(end[positions] for end in self.wald(level)))

    @with_progress
    def information_matrix_test(
        self,
        sample: Callable[..., Any],
        replicates: int = 499,
        seed: int | None = None,
        progress: bool | None = None,
    ) -> "TestResult":
        """Test whether the data could come from this model. A small p-value says that it does not.

        If it does, the curvature of the log-likelihood equals the variance of the score. The
        p-value comes from a parametric bootstrap.

        Args:
            sample: `sample(key, params)` draws one example, as in `Fit.bootstrap`.
            replicates: The number of simulated data sets.
            seed: The seed of the draws. The default is the fit's own.
            progress: Whether to show a progress bar, as in `mle.fit`.

        Returns:
            A `TestResult`.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mean"])
            >>> def draw(key, params):
            ...     return params["mean"] + jax.random.normal(key)
            >>> too_narrow = np.linspace(-0.2, 0.2, 100)  # the model's variance is 1
            >>> fit = mle.fit(normal, too_narrow, {"mean": 0.0}, cov_type="robust")
            >>> print(fit.information_matrix_test(draw, replicates=99).pvalue)
            0.01
        """
        handle = self._handle_for("The information matrix test")
        handle.model.require_examples("The information matrix test")
        return inference.information_matrix(handle, sample, replicates, seed, progress)

    @with_progress
    def upper_limit(
        self,
        name: str,
        level: float = 0.95,
        *,
        support: Any = None,
        outcome: str | Mapping[str, str] | None = None,
        sample: Callable[..., Any] | Mapping[str, Callable[..., Any]] | None = None,
        replicates: int = 5000,
        seed: int | None = None,
        progress: bool | None = None,
    ) -> "UpperLimit":
        """The CLs upper limit on the size of a signal, and the limits expected without a signal.

        Give `support` for the asymptotic formulae, or `sample` for toys, which small counts need.

        Args:
            name: The entry that scales the signal, such as "mu". There is no signal where it is 0.
            level: The confidence level.
            support: The values that the outcome can take: `(low, high)`, or
                `mle.efficiency.integers(low, high)`. A joint fit takes a dict, by term.
            outcome: The column that holds the outcome, if the density reads several. A joint fit
                takes a dict, by term.
            sample: The sampler that draws the toys, as in `Fit.bootstrap`.
            replicates: The number of toys with and without the signal, at each size that is tried.
            seed: The seed of the toys. The default is the fit's own.
            progress: Whether to show a progress bar for toys, as in `mle.fit`.

        Returns:
            An `UpperLimit`, which has `observed`, `expected` and `plot`.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mu"])
            >>> fit = mle.fit(normal, np.array([-1.0, 1.0, -2.0, 2.0]), {"mu": 0.0})
            >>> limit = fit.upper_limit("mu", support=(-np.inf, np.inf))
            >>> print(round(limit.observed, 2))  # 1.96 / √4
            0.98
        """
        toys = None if sample is None else inference.Toys(sample, replicates, seed, progress)
        return fitting.upper_limit(self, name, level, support, outcome, toys)

    @with_progress
    def log_density(self, data: Any, *, term: str | None = None, missing: Missing = None) -> Floats:
        """The fitted log-density of each row of some data.

        Args:
            data: Any data with the columns that the fit had.
            term: The name of a term, if the fit is a joint one.
            missing: "raise" refuses a row with a missing value, and "drop" gives it NaN. The
                default is the fit's own rule.

        Returns:
            One value for each row. A `grouped` density has one for each group, in sorted order of
            the keys. With `expected_count`, the values are log-intensities.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mean"])
            >>> fit = mle.fit(normal, np.array([2.0, 3.0, 3.0, 4.0]), {"mean": 0.0})
            >>> fit.log_density(np.array([3.0, 4.0])).round(3)  # the peak is -log(2π) / 2
            array([-0.919, -1.419])
        """
        handle = self._handle_for("log_density")
        handle.model.require_examples("log_density")
        return evaluating.log_densities(
            handle, evaluating.with_missing(handle.model.term(term), missing), data
        )

    @with_progress
    def cross_entropy(
        self,
        data: Any,
        freq_weights: Any = None,
        *,
        term: str | None = None,
        missing: Missing = None,
    ) -> float:
        """The mean negative log-density of some data, which shows how well the fit predicts it.

        An intensity is first divided by its expected count.

        Args:
            data: Any data with the columns that the fit had.
            freq_weights: How often each row counts. By default, rows are weighted by the columns
                that the fit named as weights, if the data has them.
            term: The name of a term, if the fit is a joint one.
            missing: "raise" refuses a row with a missing value, and "drop" leaves it out. The
                default is the fit's own rule.

        Returns:
            The cross-entropy, in nats for each example.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mean"])
            >>> fit = mle.fit(normal, np.array([2.0, 3.0, 3.0, 4.0]), {"mean": 0.0})
            >>> print(round(fit.cross_entropy(np.array([2.0, 4.0])), 3))  # (log(2π) + 1) / 2
            1.419
        """
        handle = self._handle_for("cross_entropy")
        handle.model.require_examples("cross_entropy")
        chosen = evaluating.with_missing(handle.model.term(term), missing)
        source = evaluating.weighted_source(chosen, data, freq_weights)
        return evaluating.cross_entropy(handle, chosen, source)

    @with_progress
    def scores(self, *, term: str | None = None) -> "pd.DataFrame":
        """Each example's score, and its influence on the estimates.

        The score is the gradient of its log-density. The influence is about how much the estimates
        would fall without it.

        Args:
            term: The name of a term, if the fit is a joint one.

        Returns:
            A data frame with a column for each name under both "score" and "influence". Its index
            is the example's row in the data, or a group's first row.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mean"])
            >>> fit = mle.fit(normal, np.array([2.0, 3.0, 3.0, 4.0]), {"mean": 0.0})
            >>> fit.scores().loc[3].round(2).tolist()  # 4 - 3, and that over n
            [1.0, 0.25]
        """
        import pandas as pd

        handle = self._handle_for("A score")
        handle.model.require_examples("A score")
        positions, both = inference.scores_and_influences(handle, handle.model.term(term))
        columns = pd.MultiIndex.from_product([["score", "influence"], self.names])
        return pd.DataFrame(both, pd.Index(positions, name="row"), columns, copy=False)

    @with_progress
    def ratios(
        self, level: float = 0.95, method: "Method" = "wald", **bootstrap: Any
    ) -> "pd.DataFrame":
        """A formula's coefficients as odds, rate, hazard, time or mean ratios.

        Args:
            level: The coverage of the intervals.
            method: "wald", "profile" or "bootstrap", as in `confint`. P-values are always Wald's.
            **bootstrap: The keywords of `Fit.bootstrap`.

        Returns:
            A data frame of kind, ratio, low, high and pvalue. Intercepts have no row.

        Examples:
            >>> frame = {"treated": [0, 0, 1, 1], "visits": [1, 3, 5, 7]}
            >>> fit = mle.models.poisson("visits ~ treated", frame)
            >>> fit.ratios()["ratio"].round(2).to_dict()  # the means are 6 and 2
            {'coef[treated]': 3.0}
        """
        if (ratios := report.ratios(self, level)) is None:
            raise InputError(
                "Only a formula whose predictor is a logarithm has ratios. Use fit.derive."
            )
        if (method == "wald" and not bootstrap) or ratios.empty:
            return ratios
        at = np.array(list(map(self.names.index, ratios.index)))
        if factor := self.ratio_kinds[0].factor:
            logs = self.derive(lambda params: -params[factor] * params["coef"][at])
            ends = logs.confint(level, method, **bootstrap)
        else:
            wald = partial(self._wald_of_entries, at, level)
            ends = fitting.derived.intervals(
                self, lambda: inference.Quantities.entries(self, at), wald, level, method, bootstrap
            )
        return ratios.assign(low=np.exp(ends.low), high=np.exp(ends.high))

    def effects(self, name: str) -> "pd.Series | pd.DataFrame":
        """The random effect of each level of a grouping factor, given the data and the estimates.

        The effects of `mle.mixed` are in the units of their standard normal prior. A latent leaf
        has a level for each place along its first axis.

        Args:
            name: The grouping factor, or the latent leaf.

        Returns:
            A data frame of each level's "mode" and "sd". If the effect is a vector, each of the two
            has a column for each entry.

        Examples:
            >>> def normal(params, effects, row):
            ...     return stats.norm.logpdf(row["y"], params["mean"] + effects["g"])
            >>> data = {"g": np.array([0, 1, 2]), "y": np.array([1.0, 3.0, 5.0])}
            >>> fit = mle.fit(mle.mixed(normal, {"g": ()}), data, {"mean": 0.0})
            >>> fit.effects("g").loc[2].round(3).to_dict()  # half of 5 - 3, and √½
            {'mode': 1.0, 'sd': 0.707}
        """
        return self._random_effects(name).to_frame()

    def as_start(self, init: Any) -> Any:
        """Put this fit's estimates into `init`, to start another fit from.

        This gives a loaded fit its constraints and classes back.

        Args:
            init: A start with the same parameters. A leaf keeps its own value if it is fixed, or if
                the estimate is not strictly inside its constraint.

        Returns:
            A tree like `init`, with the same constraints.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mean"])
            >>> fit = mle.fit(normal, np.array([2.0, 3.0, 3.0, 4.0]), {"mean": 0.0})
            >>> print(fit.as_start({"mean": mle.positive(1.0)})["mean"].value.round(2))
            3.0
        """
        return with_values_of(self.params, init)

    def predict(self, *arguments: Any, **keywords: Any) -> Any:
        """Refuse to predict, since only a fit from `mle.models` has a formula to predict from.

        Args:
            *arguments: They are ignored.
            **keywords: They are ignored.

        Raises:
            InputError: Always.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mean"])
            >>> fit = mle.fit(normal, np.array([2.0, 3.0, 3.0, 4.0]), {"mean": 0.0})
            >>> fit.predict({"x": [1.0]})
            Traceback (most recent call last):
            mle_jax.results.problems.InputError: predict needs a formula and its transforms, ...
        """
        raise InputError(
            "predict needs a formula and its transforms, which a fit from mle.fit or a file in "
            "format 1 does not have. Fit with mle.models, or work from this fit's params."
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the record as JSON for `mle.load`. The function and the data are not saved.

        Args:
            path: The file to write. If the save fails, a file that was there is left whole.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mean"])
            >>> fit = mle.fit(normal, np.array([2.0, 3.0, 3.0, 4.0]), {"mean": 0.0})
            >>> fit.save("fit.json")
            >>> mle.load("fit.json").params == fit.params
            True
        """
        report.save(self._for_storing(), path)

    plot_convergence = report.plot_convergence
    plot_estimates = report.plot_estimates
    plot_caterpillar = report.plot_caterpillar
    plot_latent = report.plot_latent

    @with_progress
    def plot_density(
        self,
        data: Any = None,
        discrete: bool | None = None,
        ax: "Axes | None" = None,
        *,
        term: str | None = None,
    ) -> "Axes":
        """Plot the fitted density or intensity over data that has one number for each example.

        Args:
            data: The data to draw. The default is the fit's own.
            discrete: Whether the numbers are counts. The default is yes if all are whole.
            ax: Where to draw. The default is a new figure.
            term: The name of a term, if the fit is a joint one.

        Returns:
            The axes.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mean"])
            >>> fit = mle.fit(normal, np.array([2.0, 3.0, 3.0, 4.0]), {"mean": 0.0})
            >>> fit.plot_density(discrete=False).get_ylabel()
            'density'
        """
        handle = self._handle_for("plot_density")
        handle.model.require_examples("plot_density")
        return evaluating.plot_density(handle, handle.model.term(term), data, discrete, ax)

    @with_progress
    def plot_profile(
        self, quantity: "Quantity", level: float = 0.95, ax: "Axes | None" = None
    ) -> "Axes":
        """Plot the profile likelihood of one quantity, with the interval that it gives.

        Args:
            quantity: The name of one entry, or a function of the parameters that returns a number.
            level: The coverage of the interval.
            ax: Where to draw. The default is a new figure.

        Returns:
            The axes.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mean"])
            >>> fit = mle.fit(normal, np.array([2.0, 3.0, 3.0, 4.0]), {"mean": 0.0})
            >>> fit.plot_profile("mean").get_legend().get_texts()[0].get_text()
            '95% interval: 2.02 to 3.98'
        """
        return fitting.profiles.plot_profile(self, quantity, level, ax)

    @with_progress
    def plot_contour(
        self,
        x: "Quantity",
        y: "Quantity",
        levels: Sequence[float] = (0.68, 0.95),
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Plot joint confidence regions of two quantities, with all else profiled out.

        Args:
            x: The horizontal quantity: the name of one entry, or a function of the parameters.
            y: The vertical quantity, in the same forms.
            levels: The coverage of each region.
            ax: Where to draw. The default is a new figure.

        Returns:
            The axes.

        Examples:
            >>> frame = {"treated": [0, 0, 1, 1], "visits": [1, 3, 5, 7]}
            >>> fit = mle.models.poisson("visits ~ treated", frame)
            >>> fit.plot_contour("Intercept", "treated").get_ylabel()
            'treated'
        """
        return fitting.profiles.plot_contour(self, x, y, levels, ax)

    def _for_storing(self) -> "Fit":
        """Add what `lr_test` and `compare` will need without the handle, where that is cheap."""
        if not ((handle := self._handle) and handle.is_local and np.isfinite(self.loglik)):
            return self
        try:
            signed = comparison.signed(self, handle)
        except InputError:
            return self  # The data has changed since the fit. The record is whole without it.
        always_ends = all(term.density.program.always_ends for term in handle.likelihood.terms)
        is_safe = always_ends and not self.is_robust and self.penalty is None
        # The search for an edge takes as long as several fits with latent leaves.
        return replace(
            signed,
            _sketches=comparison.sketches(handle) if self.family else (),
            _edges=comparison.edges_to_store(self, handle) if is_safe and not self.latent else None,
        )
