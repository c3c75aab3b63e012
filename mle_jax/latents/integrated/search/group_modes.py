"""Naming the levels whose random effects have no mode, more than one, or a jump beside it."""

import numpy as np

from mle_jax.latents.integrated.integrated_term import IntegratedTerm
from mle_jax.latents.integrated.jumps import has_jump
from mle_jax.latents.integrated.modes import Modes, find_modes
from mle_jax.likelihood import FormulaDensity
from mle_jax.results import Bools, Floats, InputError, Problem
from mle_jax.solvers import Solution

# The searches for jumps and other modes start this many standard deviations out.
_REACH = 2.0
_OTHER_STARTS = 3
# Modes that are closer than this many conditional standard deviations are the same.
_SAME = 0.01
# A mode does not count if its log-mass is this many nats below that of the one in use.
_NEGLIGIBLE = 5.0
# A level whose squared gradient is above this is not at its mode.
_UNSETTLED = 1e-10
_CAUSES = (
    "The function must be smooth in the effects, and have one peak in them for each level. Look "
    "for abs, where, a square or a periodic function of an effect, for outliers under heavy "
    "tails, and for a solver whose gradient is inaccurate."
)


def check_start(term: IntegratedTerm, start: Floats) -> None:
    """Refuse a start at which some effects have no mode, or the function jumps in them."""
    if not (modes := term.marginal.modes(start)).are_found:
        raise InputError(f"At the start, {_failure(term, modes)} {_CAUSES} Or try another start.")
    if not (term.summand.is_trusted or term.marginal.is_gaussian):
        is_jump = _has_jump(term, modes)
        if levels := term.name_levels(
            [np.bincount(codes, is_jump) > 0 for codes in term.cells.codes]
        ):
            raise InputError(f"The function jumps as the effects of {levels} change. {_CAUSES}")


def _has_jump(term: IntegratedTerm, modes: Modes) -> Bools:
    """Whether each cell's loss jumps near its modes."""
    centre = term.cells.gathered(modes.effects)
    sds = np.sqrt(np.diagonal(modes.precision.covariances)).T
    direction = _REACH * sds * np.random.default_rng(0).choice([-1, 1], sds.shape)

    def along(place: Floats) -> Floats:
        local = term.marginal.rows.expansion(modes.point, centre + place * direction)
        return np.array([local.losses, (local.gradients * direction).sum(axis=0)])

    return has_jump(along, (len(term.cells),))


def problems_of_modes(term: IntegratedTerm, solution: Solution) -> tuple[Problem, ...]:
    """Report several modes at the estimate, or the missing mode that stopped the search."""
    function, marginal = term.mixed.function, term.marginal
    if solution.stopped_short and marginal.failures:
        message = f"During the search, {_failure(term, marginal.failures[0])} {_CAUSES}"
        return (Problem("approximation", (), message),)
    is_concave = isinstance(function, FormulaDensity) and function.is_unimodal
    if is_concave or not (modes := marginal.modes(solution.point)).are_found:
        return ()
    if not (levels := term.name_levels(_with_other_modes(term, modes))):
        return ()
    message = (
        f"The effects of {levels} have several modes, and the integral is built around one, so "
        f"the estimates may be off. {_CAUSES}"
    )
    return (Problem("approximation", (), message),)


def _failure(term: IntegratedTerm, modes: Modes) -> str:
    """The clause of a message that says for which levels the search for modes failed."""
    if not modes.is_lost.any():
        levels = term.name_levels([~each for each in modes.precision.is_definite])
        return f"the effects of {levels} came to a point that is not a maximum."
    gradients = map(np.add, term.cells.summed(modes.at.gradients), modes.effects)
    is_moving = [~((gradient**2).sum(axis=0) < _UNSETTLED) for gradient in gradients]
    is_lost = [modes.is_lost[groups] for groups in term.cells.groups]
    levels = term.name_levels(list(map(np.logical_and, is_lost, is_moving)))
    return f"no mode was found for the effects of {levels or term.name_levels(is_lost)}."


def _with_other_modes(term: IntegratedTerm, modes: Modes) -> list[Bools]:
    """For each factor, the levels for which other starts lead to another mode that counts."""
    rng, cells = np.random.default_rng(0), term.cells
    variances = [
        np.diagonal(modes.precision.level_covariances(k)).T for k in range(len(cells.codes))
    ]
    has_other = [np.zeros(count, bool) for count in cells.counts]
    for number in range(_OTHER_STARTS):
        moves = [rng.normal(0, _REACH, each.shape) if number else each for each in modes.effects]
        for sign in (-1, 1) if number else (-1,):
            other = find_modes(term.marginal.rows, modes.point, [sign * each for each in moves])
            is_mode = ~other.is_lost & ~other.is_saddle
            counts = is_mode & (other.laplace < modes.laplace + _NEGLIGIBLE)
            for k, marks in enumerate(has_other):
                is_apart = (other.effects[k] - modes.effects[k]) ** 2 > _SAME**2 * variances[k]
                marks |= counts[cells.groups[k]] & is_apart.any(axis=0)
    return has_other
