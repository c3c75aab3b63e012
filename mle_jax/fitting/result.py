"""`Fit`: the record of an estimate, and all that can be computed from it later."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import numpy as np

from mle_jax import comparison, fitting, inference, report
from mle_jax.fitting import evaluating
from mle_jax.fitting.handled import Handled
from mle_jax.parameters import with_values_of
from mle_jax.released import Pickled
from mle_jax.results import Floats, InputError, Interval, Ints, picks, trees, warn

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from mle_jax.fitting.derived import Derived, Method
    from mle_jax.fitting.profiles import Quantity
    from mle_jax.inference import Bootstrap, TestResult

Missing: TypeAlias = Literal["raise", "drop"] | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(Handled, Pickled):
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

    def confint(
        self,
        name: str | None = None,
        level: float = 0.95,
        method: "Method" = "wald",
        **bootstrap: Any,
    ) -> Any:
        """Confidence intervals, which stay inside the constraints.

        Args:
            name: A flat name such as "coef[1]", or that of a whole leaf. The default is all.
            level: The coverage.
            method: "wald", "profile" or "bootstrap". A profile's open end is infinite, and an end
                that reaches a constraint is the bound itself.
            **bootstrap: The keywords of `Fit.bootstrap`.

        Returns:
            `(low, high)` for a name, or else a data frame with those two columns.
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

    def derive(self, function: Callable[[Any], Any]) -> "Derived":
        """A function of the parameters, written with `jax.numpy`, with its uncertainty.

        That of a formula may take a coefficient or a term by name, as in `params["age"]`.
        """
        return fitting.Derived._of(self, self._by_name(function))

    def bootstrap(
        self,
        replicates: int = 1000,
        sample: Callable[..., Any] | Mapping[str, Callable[..., Any]] | None = None,
        seed: int | None = None,
        progress: bool | None = None,
    ) -> "Bootstrap":
        """Refit resampled rows, or whole groups, series or clusters, or simulated data.

        Args:
            replicates: How many refits.
            sample: For the parametric bootstrap, `sample(key, params)` draws one example. A
                conditional model's takes a third argument, the row whose covariates it keeps.
                That of a group or series takes `(key, params, rows, mask)` and draws all its rows.
                A joint fit needs a dict with a sampler for each term.
            seed: The default is the fit's own.
            progress: As in `fit`.
        """
        handle = self._handle_for("The bootstrap")
        if sample is None:
            inference.check_inside_support(handle, ~self.fixed)
        return inference.run_bootstrap(handle, replicates, sample, seed, progress)

    def wald_test(
        self, hypothesis: str | Sequence[str] | Mapping[str, Any] | Callable[[Any], Any]
    ) -> "TestResult":
        """Test restrictions jointly, with the fit's own covariance.

        Args:
            hypothesis: One name or several, to test that they are 0; a mapping from names to
                values; or a function of the parameters that returns zeros under the null. The name
                of a formula's term stands for all of its coefficients.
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
        covariance = self._covariance(picks(trees.ravel(positions), len(self.names)))
        return inference.wald(self, trees.ravel(gaps), covariance)

    def _wald_of_entries(self, positions: Ints, level: float) -> Interval:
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

    def information_matrix_test(
        self,
        sample: Callable[..., Any],
        replicates: int = 499,
        seed: int | None = None,
        progress: bool | None = None,
    ) -> "TestResult":
        """Test whether the data could come from this family. A small p-value says it does not.

        If it does, the curvature of the log-likelihood equals the variance of the score. The
        p-value comes from a parametric bootstrap, with arguments as in `Fit.bootstrap`.
        """
        handle = self._handle_for("The information matrix test")
        return inference.information_matrix(handle, sample, replicates, seed, progress)

    def log_density(self, data: Any, *, term: str | None = None, missing: Missing = None) -> Floats:
        """The fitted log-density of each row of any data with the same columns.

        A row with a missing value is an error, or NaN under `missing="drop"`, whose default is the
        fit's own. With `grouped` there is a value for each group, in sorted order of the keys. With
        `expected_count` the values are log-intensities. `term` chooses one of a joint fit's.
        """
        handle = self._handle_for("log_density")
        return evaluating.log_densities(
            handle, evaluating.with_missing(handle.model.term(term), missing), data
        )

    def cross_entropy(
        self,
        data: Any,
        freq_weights: Any = None,
        *,
        term: str | None = None,
        missing: Missing = None,
    ) -> float:
        """The mean negative log-density of some data, in nats.

        Without `freq_weights`, rows are weighted by the columns that the fit named as weights, if
        the data has them. An intensity is first divided by its expected count.
        """
        handle = self._handle_for("cross_entropy")
        chosen = evaluating.with_missing(handle.model.term(term), missing)
        source = evaluating.weighted_source(chosen, data, freq_weights)
        return evaluating.cross_entropy(handle, chosen, source)

    def scores(self, *, term: str | None = None) -> "pd.DataFrame":
        """Each example's "score" and "influence", with a column for each name under both.

        The score is the gradient of its log-density. The influence is about how much the estimates
        would fall without it. The index is its row in the data, or a group's first.
        """
        import pandas as pd

        handle = self._handle_for("A score")
        positions, *parts = inference.scores_and_influences(handle, handle.model.term(term))
        columns = pd.MultiIndex.from_product([["score", "influence"], self.names])
        return pd.DataFrame(np.hstack(parts), pd.Index(positions, name="row"), columns, copy=False)

    def ratios(
        self, level: float = 0.95, method: "Method" = "wald", **bootstrap: Any
    ) -> "pd.DataFrame":
        """A formula's coefficients as odds, rate or hazard ratios, with intervals as in `confint`.

        The p-values are Wald's in any case.
        """
        if (found := report.ratios(self, level)) is None:
            raise InputError(
                "Only a formula whose predictor is a logarithm has ratios. Use fit.derive."
            )
        if (method == "wald" and not bootstrap) or found.empty:
            return found
        at = np.array(list(map(self.names.index, found.index)))
        if self.family == "weibull":
            logs = self.derive(lambda params: -params["shape"] * params["coef"][at])
            ends = logs.confint(level, method, **bootstrap)
        else:
            wald = partial(self._wald_of_entries, at, level)
            ends = fitting.derived.intervals(
                self, lambda: inference.Quantities.entries(self, at), wald, level, method, bootstrap
            )
        return found.assign(low=np.exp(ends.low), high=np.exp(ends.high))

    def effects(self, name: str) -> "pd.Series | pd.DataFrame":
        """Each level's random effect: its "mode", and its "sd" given the data and the estimates.

        A vector has a column for each entry under both. Those of `mle.mixed` are in the units of
        their standard normal prior.
        """
        return self._random_effects(name).to_frame()

    def as_start(self, init: Any) -> Any:
        """`init` with this fit's estimates, to start another fit from.

        It gives a loaded fit its constraints and classes back. A leaf of `init` keeps its own value
        if it is fixed, or if the estimate is not strictly inside its constraint.
        """
        return with_values_of(self.params, init)

    def predict(self, *arguments: Any, **keywords: Any) -> Any:
        """Only a fit from `mle.models` can predict. Any other says so."""
        raise InputError(
            "predict needs a formula and its transforms, which a fit from mle.fit or a file in "
            "format 1 does not have. Fit with mle.models, or work from this fit's params."
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the record, without the function or the data, as JSON for `mle.load`."""
        report.save(self._for_storing(), path)

    plot_convergence = report.plot_convergence
    plot_estimates = report.plot_estimates
    plot_caterpillar = report.plot_caterpillar

    def plot_density(
        self,
        data: Any = None,
        discrete: bool | None = None,
        ax: "Axes | None" = None,
        *,
        term: str | None = None,
    ) -> "Axes":
        """Plot the fitted density or intensity over one-column data: by default the fit's own."""
        handle = self._handle_for("plot_density")
        return evaluating.plot_density(handle, handle.model.term(term), data, discrete, ax)

    def plot_profile(
        self, quantity: "Quantity", level: float = 0.95, ax: "Axes | None" = None
    ) -> "Axes":
        """Plot the profile of one entry, by name, or of a scalar function of the parameters."""
        return fitting.profiles.plot_profile(self, quantity, level, ax)

    def plot_contour(
        self,
        x: "Quantity",
        y: "Quantity",
        levels: Sequence[float] = (0.68, 0.95),
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Plot joint confidence regions of two entries or functions, the rest profiled out."""
        return fitting.profiles.plot_contour(self, x, y, levels, ax)

    def _for_storing(self) -> "Fit":
        """With what `lr_test` and `compare` will need once the handle is gone, if that is cheap."""
        if not ((handle := self._handle) and handle.is_local and np.isfinite(self.loglik)):
            return self
        try:
            signed = comparison.signed(self, handle)
        except InputError:
            return self  # The data has changed, and the record is whole without these.
        always_ends = all(term.density.program.always_ends for term in handle.likelihood.terms)
        is_safe = always_ends and not self.is_robust and self.penalty is None
        return replace(
            signed,
            _sketches=comparison.sketches(handle) if self.family else (),
            _edges=comparison.edges_to_store(self, handle) if is_safe else None,
        )
