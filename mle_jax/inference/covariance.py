"""Covariances from the scores: outer product, robust and cluster."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mle_jax.data import Counts
from mle_jax.likelihood import Likelihood, Model
from mle_jax.linalg import norm
from mle_jax.parameters import Parameters
from mle_jax.results import CovType, Floats, Problem, listing
from mle_jax.solvers import Solution, Status, typical_weights

if TYPE_CHECKING:
    import pandas as pd

ENOUGH_CLUSTERS = 20
# Resamples of fewer units are too alike: those of 5 cover a median at most 94 % of the time.
FEWEST_UNITS = 10
SINGULAR = 1e-8


class Covariance(NamedTuple):
    """A covariance in free coordinates, as `factor @ factor.T`, and the doubts about it."""

    factor: Floats
    n_clusters: int | None = None
    problems: tuple[Problem, ...] = ()


def covariance(
    model: Model, likelihood: Likelihood, solution: Solution, cov_type: CovType
) -> Covariance:
    basis = solution.basis[:, : solution.rank]
    if cov_type == "observed" or not basis.size:
        return Covariance(basis)
    regular, point, square = basis.shape[1], solution.point, solution.basis
    meat, cluster_sums, has_other_terms = np.zeros_like(square), [], False
    for term in model.terms:
        own = likelihood.named(term.name)
        # The groups that share random effects are clusters of rows.
        if (cov_type == "cluster" and term.is_clustered) or (term.spec.mixed and cov_type != "opg"):
            cluster_sums.append(sums := _cluster_sums(own, solution))
            meat += sums.T @ sums * len(sums) / max(len(sums) - 1, 1)
            continue
        has_other_terms = True
        if len(model.terms) > 1 and own.n < FEWEST_UNITS and term.spec.expected_count is None:
            # A constraint has too few scores to show their spread, so its model is trusted.
            meat += own.counts.squares / own.counts.weight * own.hessian(point, square)
        else:
            # The scores are not centred, which allows for a Poisson number of rows.
            meat += own.outer_products(point, square)[0]
    if cov_type == "opg":
        meat += penalty_shares(likelihood, solution)
    meat, clusters = meat[:regular, :regular], sum(map(len, cluster_sums)) or None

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
    single_cluster = basis @ axes[:, is_null]
    if clusters is not None and 1 < clusters <= regular and not has_other_terms:
        sums = np.vstack(cluster_sums)[:, :regular]
        # So few sums span few directions anyway. Only a coordinate without any is a sign.
        inverse = np.linalg.pinv(basis / np.linalg.norm(basis, axis=1, keepdims=True).clip(1e-300))
        share = np.linalg.norm(sums @ inverse, axis=0) / np.linalg.norm(inverse, axis=0)
        single_cluster = basis * (share < np.sqrt(SINGULAR))[:, None]
    # A row with no score does not show its weight, so take the weighted mean of all weights.
    single_cluster = single_cluster * np.sqrt(likelihood.counts.design_effect)
    usual, fewest = basis @ axes * np.sqrt(weights), min(map(len, cluster_sums), default=None)
    doubts = _doubts(likelihood, solution, single_cluster, usual, fewest)
    few = (p for term in model.terms for p in _few_by_weight(likelihood.named(term.name).counts))
    return Covariance(basis @ axes * roots, clusters, (*few, *doubts))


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
    """The entries that owe a fifth or more of their error to `some` of the directions."""
    part, whole = (norm(parameters.jacobian(solution.point, axes)) for axes in (some, every))
    return tuple(parameters.names[entry] for entry in np.flatnonzero(part > 0.2 * whole))


def _cluster_sums(likelihood: Likelihood, solution: Solution) -> Floats:
    """One row for each cluster: the sum of its weighted scores."""
    import pandas as pd

    def merged(parts: Any) -> "pd.DataFrame":
        """Sums by label, combined often enough that memory follows the number of clusters."""
        held = [pd.DataFrame(np.zeros((0, len(solution.point))))]
        for part in parts:
            held.append(part)
            if sum(map(len, held[1:])) > len(held[0]) + 2**16:
                held = [combined(held)]
        return combined(held)

    def combined(parts: list["pd.DataFrame"]) -> "pd.DataFrame":
        return (
            pd.concat([part for part in parts if len(part)] or parts)
            .groupby(level=0, sort=False)
            .sum()
        )

    def add_up(blocks: Iterator[tuple[Floats, np.ndarray]]) -> "pd.DataFrame":
        return merged(pd.DataFrame(*block) for block in blocks)

    at = likelihood.mode.gradient, solution.point, solution.basis
    sums = merged(share for t in likelihood.data_terms for share in t.cluster_sums(*at, add_up))
    if likelihood.processes.size > 1:
        labels = np.array(sums.index.tolist())
        gather = likelihood.processes.gather
        sums = merged(map(pd.DataFrame, gather(sums.to_numpy()), gather(labels)))
    return likelihood.unit * sums.to_numpy()


def _doubts(
    likelihood: Likelihood,
    solution: Solution,
    single_cluster: Floats,
    usual: Floats,
    clusters: int | None,
) -> tuple[Problem, ...]:
    """`single_cluster` spans the directions that one cluster or row decides, whose score is then 0.

    `usual` spans all directions, each as long as a standard error would be under the model.
    """
    found = []
    if names := mostly_along(likelihood.parameters, solution, single_cluster, usual):
        unit = "row" if clusters is None else "cluster"
        cause = "The penalty or a" if likelihood.of_kind("penalty").terms else "A"
        message = (
            f"{cause} single {unit} decides {listing(names)}, so the spread between {unit}s says "
            "nothing about the error, which would come out far too small. The other errors stand. "
            f"If these are nuisance levels, such as one for each {unit}, nothing needs to change; "
            "otherwise merge rare levels."
        )
        found.append(Problem("few_clusters", names, message))
    if clusters is not None and clusters < ENOUGH_CLUSTERS:
        message = (
            f"With only {clusters} clusters, cluster errors tend to be too small and intervals too "
            f"narrow. They need at least {ENOUGH_CLUSTERS}, and better 50. Model the clusters "
            "directly, or cluster at a finer level if those units are independent."
        )
        found.append(Problem("few_clusters", (), message))
    return tuple(found)


def _few_by_weight(counts: Counts) -> tuple[Problem, ...]:
    effective = counts.examples / counts.design_effect
    if effective >= min(ENOUGH_CLUSTERS, counts.examples / 2):
        return ()
    message = (
        f"A few rows carry most of the weight: the effective sample size is {effective:.1f}, so "
        "robust errors tend to be too small. Trim the largest weights, or use the bootstrap."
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
