"""The path of the maximum under an ever weaker ridge penalty, which shows what is irregular.

With the penalty every maximum is regular, so Newton's method finds it. As the penalty fades, a
regular coordinate settles, a flat one keeps the penalty as its only curvature, and one that runs
away keeps moving. The path comes from the side of the start, and ends before rounding takes over.

Distances have two units. A coordinate's size comes from `typical_sizes`. Its length is that size or
its distance from the start, whichever is larger.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self, final

import jax
import numpy as np

from mle_jax.likelihood import Likelihood, Modified, Objective, Pinned, rounding
from mle_jax.linalg import along, identities, in_basis, norm, squared
from mle_jax.results import Bools, Floats, Ints, any_in_row
from mle_jax.solvers import (
    LEVEL,
    NewtonState,
    final_newton_step,
    minimize_along_valley,
    take,
    write,
)

# In nats: twice the penalty on a coordinate that is one of its lengths from the centre.
_WEIGHTS = (1.0, 0.1, 0.01, 1e-3, 1e-5, 1e-7, 1e-9)
# A stage ends at a gradient of this share of its weight. In a curved valley, a larger one would
# look like curvature.
_TOLERANCE = 1e-5
# In lengths: a stage has failed if its next Newton step would be longer than this.
_LEFT = 3e-3
# In sizes: `_drawn_in` pulls back a search that ended further than this from the centre.
_FAR = 30.0
# In lengths: a standard error above this must grow as the penalty fades, or it is rounding.
_VAGUE = 100.0
# In nats: a stage has failed if it ends this much worse than the point being examined.
_WORSE = 1e-3


@final
@dataclass(frozen=True, eq=False)
class _Ridged(Modified):
    """The likelihood plus `|stiffness * (point - centre)|² / 2`."""

    likelihood: Likelihood
    centres: Floats
    stiffness: Floats

    def only(self, fits: Ints) -> Self:
        return type(self)(self.likelihood.only(fits), self.centres[fits], self.stiffness[fits])

    def penalty(self, points: Floats) -> Floats:
        return squared(self.stiffness * (points - self.centres)) / 2

    def value(self, points: Floats) -> Floats:
        return self.likelihood.value(points) + self.penalty(points)

    def value_and_grad(self, points: Floats, bases: Floats | None = None) -> tuple[Floats, Floats]:
        value, gradient = self.likelihood.value_and_grad(points, bases)
        pull = self.stiffness**2 * (points - self.centres)
        pull = pull if bases is None else in_basis(bases, pull)
        return value + self.penalty(points), gradient + pull

    def value_grad_hessian(self, points: Floats, bases: Floats) -> tuple[Floats, Floats, Floats]:
        value, gradient, hessian = self.likelihood.value_grad_hessian(points, bases)
        axes = self.stiffness[..., None] * bases
        pull = in_basis(axes, self.stiffness * (points - self.centres))
        return value + self.penalty(points), gradient + pull, hessian + axes.mT @ axes


class Stage(NamedTuple):
    """Each fit's maximum under one weight. It is NaN for a fit that did not get there.

    Attributes:
        value: The negative log-likelihood, without the penalty.
        basis: The axes of the penalized curvature, each one standard error long.
        weight: The strength of the penalty, from `_WEIGHTS`.
        lengths: The length of each coordinate, by which the penalty divides it.
        offset: The point less the penalty's centre, in lengths.
        move: The point less that of the stage before.
    """

    point: Floats
    value: Floats
    basis: Floats
    weight: Floats
    lengths: Floats
    offset: Floats
    move: Floats

    @property
    def penalty(self) -> Floats:
        """Twice the penalty. On a runaway, that is about the gain from going e times as far."""
        return self.weight[:, 0] * squared(self.offset)

    def velocity(self, axes: Floats) -> Floats:
        """How fast the point moves along some of the axes, as the weight's logarithm falls."""
        return along(axes, in_basis(axes, self.weight * self.offset / self.lengths))


