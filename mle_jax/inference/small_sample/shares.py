"""Each unit's share of the information, from the derivatives of its examples.

A share is split into two blocks: the axes that hold the scale parameters, and the rest. Between
those, a unit's Hessian is mostly its residual, which says nothing about its leverage.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, final

import numpy as np

from mle_jax import latents
from mle_jax.data import Rows
from mle_jax.inference.covariance.scores import ExampleScores, scores_in_memory
from mle_jax.inference.small_sample.leverage import BY_DIFFERENCES, EXACT_AXES, Leverages
from mle_jax.likelihood import DerivativeMode, Likelihood, Observations
from mle_jax.linalg import eigh, norm, squared
from mle_jax.results import Bools, Floats, Ints
from mle_jax.runtime import sums_by_code

# Scores are differenced over these steps, in standard errors. The longer is for scores that are
# themselves differences, and so have fewer digits.
STEP, COARSE_STEP = 1e-4, 1e-2
# The error of a leverage from exact derivatives.
EXACT = 1e-7
# A correlation that is 0 at the maximum is below this where a search stops.
_UNCORRELATED = 1e-4


class WhitenedSpace(NamedTuple):
    """The point and the axes at which shares are taken.

    Attributes:
        basis: The whitened basis, which is square.
        is_scale: Which coordinates are scale parameters.
        blocks: Orthonormal axes within its regular columns: first those that leave the scale
            parameters unmoved, and then those that move them.
    """

    point: Floats
    basis: Floats
    is_scale: Bools
    blocks: tuple[Floats, Floats]

    @staticmethod
    def of(point: Floats, basis: Floats, rank: int, is_scale: Bools) -> "WhitenedSpace":
        blocks = split_axes(basis[is_scale & basis.any(axis=1), :rank])
        return WhitenedSpace(point, basis, is_scale, blocks)

    @property
    def rank(self) -> int:
        return len(self.blocks[0])

    def moves(self, axes: Floats) -> Floats:
        """Return whitened axes as changes of the coordinates."""
        return self.basis[:, : self.rank] @ axes


class Examples(ABC):
    """The examples of one term. Those with the same code form a unit, and -1 is no unit's code."""

    space: WhitenedSpace

    @property
    @abstractmethod
    def rows(self) -> ExampleScores | Rows:
        """A record of the examples' `positions`, `frequencies` and `clusters`."""

    @abstractmethod
    def leverages(self, codes: Ints, count: int) -> tuple[Floats, Floats]:
        """Return each unit's approximate leverage, and the leverage that absorbed levels add."""

    @abstractmethod
    def shares(self, codes: Ints, count: int, in_levels: Floats | None) -> Leverages:
        """Return the shares of `count` units, not yet divided among their identical copies.

        `in_levels` is the second result of `leverages` for them, or None if they are all the units.
        """

    def ranks(self, sizes: Ints) -> Ints:
        """Return the highest rank that the share of a unit of each of these sizes can have."""
        return np.full_like(sizes, self.space.rank)


@final
@dataclass(frozen=True, eq=False)
class AnyExamples(Examples):
    """Examples of any density, whose Hessians are differences of their scores."""

    term: Observations
    likelihood: Likelihood
    space: WhitenedSpace

    @cached_property
    def rows(self) -> ExampleScores:
        return self._at(self.space.point)

    def leverages(self, codes: Ints, count: int) -> tuple[Floats, Floats]:
        changes = (self._change(axis, codes, count) for axis in probes(np.eye(self.space.rank)).T)
        return np.sqrt(sum(map(squared, changes))), np.zeros(count)

    def shares(self, codes: Ints, count: int, in_levels: Floats | None) -> Leverages:
        if (codes < 0).any() and not self.term.spec.is_series:
            kept = self.rows.positions[codes >= 0]
            parts = [(t, np.isin(t.data.held.positions, kept)) for t in self.likelihood.data_terms]
            fewer = (t.plain.with_rows(t.data.held[k]) for t, k in parts if k.any())
            chosen = replace(self, likelihood=self.likelihood.with_terms(fewer))
            return chosen.shares(codes[codes >= 0], count, in_levels)
        blocks = [
            differenced(lambda axis: self._change(axis, codes, count), axes, (count,))
            for axes in self.space.blocks
        ]
        return joined(blocks, self._sums(self.rows, codes, count))

    def _at(self, point: Floats) -> ExampleScores:
        return scores_in_memory(self.term, self.likelihood, point, self.space.basis)

    def _sums(self, scores: ExampleScores, codes: Ints, count: int) -> Floats:
        sums = sums_by_code(scores.weights, scores.values, codes + 1, np.zeros(count + 1))
        return sums[1:, : self.space.rank]

    def _change(self, axis: Floats, codes: Ints, count: int) -> Floats:
        """Return the product of each unit's share with a whitened axis."""
        step = difference_step(self.likelihood.mode)
        there = self._at(self.space.point + step * self.space.moves(axis))
        change = there._replace(values=(self.rows.values - there.values) / step)
        return self._sums(change, codes, count)


