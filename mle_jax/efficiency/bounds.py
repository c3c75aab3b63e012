"""The Fisher information and the Cramér-Rao bound, on the natural scale."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mle_jax.efficiency.quadrature import traced_information as traced
from mle_jax.efficiency.quadrature.exact import ExactModel
from mle_jax.efficiency.quadrature.exact_measure import measure_exactly
from mle_jax.efficiency.quadrature.supports import SupportLike
from mle_jax.efficiency.reasons import Measurement, entry_gradients
from mle_jax.efficiency.simulated.known_model import Sampler, SimulationModel
from mle_jax.efficiency.simulated.measure import MAX_DRAWS, TOLERANCE, DrawBudget, measure
from mle_jax.fitting import check_count
from mle_jax.inference import Quantities
from mle_jax.lazy import scipy_special
from mle_jax.likelihood import LogDensity
from mle_jax.parameters import Parameters
from mle_jax.report import counted, significant, text_grid
from mle_jax.results import Floats, InputError, check_level, critical_value, listing, trees

# One number for all entries, or numbers for the entries and arrays that are named.
ByName: TypeAlias = float | Mapping[str, ArrayLike]

# A needed n that exceeds a whole number by less than this share is not rounded up: the excess is
# within the error of an exact bound.
_EXCESS = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class Information:
    """The Fisher information in one example. `np.asarray` gives its matrix.

    Attributes:
        names: The flat names of the parameters.
        matrix: The information, in the order of `names`. It is 0 along whatever a constraint
            forbids: a fixed entry, or the sum of a simplex. It is NaN if a violation of the bound's
            conditions makes it meaningless.
        matrix_se: The Monte Carlo error of each entry.
        reason: Why the Cramér-Rao bound does not apply, or "".
        draws: How many examples were simulated. It is 0 with `support`.
    """

    names: tuple[str, ...]
    matrix: Floats
    matrix_se: Floats
    reason: str
    draws: int

    @property
    def applies(self) -> bool:
        """Whether no violation of the bound's conditions was found. It is not a proof."""
        return not self.reason

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.matrix, dtype, copy=copy)

    def __repr__(self) -> str:
        title = f"Fisher information in one example, {_method(self.draws)}"
        return _described(title, self.reason, self.names, self.names, self.matrix)


