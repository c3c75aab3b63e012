"""Each example's score, by derivatives that have been checked."""

from dataclasses import dataclass, replace

import numpy as np

from mle_jax.efficiency.score_sums import RESOLUTION
from mle_jax.efficiency.ties import generic_direction, nudge
from mle_jax.likelihood import DerivativeMode, Likelihood, check_indices, in_order, modes
from mle_jax.results import Bools, Floats
from mle_jax.solvers import correct_mode, finite_mode, widths

# Scores from finite differences have only about half the digits of exact ones.
_RESOLUTION_OF_DIFFERENCES = 1e-8


@dataclass(frozen=True, eq=False)
class Scorer:
    """Computes each example's score, in a way that was checked on a first batch of draws.

    Attributes:
        point: Where the scores are taken: at the true parameters, or just beside a tie there.
        mode: The kind of derivative that passed the checks.
        lengths: A length along each coordinate, which sets the steps of any differences.
        is_noise: The coordinates whose score is only rounding error, and so is taken as 0.
    """

    point: Floats
    mode: DerivativeMode
    lengths: Floats
    is_noise: Bools

    @staticmethod
    def of(likelihood: Likelihood, point: Floats) -> "Scorer":
        """Choose and check the derivatives, on draws that all have a finite log-density."""
        check_indices(likelihood, point)
        first = next(mode for mode in modes([likelihood.term.summand]) if not mode.exact_hessian)
        trial = likelihood.with_mode(first)
        mode = correct_mode(trial.with_mode(finite_mode(trial, point[None], hessian=False)), point)
        plain = Scorer(point, mode, widths(likelihood, point), np.zeros(len(point), bool))

        # Where a parameter cancels, what is left of its score changes with the last digits.
        digits = 4 * generic_direction(len(point)) * np.spacing(point) * (point != 0)
        ahead, behind = (replace(plain, point=point + k * digits)(likelihood) for k in (1, 2))
        plain = replace(plain, is_noise=_differ(ahead, behind, 0.3))

        # At a tie, the scores change over a first nudge and not over a second.
        scores = plain(likelihood)
        spread = np.sqrt(np.mean(scores**2, axis=0))
        near, far = (replace(plain, point=point + k * nudge(spread)) for k in (1, 2))
        beside = near(likelihood)
        is_tie = _differ(scores, beside, 1e-3) & ~_differ(beside, far(likelihood), 1e-5)
        return near if is_tie[spread > 0].any() else plain

    @property
    def resolution(self) -> float:
        """The relative size below which a combination of scores is only their error."""
        return _RESOLUTION_OF_DIFFERENCES if self.mode.gradient == "differences" else RESOLUTION

    def __call__(self, likelihood: Likelihood) -> Floats:
        """The gradients in the free coordinates, with a row for each example."""
        likelihood = likelihood.with_mode(self.mode)
        scores = self._scores(likelihood)
        if not np.isfinite(scores).all():
            mode = finite_mode(likelihood, self.point[None], hessian=False)
            scores = self._scores(likelihood.with_mode(mode))
        scores[:, self.is_noise] = 0.0
        return scores

    def _scores(self, likelihood: Likelihood) -> Floats:
        shares = likelihood.term.scores(
            likelihood.mode.gradient, self.point, np.diag(self.lengths), list
        )
        scores = in_order(block for share in shares for block in share)
        # Store them by column, since NumPy is slow along a short last axis.
        return np.asfortranarray(scores) / self.lengths


def _differ(first: Floats, second: Floats, share: float) -> Bools:
    """Mark the columns whose mean difference exceeds this share of their mean size."""
    return abs(first - second).mean(axis=0) > share * (abs(first) + abs(second)).mean(axis=0) / 2
