"""The Fisher information and the Cramér-Rao bound, on the natural scale."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mle_jax.efficiency.measure import (
    MAX_DRAWS,
    TOLERANCE,
    Effort,
    Measurement,
    entry_gradients,
    measure,
)
from mle_jax.efficiency.model import SimulationModel
from mle_jax.fitting import check_count
from mle_jax.inference import Quantities
from mle_jax.likelihood import LogDensity
from mle_jax.report import counted, significant, text_grid
from mle_jax.results import Floats, InputError, trees


@dataclass(frozen=True, eq=False, repr=False)
class Information:
    """The Fisher information in one example. `np.asarray` gives its matrix.

    Attributes:
        names: The flat names of the parameters.
        matrix: In the order of `names`. It is 0 along whatever a constraint forbids: a fixed
            entry, or the sum of a simplex. NaN if a violation makes it meaningless.
        matrix_se: The Monte Carlo error of each entry.
        reason: As in `Bound`.
        draws: How many examples were simulated.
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
        title = f"Fisher information in one example, from {self.draws:,} draws"
        return _described(title, self.reason, self.names, self.names, self.matrix)


@dataclass(frozen=True, eq=False, repr=False)
class Bound:
    """The least variance that an unbiased estimator can have. A biased one can have less error.

    Attributes:
        variance: A tree like `params`, or like what `function` returns. It is 0 for a fixed entry,
            infinite for one that the data do not determine, and NaN after any other violation.
        variance_se: Its Monte Carlo error.
        names: The flat names of the entries.
        cov: The whole matrix, in the order of `names`.
        reason: Why the bound does not apply, or "".
        n: The number of examples that it is for.
        draws: How many examples were simulated.
    """

    variance: Any
    variance_se: Any
    names: tuple[str, ...]
    cov: Floats
    reason: str
    n: int
    draws: int

    @property
    def applies(self) -> bool:
        """Whether no violation of the bound's conditions was found. It is not a proof."""
        return not self.reason

    def __repr__(self) -> str:
        title = (
            f"Cramer-Rao bound for unbiased estimators from {counted(self.n, 'example')}, "
            f"by {self.draws:,} draws"
        )
        variance = trees.ravel(self.variance)
        cells = np.column_stack([variance, trees.ravel(self.variance_se), np.sqrt(variance)])
        header = ("variance", "Monte Carlo error", "standard deviation")
        return _described(title, self.reason, self.names, header, cells)


def _described(
    title: str, reason: str, names: tuple[str, ...], header: tuple[str, ...], cells: Floats
) -> str:
    if np.isnan(cells).all():
        return f"The bound does not apply. {reason}"
    rows = [[name, *map(significant, row)] for name, row in zip(names, cells, strict=True)]
    return "\n".join([title, *text_grid([[["", *header]], rows]), reason]).rstrip()


def fisher_information(
    log_density: LogDensity,
    sample: Callable[..., Any],
    params: Any,
    *,
    covariates: Any = None,
    tolerance: float = TOLERANCE,
    max_draws: int = MAX_DRAWS,
    seed: int = 0,
    devices: Any = None,
    progress: bool | None = None,
) -> Information:
    """The information in one example: the variance of its score, by simulation.

    With `covariates` it is the mean over their rows. The arguments are those of `cramer_rao`.
    """
    check_count("seed", seed, 0)
    effort = Effort(tolerance, max_draws, progress)
    with np.errstate(all="ignore"):
        model = SimulationModel.of(log_density, sample, params, covariates, devices)
        gradients, names = entry_gradients(model), model.parameters.names
        found = measure(model, gradients, effort, np.random.default_rng(seed))
        matrix, error = np.full((2, len(names), len(names)), np.nan)
        if found.inverse is not None:
            lengths = np.linalg.norm(gradients, axis=0)
            # The normal equations keep the zeros between leaves exact, whatever their units.
            unit = gradients / lengths
            directions = np.linalg.solve(unit.T @ unit, unit.T) / lengths[:, None]
            matrix, error = found.inverse.scores.information(directions)
    return Information(names, matrix, error, found.reason, found.draws)


def cramer_rao(
    log_density: LogDensity,
    sample: Callable[..., Any],
    params: Any,
    n: int | None = None,
    *,
    function: Callable[[Any], Any] | None = None,
    covariates: Any = None,
    tolerance: float = TOLERANCE,
    max_draws: int = MAX_DRAWS,
    seed: int = 0,
    devices: Any = None,
    progress: bool | None = None,
) -> Bound:
    """The bound `J I⁻¹ J' / n` on the covariance of unbiased estimators, or why there is none.

    Args:
        log_density: As in `fit`.
        sample: `(key, params) -> example`, written with `jax.random`.
        params: The true parameters, like `init` in `fit`: plain numbers, or with constraints.
            Probabilities and covariance matrices need theirs, since their entries are not free.
        n: The number of examples. The default is the number of rows of `covariates`, or else 1.
        function: Bound the estimators of this function of the parameters instead.
        covariates: A fixed design, like `data` in `fit`. The sampler is then called as
            `sample(key, params, row)` and returns the whole example, or for a dict or a table just
            the columns that it draws.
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
        model = SimulationModel.of(log_density, sample, params, covariates, devices)
        template, names, gradients = _quantities(model, function)
        found = measure(model, gradients, effort, np.random.default_rng(seed))
        n = len(model.design) if n is None else int(n)
        cov, errors = least_covariance(found, gradients)
        variance = np.diag(cov) / n
        shaped = (trees.unravel(template, flat) for flat in (variance, variance * errors))
        return Bound(next(shaped), next(shaped), names, cov / n, found.reason, n, found.draws)


def _quantities(
    model: SimulationModel, function: Callable[[Any], Any] | None
) -> tuple[Any, tuple[str, ...], Floats]:
    """A tree like what is to be bounded, its flat names, and its gradients."""
    parameters, entries = model.parameters, entry_gradients(model)
    if function is None:
        return parameters.template, parameters.names, entries
    values = parameters.values(model.point)
    quantities, template = Quantities.derived(parameters.template, values, function)
    is_free = parameters.floor < parameters.ceiling
    gradients = quantities.gradients(values[None])[0][:, is_free] @ entries[is_free]
    if not np.isfinite(gradients).all():
        raise InputError("function has no finite derivative at these parameters.")
    return template, trees.flat_names(template, "value"), gradients


def least_covariance(found: Measurement, gradients: Floats) -> tuple[Floats, Floats]:
    """The bound for one example, and the relative Monte Carlo errors of its diagonal."""
    if found.inverse is None:
        return np.full((len(gradients),) * 2, np.nan), np.full(len(gradients), np.nan)
    factor, is_lost = gradients @ found.inverse.factor, found.inverse.undetermined(gradients)
    cov = np.where(is_lost | is_lost[:, None], np.nan, factor @ factor.T)
    cov[is_lost, is_lost] = np.inf
    return cov, np.where(is_lost, np.nan, found.inverse.relative_errors(gradients))
