"""Functions of the parameters, and the three kinds of interval for them and for entries."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

import numpy as np

from mle_jax.fitting.options import check_choice
from mle_jax.inference import Profiler, Quantities, percentile_interval, propagated
from mle_jax.results import Floats, InputError, Interval, check_level, trees, wald_interval

if TYPE_CHECKING:
    from mle_jax.fitting.result import Fit

Method: TypeAlias = Literal["wald", "profile", "bootstrap"]


def intervals(
    fit: "Fit",
    quantities: Callable[[], Quantities],
    wald: Callable[[], Interval],
    level: float,
    method: Method,
    bootstrap: dict[str, Any],
) -> Interval:
    check_choice("method", method, get_args(Method))
    check_level(level)
    if method == "bootstrap":
        return percentile_interval(quantities().values(fit.bootstrap(**bootstrap).values), level)
    if bootstrap:
        raise InputError(f'{next(iter(bootstrap))}= applies only to method="bootstrap".')
    if method == "profile":
        return Profiler.of(fit.handle("A profile likelihood"), quantities()).intervals(level)
    return wald()


@dataclass(frozen=True, eq=False, repr=False)
class Derived:
    """A function of the parameters at the estimate, with errors by the delta method.

    Attributes:
        value: What the function returns, as NumPy values.
        factor: A matrix whose outer product is `cov`.
    """

    value: Any
    factor: Floats
    _fit: "Fit"
    _quantities: Quantities

    @staticmethod
    def of(fit: "Fit", function: Callable[[Any], Any]) -> "Derived":
        cov_factor, values = fit.cov_factor, fit.values[None]
        quantities, template = Quantities.derived(fit.template, fit.values, function)
        gradients = np.where(fit.fixed, 0.0, quantities.gradients(values)[0])
        value = trees.unravel(template, quantities.values(values)[0])
        return Derived(value, propagated(gradients, cov_factor), fit, quantities)

    @property
    def stderr(self) -> Any:
        """Shaped like `value`. NaN where it depends on a parameter that a problem touches."""
        return trees.unravel(self.value, np.linalg.norm(self.factor, axis=1))

    @property
    def cov(self) -> Floats:
        """The covariance of the flattened `value`."""
        return self.factor @ self.factor.T

    def confint(self, level: float = 0.95, method: Method = "wald", **bootstrap: Any) -> Interval:
        """`(low, high)`, each shaped like `value`. The arguments are those of `Fit.confint`."""

        def wald() -> Interval:
            return wald_interval(trees.ravel(self.value), trees.ravel(self.stderr), level)

        ends = intervals(self._fit, lambda: self._quantities, wald, level, method, bootstrap)
        return Interval(*(trees.unravel(self.value, end) for end in ends))

    def __repr__(self) -> str:
        with np.printoptions(legacy="1.25"):
            return f"Derived(value={self.value!r}, stderr={self.stderr!r})"
