"""The mean, tails and quantiles of one outcome, by quadrature of its density. This is pure JAX.

A likelihood may take these for every row at every step, so the rules are fixed and not adaptive.
The support is stretched to the whole line, and each integral runs along a ray away from the mode.
A caller raises the `resolution` until the total probability settles.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.quadrature.panels import NODES, whole_number_rules
from mle_jax.quadrature.supports import Support
from mle_jax.results import Array, Bools, Floats
from mle_jax.special import IMPOSSIBLE, log_complement

RESOLUTIONS = range(5)
# The mode is sought among these places on the line, and then by so many golden sections.
_GRID, _SECTIONS = np.sinh(np.linspace(-36, 36, 49)), 60
_GOLDEN = (3 - 5**0.5) / 2
# A ray's unit is the first of these distances at which the density has fallen by a nat.
_DISTANCES = 4.0 ** np.arange(-20, 21)
# A node whose density is this many nats below the ray's start adds nothing.
_NEGLIGIBLE = 700.0
# There is no mean if the furthest nodes hold more than this share of its integral.
_DIVERGENT, _FAR_OUTCOME = 1e-4, 1e100
# A tail below this is not trusted if it is 1 less the other tail.
_LEAST_REMAINDER = 1e-4
# A quantile is sought within sinh(_WIDEST) units of the mode, until a step is this short.
_WIDEST, _SHORTEST_STEP, _MOST_STEPS = 40.0, 1e-11, 100


class _Ray(NamedTuple):
    """Outcomes along a ray, with their log-densities on the line and their weights."""

    outcomes: Array
    logs: Array
    weights: Array
    is_far: Array


@final
@dataclass(frozen=True)
class Distribution:
    """The distribution of one outcome.

    Attributes:
        log_density: `(values, outcome) ->` the log-density.
        values: The numbers that the density depends on, as a pytree.
        hints: Outcomes near which the density may have its mode.
        known_tails: `(values, outcome) ->` the result of `log_tails`, if it has a closed form.
        has_atom: Whether those tails give the lower end of an interval a chance of its own.
    """

    log_density: Callable[[Any, Array], Array]
    values: Any
    support: Support
    resolution: int
    hints: Array
    known_tails: Callable[[Any, Array], tuple[Array, Array]] | None = None
    has_atom: bool = False

    def total_and_mean(self) -> tuple[Array, Array]:
        """The total probability, and the mean, which is NaN if its integral does not converge."""
        rays = self._ray(self._mode, 1.0), self._ray(self._mode - self.support.is_discrete, -1.0)
        outcomes, logs, weights, is_far = map(jnp.concatenate, zip(*rays, strict=True))
        top = jax.lax.stop_gradient(logs.max())
        masses = weights * jnp.exp(logs - top)
        sizes = masses * abs(outcomes - outcomes[0])
        diverges = (sizes * is_far).sum() > _DIVERGENT * sizes.sum()
        # As a factor, the NaN reaches the derivatives too.
        mean = masses @ outcomes / masses.sum() * jnp.where(diverges, jnp.nan, 1.0)
        return masses.sum() * jnp.exp(top), mean

    def log_tails(self, outcome: Array) -> tuple[Array, Array]:
        """The logs of the chances to be at most `outcome`, and to be above it."""
        low, high, is_discrete = self.support
        is_below = (outcome < low) | (outcome == (-np.inf if is_discrete or self.has_atom else low))
        is_above = outcome >= high
        outcome = jnp.where(is_below | is_above, self.inside, outcome)
        below, above = self._inner_tails(jnp.floor(outcome) if is_discrete else outcome)
        return (
            jnp.select([is_below, is_above], [IMPOSSIBLE, 0.0], below),
            jnp.select([is_below, is_above], [0.0, IMPOSSIBLE], above),
        )

    def is_unresolved(self, outcome: Array, log_above: Array) -> Array | bool:
        """Whether the chance above an outcome is so small a remainder that it may be all error."""
        if self.known_tails:
            return False
        is_remainder = self.support.to_line(outcome) < self._mode
        return is_remainder & (log_above < np.log(_LEAST_REMAINDER))

    def quantile(self, share: Array) -> Array:
        """The least outcome whose distribution function reaches `share`."""
        held, is_discrete = self._held, self.support.is_discrete
        # The mode is cached, so it must be found outside the loop.
        mode, target = held._mode, jax.lax.stop_gradient(share)
        unit = 1.0 if is_discrete else held._unit(mode, 1.0)

        def place(stretched: Array) -> Array:
            on_line = mode + unit * jnp.sinh(stretched)
            return jnp.floor(on_line) if is_discrete else on_line

        def goes_on(state: tuple[Array, ...]) -> Array:
            low, high, _, step, count = state
            is_open = place(high) - place(low) > 1 if is_discrete else step > _SHORTEST_STEP
            return is_open & (count < _MOST_STEPS)

        def narrowed(state: tuple[Array, ...]) -> tuple[Array, ...]:
            low, high, here, _, count = state
            excess, slope = held._excess(place(here), target)
            low, high = jnp.where(excess < 0, here, low), jnp.where(excess < 0, high, here)
            newton = here - excess / (slope * unit * jnp.cosh(here))
            is_inside = (newton >= low) & (newton <= high) & (not is_discrete)
            there = jnp.where(is_inside, newton, (low + high) / 2)
            return low, high, there, abs(there - here), count + 1

        start = tuple(jnp.array([-_WIDEST, _WIDEST, 0.0, 1.0, 0.0]))
        _, high, here, *_ = jax.lax.while_loop(goes_on, narrowed, start)
        if is_discrete:
            return place(high)
        # One more step moves nothing, and gives the derivatives of the implicit function.
        excess, slope = self._excess(place(here), share)
        is_root = abs(excess) < _SHORTEST_STEP**0.5
        step = jnp.where(is_root, excess, 0.0) / jax.lax.stop_gradient(jnp.where(is_root, slope, 1))
        return self.support.from_line(place(here) - step)

    @cached_property
    def inside(self) -> Array:
        """An outcome inside the support, at which the density and its derivatives are finite."""
        if self.known_tails is None:
            return self.support.from_line(self._mode)
        return self.support.from_line(self._held._starts[1][self._held._starts[0]])

    def _excess(self, place: Array, share: Array) -> tuple[Array, Array]:
        """How far the log of the smaller tail is past `share` at a place, and its slope there."""
        below, above = self.log_tails(self.support.from_line(place))
        excess = jnp.where(share < 0.5, below - jnp.log(share), jnp.log1p(-share) - above)
        return excess, jnp.exp(self._logs(place[None])[0] - jnp.where(share < 0.5, below, above))

    def _inner_tails(self, outcome: Array) -> tuple[Array, Array]:
        if self.known_tails:
            return self.known_tails(self.values, outcome)
        place = jax.lax.stop_gradient(self.support.to_line(outcome))
        is_upper = place >= self._mode
        ray = self._ray(place + is_upper * self.support.is_discrete, jnp.where(is_upper, 1.0, -1.0))
        tail = jax.nn.logsumexp(ray.logs, b=ray.weights)
        rest = log_complement(tail)
        return jnp.where(is_upper, rest, tail), jnp.where(is_upper, tail, rest)

    def _ray(self, start: Array, side: Array | float) -> _Ray:
        held, is_discrete = self._held, self.support.is_discrete
        offsets, weights, is_far = _rule(self.support, self.resolution)
        unit = 1.0 if is_discrete else held._unit(start, side)
        places = start + side * unit * offsets
        # A NaN that is only masked would reach the derivatives, so the mode stands in for its node.
        logs = held._logs(places)
        has_mass = logs > logs.max() - _NEGLIGIBLE
        places = jnp.where(has_mass, places, self._mode)
        outcomes = self.support.from_line(places.clip(*self._reach))
        logs = jnp.where(has_mass, self._logs(places), IMPOSSIBLE)
        return _Ray(outcomes, logs, unit * weights, is_far | (abs(outcomes) > _FAR_OUTCOME))

    def _unit(self, start: Array, side: Array | float) -> Array:
        logs = self._logs(start + side * np.append(0.0, _DISTANCES))
        return jnp.asarray(_DISTANCES)[(logs[1:] < logs[0] - 1).argmax()] / 2

    def _logs(self, places: Array) -> Array:
        """The log-density on the line, which is -inf where the function is not defined."""

        def at(places: Array) -> Array:
            outcomes = self.support.from_line(places)
            logs = jax.vmap(self.log_density, (None, 0))(self.values, outcomes)
            return jnp.where(jnp.isnan(logs), -jnp.inf, logs + self.support.log_slope(places))

        (low, high), inner = self._reach, places.clip(*self._reach)
        if self.support.is_discrete:
            return jnp.where(places == inner, at(jnp.round(inner)), -jnp.inf)
        if np.isinf(low):
            return at(places)
        # Floats cannot tell nearer outcomes from an end. There the log-density is linear.
        ends = jax.lax.stop_gradient(at(np.array([low, high, low + 1, high - 1])))
        slopes = jnp.nan_to_num(ends[:2] - ends[2:], nan=IMPOSSIBLE, neginf=IMPOSSIBLE)
        return at(inner) + abs(places - inner) * jnp.where(places < inner, *slopes)

    @cached_property
    def _reach(self) -> tuple[float, float]:
        """The places on the line between which the density can be evaluated."""
        return self.support[:2] if self.support.is_discrete else self.support.resolved_places

    @cached_property
    def _held(self) -> "Distribution":
        """The same distribution without derivatives, which chooses the nodes."""
        return replace(self, values=jax.lax.stop_gradient(self.values))

    @cached_property
    def _starts(self) -> tuple[Array, Array]:
        """The index of the best of some places, and those places in rising order."""
        hints = jnp.nan_to_num(self.support.to_line(jax.lax.stop_gradient(self.hints)))
        places = jnp.sort(jnp.append(_GRID, hints).clip(*self._reach))
        places = jnp.round(places) if self.support.is_discrete else places
        return self._logs(places).argmax(), places

    @cached_property
    def _mode(self) -> Array:
        held = self._held
        best, places = held._starts
        # A hint or an end may repeat a place, so the bracket reaches the next that differs.
        centre = places[best]
        low = jnp.max(places, where=places < centre, initial=places[0])
        high = jnp.min(places, where=places > centre, initial=places[-1])

        def section(_: int, state: tuple[Array, ...]) -> tuple[Array, ...]:
            low, centre, high, top = state
            is_above = high - centre > centre - low
            trial = centre + _GOLDEN * (jnp.where(is_above, high, low) - centre)
            (height,) = held._logs(trial[None])
            is_better = height > top
            end = jnp.where(is_better, centre, trial)
            low = jnp.where(is_above == is_better, end, low)
            high = jnp.where(is_above == is_better, high, end)
            return low, jnp.where(is_better, trial, centre), high, jnp.maximum(height, top)

        state = low, centre, high, held._logs(centre[None])[0]
        mode = jax.lax.fori_loop(0, _SECTIONS, section, state)[1]
        return jnp.round(mode) if self.support.is_discrete else mode


def node_count(support: Support, resolution: int) -> int:
    """About how many numbers the integrals of one row hold at once."""
    return 2 * len(_rule(support, resolution)[0]) + len(_GRID)


@cache
def _rule(support: Support, resolution: int) -> tuple[Floats, Floats, Bools]:
    """The distances of a ray's nodes, their weights, and which of them are the furthest."""
    if support.is_summed:
        offsets = np.arange(support.high - support.low + 1)
        return offsets, np.ones_like(offsets), offsets < 0
    if support.is_discrete:
        # Panels of whole numbers double in length, each after so many repeats.
        rows = np.append(0, np.arange(3 + 4 * resolution)).repeat(2**resolution)
        lengths, (places, weights) = NODES * 2.0 ** rows[:, None], whole_number_rules()
        offsets = (
            lengths.cumsum()[:, None] - lengths + np.round((lengths - 1) * places[rows])
        ).ravel()
        return offsets, (lengths * weights[rows, 0]).ravel(), offsets > offsets[-NODES]
    # This is the trapezoid rule in t, for a map that suits normal tails and powers alike.
    step = 0.25 / 2**resolution
    t = np.arange(-3.25, 9 + step / 2, step)
    offsets = np.exp(t - np.exp(-t) + np.exp(t - 6))
    return offsets, step * offsets * (1 + np.exp(-t) + np.exp(t - 6)), t > 8.5
