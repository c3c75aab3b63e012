"""Firth's penalty: minus half the log-determinant of the information, for canonical links."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, NamedTuple, final

import numpy as np

from mle_jax.data import Rows
from mle_jax.likelihood.collinear import check_full_rank
from mle_jax.likelihood.inputs.summands import no_data
from mle_jax.likelihood.terms.pointwise import PointwiseTerm
from mle_jax.likelihood.terms.term import Term
from mle_jax.results import Floats, Ints

# A Hessian from differences of gradients takes them over this many standard errors.
_STEP = 1e-5
# The test of a maximum does not notice the first of these shares of the curvature, and Newton's
# method converges without the second.
_NEGLIGIBLE, _SMALL = 4e-4, 0.01
# Rows say nothing about a direction of which they hold less than this share.
_NO_SHARE = 1e-10
# This many rows stay in the cache.
_BLOCK_ROWS = 2**13
# This many rows at a time are paired with all rows before them.
_PAIRED_ROWS = 2**8


class _Block(NamedTuple):
    """A block of the design, with its rows along the last axis of each array."""

    columns: Floats
    offset: Floats
    counts: Floats

    def information(self, first: Floats, second: Floats) -> Floats:
        """The block's Fisher information, with the axes (predictor, column) twice."""
        total = np.zeros((len(first), len(self.columns)) * 2)
        for a, b in combinations_with_replacement(range(len(first)), 2):
            weights = self.counts * first[a] * ((a == b) - second[b])
            total[a, :, b] = total[b, :, a] = self.columns * weights @ self.columns.T
        return total

    def change(self, inverse: Floats, first: Floats, second: Floats) -> tuple[Floats, float]:
        """Its part of the log-determinant's gradient, and its sum of leverage times variance²."""
        covs = np.empty((len(first), *first.shape))
        for a, b in combinations_with_replacement(range(len(first)), 2):
            products = inverse[a, :, b] @ self.columns
            covs[a, b] = covs[b, a] = np.einsum("ji,ji->i", products, self.columns)
        variances = np.diagonal(covs).T
        changes = self.counts * first * (variances - 2 * (covs * second).sum(axis=1))
        squares = float(np.vdot(self.counts * first * (1 - second) * variances, variances**2))
        return self.columns @ (changes - second * changes.sum(axis=0)).T, squares


def _over_pairs(whitened: Floats, slopes: Floats) -> Floats:
    """The sum over pairs of rows of their slopes' outer product, times their covariance squared."""
    half = np.zeros((len(slopes),) * 2)
    for start in range(0, slopes.shape[1], _PAIRED_ROWS):
        end = start + _PAIRED_ROWS
        squares = (whitened[:, start:end].T @ whitened[:, :end]) ** 2
        squares[:, start:] /= 2
        half += slopes[:, start:end] @ (squares @ slopes[:, :end].T)
    return half + half.T


@final
@dataclass(frozen=True, eq=False)
class Firth:
    """The design of a formula, which it passes as `penalty` to ask for Firth's.

    Attributes:
        offset: What each row adds to its predictor.
        frequencies: How many examples each row stands for.
        trials: How many trials each of those examples has.
        is_poisson: Whether the model is Poisson, and not binomial or multinomial.
    """

    design: Floats
    offset: Floats | float
    frequencies: Floats | float
    trials: Floats | float
    is_poisson: bool

    def of_rows(self, chosen: Ints) -> "Firth":
        """The penalty of a data set that has one example for each of these rows."""
        offset, trials = (
            np.broadcast_to(e, len(self.design))[chosen] for e in (self.offset, self.trials)
        )
        return Firth(self.design[chosen], offset, 1.0, trials, self.is_poisson)

    def beside(self, rows: Term) -> "FirthTerm":
        """The penalty as a term, with the parameters and the scale of the term of its rows."""
        summand = rows.summand._replace(kind="penalty", only_reduces_bias=True)
        data = no_data()
        term = FirthTerm(**rows.as_fields(), firth=self)
        return replace(term, summand=summand, data=data, counts=data.counts)

    @cached_property
    def _triangle(self) -> Floats:
        """The R of the design's QR. In the columns of Q, the determinant keeps its digits."""
        triangle: Any = np.linalg.qr(self.design, "r")
        check_full_rank(triangle, len(triangle) == triangle.shape[1], "Firth's penalty")
        return triangle

    @cached_property
    def _blocks(self) -> list[_Block]:
        inverse, count = np.linalg.inv(self._triangle), len(self.design)
        offset = np.broadcast_to(self.offset, count)
        counts = np.broadcast_to(self.frequencies * self.trials, count)
        cuts = (slice(start, start + _BLOCK_ROWS) for start in range(0, count, _BLOCK_ROWS))
        return [_Block(inverse.T @ self.design[c].T, offset[c], counts[c]) for c in cuts]

    @cached_property
    def _undetermined(self) -> Floats:
        """The projection on the directions that only rows of count 0 move, as in a resample."""
        absent = np.hstack([block.columns[:, block.counts == 0] for block in self._blocks])
        # The columns are orthonormal, so these are the absent rows' shares of each direction.
        shares, axes = np.linalg.eigh(absent @ absent.T)
        axes = axes[:, shares > 1 - _NO_SHARE]
        return axes @ axes.T

    def at(self, coef: Floats) -> tuple[float, Floats, float]:
        """The penalty's value, its gradient, and roughly a bound on its share of the curvature.

        In any direction, that share is at most half the variance of the predictors that decide it.
        """
        turned = self._triangle @ coef.reshape(len(self._triangle), -1)
        pairs = [
            (block, self._means(turned.T @ block.columns + block.offset)) for block in self._blocks
        ]
        information: Any = sum(block.information(*means) for block, means in pairs)
        # A curvature of 1 leaves an undetermined direction out of the determinant.
        filled = np.kron(np.eye(turned.shape[1]), self._undetermined)
        try:
            root = np.linalg.cholesky(information.reshape(coef.size, -1) + filled)
        except np.linalg.LinAlgError:
            return np.inf, coef * np.nan, np.inf
        inverse = ((whitening := np.linalg.inv(root)).T @ whitening).reshape(information.shape)
        by_block = (block.change(inverse, *means) for block, means in pairs)
        changes, squares = zip(*by_block, strict=True)
        log_scale = turned.shape[1] * np.log(abs(self._triangle.diagonal())).sum()
        gradient = self._triangle.T @ np.sum(changes, axis=0)
        share = np.sqrt(sum(squares) / coef.size) / 2
        return -np.log(root.diagonal()).sum() - log_scale, -gradient.ravel() / 2, share

    def has_few_rows(self, coef: Floats) -> bool:
        """Whether `hessian` applies, and costs less than a gradient for each coefficient."""
        count, columns = self.design.shape
        return coef.size == columns and count < 4 * columns**2

    def hessian(self, coef: Floats) -> Floats:
        """The penalty's Hessian for one predictor, from a sum over pairs of rows."""
        columns, offset, counts = map(np.hstack, zip(*self._blocks, strict=True))
        (mean,), (chance,) = self._means((self._triangle @ coef @ columns + offset)[None])
        # These are each row's weight in the information, and its derivatives in the predictor.
        weights = counts * mean * (1 - chance)
        first, second = weights * (1 - 2 * chance), weights * (1 - 6 * chance * (1 - chance))
        root = np.linalg.cholesky(columns * weights @ columns.T + self._undetermined)
        whitened = np.linalg.inv(root) @ columns
        own = columns * (second * (whitened**2).sum(axis=0)) @ columns.T
        return (
            self._triangle.T @ (_over_pairs(whitened, columns * first) - own) @ self._triangle / 2
        )

    def _means(self, predictors: Floats) -> tuple[Floats, Floats]:
        """A row's information in predictors a and b is first[a] * ((a == b) - second[b])."""
        if self.is_poisson:
            return np.exp(predictors), np.zeros_like(predictors)
        odds = np.exp(predictors - (top := predictors.max(axis=0, initial=0)))
        return (chances := odds / (np.exp(-top) + odds.sum(axis=0))), chances


