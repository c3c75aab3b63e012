"""The meat of the sandwich, where examples depend on each other: in clusters, strata or time.

Everything is in a whitened basis, where the bread is the identity.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mle_jax.data import Rows, Sampling, combinations
from mle_jax.inference.covariance.scores import ExampleScores, scores_of
from mle_jax.likelihood import Likelihood, Observations
from mle_jax.results import Floats, InputError, Ints
from mle_jax.runtime import sums_by_code
from mle_jax.solvers import Solution

if TYPE_CHECKING:
    import pandas as pd

# The default lags are this times the root of n, as in Lazarus, Lewis, Stock and Watson (2018).
_DEFAULT_LAGS = 1.3


class Partition(NamedTuple):
    """A division of a term's examples into units, whose leverage the small-sample rule takes.

    Attributes:
        meat: The sum of the products of the units' scores, centred within any strata.
        sums: Each unit's weighted score, or None if every example is a unit.
        codes: A function from examples, with their `positions` and `clusters`, to their units.
        strata: Each unit's stratum.
        df: The degrees of freedom if all units are alike.
    """

    meat: Floats
    sums: Floats | None = None
    codes: Callable[[ExampleScores | Rows], Ints] | None = None
    strata: Ints | None = None
    df: float = np.inf

    @staticmethod
    def of(sums: Floats, codes: Callable[[ExampleScores | Rows], Ints], df: float) -> "Partition":
        return Partition(sums.T @ sums, sums, codes, df=df)


class Meat(NamedTuple):
    """One term's sum of products of scores.

    Attributes:
        partitions: The term's divisions into units. Clusters or strata have one. Two ways have one
            each and one of their cells. HAC errors have two whose blocks of time begin at
            different rows, and one of single rows. A term whose model is trusted has none.
        sums: For each way of clustering, the sum of the scores in each cluster.
        n_clusters: The number of clusters, in the way that has fewer.
        df: The conventional degrees of freedom of t, which only a survey has.
        sums_at: A function that gives `sums` at any other point.
    """

    matrix: Floats
    partitions: tuple[Partition, ...] = ()
    sums: tuple[Floats, ...] = ()
    n_clusters: int | None = None
    df: int | None = None
    notes: tuple[str, ...] = ()
    sums_at: Callable[[Floats], Sequence[Floats]] | None = None


def in_time(term: Observations, likelihood: Likelihood, solution: Solution) -> Meat:
    """Return Newey and West's meat, with Bartlett's weights. No lag reaches across two series."""
    scores = _of_single_examples(scores_of(term, likelihood, solution.point, solution.basis))
    count, lags = len(scores.values), term.spec.lags
    lags = min(int(_DEFAULT_LAGS * count**0.5), count - 1) if lags is None else lags
    if lags >= count:
        raise InputError(f"lags must be below the number of examples, {count:,}; got {lags:,}.")
    times, window = np.arange(count), lags + 1
    if term.spec.is_series and (units := term.units):
        times[units.order] = times + lags * np.arange(len(units.sizes)).repeat(units.sizes)
    # Bartlett's weights are the overlaps of a window of lags + 1 steps.
    totals = np.zeros((times.max() + 2 * window, scores.values.shape[1]))
    totals[times + window] = scores.weighted
    totals = totals.cumsum(axis=0)
    windows = totals[window:] - totals[:-window]

    def blocks(shift: int) -> Partition:
        def codes(examples: ExampleScores | Rows) -> Ints:
            return (times[np.searchsorted(scores.positions, examples.positions)] + shift) // window

        return Partition.of(windows[lags - shift :: window], codes, np.inf)

    note = f"HAC errors take the rows in order, with Bartlett's weights over {lags:,} lags."
    ways = blocks(0), blocks(window // 2), Partition(scores.weighted.T @ scores.weighted)
    return Meat(windows.T @ windows / window, ways, notes=(note,))


def in_clusters(term: Observations, likelihood: Likelihood, solution: Solution) -> Meat:
    """Return the meat of one-way clusters, two-way clusters or a survey."""
    point, basis, sampling = solution.point, solution.basis, term.sampling
    if sampling is None:
        return _labelled(likelihood, solution)
    scores = scores_of(term, likelihood, point, basis)
    singletons = likelihood.data_terms[0].singletons
    if sampling.strata is None:
        meat = _two_way(scores, sampling, singletons)
    else:
        if term.spec.roles.clusters is None:
            _of_single_examples(scores)
        meat = _stratified(scores, sampling, singletons)

    def sums_at(point: Floats) -> list[Floats]:
        scores = scores_of(term, likelihood, point, basis)
        pairs = zip(meat.partitions, meat.sums, strict=False)
        return [_sums(scores, way.codes(scores), len(first)) for way, first in pairs if way.codes]

    return meat._replace(sums_at=sums_at)


def _count(codes: Ints, singletons: Ints) -> int:
    """The number of clusters that hold other rows than singletons."""
    return len(np.flatnonzero(np.bincount(np.delete(codes, singletons))))


def _of_single_examples(scores: ExampleScores) -> ExampleScores:
    """Return the scores, or refuse them if a row stands for several examples."""
    if (scores.frequencies != 1).any():
        raise InputError(
            "With HAC errors, or strata without clusters, a row is one example. Repeat the rows "
            "in place of freq_weights."
        )
    return scores


def _sums(scores: ExampleScores, codes: Ints, count: int) -> Floats:
    return sums_by_code(scores.weights, scores.values, codes, np.zeros(count))


def _one_way(way: Partition) -> Floats:
    """The conventional meat, which has the factor G / (G - 1)."""
    return way.meat * (1 + 1 / max(way.df, 1))


def _labelled(likelihood: Likelihood, solution: Solution) -> Meat:
    """Return the meat of one-way clusters, whose rows may be streamed or in several processes."""
    first = _cluster_sums(likelihood, solution.point, solution.basis)

    def codes(examples: ExampleScores | Rows) -> Ints:
        return first.index.get_indexer(examples.clusters)

    def sums_at(point: Floats) -> list[Floats]:
        return [_cluster_sums(likelihood, point, solution.basis).loc[first.index].to_numpy()]

    sums, count = first.to_numpy(), len(first)
    if len(singletons := likelihood.data_terms[0].singletons):
        count = _count(codes(likelihood.term.data.held), singletons)
    way = Partition.of(sums, codes, count - 1)
    return Meat(_one_way(way), (way,), (sums,), count, sums_at=sums_at)


def _two_way(scores: ExampleScores, sampling: Sampling, singletons: Ints) -> Meat:
    """Return Cameron, Gelbach and Miller's (2011) meat. The way of fewer clusters comes first."""

    def partition(codes: Ints) -> Partition:
        codes = np.cumsum(np.bincount(codes) > 0)[codes] - 1
        return Partition.of(
            _sums(scores, codes, codes.max() + 1),
            lambda examples: codes[np.searchsorted(scores.positions, examples.positions)],
            _count(codes, singletons) - 1,
        )

    labels = [way_codes[scores.positions] for way_codes in sampling.ways]
    ways = sorted(map(partition, labels), key=lambda way: (way.df, -way.meat.trace()))
    cells = partition(combinations(*labels))
    alone = np.array(list(map(_one_way, ways)))
    sizes, axes = np.linalg.eigh(alone.sum(axis=0) - _one_way(cells))
    larger = (axes * (alone @ axes)).sum(axis=1).max(axis=0)
    fewer, more = (int(way.df) + 1 for way in ways)
    note = f"The errors are clustered in two ways, into {fewer:,} and {more:,}."
    if (is_negative := sizes < -1e-9 * sizes[-1]).any():
        note += " Where that gave a negative variance, the larger one-way variance stands in."
    matrix = axes * np.where(is_negative, larger, sizes) @ axes.T
    sums: Any = tuple(way.sums for way in ways)
    return Meat(matrix, (*ways, cells), sums, fewer, notes=(note,))


