"""The search for a maximum: one quick attempt, then more patient ones, then an examination."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from mle_jax.inference.diagnosis.collapse import collapse
from mle_jax.inference.diagnosis.derivatives import right_way
from mle_jax.inference.diagnosis.examine import examine
from mle_jax.inference.diagnosis.health import is_healthy, is_healthy_by_weight
from mle_jax.inference.diagnosis.verdict import Verdict, unconverged
from mle_jax.likelihood import Likelihood, rounding
from mle_jax.optimize import (
    EXACT,
    NEAR,
    Guess,
    Listener,
    NewtonState,
    feasible,
    grind,
    landing,
    minimize,
    noise,
    widths,
)
from mle_jax.results import Floats

_ROUNDS = 5
_FEW_PARAMETERS = 40
_STATIONARY = 1e-6
_LOST = "Try a start nearer the data, starts=10, or constraints on the parameters."


def maximize(likelihood: Likelihood, start: Floats, guess: Guess, listener: Listener) -> Verdict:
    """Search from `guess`, and from `start` if that fails, until there is a verdict."""
    state, verdict = _attempt(likelihood, guess, listener)
    if verdict:
        return verdict
    if is_lost := np.isinf(state.value[0]):
        start = feasible(likelihood, start)
    if is_collapsed := not is_lost and collapse(likelihood, state.point[0], start).any():
        state = state._replace(running=np.zeros(1, bool))
    elif not _is_resting(likelihood, state):
        reached = start if is_lost else state.point[0]
        way = right_way(likelihood.by(right_way(likelihood, start)), reached)
        if is_lost or way != likelihood.way:
            likelihood = likelihood.by(way)
            state, verdict = _attempt(likelihood, Guess(reached), listener)
            if verdict:
                return verdict

    # A wild step can land where it only looks like a collapse. One more try tells.
    for point, options in islice(_restarts(likelihood, start, state), 1 if is_collapsed else None):
        other = minimize(likelihood, point[None], listener=listener, **options)
        gain = state.value[0] - other.value[0]
        if gain > -1e-6 and (verdict := _if_healthy(likelihood, other)):
            return verdict
        if gain > 1e-4 and gain > 30 * noise(likelihood, other.point[0]):
            state = other
    return _pursue(likelihood, start, state, listener)


def _attempt(
    likelihood: Likelihood, guess: Guess, listener: Listener
) -> tuple[NewtonState, Verdict | None]:
    """Newton's method. On large data it stops early, and goes on only if the probe objects."""
    state = None
    for tolerance in (NEAR, NEAR, EXACT) if likelihood.is_large else (EXACT,):
        bases = None if guess.basis is None else guess.basis[None]
        found = minimize(
            likelihood, guess.point[None], bases, listener=listener, tolerance=tolerance
        )
        if verdict := _if_healthy(likelihood, found):
            return found, verdict
        if np.isinf(found.value[0]) or not found.decrement[0] < NEAR:
            return found if state is None or found.value[0] < state.value[0] else state, None
        state = found
        guess = (
            Guess(landing(state)[0][0], state.frame.basis[0])
            if state.frame.is_definite[0]
            else Guess(state.point[0])
        )
    return found, None


def _is_resting(likelihood: Likelihood, state: NewtonState) -> bool:
    """Whether Newton's method sees no gain that the value could show."""
    if np.isinf(state.value[0]):
        return False
    decrement = state.decrement[0]
    return decrement < _STATIONARY or decrement < 30 * noise(likelihood, state.point[0])


def _restarts(
    likelihood: Likelihood, start: Floats, state: NewtonState
) -> Iterator[tuple[Floats, dict[str, Any]]]:
    """Other metrics take other routes, and a scattered start breaks any symmetry."""
    is_costly = likelihood.is_large or len(start) > _FEW_PARAMETERS
    if is_costly and (state.frame.is_blind[0] or _is_resting(likelihood, state)):
        return
    yield start, {"metric": "relative", "boldness": 0.3}
    yield start, {"boldness": 0.3}
    yield scattered(likelihood, [start], np.random.default_rng(0), 1)[0], {}


def scattered(
    likelihood: Likelihood, centres: list[Floats], rng: np.random.Generator, count: int
) -> Floats:
    """Points around each centre in turn, as far off as one example would leave them in doubt."""
    lengths = np.array(
        [widths(likelihood, centre, likelihood.census.examples / 2) for centre in centres]
    )
    lengths = np.where(likelihood.logarithmic, np.minimum(lengths, 1.0), lengths)
    turn = np.arange(count) % len(centres)
    return np.array(centres)[turn] + lengths[turn] * rng.standard_normal(lengths[turn].shape)


def _pursue(
    likelihood: Likelihood, start: Floats, state: NewtonState, listener: Listener
) -> Verdict:
    """Go on from the best point for as long as examining it turns up a better one."""
    if np.isinf(state.value[0]):
        return unconverged(likelihood.layout, start, likelihood.at(start), likelihood.way, _LOST)
    for _ in range(_ROUNDS):
        if state.running[0]:
            state = minimize(likelihood, state.point, steps=1000, listener=listener)
        point, is_settled = state.point[0], True
        if not _is_resting(likelihood, state) and not collapse(likelihood, point, start).any():
            likelihood = likelihood.by(right_way(likelihood, point))
            point, is_settled = grind(likelihood, point, start, listener)
            state = _resumed(likelihood, point, state, listener)
        if verdict := _if_healthy(likelihood, state):
            return verdict
        found = examine(likelihood, state, start)
        if isinstance(found, Verdict) and (is_settled or not found.converged):
            return found
        if found is None:
            break
        if not isinstance(found, Verdict):
            state = _resumed(likelihood, found, state, listener)
    return unconverged(likelihood.layout, state.point[0], state.value[0], likelihood.way, _LOST)


def _resumed(
    likelihood: Likelihood, point: Floats, before: NewtonState, listener: Listener
) -> NewtonState:
    state = minimize(likelihood, point[None], listener=listener)
    # On a wall or a kink the derivatives may not be finite, although the value is.
    if np.isinf(state.value[0]):
        return before._replace(
            point=point[None], value=likelihood.value(point[None]), running=state.running
        )
    return state


def _if_healthy(likelihood: Likelihood, state: NewtonState) -> Verdict | None:
    if not (is_healthy(likelihood, state)[0] or is_healthy_by_weight(likelihood, state)):
        return None
    points, values = landing(state)
    return Verdict(points[0], values[0], state.frame.basis[0], likelihood.way)


def judge(likelihood: Likelihood, point: Floats, advice: str) -> Verdict:
    """The verdict on a point that is to be reported as it is."""
    value = likelihood.at(point)
    if np.isfinite(value):
        floor = value - _STATIONARY - 10 * rounding(value)
        try:
            verdict = maximize(likelihood, point, Guess(point), _until_below(floor))
        except _Improved:
            pass
        else:
            if verdict.value >= floor:
                return replace(verdict, point=point, value=value)
    return unconverged(likelihood.layout, point, value, likelihood.way, advice)


class _Improved(Exception):
    """A search from the point got somewhere better, so the point is no maximum."""


def _until_below(floor: float) -> Listener:
    def listen(point: Floats, value: float) -> None:
        if value < floor:
            raise _Improved

    return listen
