"""The smoothness of penalized curves, by the marginal likelihood of their coefficients.

A roughness penalty is a normal prior. Laplace's method integrates the coefficients out, as in Wood,
Pya and Säfken (2016). Given the multipliers of the penalties, the fit is an ordinary penalized one.
So each round takes one Hessian of any likelihood, and chooses the multipliers on that quadratic.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from mle_jax.lazy import scipy_linalg
from mle_jax.likelihood import LOG_STRIDE, Likelihood
from mle_jax.linalg import norm
from mle_jax.results import Bools, Floats, Ints
from mle_jax.solvers import Solution

# A multiplier lies within these multiples of the least and the most information that the data have
# on its curve. So a curve keeps or loses all but this share of each degree of freedom.
_FREEST, _STIFFEST = 1e-5, 1e5
# The rounds end when a step is shorter than this many standard errors.
_SETTLED = 2e-3
# Within this many, the tilt counts: the change of the log-determinant with the coefficients.
_NEAR = 0.5
# The tilt is a difference over this many standard errors.
_STEP = 0.1
# A curvature counts as at least this share of the largest, in a Newton step.
_LEAST_CURVATURE = 1e-13
# Each of two maxima may look higher from the other. After so many rounds, the search stays at one.
_GLOBAL_ROUNDS = 10
_MOST_ROUNDS, _MOST_SWEEPS, _MOST_HALVINGS, _MOST_TILTS = 100, 30, 30, 2


class Roughness(NamedTuple):
    """One curve's penalty, which is half its multiplier times `weights @ point[coordinates]**2`."""

    coordinates: Ints
    weights: Floats


class Smoothness(NamedTuple):
    """The multiplier of each penalty, and the maximum that they give."""

    multipliers: Floats
    point: Floats
    has_converged: bool


def best_smoothness(
    likelihood: Likelihood,
    solution: Solution,
    penalties: Sequence[Roughness],
    multipliers: Floats,
    is_coefficient: Bools,
    dispersion: float = 1.0,
) -> Smoothness:
    """Search from the maximum of a likelihood that includes the penalties at these multipliers.

    Coordinates other than coefficients are maximized over, and not integrated. The marginal
    likelihood is that of the data's log-likelihood over `dispersion`.
    """
    basis, count = _coefficients_first(solution, is_coefficient)
    point, unit = solution.point, likelihood.unit / dispersion
    data = _Unpenalized(likelihood, dispersion, basis, solution.rank, penalties, unit * multipliers)
    scaled, tilt, tilts_left = data.included, np.zeros(count), _MOST_TILTS
    for number in range(_MOST_ROUNDS):
        reach = np.inf if number < _GLOBAL_ROUNDS else 1.0
        if not np.isfinite((whole := data.at(point)).hessian).all():
            break
        of_coefficients = whole.along_first(count)
        scaled = of_coefficients.best_multipliers(scaled, tilt, reach)
        move, length = whole.newton_step(scaled)
        # The tilt changes little, so it is taken nearby, and at the end again if it mattered.
        if tilts_left and length < (_NEAR if tilts_left == _MOST_TILTS else _SETTLED):
            tilt = of_coefficients.tilt(scaled, partial(data.hessian_beside, point))
            scaled, before = of_coefficients.best_multipliers(scaled, tilt, reach), move
            move, length = whole.newton_step(scaled)
            tilts_left = (tilts_left - 1) * (norm(move - before) > _SETTLED)
        step = basis[:, : len(move)] @ move
        if length < _SETTLED:
            return Smoothness(scaled / unit, point + step, True)
        point = point + step if length < _NEAR else data.shortened(point, step, scaled)
    return Smoothness(scaled / unit, point, False)


class _Unpenalized(NamedTuple):
    """The likelihood over its dispersion, without the penalties at their `included` multipliers."""

    likelihood: Likelihood
    dispersion: float
    basis: Floats
    rank: int
    penalties: Sequence[Roughness]
    included: Floats

    def at(self, point: Floats) -> "_Quadratic":
        """Its expansion in the basis."""
        _, gradient, hessian = self.likelihood.value_grad_hessian(point[None], self.basis[None])
        axes, used = self.basis[:, : self.rank], slice(self.rank)
        penalized = _Quadratic(
            gradient[0, used] / self.dispersion,
            hessian[0, used, used] / self.dispersion,
            [np.sqrt(weights)[:, None] * axes[at] for at, weights in self.penalties],
            [np.sqrt(weights) * point[at] for at, weights in self.penalties],
        )
        return penalized.plus(-self.included)

    def hessian_beside(self, point: Floats, move: Floats) -> Floats:
        """Its Hessian along the first axes, after a move along those."""
        return self.at(point + self.basis[:, : len(move)] @ move).along_first(len(move)).hessian

    def shortened(self, point: Floats, step: Floats, multipliers: Floats) -> Floats:
        """The end of the longest part of a step that lowers the loss under these multipliers."""

        def loss(at: Floats) -> float:
            roughness = [weights @ at[places] ** 2 / 2 for places, weights in self.penalties]
            added = float((multipliers - self.included) @ roughness)
            return self.likelihood.at(at) / self.dispersion + added

        step = step / max(1.0, abs(step * self.likelihood.logarithmic).max() / LOG_STRIDE)
        trials, before = (point + step / 2**k for k in range(_MOST_HALVINGS)), loss(point)
        return next((trial for trial in trials if loss(trial) < before), point)


