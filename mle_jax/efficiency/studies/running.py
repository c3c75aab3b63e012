"""`study`: simulate, estimate, and tally the errors."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from mle_jax.efficiency.bounds import ByName, by_entry
from mle_jax.efficiency.simulated.known_model import Sampler, SimulationModel
from mle_jax.efficiency.simulated.measure import MAX_DRAWS, TOLERANCE, DrawBudget
from mle_jax.efficiency.studies.estimators import MLE, Estimator, checked_estimators, run_estimators
from mle_jax.efficiency.studies.reference import NEW_EXAMPLES, Reference
from mle_jax.efficiency.studies.study_tables import Study
from mle_jax.efficiency.studies.tally import ErrorTally
from mle_jax.fitting import Fits, check_choice, check_count, fit_many
from mle_jax.inference import without_comparison
from mle_jax.likelihood import LogDensity, per_example
from mle_jax.parameters import Parameters
from mle_jax.quadrature.exact import ExactModel
from mle_jax.quadrature.supports import SupportLike
from mle_jax.results import CovType, FitWarning, InputError, check_level, listing, warn
from mle_jax.solvers import Progress

# The data sets that are fitted together take about this much memory.
_STACK_BYTES = 2**26
# A fit keeps this many bytes for each row, beside the data.
_ROW_BYTES = 48


def study(
    log_density: LogDensity,
    sample: Sampler | None,
    params: Any,
    sizes: Sequence[int] = (10, 100, 1000),
    replicates: int = 2000,
    estimators: Mapping[str, Estimator] | None = None,
    *,
    covariates: Any = None,
    support: SupportLike | None = None,
    outcome: str | None = None,
    labels: Mapping[str, Any] | None = None,
    null: ByName | None = None,
    truth: Sampler | None = None,
    init: Any = None,
    level: float = 0.95,
    cov_type: CovType = "observed",
    tolerance: float = TOLERANCE,
    max_draws: int = MAX_DRAWS,
    seed: int = 0,
    devices: Any = None,
    progress: bool | None = None,
) -> Study:
    """Measure the errors of the MLE, and of other estimators on the same draws, against the bound.

    A replicate fails if its fit has not converged or has no maximum, or if an estimator returns a
    value that is not finite. Failures are counted and raise one `FitWarning`; all other replicates
    enter the MSE.

    Args:
        log_density: `(params, example) -> number`, as in `mle.fit`.
        sample: `(key, params) -> example`, written with `jax.random`. It may be None with `truth`.
        params: The true parameters, like `init` in `mle.fit`.
        sizes: The numbers of examples in a data set.
        replicates: How many data sets of each size to draw.
        estimators: Other estimators, by name. Each takes one data set, as NumPy arrays in the
            structure of the data, and returns a tree like `params`. It may use NumPy or JAX, and
            may leave out keys.
        covariates: A fixed design, as in `cramer_rao`. A data set of n examples takes all its rows
            as often as they fit, and the rest at random. So the two functions give the same bound.
        support: The values of a scalar outcome, which make the bound exact: `(low, high)` or
            `integers(low, high)`. The sampler is still needed. With `truth` it has no effect.
        outcome: With `support`, the name under which a row holds the outcome.
        labels: Names for the entries of array parameters: `{"coef": ["age", "dose"]}`.
        null: One null value for all entries, or a mapping from some names to theirs. The column
            "power" is then the share of the MLE's fits whose Wald test rejects it.
        truth: A sampler from outside the family: `key -> example`, or `(key, row) -> example` with
            `covariates`. `params` is then only a start, and the target is the KL-closest member of
            the family.
        init: Where each fit starts, as in `fit_many`. The default is the target itself, which
            understates the errors of a likelihood with several maxima or a flat direction.
        level: The confidence level of the MLE's Wald intervals and tests.
        cov_type: The covariance that they use: "observed", "opg" or "robust".
        tolerance: The Monte Carlo tolerance of the bound, as in `cramer_rao`.
        max_draws: The most draws for the bound, as in `cramer_rao`.
        seed: The seed of all random draws.
        devices: "cpu", "gpu", "tpu" or a list of devices. The default is JAX's.
        progress: Whether to show a bar. By default one appears during long work.

    Returns:
        The study, whose `to_frame` lists each estimator's errors beside the bound.

    Examples:
        The MLE of a normal mean attains the bound, and the median's efficiency is about 2 / pi.

        >>> def normal(mean, y):
        ...     return stats.norm.logpdf(y, mean)
        >>> def sample(key, mean):
        ...     return mean + jax.random.normal(key)
        >>> study = mle.efficiency.study(normal, sample, 0.0, [101], 4000, {"median": np.median})
        >>> print(study.to_frame()["efficiency"].round(1).tolist())
        [1.0, 0.6]
    """
    sizes, others = _checked_sizes(sizes), checked_estimators(estimators)
    check_count("replicates", replicates, 2)
    check_level(level)
    check_choice("cov_type", cov_type, ["observed", "opg", "robust"])
    budget = DrawBudget(tolerance, max_draws, seed, progress)
    with np.errstate(all="ignore"):
        parameters = Parameters(params, labels)
        sampler, nulls, exact = _sampler(sample, truth), None, None
        model = SimulationModel.of(log_density, sampler, parameters, covariates, devices)
        if null is not None:
            nulls = by_entry("null", null, parameters.template, parameters.names)
        if truth is not None:
            reference = Reference.outside(model, per_example(log_density), sizes[-1], seed)
        else:
            if support is not None:
                exact = ExactModel.of(log_density, parameters, covariates, support, outcome)
            reference = Reference.inside(model, budget, exact)
        start = parameters.init_at(reference.point) if init is None else init
        keywords = {"cov_type": cov_type, "labels": labels, "devices": devices, "progress": False}
        fitter = partial(fit_many, per_example(log_density), init=start, **keywords)
        tallies = [ErrorTally(n, reference, [MLE, *others], level, nulls) for n in sizes]
        with Progress(progress, "replicates", replicates * len(sizes)) as bar:
            for n, tally in zip(sizes, tallies, strict=True):
                rng = np.random.default_rng([seed, n])
                for count in _stacks(model, n, replicates):
                    stack = model.data_sets(count, n, rng)
                    estimates, is_given = run_estimators(others, stack, count, parameters)
                    tally.add(_fits(fitter, stack, parameters), estimates, is_given, rng)
                    bar.advance(count, f"n = {n:,}")
        result = Study._of(tallies)
    if trouble := result.trouble():
        warn(trouble)
    return result


def _checked_sizes(sizes: Any) -> list[int]:
    listed = list(sizes) if np.iterable(sizes) else [sizes]
    for size in listed or [None]:
        check_count("Each of sizes", size, 1)
    return sorted({int(size) for size in listed})


def _sampler(sample: Sampler | None, truth: Sampler | None) -> Sampler:
    """The sampler, or else `truth` in the form of a sampler that ignores the parameters."""
    if truth is None:
        return cast(Sampler, sample)  # `Simulator` refuses None.
    if not callable(truth):
        raise InputError("truth must be a function from a key to one example.")
    return lambda key, params, *row: truth(key, *row)


def _stacks(model: SimulationModel, n: int, replicates: int) -> Iterator[int]:
    """Split the replicates into stacks that fit in memory, and yield the size of each."""
    row_bytes = model.example_bytes + _ROW_BYTES
    size = model.parameters.size
    each = n * row_bytes + NEW_EXAMPLES * (row_bytes + 8 * size) + 32 * size**2
    parts = -(-replicates // max(1, _STACK_BYTES // each))
    return (replicates // parts + (part < replicates % parts) for part in range(parts))


def _fits(fitter: Callable[[Any], Fits], stack: Any, parameters: Parameters) -> Fits:
    """Fit each data set of a stack."""
    # One warning for the whole study replaces that of each stack.
    with warnings.catch_warnings(action="ignore", category=FitWarning), without_comparison():
        fits = fitter(stack)
    if fits.names != parameters.names:
        raise InputError(
            f"init must hold {listing(parameters.names)}, in that order, as params does."
        )
    return fits