@final
@dataclass(frozen=True, eq=False)
class FirthTerm(PointwiseTerm):
    """The penalty as a term of a likelihood. It has no rows, so none of them is impossible."""

    firth: Firth

    is_sum_over_rows = False

    def per_row(self, kernel: str, point: Floats) -> Iterator[tuple[Rows, np.ndarray]]:
        return iter(())

    def shortfall(self, points: Floats) -> tuple[Floats, Floats]:
        return np.zeros(len(points)), np.zeros(len(points))

    def on(self, rows: Rows, own_blocks: bool = False) -> "FirthTerm":
        return self

    def resampled(self, times: Floats) -> "FirthTerm":
        return replace(self, firth=replace(self.firth, frequencies=times))

    def _value_at(self, point: Floats) -> float:
        return self._at(point)[0]

    def _derivatives_at(self, point: Floats, basis: Floats | None = None) -> Floats:
        value, gradient, share = self._at(point)
        if basis is None:
            return np.append(value, gradient)
        hessian = np.zeros((basis.shape[1],) * 2)
        if np.isfinite(value) and self._curves(point, gradient, basis, share):
            hessian = self._hessian(point, gradient, basis)
        return np.concatenate([[value], gradient @ basis, (hessian + hessian.T).ravel() / 2])

    def _curves(self, point: Floats, gradient: Floats, basis: Floats, bound: float) -> bool:
        """Whether the penalty's Hessian matters. Between levels, most of its `bound` cancels."""
        if not _NEGLIGIBLE < bound < _SMALL:
            return bound > _NEGLIGIBLE
        mix = np.random.default_rng(0).choice([-1, 1], count := basis.shape[1]) / count**0.5
        change = (self._at(point + _STEP * basis @ mix)[1] - gradient) @ basis / _STEP
        # A larger change shows a basis that is not yet whitened, as at the start.
        return bool(_NEGLIGIBLE < np.linalg.norm(change) < _SMALL)

    def _hessian(self, point: Floats, gradient: Floats, basis: Floats) -> Floats:
        parameters = self.density.parameters
        coef = parameters.values(point)
        is_linear = not (parameters.is_bounded | parameters.logarithmic).any()
        if is_linear and self.firth.has_few_rows(coef):
            axes = parameters.jacobian(point, basis)
            return self.scale * axes.T @ self.firth.hessian(coef) @ axes
        changes = [self._at(point + _STEP * axis)[1] - gradient for axis in basis.T]
        return changes @ basis / _STEP

    def _at(self, point: Floats) -> tuple[float, Floats, float]:
        """The result of `Firth.at`, scaled, with the gradient in the free coordinates."""
        parameters = self.density.parameters
        with np.errstate(all="ignore"):
            value, gradient, share = self.firth.at(parameters.values(point))
            gradient = gradient @ parameters.jacobian(point, np.eye(len(point)))
        return self.scale * value, self.scale * gradient, share
