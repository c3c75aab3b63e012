"""The likelihood-ratio test, and whether its null lies on an edge of the full model."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy import special

from mle_jax.inference.handle import Handle
from mle_jax.inference.hypotheses import TestResult
from mle_jax.likelihood import Pinned, host_algebra
from mle_jax.optimize import minimize
from mle_jax.results import Edge, Estimate, InputError, listing

# How near a limit to go, as shares of the start's distance from it.
_NEAR_LIMIT = np.array([1e-8, 1e-9])


def likelihood_ratio(null: Estimate, full: Estimate, boundary: bool | None) -> TestResult:
    df, statistic = full.n_free - null.n_free, 2 * (full.loglik - null.loglik)
    if df < 1:
        raise InputError(
            f"lr_test(null, full) needs more free parameters in the full model; it has "
            f"{full.n_free} and the null has {null.n_free}. For models not nested, use mle.compare."
        )
    # A maximum on an edge is approached, not reached, so it can fall a little short.
    if statistic < -1e-2:
        raise InputError(
            "The full model fits worse than the null, so the null is not nested in it or its fit "
            "is only a local maximum. Fit it again from the null's estimates."
        )
    statistic, df_resid = max(statistic, 0.0), full.df_resid if null.df_resid else None

    def tail(count: int) -> float:
        if not count:
            return float(statistic < 1e-6)
        if df_resid is None:
            return float(special.chdtrc(count, statistic))
        ratio = np.expm1(statistic / full.n) * df_resid / count
        return float(special.fdtrc(count, df_resid, ratio))

    edges = _count_edges(null, full) if boundary is None else int(boundary)
    family, rest = ("chi-squared", "") if df_resid is None else ("exact F", f" over {df_resid}")
    pvalue, reference = tail(df), f"{family}, {df} df{rest}"
    if edges == 1:
        pvalue = (pvalue + tail(df - 1)) / 2
        reference = f"equal mixture of {family}, {df - 1} and {df} df{rest}"
    elif edges:
        reference += f"; conservative, as the null is on {edges} edges"
    elif boundary is None and full.edges is None and (unknown := left_out(null, full)):
        reference += f"; if the null has {listing(unknown)} on a limit, pass boundary=True"
    return TestResult("Likelihood-ratio test", statistic, df, pvalue, reference)


def limited(estimate: Estimate) -> list[str]:
    """The free entries that have a limit of their own."""
    has_limit = np.isfinite([estimate.floor, estimate.ceiling]).any(axis=0) & ~estimate.fixed
    for leaf, _ in estimate.constraints:
        has_limit[estimate.locate(leaf)] = False
    return [estimate.names[entry] for entry in np.flatnonzero(has_limit)]


def left_out(null: Estimate, full: Estimate) -> list[str]:
    """Limited entries that a null of a user's own lacks, if it names the rest as `full` does."""
    if (null.family and full.family) or not set(null.names) <= set(full.names):
        return []
    return [name for name in limited(full) if name not in null.names]


def find_edges(handle: Handle, names: Iterable[str]) -> tuple[Edge, ...]:
    with host_algebra(len(handle.verdict.point)):
        return tuple(edge for name in names for edge in _edges_of(handle, name))


def _edges_of(handle: Handle, name: str) -> Iterator[Edge]:
    """The entry's limits at which the likelihood settles, with the other parameters refitted."""
    likelihood, point = handle.likelihood, handle.verdict.point
    layout = likelihood.layout
    entry = layout.names.index(name)
    for limit in filter(np.isfinite, (layout.floor[entry], layout.ceiling[entry])):
        moved = np.tile(layout.values(layout.start), (2, 1))
        moved[:, entry] = limit + _NEAR_LIMIT * (moved[0, entry] - limit)
        is_free = layout.free(moved[0]) == layout.free(layout.values(layout.start))
        points = np.where(is_free, point, layout.free(moved))
        near, nearer = likelihood.slope(points)[0]
        if abs(near - nearer) < _tolerance(likelihood.census.examples):
            if is_free.any():
                near = minimize(Pinned(likelihood, points[:1], is_free), points[:1, is_free]).value[
                    0
                ]
            yield Edge(name, float(-near))


def _tolerance(examples: float) -> float:
    """How far a log-likelihood near a limit may lie from its value on it."""
    return 1e-3 + 1e-6 * examples


def _count_edges(null: Estimate, full: Estimate) -> int:
    limits = {full.names[i]: (full.floor[i], full.ceiling[i]) for i in np.flatnonzero(~full.fixed)}
    count = sum(null.values[i] in limits.get(null.names[i], ()) for i in np.flatnonzero(null.fixed))
    if null.family and full.family:
        # A formula model reaches a simpler one of its family as an extra parameter vanishes.
        extra = [leaf for leaf in full.template if leaf not in null.template]
        sizes = [int(np.sum(~full.fixed[full.locate(leaf)])) for leaf in extra]
        if max(sizes, default=0) > 1:
            raise InputError(
                f"Under the null, the slopes in {extra[np.argmax(sizes)]} mean nothing, and the "
                "chi-squared test rejects too often. Test against a full model without them, as "
                "in 'y ~ x | 1', or use mle.compare."
            )
        return count + sum(sizes)
    # The null is the best point of that limit, or with more restrictions a lesser one.
    tolerance = _tolerance(full.n)
    most = tolerance if full.n_free - null.n_free == 1 else np.inf
    edges = (edge for edge in full.edges or () if edge.name in left_out(null, full))
    return count + len({e.name for e in edges if -tolerance < e.loglik - null.loglik < most})
