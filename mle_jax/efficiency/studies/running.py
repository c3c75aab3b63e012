"""`study`: simulate, estimate, and tally the errors."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from mle_jax.efficiency.bounds import by_entry
from mle_jax.efficiency.quadrature.exact import ExactModel
from mle_jax.efficiency.simulated.known_model import SimulationModel
from mle_jax.efficiency.simulated.measure import MAX_DRAWS, TOLERANCE, Effort
from mle_jax.efficiency.studies import estimators as own
from mle_jax.efficiency.studies.reference import NEW_EXAMPLES, Reference
from mle_jax.efficiency.studies.study_tables import Study
from mle_jax.efficiency.studies.tally import Tally
from mle_jax.fitting import Fits, check_choice, check_count, fit_many
from mle_jax.inference import without_comparison
from mle_jax.likelihood import LogDensity, per_example
from mle_jax.parameters import Parameters
from mle_jax.results import (
    CovType,
    FitWarning,
    Floats,
    InputError,
    check_level,
    critical_value,
    listing,
    trees,
    warn,
)
from mle_jax.solvers import Progress

_STACK_BYTES = 2**26
# What the engine keeps for each row, beside the data.
_ROW_BYTES = 48


def study(
    log_density: LogDensity,
    sample: Callable[..., Any] | None,
    params: Any,
    sizes: Sequence[int] = (10, 100, 1000),
    replicates: int = 2000,
    estimators: Mapping[str, Callable[[Any], Any]] | None = None,
    *,
    covariates: Any = None,
    support: Any = None,
    outcome: Any = None,
    labels: Mapping[str, Any] | None = None,
    null: Any = None,
    truth: Callable[..., Any] | None = None,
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
    enter the MSE. Arguments not listed here are as in `cramer_rao`.

    Args:
        sizes: The numbers of examples in a data set.
        replicates: How many data sets of each size.
        estimators: By name, functions from one data set, as NumPy arrays in the structure of the
            data, to a tree like `params`. They may use NumPy or JAX, and may leave out keys.
        covariates: A data set of n examples takes all rows as often as they fit, and the rest
            at random. So its bound is that of `cramer_rao` for the same n.
        support: Makes the bound exact. The sampler is still needed.
        null: A number, or numbers by name. The column "power" is then the share of the MLE's
            fits whose Wald test rejects it.
        truth: `key -> example`, or `(key, row) -> example` with `covariates`, for data from outside
            the family. `sample` may then be None, `params` is only a start, and the target is the
            KL-closest member of the family.
        init: Where each fit starts, as in `fit_many`. The default is the target itself, which
            flatters a likelihood with several maxima or a flat direction.
        level: That of the MLE's Wald intervals.
        cov_type: What those intervals rest on: "observed", "opg" or "robust".
    """
    sizes, others = _checked_sizes(sizes), own.checked(estimators)
    check_count("replicates", replicates, 2)
    check_count("seed", seed, 0)
    check_level(level)
    check_choice("cov_type", cov_type, ["observed", "opg", "robust"])
    effort, tallies = Effort(tolerance, max_draws, progress), []
    with np.errstate(all="ignore"):
        parameters, rng = Parameters(params, labels), np.random.default_rng(seed)
        model = SimulationModel.of(
            log_density, _sampler(sample, truth), parameters, covariates, devices
        )
        nulls = (
            None if null is None else by_entry("null", null, parameters.template, parameters.names)
        )
        if truth is not None:
            reference = Reference.outside(model, per_example(log_density), sizes[-1], rng)
        else:
            exact = (
                None
                if support is None
                else ExactModel.of(log_density, parameters, covariates, support, outcome)
            )
            reference = Reference.inside(model, effort, rng, exact)
        keywords = {"cov_type": cov_type, "labels": labels, "devices": devices, "progress": False}
        trial = _Trial(
            partial(fit_many, per_example(log_density), **keywords), init, others, level, nulls
        )
        with Progress(progress, "replicates", replicates * len(sizes)) as bar:
            for n in sizes:
                rng = np.random.default_rng([seed, n])
                tallies.append(tally := Tally(n, reference, [own.MLE, *others]))
                for count in _stacks(model, n, replicates):
                    trial.run(tally, count, rng)
                    bar.advance(count, f"n = {n:,}")
        result = Study.of(tallies, replicates, trial.problems, truth is not None)
    if trouble := result.trouble():
        warn(trouble)
    return result


