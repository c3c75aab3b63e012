"""The Fisher information and the Cramér-Rao bound, on the natural scale."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mle_jax.efficiency.quadrature import traced_information as traced
from mle_jax.efficiency.quadrature.exact import ExactModel
from mle_jax.efficiency.quadrature.exact_measure import measure_exactly
from mle_jax.efficiency.reasons import Measurement, entry_gradients
from mle_jax.efficiency.simulated.known_model import SimulationModel
from mle_jax.efficiency.simulated.measure import MAX_DRAWS, TOLERANCE, Effort, measure
from mle_jax.fitting import check_count
from mle_jax.inference import Quantities
from mle_jax.lazy import scipy_special
from mle_jax.likelihood import LogDensity
from mle_jax.parameters import Parameters
from mle_jax.report import counted, significant, text_grid
from mle_jax.results import Floats, InputError, check_level, critical_value, listing, trees


@dataclass(frozen=True, eq=False, repr=False)
class Information:
    """The Fisher information in one example. `np.asarray` gives its matrix.

    Attributes:
        names: The flat names of the parameters.
        matrix: In the order of `names`. It is 0 along whatever a constraint forbids: a fixed
            entry, or the sum of a simplex. NaN if a violation makes it meaningless.
        matrix_se: The Monte Carlo error of each entry.
        reason: As in `Bound`.
        draws: How many examples were simulated. It is 0 with `support`.
    """

    names: tuple[str, ...]
    matrix: Floats
    matrix_se: Floats
    reason: str
    draws: int

    @property
    def applies(self) -> bool:
        """As in `Bound`."""
        return not self.reason

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.matrix, dtype, copy=copy)

    def __repr__(self) -> str:
        title = f"Fisher information in one example, {_method(self.draws)}"
        return _described(title, self.reason, self.names, self.names, self.matrix)


@dataclass(frozen=True, eq=False, repr=False)
class Bound:
    """The least variance that an unbiased estimator can have. A biased one can have less error.

    Attributes:
        variance: A tree like `params`, or like what `function` returns. It is 0 for a fixed entry,
            infinite for one that the data do not determine, and NaN after any other violation.
        value: Likewise, the true values of what it bounds.
        variance_se: Its Monte Carlo error.
        names: The flat names of the entries.
        cov: The whole matrix, in the order of `names`.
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

    def examples_needed(self, stderr: Any) -> Any:
        """The least n at which the bound allows a standard error, as a tree like `variance`.

        `stderr` is one number, or maps some names to theirs. The other entries get NaN.
        """
        if ((wanted := by_entry("stderr", stderr, self.value, self.names)) <= 0).any():
            raise InputError(f"stderr must be above 0; got {stderr!r:.60}.")
        return self._whole(self.n * trees.ravel(self.variance) / wanted**2)

    def examples_for_power(self, power: float = 0.8, null: Any = 0.0, level: float = 0.95) -> Any:
        """The least n at which a two-sided Wald test rejects `null` with this chance.

        The test is at 1 - `level`, and the truth is `value`. `null` is given as `stderr` is in
        `examples_needed`. It rests on a large sample, so confirm a small n with `study`.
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
        if np.isnan(trees.ravel(self.variance)).all():
            raise InputError(f"The bound does not apply. {self.reason}")
        # Not rounded up by the last digits alone.
        return trees.unravel(self.variance, np.ceil(examples * (1 - 1e-6)))


def by_entry(keyword: str, given: Any, template: Any, names: tuple[str, ...]) -> Floats:
    """From a number for all entries, or from numbers by name with NaN for the others."""
    places = trees.unravel(template, np.arange(len(names), dtype=float))
    named = {trees.path_name(at, "params"): own for at, own in trees.leaves_with_path(places)}
    named |= {name: np.array(k) for k, name in enumerate(names)}
    found = np.full(len(names), np.nan)
    try:
        for name, value in given.items() if isinstance(given, Mapping) else [(None, given)]:
            found[slice(None) if name is None else np.asarray(named[name], int)] = value
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"{keyword} must be a number, or map some of {listing(names)} to numbers; "
            f"got {given!r:.60}."
        ) from None
    return found


def _method(draws: int) -> str:
    return f"from {draws:,} draws" if draws else "by integration"


def _described(
    title: str, reason: str, names: tuple[str, ...], header: tuple[str, ...], cells: Floats
) -> str:
    if np.isnan(cells).all():
        return f"The bound does not apply. {reason}"
    rows = [[name, *map(significant, row)] for name, row in zip(names, cells, strict=True)]
    return "\n".join([title, *text_grid([[["", *header]], rows]), reason]).rstrip()


def fisher_information(
    log_density: LogDensity,
    sample: Callable[..., Any] | None,
    params: Any,
    *,
    covariates: Any = None,
    support: Any = None,
    outcome: Any = None,
    labels: Mapping[str, Any] | None = None,
    tolerance: float = TOLERANCE,
    max_draws: int = MAX_DRAWS,
    seed: int = 0,
    devices: Any = None,
    progress: bool | None = None,
) -> Information:
    """The information in one example: the variance of its score.

    With `covariates` it is the mean over their rows. The arguments are those of `cramer_rao`.
    With `support`, `params` and `covariates` may be traced by `jax.grad`, `jit` or `vmap`. The
    matrix is then NaN where there would be a reason.
    """
    check_count("seed", seed, 0)
    effort = Effort(tolerance, max_draws, progress)
    parameters = Parameters(params if support is None else traced.stand_in(params), labels)
    names, gradients = (
        parameters.names,
        parameters.jacobian(parameters.start, np.eye(parameters.size)),
    )
    with np.errstate(all="ignore"):
        if support is not None and traced.is_traced(params, covariates):
            free = traced.information(log_density, parameters, params, covariates, support, outcome)
            directions = _directions(gradients).astype(free.dtype)
            return Information(
                names, directions.T @ free @ directions, np.zeros((len(names),) * 2), "", 0
            )
        model = _model(log_density, sample, parameters, covariates, support, outcome, devices)
        found = _measured(model, gradients, effort, seed)
        matrix, error = np.full((2, len(names), len(names)), np.nan)
        if found.inverse is not None:
            matrix, error = found.inverse.scores.information(_directions(gradients))
    return Information(names, matrix, error, found.reason, found.draws)


def _directions(gradients: Floats) -> Floats:
    """The change of each free coordinate (rows) with each entry."""
    lengths = np.linalg.norm(gradients, axis=0)
    # The normal equations keep the zeros between leaves exact, whatever their units.
    unit = gradients / lengths
    return np.linalg.solve(unit.T @ unit, unit.T) / lengths[:, None]


def cramer_rao(
    log_density: LogDensity,
    sample: Callable[..., Any] | None,
    params: Any,
    n: int | None = None,
    *,
    function: Callable[[Any], Any] | None = None,
    covariates: Any = None,
    support: Any = None,
    outcome: Any = None,
    labels: Mapping[str, Any] | None = None,
    tolerance: float = TOLERANCE,
    max_draws: int = MAX_DRAWS,
    seed: int = 0,
    devices: Any = None,
    progress: bool | None = None,
) -> Bound:
    """The bound `J I⁻¹ J' / n` on the covariance of unbiased estimators, or why there is none.

    Args:
        log_density: As in `fit`.
        sample: `(key, params) -> example`, written with `jax.random`. None with `support`.
        params: The true parameters, like `init` in `fit`: plain numbers, or with constraints.
            Probabilities and covariance matrices need theirs, since their entries are not free.
        n: The number of examples. The default is the number of rows of `covariates`, or else 1.
        function: Bound the estimators of this function of the parameters instead.
        covariates: A fixed design, like `data` in `fit`. The sampler is then called as
            `sample(key, params, row)` and returns the whole example, or for a dict or a table just
            the columns that it draws.
        support: For a scalar outcome, `(low, high)` or `integers(low, high)`. The bound is then
            exact, by integration, and nothing is drawn.
        outcome: With `support`, the name under which a row holds the outcome.
        labels: As in `fit`.
        tolerance: Draw until two Monte Carlo errors are within this share of each variance.
        max_draws: Stop after about this many draws even so.
        seed: The source of all randomness.
        devices: As in `fit`.
        progress: As in `fit`.
    """
    check_count("n", 1 if n is None else n, 1)
    check_count("seed", seed, 0)
    effort = Effort(tolerance, max_draws, progress)
    with np.errstate(all="ignore"):
        parameters = Parameters(params, labels)
        model = _model(log_density, sample, parameters, covariates, support, outcome, devices)
        value, names, gradients = quantities_of(model, function)
        found = _measured(model, gradients, effort, seed)
        n = len(model) if n is None else int(n)
        cov, errors = least_covariance(found, gradients)
        variance, error = (trees.unravel(value, np.diag(cov) / n * each) for each in (1, errors))
        return Bound(variance, error, names, cov / n, found.reason, n, found.draws, value)


def _model(
    log_density: LogDensity,
    sample: Any,
    parameters: Parameters,
    covariates: Any,
    support: Any,
    outcome: Any,
    devices: Any,
) -> SimulationModel | ExactModel:
    if (sample is None) == (support is None) or (support is None and outcome is not None):
        raise InputError(
            "Give either a sampler, or None in its place and support=, such as (0, np.inf). "
            "outcome= goes with support=."
        )
    if support is None:
        return SimulationModel.of(log_density, sample, parameters, covariates, devices)
    return ExactModel.of(log_density, parameters, covariates, support, outcome)


def _measured(
    model: SimulationModel | ExactModel, gradients: Floats, effort: Effort, seed: int
) -> Measurement:
    if isinstance(model, ExactModel):
        return measure_exactly(model)
    return measure(model, gradients, effort, np.random.default_rng(seed))


def quantities_of(
    model: SimulationModel | ExactModel, function: Callable[[Any], Any] | None
) -> tuple[Any, tuple[str, ...], Floats]:
    """The values of what is to be bounded as a tree, its flat names, and its gradients."""
    parameters, entries = model.parameters, entry_gradients(model)
    if function is None:
        return parameters.template, parameters.names, entries
    values = parameters.values(model.point)
    quantities, template = Quantities.derived(parameters.template, values, function)
    is_free = parameters.floor < parameters.ceiling
    gradients = quantities.gradients(values[None])[0][:, is_free] @ entries[is_free]
    if not np.isfinite(gradients).all():
        raise InputError("function has no finite derivative at these parameters.")
    value = trees.unravel(template, quantities.values(values[None])[0])
    return value, trees.flat_names(template, "value"), gradients


def least_covariance(found: Measurement, gradients: Floats) -> tuple[Floats, Floats]:
    """The bound for one example, and the relative Monte Carlo errors of its diagonal."""
    if found.inverse is None:
        return np.full((len(gradients),) * 2, np.nan), np.full(len(gradients), np.nan)
    factor, is_lost = gradients @ found.inverse.factor, found.inverse.undetermined(gradients)
    cov = np.where(is_lost | is_lost[:, None], np.nan, factor @ factor.T)
    cov[is_lost, is_lost] = np.inf
    return cov, np.where(is_lost, np.nan, found.inverse.relative_errors(gradients))
