"""Covariances from the scores: outer product, robust, cluster and HAC."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mle_jax import inference
from mle_jax.data import Counts
from mle_jax.inference.covariance.concentration import FEWEST_UNITS, decided_by_few
from mle_jax.inference.covariance.sandwich import Meat, Partition, in_clusters, in_time
from mle_jax.likelihood import Likelihood, Model, Observations
from mle_jax.linalg import norm
from mle_jax.parameters import Parameters
from mle_jax.results import Bools, CovType, Floats, Problem, SmallSample, listing
from mle_jax.runtime import host_algebra
from mle_jax.solvers import Solution, Status, typical_weights

# With a smaller effective sample size, the weights are too unequal for any sandwich.
FEWEST_BY_WEIGHT = 20
# An eigenvalue of the meat below this share of the largest counts as 0.
SINGULAR = 1e-8


class FitCovariance(NamedTuple):
    """A fit's covariance in free coordinates, as `factor @ factor.T`, and the doubts about it.

    Attributes:
        df: The conventional degrees of freedom of t, if there are any.
        small_sample: The adjusted covariance that a sandwich's intervals and tests use instead.
    """

    factor: Floats
    n_clusters: int | None = None
    problems: tuple[Problem, ...] = ()
    df: int | None = None
    small_sample: SmallSample | None = None
    notes: tuple[str, ...] = ()


def fit_covariance(
    model: Model, likelihood: Likelihood, solution: Solution, cov_type: CovType, small_sample: bool
) -> FitCovariance:
    """Compute a fit's covariance, and find the entries whose errors the scores cannot show."""
    basis = solution.basis[:, : solution.rank]
    if cov_type == "observed" or not basis.size:
        return FitCovariance(basis)
    regular, point, square = basis.shape[1], solution.point, solution.basis
    parts = [(term, likelihood.named(term.name)) for term in model.terms]
    meats = [_meat(term, part, solution, cov_type, len(parts) > 1) for term, part in parts]
    prior = (
        [Meat(model.prior.dispersion * penalty_shares(likelihood, solution))] if model.prior else []
    )
    meat: Any = sum(each.matrix for each in meats + prior)
    if cov_type == "opg" and not prior:
        meat = meat + penalty_shares(likelihood, solution)
    meat, counts = meat[:regular, :regular], [len(each.sums[0]) for each in meats if each.sums]

    # In the whitened basis the bread of the sandwich is the identity.
    sizes, axes = np.linalg.eigh(meat)
    least = SINGULAR * max(sizes[-1], 1e-4)
    weights = np.ones(regular)
    if (sizes < least).any() and likelihood.counts.has_unequal_weights:
        # Along an axis that light rows decide, the meat is as small as their weights.
        products = likelihood.outer_products(point, square)[:, :regular, :regular]
        weights = typical_weights(products, axes)
    is_null = sizes < least * weights
    roots = np.where(is_null, 0.0, abs(sizes) ** (-0.5 if cov_type == "opg" else 0.5))
    of_few = partial(decided_by_few, likelihood, solution, [part for _, part in parts], meats)
    # Each stratum takes one from the meat's rank, as the fit does where there are none.
    spanned = sum(len(m.sums[0]) if m.df is None else m.df + 1 for m in meats if m.sums)
    if len(counts) == len(meats) and (len(meats[0].sums) > 1 or 1 < spanned <= regular):
        ways = enumerate(zip(*(each.sums for each in meats), strict=False))
        single_cluster = np.hstack(
            [_scoreless(np.vstack(w)[:, :regular], basis, partial(of_few, k)) for k, w in ways]
        )
    else:
        single_cluster = basis @ of_few(0, axes[:, is_null])
    # A row with no score does not show its weight, so take the weighted mean of all weights.
    single_cluster = single_cluster * np.sqrt(likelihood.counts.design_effect)
    usual, factor = basis @ axes * np.sqrt(weights), basis @ axes * roots
    parameters, adjusted = likelihood.parameters, None
    names = mostly_along(parameters, solution, single_cluster, usual)
    if small_sample and cov_type != "opg":
        # The rule is many small products, on which BLAS's threads only wait for each other.
        with host_algebra(0):
            adjusted = inference.adjustment(model, likelihood, solution, meats + prior, cov_type)
    if adjusted:
        names += mostly_along(parameters, solution, basis @ adjusted.decided, basis)
    unit = "cluster" if counts else "stretch of time" if cov_type == "hac" else "row"
    doubts = _decided_by_one(likelihood, names, unit)
    doubts += _without_spread(parameters, solution, usual, is_null, cov_type, doubts)
    few = (p for term, part in parts for p in _few_by_weight(term, part.counts))
    return FitCovariance(
        factor,
        sum(each.n_clusters or 0 for each in meats) or None,
        (*few, *doubts),
        min((each.df for each in meats if each.df is not None), default=None),
        adjusted.small_sample if adjusted else None,
        tuple(note for each in meats for note in each.notes),
    )