@dataclass(frozen=True, eq=False, repr=False)
class Bound:
    """The least variance that an unbiased estimator can have. A biased one can have less error.

    Attributes:
        variance: The bound, as a tree like `params` or like what `function` returns. It is 0 for a
            fixed entry, infinite for one that the data do not determine, and NaN after any other
            violation.
        value: The true values of the quantities, as a tree like `variance`.
        variance_se: The Monte Carlo error of `variance`.
        names: The flat names of the entries.
        cov: The bound on the whole covariance matrix, in the order of `names`.
        reason: Why the bound does not apply, or "".
        n: The number of examples that it is for.
        draws: How many examples were simulated. It is 0 with `support`.
    """

    variance: Any
    variance_se: Any
    names: tuple[str, ...]
    cov: Floats
    reason: str
    n: int
    draws: int
    value: Any = None

    @property
    def applies(self) -> bool:
        """Whether no violation of the bound's conditions was found. It is not a proof."""
        return not self.reason

    def examples_needed(self, stderr: ByName) -> Any:
        """The least number of examples at which the bound allows a standard error.

        Args:
            stderr: One standard error for all entries, or a mapping from some names to theirs.

        Returns:
            The numbers of examples, as a tree like `variance`. An entry that is not named has NaN.

        Examples:
            >>> def coin(p, y):
            ...     return stats.bernoulli.logpmf(y, p)
            >>> binary = mle.efficiency.integers(0, 1)
            >>> bound = mle.efficiency.cramer_rao(coin, None, 0.2, support=binary)
            >>> print(bound.examples_needed(0.01))  # 0.2 * 0.8 / 0.01²
            1600.0
        """
        if ((wanted := by_entry("stderr", stderr, self.value, self.names)) <= 0).any():
            raise InputError(f"stderr must be above 0; got {stderr!r:.60}.")
        return self._whole(self.n * trees.ravel(self.variance) / wanted**2)

    def examples_for_power(
        self, power: float = 0.8, null: ByName = 0.0, level: float = 0.95
    ) -> Any:
        """The least number of examples at which a two-sided Wald test has some power.

        The truth is `value`. The result assumes a large sample, so confirm a small n with `study`.

        Args:
            power: The probability of rejecting `null`.
            null: One null value for all entries, or a mapping from some names to theirs.
            level: One less the size of the test: 0.95 for a test at 5 %.

        Returns:
            The numbers of examples, as a tree like `variance`. An entry that is not named has NaN.

        Examples:
            >>> def coin(p, y):
            ...     return stats.bernoulli.logpmf(y, p)
            >>> binary = mle.efficiency.integers(0, 1)
            >>> bound = mle.efficiency.cramer_rao(coin, None, 0.6, support=binary)
            >>> print(bound.examples_for_power(0.8, null=0.5))  # 0.24 * (1.96 + 0.84)² / 0.1²
            189.0
        """
        from scipy.optimize import brentq

        check_level(level)
        if not 1 - level < power < 1:
            raise InputError(
                f"power must lie between {1 - level:.3g} and 1; got {power!r}. For a test at 5%, "
                "level is 0.95."
            )
        z = critical_value(level)
        errors = brentq(
            lambda d: scipy_special.ndtr(d - z) + scipy_special.ndtr(-d - z) - power, 0, z + 10
        )
        with np.errstate(all="ignore"):
            effects = trees.ravel(self.value) - by_entry("null", null, self.value, self.names)
            return self._whole(self.n * trees.ravel(self.variance) * (errors / effects) ** 2)

    def __repr__(self) -> str:
        title = (
            f"Cramer-Rao bound for unbiased estimators from {counted(self.n, 'example')}, "
            f"{_method(self.draws)}"
        )
        variance = trees.ravel(self.variance)
        cells = np.column_stack([variance, trees.ravel(self.variance_se), np.sqrt(variance)])
        header = ("variance", "Monte Carlo error", "standard deviation")
        step = 1 if self.draws else 2
        return _described(title, self.reason, self.names, header[::step], cells[:, ::step])

    def _whole(self, examples: Floats) -> Any:
        """Round numbers of examples up, and arrange them as a tree like `variance`."""
        if np.isnan(trees.ravel(self.variance)).all():
            raise InputError(f"The bound does not apply. {self.reason}")
        return trees.unravel(self.variance, np.ceil(examples * (1 - _EXCESS)))


def by_entry(keyword: str, given: ByName, template: Any, names: tuple[str, ...]) -> Floats:
    """Read a keyword as a number for each entry, with NaN for those that it does not name."""
    places = trees.unravel(template, np.arange(len(names), dtype=float))
    named = {trees.path_name(path, "params"): at for path, at in trees.leaves_with_path(places)}
    named |= {name: np.array(k) for k, name in enumerate(names)}
    numbers = np.full(len(names), np.nan)
    try:
        for name, value in given.items() if isinstance(given, Mapping) else [(None, given)]:
            numbers[slice(None) if name is None else np.asarray(named[name], int)] = value
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"{keyword} must be a number, or map some of {listing(names)} to numbers; "
            f"got {given!r:.60}."
        ) from None
    return numbers


def _method(draws: int) -> str:
    return f"from {draws:,} draws" if draws else "by integration"


def _described(
    title: str, reason: str, names: tuple[str, ...], header: tuple[str, ...], cells: Floats
) -> str:
    """A title, a table and the reason, or only the reason if the table is all NaN."""
    if np.isnan(cells).all():
        return f"The bound does not apply. {reason}"
    rows = [[name, *map(significant, row)] for name, row in zip(names, cells, strict=True)]
    return "\n".join([title, *text_grid([[["", *header]], rows]), reason]).rstrip()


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
        cov, errors = least_covariance(measured, gradients)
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


def least_covariance(measured: Measurement, gradients: Floats) -> tuple[Floats, Floats]:
    """The bound for one example, and the relative Monte Carlo errors of its diagonal."""
    if measured.inverse is None:
        return np.full((len(gradients),) * 2, np.nan), np.full(len(gradients), np.nan)
    factor, is_lost = gradients @ measured.inverse.factor, measured.inverse.undetermined(gradients)
    cov = np.where(is_lost | is_lost[:, None], np.nan, factor @ factor.T)
    cov[is_lost, is_lost] = np.inf
    return cov, np.where(is_lost, np.nan, measured.inverse.relative_errors(gradients))