def _checked_sizes(sizes: Any) -> list[int]:
    listed = list(sizes) if np.iterable(sizes) else [sizes]
    for size in listed or [None]:
        check_count("Each of sizes", size, 1)
    return sorted({int(size) for size in listed})


def _sampler(sample: Any, truth: Callable[..., Any] | None) -> Callable[..., Any]:
    if truth is None:
        return sample
    if not callable(truth):
        raise InputError("truth must be a function from a key to one example.")
    return lambda key, params, *row: truth(key, *row)


def _stacks(model: SimulationModel, n: int, replicates: int) -> Iterator[int]:
    """How many data sets to hold at a time."""
    row_bytes = model.example_bytes + _ROW_BYTES
    size = model.parameters.size
    each = n * row_bytes + NEW_EXAMPLES * (row_bytes + 8 * size) + 32 * size**2
    parts = -(-replicates // max(1, _STACK_BYTES // each))
    return (replicates // parts + (part < replicates % parts) for part in range(parts))


@dataclass(frozen=True, eq=False)
class _Trial:
    """Runs every estimator on stacks of new data sets, and counts the MLE's problems by kind."""

    fitter: Callable[..., Fits]
    init: Any
    others: dict[str, Callable[[Any], Any]]
    level: float
    nulls: Floats | None
    problems: Counter[str] = field(default_factory=Counter)

    def run(self, tally: Tally, count: int, rng: np.random.Generator) -> None:
        reference, model = tally.reference, tally.reference.model
        data = model.simulator.draw(rng, model.data_sets(count, tally.n, rng))
        model.rows(data)
        stack = trees.map_with_path(lambda _, c: c.reshape(count, tally.n, *c.shape[1:]), data)
        results = [own.run(*named, stack, count, model.parameters) for named in self.others.items()]
        fits = self._fits(stack, reference)
        self.problems.update(kind for found in fits.problems for kind in {p.kind for p in found})

        mle = np.where(fits.converged[:, None], _on_edges(fits, reference), np.nan)
        estimates = np.array([mle, *(found for found, _ in results)])
        is_given = np.array([np.ones(len(fits.names), bool), *(given for _, given in results)])
        low, high = fits.wald(self.level)
        is_inside = (low <= reference.values) & (reference.values <= high)
        covered = np.where(np.isnan(mle + fits.errors), np.nan, is_inside)
        tally.add(estimates, is_given, covered, reference.excess_losses(estimates, rng))
        if self.nulls is not None:
            # A fit without an error rejects nothing.
            rejects = abs(mle - self.nulls) > critical_value(self.level) * fits.errors
            tally.add_tests(np.where(np.isnan(self.nulls), np.nan, rejects))

    def _fits(self, stack: Any, reference: Reference) -> Fits:
        parameters = reference.model.parameters
        start = parameters.init_at(reference.point) if self.init is None else self.init
        # One warning for the whole study replaces that of each stack.
        with warnings.catch_warnings(action="ignore", category=FitWarning), without_comparison():
            fits = self.fitter(stack, start)
        if fits.names != parameters.names:
            raise InputError(
                f"init must hold {listing(parameters.names)}, in that order, as params does."
            )
        return fits


def _on_edges(fits: Fits, reference: Reference) -> Floats:
    """The estimates, with those that stopped a hair short of a constraint's edge put on it.

    A probability of 1e-16 would have a finite generalization error, where that of 0 is infinite.
    """
    parameters, estimates = reference.model.parameters, fits.estimates
    at_edge = np.array([[any(p.kind == "boundary" for p in found)] for found in fits.problems])
    for edge in (parameters.floor, parameters.ceiling):
        is_near = abs(estimates - edge) < 1e-6 * abs(reference.values - edge)
        estimates = np.where(at_edge & is_near, edge, estimates)
    return estimates
