"""The meat of the sandwich, where examples depend on each other: in clusters, strata or time.

All is in a whitened basis, where the bread is the identity.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mle_jax.data import Sampling, combinations
from mle_jax.inference.scores import Scores, scores_of
from mle_jax.likelihood import Likelihood, Observations
from mle_jax.results import Floats, InputError, Ints
from mle_jax.runtime import sums_by_code
from mle_jax.solvers import Solution

if TYPE_CHECKING:
    import pandas as pd

# With fewer, intervals use t and allow for each cluster's leverage.
MANY_CLUSTERS = 50
# A leverage costs a pass for each parameter.
_MOST_PARAMETERS = 200
# In standard errors.
_STEP = 1e-3
# The largest leverage that is allowed for in full.
_MOST_LEVERAGE = 0.9
# Times the root of the number of rows, as in Lazarus, Lewis, Stock and Watson (2018).
_DEFAULT_LAGS = 1.3
# With so many degrees of freedom for each window, t has about the fixed-b critical value at 95 %.
_DF_A_WINDOW = 0.8


class Meat(NamedTuple):
    """One term's sum of products of scores.

    Attributes:
        sums: For each way of clustering, the sum of the scores in each cluster.
        df: The degrees of freedom of t, if intervals need it.
        correction: With few clusters, what the jackknife adds.
        shares: Likewise each cluster's part of the information, scaled as `FewGroups.deviations`.
        sums_at: A function that gives `sums` at any other point.
    """

    matrix: Floats
    sums: tuple[Floats, ...] = ()
    df: int | None = None
    notes: tuple[str, ...] = ()
    correction: Any = 0.0
    shares: tuple[Floats, ...] = ()
    sums_at: Callable[[Floats], Sequence[Floats]] | None = None


def in_time(term: Observations, likelihood: Likelihood, solution: Solution) -> Meat:
    """Newey and West's, with Bartlett's weights. No lag reaches from one series into another."""
    scores = _of_single_examples(scores_of(term, likelihood, solution.point, solution.basis))
    weighted, count, lags = scores.weighted, len(scores.values), term.spec.lags
    lags = min(int(_DEFAULT_LAGS * count**0.5), count - 1) if lags is None else lags
    if lags >= count:
        raise InputError(f"lags must be below the number of examples, {count:,}; got {lags:,}.")
    times = np.arange(count)
    if term.spec.is_series and (units := term.units):
        weighted = weighted[units.order]
        times += lags * np.arange(len(units.sizes)).repeat(units.sizes)
    # Those weights are the overlaps of a window of lags + 1 steps.
    totals = np.zeros((times[-1] + 2 * lags + 2, weighted.shape[1]))
    totals[times + lags + 1] = weighted
    totals = totals.cumsum(axis=0)
    windows = totals[lags + 1 :] - totals[: -lags - 1]
    note = f"HAC errors take the rows in order, with Bartlett's weights over {lags:,} lags."
    df = round(_DF_A_WINDOW * count / (lags + 1))
    return Meat(windows.T @ windows / (lags + 1), df=df, notes=(note,))


def in_clusters(term: Observations, likelihood: Likelihood, solution: Solution) -> Meat:
    point, basis, sampling = solution.point, solution.basis, term.sampling
    if sampling is None:
        first = _cluster_sums(likelihood, point, basis)
        sums = first.to_numpy()
        meat = Meat(
            _one_way(sums),
            (sums,),
            len(sums) - 1 if len(sums) < MANY_CLUSTERS and not term.spec.mixed else None,
            sums_at=lambda at: [_cluster_sums(likelihood, at, basis).loc[first.index].to_numpy()],
        )
        return _with_leverages(meat, solution, _one_way)
    scores = scores_of(term, likelihood, point, basis)
    if sampling.strata is None:
        meat, ways = _two_way(scores, sampling)
        spread: Any = _one_way
    else:
        if term.spec.roles.clusters is None:
            _of_single_examples(scores)
        meat, ways = _stratified(scores, sampling), [sampling.ways[0][scores.positions]]
        spread = partial(_within_strata, sampling.strata)

    def sums_at(point: Floats) -> list[Floats]:
        scores = scores_of(term, likelihood, point, basis)
        return [_sums(scores, c, len(own)) for c, own in zip(ways, meat.sums, strict=True)]

    return _with_leverages(meat._replace(sums_at=sums_at), solution, spread)


def _of_single_examples(scores: Scores) -> Scores:
    if (scores.frequencies != 1).any():
        raise InputError(
            "With HAC errors, or strata without clusters, a row is one example. Repeat the rows "
            "in place of freq_weights."
        )
    return scores


def _sums(scores: Scores, codes: Ints, count: int) -> Floats:
    return sums_by_code(scores.weights, scores.values, codes, np.zeros(count))


def _one_way(sums: Floats) -> Floats:
    return sums.T @ sums * len(sums) / max(len(sums) - 1, 1)


def _two_way(scores: Scores, sampling: Sampling) -> tuple[Meat, list[Ints]]:
    """As in Cameron, Gelbach and Miller (2011). The way of fewer clusters comes first."""
    ways = [own[scores.positions] for own in sampling.ways]
    ways = sorted((np.cumsum(np.bincount(own) > 0)[own] - 1 for own in ways), key=np.max)
    first, second, both = (_sums(scores, c, c.max() + 1) for c in (*ways, combinations(*ways)))
    alone = np.array([_one_way(first), _one_way(second)])
    sizes, axes = np.linalg.eigh(alone.sum(axis=0) - _one_way(both))
    larger = (axes * (alone @ axes)).sum(axis=1).max(axis=0)
    note = f"The errors are clustered in two ways, into {len(first):,} and {len(second):,}."
    if (is_negative := sizes < -1e-9 * sizes[-1]).any():
        note += " Where that gave a negative variance, the larger one-way variance stands in."
    matrix = axes * np.where(is_negative, larger, sizes) @ axes.T
    df = len(first) - 1 if len(first) < MANY_CLUSTERS else None
    return Meat(matrix, (first, second), df, (note,)), ways


def _stratified(scores: Scores, sampling: Sampling) -> Meat:
    (units,), strata = sampling
    assert strata is not None
    sums = _sums(scores, used := units[scores.positions], len(strata))
    is_used = np.bincount(used, minlength=len(strata)) > 0
    counts = int(is_used.sum()), len(np.unique(strata[is_used]))
    note = f"These are survey errors, of {len(strata):,} units in {strata.max() + 1:,} strata."
    return Meat(_within_strata(strata, sums), (sums,), counts[0] - counts[1], (note,))


def _within_strata(strata: Ints, sums: Floats) -> Floats:
    counts = np.bincount(strata)
    sizes = counts[strata]
    centred = sums - sums_by_code(1 / sizes, sums, strata, counts)[strata]
    return centred.T * (sizes / (sizes - 1)) @ centred


def _with_leverages(meat: Meat, solution: Solution, spread: Callable[[Floats], Floats]) -> Meat:
    """The jackknife over clusters by one Newton step, and the effective number of clusters.

    The fit draws each cluster's score toward 0, the more so the more information the cluster has.
    """
    sums, rank = meat.sums[0], solution.rank
    if not (meat.df and len(sums) < MANY_CLUSTERS and rank <= _MOST_PARAMETERS):
        return meat
    assert meat.sums_at is not None
    shares = np.zeros((len(sums), *solution.basis.shape))
    for k, axis in enumerate(solution.basis.T[:rank]):
        shares[..., k] = (sums - meat.sums_at(solution.point + _STEP * axis)[0]) / _STEP
    shares = np.nan_to_num(shares + shares.mT) / 2
    leverages, axes = np.linalg.eigh(shares)
    undone = axes / (1 - leverages.clip(0, _MOST_LEVERAGE))[:, None] @ axes.mT
    jackknife = spread((undone @ sums[..., None])[..., 0]) * (1 - 1 / len(sums)) ** 2
    return meat._replace(
        correction=jackknife - spread(sums),
        shares=tuple(shares * np.sqrt(len(sums) / meat.df)),
    )


def _cluster_sums(likelihood: Likelihood, point: Floats, basis: Floats) -> "pd.DataFrame":
    """One row for each cluster: the sum of its weighted scores."""
    import pandas as pd

    def merged(parts: Any) -> "pd.DataFrame":
        """Sums by label, combined often enough that memory follows the number of clusters."""
        held = [pd.DataFrame(np.zeros((0, len(point))))]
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

    at = likelihood.mode.gradient, point, basis
    sums = merged(share for t in likelihood.data_terms for share in t.cluster_sums(*at, add_up))
    if likelihood.processes.size > 1:
        labels = np.array(sums.index.tolist())
        gather = likelihood.processes.gather
        sums = merged(map(pd.DataFrame, gather(sums.to_numpy()), gather(labels)))
    return likelihood.unit * sums