def _meat(
    term: Observations, part: Likelihood, solution: Solution, cov_type: CovType, is_joint: bool
) -> Meat:
    """Return one term's meat, from its `part` of the likelihood."""
    # The groups that share random effects are clusters of rows.
    has_groups = not part.has_row_densities and cov_type in ("robust", "cluster")
    if has_groups or (cov_type == "cluster" and term.is_clustered):
        return in_clusters(term, part, solution)
    if is_joint and part.n < FEWEST_UNITS and term.spec.expected_count is None:
        # A constraint has too few scores to show their spread, so its model is trusted.
        hessian = part.hessian(solution.point, solution.basis)
        return Meat(part.counts.squares / part.counts.weight * hessian)
    if cov_type == "hac":
        return in_time(term, part, solution)
    # The scores are not centred, which allows for a Poisson number of rows.
    matrix = part.outer_products(solution.point, solution.basis)[0]
    return Meat(matrix, (Partition(matrix),))


def _scoreless(sums: Floats, basis: Floats, of_few: Callable[[Floats], Floats]) -> Floats:
    """Return the directions in which all clusters' scores are 0, because few decide them."""
    if len(sums) > basis.shape[1]:
        sizes, axes = np.linalg.eigh(sums.T @ sums)
        return basis @ of_few(axes[:, sizes < SINGULAR * max(sizes[-1], 1e-4)])
    # So few sums span few directions anyway. Only a coordinate without any is a sign.
    inverse = np.linalg.pinv(basis / np.linalg.norm(basis, axis=1, keepdims=True).clip(1e-300))
    share = np.linalg.norm(sums @ inverse, axis=0) / np.linalg.norm(inverse, axis=0)
    return basis * (share < np.sqrt(SINGULAR))[:, None]


def unpenalized(likelihood: Likelihood, solution: Solution) -> Solution:
    """Return the solution with a basis that whitens the curvature of the data alone."""
    regular, basis = slice(solution.rank), solution.basis.copy()
    hessian = likelihood.with_terms(likelihood.data_terms).hessian(solution.point, basis)
    sizes, axes = np.linalg.eigh(hessian[regular, regular])
    basis[:, regular] = basis[:, regular] @ axes / np.sqrt(sizes)
    return solution._replace(basis=basis)


def effective_parameters(likelihood: Likelihood, solution: Solution) -> float:
    """The trace of the data's curvature times the inverse of the penalized curvature."""
    if solution.basis is None or solution.has(Status.KINK, Status.STEP):
        return np.nan
    return float(len(solution.point) - np.trace(penalty_shares(likelihood, solution)))


def penalty_shares(likelihood: Likelihood, solution: Solution) -> Floats:
    """The penalty's Hessian in the whitened basis. Its eigenvalues are shares of the curvature."""
    return likelihood.of_kind("penalty").hessian(solution.point, solution.basis)


