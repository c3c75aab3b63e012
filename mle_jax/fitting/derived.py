"""Functions of the parameters, and the choice of Wald, profile or bootstrap intervals."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import jax.numpy as jnp
import numpy as np

from mle_jax import latents
from mle_jax.fitting.handled import Handled
from mle_jax.fitting.options import check_choice
from mle_jax.inference import (
    Profiler,
    Quantities,
    check_inside_support,
    delta_interval,
    each_at_its_own_point,
    percentile_interval,
)
from mle_jax.released import Pickled
from mle_jax.results import (
    Array,
    Bools,
    Floats,
    InputError,
    Interval,
    check_level,
    listing,
    trees,
    wald_interval,
    warn,
)
from mle_jax.runtime import host_algebra, with_progress

Method: TypeAlias = Literal["wald", "profile", "bootstrap"]

# A pickle has no function to compute intervals from, so it keeps them at these levels.
_PICKLED_LEVELS = (0.9, 0.95, 0.99)
# A 95 % interval that should be longer by this factor misses 8 % of the time.
_TOO_SHORT = 1.12


def intervals(
    fit: Handled,
    quantities: Callable[[], Quantities],
    wald: Callable[[], Interval],
    level: float,
    method: Method,
    options: dict[str, Any],
) -> Interval:
    """The intervals of some quantities, by the method that the user chose.

    `quantities` and `wald` are called only if that method needs them. `options` are the keywords of
    the bootstrap.
    """
    check_choice("method", method, get_args(Method))
    check_level(level)
    if method == "bootstrap":
        return _bootstrap_intervals(fit, quantities(), level, options)
    if options:
        raise InputError(f'{next(iter(options))}= applies only to method="bootstrap".')
    if method == "profile":
        profiler = Profiler.of(fit, fit._handle_for("A profile likelihood"), quantities())
        return profiler.intervals(level)
    return wald()


def _are_displaced(refits: Floats, estimates: Floats) -> Bools:
    """Which estimates have over nine tenths of their refits on one side, beyond chance."""
    most = np.maximum((refits < estimates).mean(axis=0), (refits > estimates).mean(axis=0))
    return most > 0.9 + 1 / np.sqrt(len(refits))


def _bootstrap_intervals(
    fit: Handled, quantities: Quantities, level: float, options: dict[str, Any]
) -> Interval:
    """Percentile intervals. It warns where they are too short, or where all refits agree."""
    handle = fit._handle_for("The bootstrap")
    gradients = quantities.gradients(fit.values[None])[0]
    depends = (gradients != 0) & ~fit.fixed
    check_inside_support(handle, depends.any(axis=0))
    quantities = quantities.stretched(fit._corrections)
    refits = quantities.values(fit._refits(**options).values)
    low, high = percentile_interval(refits, level)
    errors = (covariance := fit._covariance(gradients)).errors
    is_resampled = fit.is_robust and not (options.get("sample") or options.get("parametric"))
    if is_resampled and (most := covariance.lengthening(level).max(initial=1)) > _TOO_SHORT:
        warn(
            "Few rows or clusters decide this estimate, so the bootstrap's interval is too short. "
            f"The Wald and profile intervals allow for that, by a factor of up to {most:.2f}."
        )
    is_displaced = _are_displaced(refits, quantities.values(fit.values[None])[0]) & (errors > 0)
    if is_displaced.any():
        names = np.array(fit.names)[depends[is_displaced].any(axis=0)]
        warn(
            f"Most refits of {listing(names)} fall on one side of the estimate, so the bootstrap's "
            "interval is biased. Use a Wald or profile interval, or pass any factor of short "
            "levels as clusters=."
        )
    if (is_stuck := np.isfinite(low) & (low == high) & ~(errors <= np.spacing(abs(low)))).any():
        names = np.array(fit.names)[depends[is_stuck].any(axis=0)]
        message = (
            f"Nearly every refit gives one value for {listing(names)}, so the bootstrap has no "
            'interval there. Use confint(method="profile").'
        )
        if is_stuck.all():
            raise InputError(message)
        warn(message)
    return Interval(*np.where(is_stuck, np.nan, [low, high]))


@dataclass(frozen=True, eq=False, repr=False)
class Derived(Pickled):
    """A function of the parameters at the estimate, with errors by the delta method.

    Pickling drops the function, and keeps the Wald intervals at 90, 95 and 99 %.

    Attributes:
        value: What the function returns, as NumPy values.
        factor: A matrix whose outer product is `cov`, but for any `_variances`.
    """

    value: Any
    factor: Floats
    _function: "_Function | None"
    _wald: dict[float, Interval] = field(default_factory=dict)
    # Of many functions of latent leaves, the covariance given the parameters has only a diagonal.
    _variances: Floats | None = None
    _KIND = "derived"

    @staticmethod
    def _of(fit: Handled, function: Callable[[Any], Any]) -> "Derived":
        if fit._reads_latent(function):
            return Derived._of_latent(fit, function)
        values, function = fit.values[None], fit._by_name(function)
        quantities, template = Quantities.derived(fit.template, fit.values, function)
        covariance = fit._covariance(quantities.gradients(values)[0])
        value = trees.unravel(template, quantities.values(values)[0])
        entry = each_at_its_own_point(fit.template, fit.values, function, len(covariance.factor))
        wald = partial(delta_interval, fit, covariance, entry)
        return Derived(value, covariance.factor, _Function(fit, quantities, wald))

    @staticmethod
    def _of_latent(fit: Handled, function: Callable[[Any], Any]) -> "Derived":
        """The variance is that given the parameters, plus theirs as it moves value and modes."""
        handle = fit._handle_for("A function of latent leaves")
        likelihood, at = handle.at_maximum("A function of latent leaves"), fit._at_modes(function)
        integral, params = (
            latents.latent_integral_of(likelihood),
            trees.unravel(fit.template, fit.values),
        )
        quantities, template = Quantities.derived(fit.template, fit.values, at)
        (values,), (gradients,) = (
            quantities.values(fit.values[None]),
            quantities.gradients(fit.values[None]),
        )

        def of_latent(vector: Array) -> Array:
            return trees.ravel(at(params, integral.joint.leaves(vector)), jnp).astype(float)

        with host_algebra(len(fit.values)):
            slopes, given, variances = latents.latent_errors(
                integral, handle.solution, of_latent, len(values)
            )
        factor = fit._covariance(gradients).factor
        factor = factor + slopes[:, : factor.shape[1]]
        factor = factor if given is None else np.hstack([factor, given])
        # The modes are as undetermined as any parameter that they depend on.
        if any(problem.kind in ("unidentified", "no_maximum") for problem in fit.problems):
            factor = factor * np.nan
        errors = _lengths(factor, variances)
        wald = _Function(fit, None, partial(wald_interval, values, errors))
        return Derived(trees.unravel(template, values), factor, wald, {}, variances)

    @property
    def stderr(self) -> Any:
        """The standard errors, shaped like `value`. They are NaN where a problem affects them."""
        return trees.unravel(self.value, _lengths(self.factor, self._variances))

    @property
    def cov(self) -> Floats:
        """The covariance of the flattened `value`."""
        if self._variances is not None:
            raise InputError("So many functions of latent leaves have only errors. Derive fewer.")
        return self.factor @ self.factor.T

    @with_progress
    def confint(self, level: float = 0.95, method: Method = "wald", **bootstrap: Any) -> Interval:
        """Confidence intervals of the function's value.

        The Wald interval is the function's range along the delta method's line through the
        parameters. So an odds ratio's interval is the exponential of its coefficient's. That of
        a function of latent leaves is symmetric, and is the only kind that it has.

        Args:
            level: The coverage of the intervals.
            method: "wald", "profile" or "bootstrap", as in `Fit.confint`.
            **bootstrap: The keywords of `Fit.bootstrap`.

        Returns:
            `(low, high)`, each shaped like `value`.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mean"])
            >>> fit = mle.fit(normal, np.array([2.0, 3.0, 3.0, 4.0]), {"mean": 0.0})
            >>> square = fit.derive(lambda params: params["mean"] ** 2)
            >>> np.round(square.confint(), 2)  # 2.02² and 3.98²
            array([ 4.08, 15.84])
        """
        if (function := self._function) is not None:
            wald = partial(self._wald_interval, function, level)
            ends = intervals(function.fit, function.of_parameters, wald, level, method, bootstrap)
        elif method == "wald" and level in self._wald:
            ends = self._wald[level]
        else:
            raise InputError(
                f"An unpickled result of derive has only Wald intervals, at the levels "
                f"{listing(self._wald)}. Call derive again for others."
            )
        return Interval(*(trees.unravel(self.value, end.copy()) for end in ends))

    def _wald_interval(self, function: "_Function", level: float) -> Interval:
        if level not in self._wald:
            self._wald[level] = function.wald(level)
        return self._wald[level]

    def _packed(self) -> dict[str, Any]:
        for level in _PICKLED_LEVELS:
            self.confint(level)
        wald = {level: tuple(ends) for level, ends in self._wald.items()}
        return {
            "value": self.value,
            "factor": self.factor,
            "wald": wald,
            "variances": self._variances,
        }

    @classmethod
    def _unpacked(cls, stored: dict[str, Any]) -> "Derived":
        wald = {level: Interval(*ends) for level, ends in stored["wald"].items()}
        return cls(stored["value"], stored["factor"], None, wald, stored.get("variances"))

    def __repr__(self) -> str:
        with np.printoptions(legacy="1.25"):
            return f"Derived(value={self.value!r}, stderr={self.stderr!r})"


class _Function(NamedTuple):
    """The user's function, compiled, with its fit and its Wald interval at any level."""

    fit: Handled
    quantities: Quantities | None
    wald: Callable[[float], Interval]

    def of_parameters(self) -> Quantities:
        if self.quantities is None:
            raise InputError('A function of latent leaves has only method="wald".')
        return self.quantities


def _lengths(factor: Floats, variances: Floats | None) -> Floats:
    lengths = np.linalg.norm(factor, axis=1)
    return lengths if variances is None else np.sqrt(lengths**2 + variances)