@final
@dataclass(frozen=True, eq=False)
class IndependentGroups(Examples):
    """The groups of rows that share random effects.

    Attributes:
        sums: The score of each cluster of such groups.
    """

    term: "latents.IntegratedTerm"
    space: WhitenedSpace
    sums: Floats

    @cached_property
    def rows(self) -> ExampleScores:
        units = self.term.independent_units()
        ones = np.ones(len(units))
        return ExampleScores(np.arange(len(units)), ones[:, None], ones, ones, units)

    def leverages(self, codes: Ints, count: int) -> tuple[Floats, Floats]:
        # Each direction would cost a search for all modes, so the scores' own leverage stands in.
        return squared(np.linalg.qr(self.sums)[0]), self.term.leverages_in_levels(codes)

    def shares(self, codes: Ints, count: int, in_levels: Floats | None) -> Leverages:
        term, groups = self.term.of_groups(codes >= 0)
        blocks = []
        for axes in self.space.blocks:
            hessians = term.group_hessians(self.space.point, self.space.moves(axes), COARSE_STEP)
            flat = hessians.reshape(len(groups), -1)
            totals = sums_by_code(np.ones(len(flat)), flat, codes[groups] + 1, np.zeros(count + 1))
            blocks.append(decomposed(totals[1:].reshape(count, *hessians.shape[1:]), axes))
        shares = joined(blocks, np.zeros((count, self.space.rank)))
        in_levels = self.term.leverages_in_levels(codes) if in_levels is None else in_levels
        # A unit's own share takes its part of what the levels leave.
        return shares._replace(in_levels=in_levels[:, None] * (1 - shares.sizes))


def difference_step(mode: DerivativeMode) -> float:
    return COARSE_STEP if mode.gradient == "differences" else STEP


def separate_scales(logarithmic: Bools, bases: Floats) -> Bools:
    """Mark the log parameters whose estimates are uncorrelated with all others, as a sigma's is.

    Any other could be a rate or an amplitude, which a unit informs together with the rest.
    """
    rows = bases / norm(bases).clip(1e-300)[..., None]
    correlations = rows[..., logarithmic, :] @ rows.mT * (1 - np.eye(len(logarithmic))[logarithmic])
    is_scale = np.zeros(bases.shape[:-1], bool)
    is_scale[..., logarithmic] = norm(correlations) < _UNCORRELATED
    return is_scale


def split_axes(rows: Floats) -> tuple[Floats, Floats]:
    """Split the whitened axes into those that leave some coordinates unmoved, and the rest.

    `rows` are those coordinates' rows of a basis.
    """
    axes, count = np.linalg.qr(rows.mT, "complete")[0], rows.shape[-2]
    return axes[..., count:], axes[..., :count]


def probes(axes: Floats) -> Floats:
    """Return a few directions whose outer products add up to about those of all the axes."""
    if (count := axes.shape[1]) <= EXACT_AXES:
        return axes
    return axes @ np.random.default_rng(0).choice([-1, 1], (count, EXACT_AXES)) / EXACT_AXES**0.5


def differenced(
    change: Callable[[Floats], Floats], axes: Floats, units: tuple[int, ...]
) -> tuple[Floats, Floats]:
    """Decompose one block of the shares, from their product with each of its axes."""
    hessians = np.zeros((*units, axes.shape[-1], axes.shape[-1]))
    for k, axis in enumerate(np.moveaxis(axes, -1, 0)):
        hessians[..., k] = change(axis) @ axes
    return decomposed(hessians, axes)


def decomposed(hessians: Floats, axes: Floats) -> tuple[Floats, Floats]:
    """Return the eigenvalues of Hessians along some axes, and their whitened vectors as rows."""
    units, size = hessians.shape[:-2], axes.shape[-1]
    if not size:
        return np.zeros((*units, 0)), np.zeros((*units, 0, axes.shape[-2]))
    sizes, vectors = eigh(np.nan_to_num(hessians + hessians.mT).reshape(-1, size, size) / 2)
    sizes = np.where(abs(sizes - 1) < BY_DIFFERENCES, 1.0, sizes)
    whitened = vectors.mT.reshape(*units[:-1], -1, size) @ axes.mT
    return sizes.reshape(*units, size), whitened.reshape(*units, size, -1)


def joined(blocks: Sequence[tuple[Floats, Floats]], scores: Floats) -> Leverages:
    """Join the eigenvalues and eigenvectors of the blocks into whole shares, one for each unit."""
    sizes, vectors = zip(*blocks, strict=True)
    together = np.concatenate(sizes, axis=-1)
    in_levels, copies = np.zeros_like(together), np.ones(together.shape[:-1])
    return Leverages(together, np.concatenate(vectors, axis=-2), in_levels, scores, EXACT, copies)