def mostly_along(
    parameters: Parameters, solution: Solution, some: Floats, every: Floats
) -> tuple[str, ...]:
    """Name the entries that owe over a fifth of their error along `every` to `some` directions."""
    if not some.size:
        return ()
    part, whole = (norm(parameters.jacobian(solution.point, axes)) for axes in (some, every))
    return tuple(parameters.names[entry] for entry in np.flatnonzero(part > 0.2 * whole))


def _decided_by_one(
    likelihood: Likelihood, names: tuple[str, ...], unit: str
) -> tuple[Problem, ...]:
    """Word the problem of entries that one unit decides, so that its score is 0."""
    decided = set(names)
    if not (names := tuple(name for name in likelihood.parameters.names if name in decided)):
        return ()
    cause = "The penalty or a" if likelihood.of_kind("penalty").terms else "A"
    message = (
        f"{cause} single {unit} decides {listing(names)}, so the spread of the scores says nothing "
        "about the error, which would come out far too small. The other errors stand. If these "
        f"are nuisance levels, such as one for each {unit}, nothing needs to change; otherwise "
        "merge rare levels."
    )
    return (Problem("few_clusters", names, message),)


def _without_spread(
    parameters: Parameters,
    solution: Solution,
    usual: Floats,
    is_null: Bools,
    cov_type: CovType,
    doubts: tuple[Problem, ...],
) -> tuple[Problem, ...]:
    """Word the problem of the entries, beyond `doubts`, that a singular meat leaves with no error.

    A sandwich is 0 for an entry that lies wholly along its null directions. An inverse is infinite
    for any entry that they move.
    """
    if not is_null.any():
        return ()
    null, rest = (
        norm(parameters.jacobian(solution.point, usual * of)) for of in (is_null, ~is_null)
    )
    is_lost = null**2 > SINGULAR * rest**2 if cov_type == "opg" else rest**2 < SINGULAR * null**2
    known = {name for problem in doubts for name in problem.parameters}
    lost = (parameters.names[entry] for entry in np.flatnonzero(is_lost & (solution.status == 0)))
    if not (names := tuple(name for name in lost if name not in known)):
        return ()
    message = (
        f"The scores show no spread in {listing(names)}, so the {cov_type} error would be 0. That "
        "happens where the outcome never varies within a level, and for the scale of an outcome "
        "that takes two values equally often. The other errors stand."
    )
    if cov_type == "opg":
        message = (
            f"The scores of {listing(names)} are tied to each other, as they are if the outcome "
            'has two values, so their outer product has no inverse. Use cov_type="robust".'
        )
    return (Problem("few_clusters", names, message),)


def _few_by_weight(term: Observations, counts: Counts) -> tuple[Problem, ...]:
    """Word the problem of weights so unequal that the effective sample is too small."""
    effective = counts.examples / counts.design_effect
    if effective >= min(FEWEST_BY_WEIGHT, counts.examples / 2):
        return ()
    cause, remedy = "A few rows carry most of the weight", "Trim the largest weights"
    if term.spec.roles.signed_weights is not None:
        cause, remedy = "The weights nearly cancel, or a few are large", "Select a purer sample"
    message = (
        f"{cause}: the effective sample size is {effective:.1f}, so robust errors tend to be too "
        f"small. {remedy}, or collect more rows."
    )
    return (Problem("few_clusters", (), message),)


def natural_factor(
    parameters: Parameters, solution: Solution, factor: Floats, problems: tuple[Problem, ...]
) -> Floats:
    """A factor of the entries' covariance, with a row of NaN for each that a problem touches."""
    point = solution.point
    natural = parameters.jacobian(point, factor if factor.size else np.zeros((len(point), 1)))
    doubtful = {name for problem in problems for name in problem.parameters}
    natural[[name in doubtful for name in parameters.names]] = np.nan
    natural[solution.status > 0] = np.nan
    return natural