class _Quadratic(NamedTuple):
    """The data's loss to second order in a move.

    Attributes:
        loadings: For each penalty, how the root of its roughness changes with that move.
        offsets: That root without any move.
    """

    gradient: Floats
    hessian: Floats
    loadings: list[Floats]
    offsets: list[Floats]

    def plus(self, multipliers: Floats) -> "_Quadratic":
        """The quadratic with the penalties added."""
        stacked, sizes = (
            np.vstack(self.loadings),
            np.repeat(multipliers, list(map(len, self.offsets))),
        )
        return self._replace(
            gradient=self.gradient + sizes * np.concatenate(self.offsets) @ stacked,
            hessian=self.hessian + stacked.T * sizes @ stacked,
        )

    def along_first(self, count: int) -> "_Quadratic":
        loadings = [each[:, :count] for each in self.loadings]
        return _Quadratic(
            self.gradient[:count], self.hessian[:count, :count], loadings, self.offsets
        )

    def newton_step(self, multipliers: Floats) -> tuple[Floats, float]:
        """The move to the penalized maximum, and its length in standard errors."""
        move = self._posterior(multipliers)[1]
        return move, abs(float(self.plus(multipliers).gradient @ move)) ** 0.5

    def best_multipliers(self, multipliers: Floats, tilt: Floats, reach: float) -> Floats:
        """Maximize the marginal likelihood, less `tilt @ move`, in one multiplier after another.

        No logarithm of one changes by more than `reach`.
        """
        multipliers, limits = multipliers.copy(), np.log(multipliers)[:, None] + [-reach, reach]
        for _ in range(_MOST_SWEEPS):
            (factor, move), largest = self._posterior(multipliers), 0.0
            # This is the posterior of all the roots together, and their covariance with the tilt.
            stacked = np.vstack(self.loadings)
            means, cov = (
                np.concatenate(self.offsets) + stacked @ move,
                (e := stacked @ factor) @ e.T,
            )
            pulls, first = e @ (tilt @ factor), 0
            for j, size in enumerate(map(len, self.offsets)):
                own, old = slice(first, first := first + size), multipliers[j]
                variances, axes = np.linalg.eigh(cov[own, own])
                variances = variances.clip(variances[-1] * 1e-15)
                informations = (1 / variances - old).clip(old * 1e-14)
                scores, slopes = (each[own] @ axes / variances for each in (means, pulls))
                multipliers[j] = new = _best_multiplier(
                    informations, scores, slopes, old, limits[j]
                )
                largest = max(
                    largest,
                    abs(
                        np.sum(
                            informations / (informations + new)
                            - informations / (informations + old)
                        )
                    ),
                )
                gains = (across := cov[:, own] @ axes) * (
                    (new - old) / (variances * (informations + new))
                )
                means, pulls = (each - gains @ (each[own] @ axes) for each in (means, pulls))
                cov = cov - gains @ across.T
            if largest < _SETTLED / 10:
                break
        return multipliers

    def tilt(self, multipliers: Floats, hessian_at: Callable[[Floats], Floats]) -> Floats:
        """The gradient of half the log-determinant, along the moves that the multipliers cause."""
        factor, move = self._posterior(multipliers)
        pairs = zip(self.loadings, self.offsets, strict=True)
        forces = np.array(
            [(offset + loading @ move) @ loading @ factor for loading, offset in pairs]
        )
        axes = scipy_linalg.orth((forces / norm(forces).clip(1e-300)[:, None]).T)
        changes = (hessian_at(_STEP * factor @ axis) - self.hessian for axis in axes.T)
        slopes = np.array([np.sum(factor * (change @ factor)) for change in changes]) / (2 * _STEP)
        return np.linalg.solve(factor.T, axes @ np.nan_to_num(slopes))

    def _posterior(self, multipliers: Floats) -> tuple[Floats, Floats]:
        """A factor of the move's covariance under the penalties, and its mean."""
        gradient, hessian, *_ = self.plus(multipliers)
        return (factor := _inverse_root(hessian)), -factor @ (gradient @ factor)


def _best_multiplier(
    informations: Floats, scores: Floats, slopes: Floats, centre: float, limits: Floats
) -> float:
    """The best multiplier for independent coefficients, by ever finer grids of its logarithm."""
    ends = np.log([_FREEST * informations.min(), _STIFFEST * informations.max()]).clip(*limits)
    for count in (200, 21, 21, 21, 21):
        logs = np.linspace(ends[0], ends[1], count)
        totals = informations + (sizes := np.exp(logs)[:, None])
        # Each loss is taken from its value at the last best, which keeps the digits of both ends.
        changes = (centre - sizes) / (totals * (informations + centre))
        losses = np.log1p(informations / sizes) / 2 + (slopes - scores / 2) * scores * changes
        best = losses.sum(axis=1).argmin()
        ends, centre = logs[[max(best - 1, 0), min(best + 1, count - 1)]], np.exp(logs[best])
    return centre


def _coefficients_first(solution: Solution, is_coefficient: Bools) -> tuple[Floats, int]:
    """The solution's basis, turned so that its first axes move only coefficients, and how many."""
    axes = solution.basis[:, : solution.rank]
    others = axes[~is_coefficient & axes.any(axis=1)]
    rest = scipy_linalg.orth((others / norm(others)[:, None]).T) if len(others) else others.T
    turn = np.linalg.qr(rest, "complete").Q[:, ::-1]
    return np.pad(
        axes @ turn, [(0, 0), (0, len(axes) - solution.rank)]
    ), solution.rank - rest.shape[1]


def _inverse_root(matrix: Floats) -> Floats:
    """A factor of the inverse of a symmetric matrix, with any negative curvature made positive."""
    scales = 1 / np.sqrt(abs(matrix.diagonal()).clip(1e-300))
    sizes, axes = np.linalg.eigh(matrix * scales * scales[:, None])
    return scales[:, None] * axes / np.sqrt(abs(sizes).clip(_LEAST_CURVATURE * sizes[-1]))
