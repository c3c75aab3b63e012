"""Computing the Fisher information and the Cramér-Rao bound, on the natural scale."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mle_jax.efficiency.bounds import Bound, Information
from mle_jax.efficiency.exact import traced_information as traced
from mle_jax.efficiency.experiments.plan import Plan
from mle_jax.efficiency.experiments.total import Total
from mle_jax.efficiency.reasons import entry_gradients
from mle_jax.efficiency.simulated.measure import MAX_DRAWS, DrawBudget
from mle_jax.fitting import check_count
from mle_jax.inference import Quantities, Sampler
from mle_jax.parameters import Parameters
from mle_jax.results import Floats, InputError, trees


def fisher_information(
    log_density: Any,
    sample: Sampler | Mapping[str, Sampler] | None,
    params: Any,
    *,
    covariates: Any = None,
    support: Any = None,
    outcome: str | Mapping[str, str] | None = None,
    expected_count: Callable[[Any], Any] | None = None,
    penalty: Callable[[Any], Any] | None = None,
    labels: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    max_draws: int = MAX_DRAWS,
    seed: int = 0,
    devices: Any = None,
    progress: bool | None = None,
) -> Information:
    """The Fisher information in one example: the variance of its score.

    With `support`, `params` and `covariates` may be traced by `jax.grad`, `jit` or `vmap`. A
    violation of the bound's conditions then makes the matrix NaN, and gives no reason.

    Args:
        log_density: `(params, example) -> number` as in `mle.fit`, the result of `mle.mixed`, or
            terms as in `mle.fit_joint`, whose data are their designs.
        sample: `(key, params) -> example`, written with `jax.random`, or any sampler that
            `Fit.bootstrap` takes. Pass None with `support`.
        params: The true parameters, like `init` in `mle.fit`: plain numbers, or with constraints.
            Probabilities and covariance matrices need theirs, since their entries are not free.
        covariates: A fixed design, like `data` in `mle.fit`. The sampler is then called as
            `sample(key, params, row)`. It returns the whole example, or for a dict or a table just
            the columns that it draws.
        support: For a scalar outcome, `(low, high)` or `integers(low, high)`. The result is then
            exact, by integration, and nothing is drawn. Terms take a dict, by term.
        outcome: With `support`, the name under which a row holds the outcome, or a dict by term.
        expected_count: `params -> number`, the integral of an intensity, as in `mle.fit`.
        penalty: `params -> number`. Its curvature counts as that of one more measurement.
        labels: Names for the entries of array parameters: `{"coef": ["age", "dose"]}`.
        tolerance: Draw until two Monte Carlo errors are within this share of each variance. The
            default is 0.5%, or 2% with series, `whole`, random effects or latent leaves.
        max_draws: Stop after about this many draws even so.
        seed: The seed of all random draws.
        devices: "cpu", "gpu", "tpu" or a list of devices. The default is JAX's.
        progress: Whether to show a bar. By default one appears during long work.

    Returns:
        The information on the natural scale. With a design it is the mean over its examples or
        independent groups. For terms or an expected count it is that of the whole experiment.

    Examples:
        >>> def coin(p, y):
        ...     return stats.bernoulli.logpmf(y, p)
        >>> binary = mle.efficiency.integers(0, 1)
        >>> information = mle.efficiency.fisher_information(coin, None, 0.2, support=binary)
        >>> print(information.matrix.round(4))  # 1 / (0.2 * 0.8)
        [[6.25]]
    """
    budget = DrawBudget(tolerance, max_draws, seed, progress)
    with np.errstate(all="ignore"):
        if support is not None and traced.is_traced(params, covariates):
            if (
                isinstance(outcome, Mapping)
                or not callable(log_density)
                or expected_count
                or penalty
            ):
                raise InputError("Under a JAX transformation, the model is one density of a row.")
            parameters = Parameters(traced.stand_in(params), labels)
            free = traced.information(log_density, parameters, params, covariates, support, outcome)
            directions = _directions(entry_gradients(parameters)).astype(free.dtype)
            matrix = directions.T @ free @ directions
            return Information(parameters.names, matrix, np.zeros(matrix.shape), "", 0)
        check_has_one(sample, support)
        plan = Plan.of(
            log_density,
            sample,
            params,
            covariates,
            support,
            outcome,
            labels,
            devices,
            expected_count,
            penalty,
        )
        names, gradients = plan.parameters.names, entry_gradients(plan.parameters)
        measured = Total.of(plan, gradients, budget).of_size(len(plan.experiment))
        matrix, error = np.full((2, len(names), len(names)), np.nan)
        if measured.inverse is not None:
            matrix, error = measured.inverse.sums.information(_directions(gradients))
    return Information(names, matrix, error, measured.reason, measured.draws, plan.experiment.unit)


def _directions(gradients: Floats) -> Floats:
    """Invert `entry_gradients`: the derivative of each free coordinate (rows) in each entry."""
    lengths = np.linalg.norm(gradients, axis=0)
    # The normal equations keep the zeros between leaves exact, whatever their units.
    unit = gradients / lengths
    return np.linalg.solve(unit.T @ unit, unit.T) / lengths[:, None]


def cramer_rao(
    log_density: Any,
    sample: Sampler | Mapping[str, Sampler] | None,
    params: Any,
    n: int | None = None,
    *,
    function: Callable[[Any], Any] | None = None,
    covariates: Any = None,
    support: Any = None,
    outcome: str | Mapping[str, str] | None = None,
    expected_count: Callable[[Any], Any] | None = None,
    penalty: Callable[[Any], Any] | None = None,
    labels: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    max_draws: int = MAX_DRAWS,
    seed: int = 0,
    devices: Any = None,
    progress: bool | None = None,
) -> Bound:
    """The bound `J I⁻¹ J' / n` on the covariance of unbiased estimators, or why there is none.

    I is the information in one example, and J is the derivative of what is estimated.

    Args:
        log_density: `(params, example) -> number` as in `mle.fit`, the result of `mle.mixed`, or
            terms as in `mle.fit_joint`, whose data are their designs.
        sample: `(key, params) -> example`, written with `jax.random`, or any sampler that
            `Fit.bootstrap` takes. Pass None with `support`.
        params: The true parameters, like `init` in `mle.fit`: plain numbers, or with constraints.
            Probabilities and covariance matrices need theirs, since their entries are not free.
        n: The number of examples, of independent groups, or else of repeats of the whole
            experiment. The default is that of the design, or 1 without a design.
        function: Bound the estimators of this function of the parameters instead.
        covariates: A fixed design, like `data` in `mle.fit`. The sampler is then called as
            `sample(key, params, row)`. It returns the whole example, or for a dict or a table just
            the columns that it draws.
        support: For a scalar outcome, `(low, high)` or `integers(low, high)`. The result is then
            exact, by integration, and nothing is drawn. Terms take a dict, by term.
        outcome: With `support`, the name under which a row holds the outcome, or a dict by term.
        expected_count: `params -> number`, the integral of an intensity, as in `mle.fit`.
        penalty: `params -> number`. Its curvature counts as that of one more measurement.
        labels: Names for the entries of array parameters: `{"coef": ["age", "dose"]}`.
        tolerance: Draw until two Monte Carlo errors are within this share of each variance. The
            default is 0.5%, or 2% with series, `whole`, random effects or latent leaves.
        max_draws: Stop after about this many draws even so.
        seed: The seed of all random draws.
        devices: "cpu", "gpu", "tpu" or a list of devices. The default is JAX's.
        progress: Whether to show a bar. By default one appears during long work.

    Returns:
        The bound. If its conditions fail, `applies` is false and `reason` says why.

    Examples:
        >>> def coin(p, y):
        ...     return stats.bernoulli.logpmf(y, p)
        >>> binary = mle.efficiency.integers(0, 1)
        >>> bound = mle.efficiency.cramer_rao(coin, None, 0.2, n=100, support=binary)
        >>> print(round(bound.variance, 6))  # 0.2 * 0.8 / 100
        0.0016
    """
    check_count("n", 1 if n is None else n, 1)
    budget = DrawBudget(tolerance, max_draws, seed, progress)
    with np.errstate(all="ignore"):
        check_has_one(sample, support)
        plan = Plan.of(
            log_density,
            sample,
            params,
            covariates,
            support,
            outcome,
            labels,
            devices,
            expected_count,
            penalty,
        )
        value, names, gradients = quantities_of(plan.parameters, function)
        total, n = Total.of(plan, gradients, budget), int(n or len(plan.experiment))
        cov, errors = (measured := total.of_size(n)).least_covariance(gradients)
        variance, error = (trees.unravel(value, np.diag(cov) / n * each) for each in (1, errors))
        kind = plan.experiment.unit, total.penalty is not None
        return Bound(
            variance, error, names, cov / n, measured.reason, n, measured.draws, value, *kind
        )


def check_has_one(sample: Any, support: Any) -> None:
    """Refuse a sampler beside a support, since only one of them would count."""
    if sample is not None and support is not None:
        raise InputError("Give either a sampler, or None in its place and support=, but not both.")


def quantities_of(
    parameters: Parameters, function: Callable[[Any], Any] | None
) -> tuple[Any, tuple[str, ...], Floats]:
    """The true values of the quantities to be bounded, their flat names and their gradients."""
    entries = entry_gradients(parameters)
    if function is None:
        return parameters.template, parameters.names, entries
    values = parameters.values(parameters.start)
    quantities, template = Quantities.derived(parameters.template, values, function)
    is_free = parameters.floor < parameters.ceiling
    gradients = quantities.gradients(values[None])[0][:, is_free] @ entries[is_free]
    if not np.isfinite(gradients).all():
        raise InputError("function has no finite derivative at these parameters.")
    value = trees.unravel(template, quantities.values(values[None])[0])
    return value, trees.flat_names(template, "value"), gradients
