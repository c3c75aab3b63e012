"""Computing the Fisher information and the Cramér-Rao bound, on the natural scale."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mle_jax.efficiency.bounds import Bound, Information
from mle_jax.efficiency.exact import traced_information as traced
from mle_jax.efficiency.exact.measure import measure_exactly
from mle_jax.efficiency.reasons import Measurement, entry_gradients
from mle_jax.efficiency.simulated.known_model import Sampler, SimulationModel
from mle_jax.efficiency.simulated.measure import MAX_DRAWS, TOLERANCE, DrawBudget, measure
from mle_jax.fitting import check_count
from mle_jax.inference import Quantities
from mle_jax.likelihood import LogDensity
from mle_jax.parameters import Parameters
from mle_jax.quadrature.exact import ExactModel
from mle_jax.quadrature.supports import SupportLike
from mle_jax.results import Floats, InputError, trees


def fisher_information(
    log_density: LogDensity,
    sample: Sampler | None,
    params: Any,
    *,
    covariates: Any = None,
    support: SupportLike | None = None,
    outcome: str | None = None,
    labels: Mapping[str, Any] | None = None,
    tolerance: float = TOLERANCE,
    max_draws: int = MAX_DRAWS,
    seed: int = 0,
    devices: Any = None,
    progress: bool | None = None,
) -> Information:
    """The Fisher information in one example: the variance of its score.

    With `support`, `params` and `covariates` may be traced by `jax.grad`, `jit` or `vmap`. A
    violation of the bound's conditions then makes the matrix NaN, and gives no reason.

    Args:
        log_density: `(params, example) -> number`, as in `mle.fit`.
        sample: `(key, params) -> example`, written with `jax.random`. Pass None with `support`.
        params: The true parameters, like `init` in `mle.fit`: plain numbers, or with constraints.
            Probabilities and covariance matrices need theirs, since their entries are not free.
        covariates: A fixed design, like `data` in `mle.fit`. The sampler is then called as
            `sample(key, params, row)`. It returns the whole example, or for a dict or a table just
            the columns that it draws.
        support: For a scalar outcome, `(low, high)` or `integers(low, high)`. The result is then
            exact, by integration, and nothing is drawn.
        outcome: With `support`, the name under which a row holds the outcome.
        labels: Names for the entries of array parameters: `{"coef": ["age", "dose"]}`.
        tolerance: Draw until two Monte Carlo errors are within this share of each variance.
        max_draws: Stop after about this many draws even so.
        seed: The seed of all random draws.
        devices: "cpu", "gpu", "tpu" or a list of devices. The default is JAX's.
        progress: Whether to show a bar. By default one appears during long work.

    Returns:
        The information on the natural scale. With `covariates` it is the mean over their rows.

    Examples:
        >>> def coin(p, y):
        ...     return stats.bernoulli.logpmf(y, p)
        >>> binary = mle.efficiency.integers(0, 1)
        >>> information = mle.efficiency.fisher_information(coin, None, 0.2, support=binary)
        >>> print(information.matrix.round(4))  # 1 / (0.2 * 0.8)
        [[6.25]]
    """
    budget = DrawBudget(tolerance, max_draws, seed, progress)
    parameters = Parameters(params if support is None else traced.stand_in(params), labels)
    names, gradients = parameters.names, entry_gradients(parameters)
    with np.errstate(all="ignore"):
        if support is not None and traced.is_traced(params, covariates):
            free = traced.information(log_density, parameters, params, covariates, support, outcome)
            directions = _directions(gradients).astype(free.dtype)
            matrix = directions.T @ free @ directions
            return Information(names, matrix, np.zeros(matrix.shape), "", 0)
        model = _model(log_density, sample, parameters, covariates, support, outcome, devices)
        measured = _measured(model, gradients, budget)
        matrix, error = np.full((2, len(names), len(names)), np.nan)
        if measured.inverse is not None:
            matrix, error = measured.inverse.sums.information(_directions(gradients))
    return Information(names, matrix, error, measured.reason, measured.draws)


def _directions(gradients: Floats) -> Floats:
    """Invert `entry_gradients`: the derivative of each free coordinate (rows) in each entry."""
    lengths = np.linalg.norm(gradients, axis=0)
    # The normal equations keep the zeros between leaves exact, whatever their units.
    unit = gradients / lengths
    return np.linalg.solve(unit.T @ unit, unit.T) / lengths[:, None]


def cramer_rao(
    log_density: LogDensity,
    sample: Sampler | None,
    params: Any,
    n: int | None = None,
    *,
    function: Callable[[Any], Any] | None = None,
    covariates: Any = None,
    support: SupportLike | None = None,
    outcome: str | None = None,
    labels: Mapping[str, Any] | None = None,
    tolerance: float = TOLERANCE,
    max_draws: int = MAX_DRAWS,
    seed: int = 0,
    devices: Any = None,
    progress: bool | None = None,
) -> Bound:
    """The bound `J I⁻¹ J' / n` on the covariance of unbiased estimators, or why there is none.

    I is the information in one example, and J is the derivative of what is estimated.

    Args:
        log_density: `(params, example) -> number`, as in `mle.fit`.
        sample: `(key, params) -> example`, written with `jax.random`. Pass None with `support`.
        params: The true parameters, like `init` in `mle.fit`: plain numbers, or with constraints.
            Probabilities and covariance matrices need theirs, since their entries are not free.
        n: The number of examples. The default is the number of rows of `covariates`, or else 1.
        function: Bound the estimators of this function of the parameters instead.
        covariates: A fixed design, like `data` in `mle.fit`. The sampler is then called as
            `sample(key, params, row)`. It returns the whole example, or for a dict or a table just
            the columns that it draws.
        support: For a scalar outcome, `(low, high)` or `integers(low, high)`. The result is then
            exact, by integration, and nothing is drawn.
        outcome: With `support`, the name under which a row holds the outcome.
        labels: Names for the entries of array parameters: `{"coef": ["age", "dose"]}`.
        tolerance: Draw until two Monte Carlo errors are within this share of each variance.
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
        parameters = Parameters(params, labels)
        model = _model(log_density, sample, parameters, covariates, support, outcome, devices)
        value, names, gradients = quantities_of(parameters, function)
        measured = _measured(model, gradients, budget)
        n = len(model) if n is None else int(n)
        cov, errors = measured.least_covariance(gradients)
        variance, error = (trees.unravel(value, np.diag(cov) / n * each) for each in (1, errors))
        return Bound(variance, error, names, cov / n, measured.reason, n, measured.draws, value)


def _model(
    log_density: LogDensity,
    sample: Sampler | None,
    parameters: Parameters,
    covariates: Any,
    support: SupportLike | None,
    outcome: str | None,
    devices: Any,
) -> SimulationModel | ExactModel:
    if sample is not None and support is None and outcome is None:
        return SimulationModel.of(log_density, sample, parameters, covariates, devices)
    if sample is None and support is not None:
        return ExactModel.of(log_density, parameters, covariates, support, outcome)
    raise InputError(
        "Give either a sampler, or None in its place and support=, such as (0, np.inf). "
        "outcome= goes with support=."
    )


def _measured(
    model: SimulationModel | ExactModel, gradients: Floats, budget: DrawBudget
) -> Measurement:
    if isinstance(model, ExactModel):
        return measure_exactly(model)
    return measure(model, gradients, budget)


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
