"""`study`: simulate, estimate, and tally the errors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mle_jax.efficiency.bounds import ByName, by_entry
from mle_jax.efficiency.experiments.plan import Plan
from mle_jax.efficiency.simulated.measure import MAX_DRAWS, DrawBudget
from mle_jax.efficiency.studies.estimators import MLE, Estimator, checked_estimators, run_estimators
from mle_jax.efficiency.studies.fitter import Fitter
from mle_jax.efficiency.studies.reference import NEW_EXAMPLES, Reference
from mle_jax.efficiency.studies.study_tables import Study
from mle_jax.efficiency.studies.tally import ErrorTally
from mle_jax.fitting import ErrorOptions, check_choice, check_count
from mle_jax.inference import Experiment, Sampler
from mle_jax.likelihood import TermSpec
from mle_jax.results import CovType, InputError, check_level, warn
from mle_jax.runtime import Progress
from mle_jax.tracing import takes

# The data sets that are fitted together take about this much memory.
_STACK_BYTES = 2**26
# A fit keeps this many bytes for each row, beside the data.
_ROW_BYTES = 48
# Fits that are made one at a time keep their likelihoods, so at most this many are held.
_IN_TURN = 20
_SIZES = 10, 100, 1000


def study(
    log_density: Any,
    sample: Sampler | Mapping[str, Sampler] | None,
    params: Any,
    sizes: int | Sequence[int] | None = None,
    replicates: int = 2000,
    estimators: Mapping[str, Estimator] | None = None,
    *,
    covariates: Any = None,
    support: Any = None,
    outcome: str | Mapping[str, str] | None = None,
    expected_count: Callable[[Any], Any] | None = None,
    penalty: Callable[[Any], Any] | None = None,
    labels: Mapping[str, Any] | None = None,
    null: ByName | None = None,
    truth: Sampler | None = None,
    init: Any = None,
    level: float = 0.95,
    cov_type: CovType = "observed",
    tolerance: float | None = None,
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
        log_density: `(params, example) -> number`, or any other model that `cramer_rao` takes.
        sample: `(key, params) -> example`, or another sampler as in `cramer_rao`. It may be None
            with `truth`.
        params: The true parameters, like `init` in `mle.fit`.
        sizes: The numbers of examples in a data set, by default 10, 100 and 1,000. For other
            models they count what `n` does in `cramer_rao`, and the default is the design's.
        replicates: How many data sets of each size to draw.
        estimators: Other estimators, by name. Each takes one data set, as NumPy arrays in the
            structure of the data, and returns a tree like `params`. It may use NumPy or JAX, and
            may leave out keys.
        covariates: A fixed design, as in `cramer_rao`. A data set of n examples takes all its rows
            as often as they fit, and the rest at random. So the two functions give the same bound.
        support: The values of a scalar outcome, which make the bound exact: `(low, high)` or
            `integers(low, high)`. The sampler is still needed. With `truth` it has no effect.
        outcome: With `support`, the name under which a row holds the outcome.
        expected_count: `params -> number`, the integral of an intensity, as in `mle.fit`.
        penalty: `params -> number`. Every fit has it, and the bound too, as in `cramer_rao`.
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
    others = checked_estimators(estimators)
    check_count("replicates", replicates, 2)
    check_level(level)
    check_choice("cov_type", cov_type, ["observed", "opg", "robust"])
    budget = DrawBudget(tolerance, max_draws, seed, progress)
    with np.errstate(all="ignore"):
        sampler, nulls = _sampler(sample, truth, covariates), None
        exact: tuple[Any, Any] = (support, outcome) if truth is None else (None, None)
        plan = Plan.of(
            log_density,
            sampler,
            params,
            covariates,
            *exact,
            labels,
            devices,
            expected_count,
            penalty,
        )
        experiment, parameters = plan.experiment, plan.parameters
        if sizes is None:
            is_open = experiment.unit == "example" and not isinstance(log_density, TermSpec)
            sizes = _SIZES if is_open else len(experiment)
        sizes = _checked_sizes(sizes)
        if null is not None:
            nulls = by_entry("null", null, parameters.template, parameters.names)
        if truth is None:
            reference = Reference.inside(plan, budget)
        else:
            reference = Reference.outside(plan, sizes[-1], seed)
        errors = ErrorOptions(cov_type, True, seed)
        tallies = [ErrorTally(n, reference, [MLE, *others], level, nulls) for n in sizes]
        with Progress(progress, "replicates", replicates * len(sizes)) as bar:
            for n, tally in zip(sizes, tallies, strict=True):
                rng = np.random.default_rng([seed, n])
                fitter = Fitter(plan, reference.point, init, labels, errors)
                for count in _stacks(experiment, n, replicates):
                    drawn = experiment.draw(rng, count, n)
                    estimates, is_given = run_estimators(others, drawn, parameters)
                    tally.add(fitter(drawn), estimates, is_given, rng)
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


def _sampler(sample: Any, truth: Sampler | None, covariates: Any) -> Any:
    """The sampler, or else `truth` in the form of a sampler that ignores the parameters."""
    if truth is None:
        if sample is None:
            raise InputError("sample must be a function (key, params) that draws one example.")
        return sample
    if not callable(truth):
        raise InputError("truth must be a function from a key to one example.")
    if covariates is None and takes(truth, 1):
        return lambda key, params: truth(key)
    return lambda key, params, row: truth(key, row)


def _stacks(experiment: Experiment, n: int, replicates: int) -> Iterator[int]:
    """Split the replicates into stacks that fit in memory, and yield the size of each."""
    size, each = experiment.parameters.size, 0.0
    for source in experiment.sources:
        row_bytes = source.row_bytes + _ROW_BYTES
        rows = experiment.examples(source) * n / len(experiment)
        each += rows * row_bytes + NEW_EXAMPLES * (row_bytes + 8 * size) + 32 * size**2
    most = max(1, int(_STACK_BYTES / each))
    parts = -(-replicates // (most if experiment.model.is_sum_over_rows else min(most, _IN_TURN)))
    return (replicates // parts + (part < replicates % parts) for part in range(parts))