def ridge_path(
    likelihood: Likelihood, points: Floats, starts: Floats, free: Bools
) -> tuple[Stage, Stage]:
    """The last two stages that each fit reaches from `points`, moving the `free` coordinates."""
    sizes, values = typical_sizes(likelihood, points, starts), likelihood.value(points)
    # The centre is off the start, so that a move and not the Hessian alone shows a flat direction.
    # It lies on the side away from the point, so that it is not where a runaway levels off.
    sides = np.where(points > starts, -1, 1) * (0.06 + 0.04 * np.cos(np.arange(len(free))))
    centres = np.where(free, starts + sizes * sides, points)
    guesses = _drawn_in(likelihood, points, centres, sizes, free)
    lengths = np.maximum(abs(guesses - starts), sizes)
    shapes = Stage(points, values, identities(points), values[:, None], points, points, points)
    last, before = (jax.tree.map(lambda a: np.full_like(a, np.nan), shapes) for _ in range(2))
    fits, bases = np.arange(len(points)), None
    for weight in _WEIGHTS:
        ridged = _Ridged(likelihood, centres, weight**0.5 / lengths).only(fits)
        if bases is not None:
            guesses = _predicted(ridged, take(last, fits), starts[fits], weight)
            # A heavier penalty may have drawn the path off a low peak, onto a plateau.
            is_off = values[fits] + LEVEL + ridged.penalty(points[fits]) < np.minimum(
                ridged.value(guesses), last.value[fits] + ridged.penalty(last.point[fits])
            )
            guesses = np.where(is_off[:, None], points[fits], guesses)
        part = Pinned(ridged, points[fits], free)
        limits = {"tolerance": (_TOLERANCE * weight) ** 2, "stagnation": _LEFT**3 * weight}
        state = minimize_along_valley(part, guesses[:, free], bases, **limits)
        parts, total = final_newton_step(state)
        reached = part.points(parts)
        stage = Stage(
            reached,
            total - ridged.penalty(reached),
            part.bases(_axes_on_floor(part, state, lengths[fits][:, free])),
            np.full((len(fits), 1), weight),
            lengths[fits],
            (reached - centres[fits]) / lengths[fits],
            reached - last.point[fits],
        )
        left = abs(reached - part.points(state.point)) / stage.lengths
        is_done = state.curvature.is_definite & (state.decrement < 1e-2) & (left < _LEFT).all(1)
        is_done &= stage.value < values[fits] + ridged.penalty(points[fits]) + _WORSE
        is_done &= ~state.running & ~_is_rounding(take(last, fits), stage)
        fits, bases = fits[is_done], state.curvature.basis[is_done]
        write(before, fits, take(last, fits))
        write(last, fits, take(stage, is_done))
        if not len(fits):
            break
    # Where the likelihood is bounded the penalty fades too. If it grew, a slope is left to climb.
    before.value[last.penalty > before.penalty + _LEFT**2] = np.nan
    return before, last


def typical_sizes(likelihood: Likelihood, points: Floats, starts: Floats) -> Floats:
    """A unit for each coordinate: the larger of its start and one example's standard error.

    That of a logarithm is 1.
    """
    eye = identities(points)
    hessians = (likelihood.value_grad_hessian(at, eye)[2] for at in (points, starts))
    curvatures = (abs(np.linalg.diagonal(hessian)) for hessian in hessians)
    errors = np.nan_to_num(np.sqrt(likelihood.examples_a_fit / np.fmax(*curvatures)), posinf=0.0)
    sizes = np.where(likelihood.logarithmic, 1.0, np.maximum(abs(starts), errors))
    return np.where(sizes > 0, sizes, np.where(points == starts, 1.0, abs(points - starts)))


def _drawn_in(
    likelihood: Likelihood, points: Floats, centres: Floats, sizes: Floats, free: Bools
) -> Floats:
    """Refit far points under a penalty, since a leap over a plateau says nothing about scale."""
    travel, points = abs(points - centres), points.copy()
    if len(fits := np.flatnonzero(any_in_row(travel > _FAR * sizes))):
        ridged = _Ridged(likelihood, centres, 1 / np.maximum(travel, sizes)).only(fits)
        part = Pinned(ridged, points[fits], free)
        points[fits] = part.points(minimize_along_valley(part, points[fits][:, free], None).point)
    return points


def _axes_on_floor(objective: Objective, state: NewtonState, lengths: Floats) -> Floats:
    """The basis after a step to the valley's floor, beside which a bend looks like curvature."""
    basis, eye = state.curvature.basis, identities(state.point)
    spans = np.nan_to_num(basis / lengths[..., None]).clip(-1e6, 1e6)
    across = np.linalg.solve(eye + spans.mT @ spans, state.curvature.gradient[..., None])[..., 0]
    hessian = objective.value_grad_hessian(state.point - along(basis, across), basis)[2]
    curvatures, turn = np.linalg.eigh(np.where(np.isfinite(hessian), hessian, eye))
    return basis @ turn / abs(curvatures[:, None]).clip(1e-12) ** 0.5


def _is_rounding(last: Stage, stage: Stage) -> Bools:
    """Whether two stages differ as no true maxima could, so that rounding has taken over.

    Either the gain is outside what their weights allow, or a huge standard error has not grown.
    """
    further = (squared(stage.offset) - squared(last.offset)) / 2
    least, most = further * stage.weight[:, 0], further * last.weight[:, 0]
    gain, error = last.value - stage.value, 10 * rounding(stage.value)
    was, widest = (norm(one.basis / one.lengths[..., None]).max(axis=1) for one in (last, stage))
    is_stalled = (was > _VAGUE) & (widest < 3 * was)
    return np.where(further > _LEFT, (gain < least - error) | (gain > most + error), is_stalled)


def _predicted(ridged: _Ridged, last: Stage, starts: Floats, weight: float) -> Floats:
    """A start for the next stage: logarithms run away by equal steps, and others by factors."""
    distance = last.point - starts
    steps = last.velocity(last.basis) * np.log(last.weight / weight)
    factors = np.nan_to_num(distance * np.expm1(steps / distance))
    guesses = last.point + np.where(ridged.logarithmic, steps, factors)
    # A guess beside the floor of a narrow valley is good, although its value is worse.
    is_near = ridged.value(guesses) < ridged.value(last.point) + 1
    # A small move is the last stage's error, which this would multiply.
    is_near &= any_in_row(abs(steps) > 10 * _LEFT * last.lengths)
    return np.where(is_near[:, None], guesses, last.point)