def _stratified(scores: ExampleScores, sampling: Sampling, singletons: Ints) -> Meat:
    """Return a survey's meat, from the units' scores centred within their strata."""
    (units,), strata = sampling
    assert strata is not None
    sums = _sums(scores, used := units[scores.positions], len(strata))
    counts = np.bincount(strata)
    sizes = counts[strata]
    centred = sums - sums_by_code(1 / sizes, sums, strata, counts)[strata]
    matrix = centred.T * (sizes / (sizes - 1)) @ centred
    df = max(_count(used, singletons) - _count(strata[used], singletons), 1)
    way = Partition(matrix, sums, lambda examples: units[examples.positions], strata, df)
    note = f"These are survey errors, of {len(strata):,} units in {strata.max() + 1:,} strata."
    return Meat(matrix, (way,), (sums,), len(strata), df, (note,))


def _cluster_sums(likelihood: Likelihood, point: Floats, basis: Floats) -> "pd.DataFrame":
    """Return a table with the sum of each cluster's weighted scores, indexed by its label."""
    import pandas as pd

    def merged(parts: Iterable["pd.DataFrame"]) -> "pd.DataFrame":
        """Add up sums by label, often enough that memory follows the number of clusters."""
        held = [pd.DataFrame(np.zeros((0, len(point))))]
        for part in parts:
            held.append(part)
            if sum(map(len, held[1:])) > len(held[0]) + 2**16:
                held = [combined(held)]
        return combined(held)

    def combined(parts: list["pd.DataFrame"]) -> "pd.DataFrame":
        filled = [part for part in parts if len(part)] or parts
        return pd.concat(filled).groupby(level=0, sort=False).sum()

    def add_up(blocks: Iterator[tuple[Floats, np.ndarray]]) -> "pd.DataFrame":
        return merged(pd.DataFrame(*block) for block in blocks)

    at = likelihood.mode.gradient, point, basis
    sums = merged(share for t in likelihood.data_terms for share in t.cluster_sums(*at, add_up))
    if likelihood.processes.size > 1:
        labels = np.array(sums.index.tolist())
        gather = likelihood.processes.gather
        sums = merged(map(pd.DataFrame, gather(sums.to_numpy()), gather(labels)))
    return likelihood.unit * sums
