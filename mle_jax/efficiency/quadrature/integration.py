"""The moments of the score for one row of a design, by adaptive quadrature over its outcome.

This is pure JAX. The panels are chosen without derivatives, and the sum over them has them all.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.efficiency.quadrature.panels import Continuous, Discrete, Panel, Rule
from mle_jax.efficiency.quadrature.peaks import find_peaks
from mle_jax.efficiency.quadrature.supports import Support
from mle_jax.results import Array

# A support of no more whole numbers than this is summed as it stands.
MOST_SUMMED = 128
# In standard errors of one example: the step that a smooth density follows and a jump does not.
_STEP = 1e-5
# In nats.
_JUMP = 0.05


class Effort(NamedTuple):
    """How many peaks to look for, and the most panels to add to the first."""

    peaks: int
    panels: int


QUICK, THOROUGH = Effort(1, 24), Effort(6, 400)


class Moments(NamedTuple):
    """Integrals over the outcome. Scores are along the columns of a basis.

    Attributes:
        mean: That of the score.
        information: That of its outer product.
        sizes: The mass, and then the integral of each coordinate's squared score.
        errors: Estimates of the errors of those.
        jumps: For each coordinate, the mass whose density jumps over a small step, over that step.
        at_edges: For each, the part of its squared score that lies there.
    """

    mean: Array
    information: Array
    sizes: Array
    errors: Array
    jumps: Array
    at_edges: Array


def lost_at_edges(found: Moments) -> Array:
    """For each coordinate, about the share of its information that is too near a moving edge.

    It falls there as a power of the distance, and floats resolve about 2.5 times a step's digits.
    """
    return (found.at_edges / found.sizes[1:].clip(1e-30)).clip(0) ** 2.5


class _Partition(NamedTuple):
    panels: Panel
    sizes: Array
    errors: Array
    used: Array


@final
@dataclass(frozen=True)
class Integrand:
    """`log_density(point, outcome)` at one point.

    Attributes:
        has_switches: Whether it may jump as the point moves.
        is_differentiated: Whether JAX may take derivatives of the result, which takes longer.
    """

    log_density: Callable[[Array, Array], Array]
    point: Array
    basis: Array
    has_switches: bool
    is_differentiated: bool = False

    def moments(self, support: Support, hints: Array, effort: Effort) -> Moments:
        dtype = self.point.dtype
        if support.is_discrete and (count := support.high - support.low + 1) <= MOST_SUMMED:
            nodes, weights = support.low + jnp.arange(count, dtype=dtype), np.eye(3, 1, dtype=dtype)
            rule = Rule(nodes, weights * jnp.ones_like(nodes))
            sizes, errors = self._sizes(rule)
            return self._of_rule(rule, sizes, nodes[self._logs(nodes).argmax()])._replace(
                sizes=sizes, errors=errors, at_edges=0 * self.point
            )
        peaks, widths = jax.lax.stop_gradient(find_peaks(self._logs, support, hints, effort.peaks))
        layout = (Discrete if support.is_discrete else Continuous)(support, peaks, widths)
        found = jax.lax.stop_gradient(self._partition(layout, effort.panels))
        sizes, errors = found.sizes.sum(axis=0), found.errors.sum(axis=0)

        def add(number: Array, total: Moments) -> Moments:
            rule = layout.rule(jax.tree.map(lambda each: each[number], found.panels))
            rule = rule._replace(weights=rule.weights * (number < found.used))
            return jax.tree.map(jnp.add, total, self._of_rule(rule, sizes, peaks[0]))

        zeros = jnp.zeros_like(self.point)
        total = Moments(zeros, 0 * self.basis, 0 * sizes, 0 * errors, zeros, zeros)
        if isinstance(layout, Continuous):
            total = self._tails(layout, peaks[0])
        # Reverse mode needs a loop of a known length.
        count = len(found.sizes) if self.is_differentiated else found.used
        total = jax.lax.fori_loop(0, count, add, total)
        # Whole numbers are summed exactly, however rare and informative some are.
        total = total._replace(at_edges=total.at_edges * (not support.is_discrete))
        return total._replace(sizes=total.sizes + sizes, errors=total.errors + errors)

    def _logs(self, nodes: Array, point: Any = None) -> Array:
        return jax.vmap(self.log_density, (None, 0))(self.point if point is None else point, nodes)

    def _scores(self, nodes: Array, basis: Array) -> tuple[Array, Array]:
        """The log-densities, and a row of scores for each axis. Without mass, -inf and 0."""

        def along(axis: Array) -> Any:
            return jax.jvp(lambda point: self._logs(nodes, point), (self.point,), (axis,))

        logs, scores = jax.vmap(along, 1, (None, 0))(basis)
        has_mass = logs > np.log(jnp.finfo(logs.dtype).tiny)
        return jnp.where(has_mass, logs, -jnp.inf), jnp.where(has_mass, scores, 0.0)

    def _safe_scores(self, nodes: Array, inside: Array) -> tuple[Array, Array]:
        """Along the basis. A NaN that is only masked would still reach a derivative."""
        if not self.is_differentiated:
            return self._scores(nodes, self.basis)
        has_mass = self._logs(nodes) > np.log(jnp.finfo(nodes.dtype).tiny)
        logs, scores = self._scores(jnp.where(has_mass, nodes, inside), self.basis)
        return jnp.where(has_mass, logs, -jnp.inf), scores

    def _sizes(self, rule: Rule) -> tuple[Array, Array]:
        logs, scores = self._scores(rule.nodes, jnp.eye(len(self.point), dtype=self.point.dtype))
        roots = jnp.exp(logs / 2) * jnp.vstack([jnp.ones_like(logs), scores])
        sums = (jnp.where(rule.weights == 0, 0.0, rule.weights * roots[:, None] ** 2)).sum(axis=-1)
        return sums[:, 0], abs(sums[:, 1:]).sum(axis=1)

    def _partition(self, layout: Continuous | Discrete, room: int) -> _Partition:
        """Halve the panel with the largest error until all errors are small."""
        tolerance = float(jnp.finfo(self.point.dtype).eps) ** 0.42

        def measured(panels: Panel) -> tuple[Panel, Array, Array]:
            return panels, *jax.vmap(lambda panel: self._sizes(layout.rule(panel)))(panels)

        def shares(found: _Partition) -> Array:
            return found.errors / abs(found.sizes.sum(axis=0)).clip(
                jnp.finfo(found.sizes.dtype).tiny
            )

        def goes_on(found: _Partition) -> Array:
            return (shares(found).sum(axis=0) > tolerance).any() & (found.used < len(found.sizes))

        def split(found: _Partition) -> _Partition:
            worst = shares(found).max(axis=1).argmax()
            halves = layout.halves(jax.tree.map(lambda each: each[worst], found.panels))
            new = measured(jax.tree.map(lambda *both: jnp.stack(both), *halves))
            places = jnp.stack([worst, found.used])
            written = jax.tree.map(lambda old, two: old.at[places].set(two), found[:3], new)
            return _Partition._make([*written, found.used + 1])

        def padded(array: Array) -> Array:
            return jnp.pad(array, [(0, room)] + [(0, 0)] * (array.ndim - 1))

        first = jax.tree.map(padded, measured(layout.panels))
        return jax.lax.while_loop(
            goes_on, split, _Partition._make([*first, len(layout.panels.ray)])
        )

    def _of_rule(self, rule: Rule, sizes: Array, inside: Array) -> Moments:
        """Without sizes and errors."""
        nodes = jnp.where(rule.weights[0] == 0, inside, rule.nodes)
        logs, scores = self._safe_scores(nodes, inside)
        weighted = (masses := rule.weights[0] * jnp.exp(logs)) * scores
        jumps = at_edges = jnp.zeros_like(self.point)
        if self.has_switches:
            steps = _STEP * jnp.where(sizes[1:] > 0, sizes[1:] ** -0.5, abs(self.point) + 1e-30)

            def jumped(move: Array) -> Array:
                beside = self._logs(nodes, self.point + move) + self._logs(nodes, self.point - move)
                return ~(abs(beside - 2 * logs) < _JUMP)

            there = jax.vmap(jumped)(jnp.diag(steps))
            parts = (there * masses / _STEP).sum(axis=1), (there * weighted * scores).sum(axis=1)
            jumps, at_edges = jax.lax.stop_gradient(parts)
        products = (weighted[:, None] * scores).sum(axis=-1)
        return Moments(weighted.sum(axis=1), products, 0 * sizes, 0 * sizes, jumps, at_edges)

    def _tails(self, layout: Continuous, inside: Array) -> Moments:
        """What lies nearer an anchor, or further out, than floats reach.

        There the density is a power of the distance, so its log and its scores are linear in the
        log of the distance. A third point shows how well that holds.
        """

        def tail(ray: Array, end: Array, inward: Array, is_there: Array) -> Moments:
            nodes, distances = layout.at(ray, end + inward * jnp.arange(3))
            nodes, spans = jnp.where(is_there, nodes, inside), abs(jnp.diff(jnp.log(distances)))
            logs, scores = self._safe_scores(nodes, inside)
            own = self._scores(nodes, jnp.eye(len(self.point), dtype=nodes.dtype))[1]
            is_there &= jnp.isfinite(logs).all() & (spans > 0).all()
            logs, spans = (
                jnp.where(is_there, logs + jnp.log(distances), 0.0),
                jnp.where(is_there, spans, 1.0),
            )
            rates = jnp.diff(logs) / spans
            rate = rates[0].clip(1e-6)
            mass = jnp.where(is_there, jnp.exp(logs[0]) / rate, 0.0)

            def extrapolated(scores: Array) -> tuple[Array, Array]:
                spreads = jnp.diff(scores) / spans / rate
                return scores[:, 0] - spreads[:, 0], spreads

            (mean, spreads), (centre, scatter) = extrapolated(scores), extrapolated(own)
            products = jnp.outer(mean, mean) + jnp.outer(spreads[:, 0], spreads[:, 0])
            sizes = jnp.append(1.0, centre**2 + scatter[:, 0] ** 2)
            # A score that grows as a power of the distance carries more than its curvature shows.
            curvatures = jnp.append(0.0, 20 * abs(centre * jnp.diff(scatter)[:, 0]))
            errors = sizes * abs(rates[1] - rate) / rate + curvatures
            parts = mean, products, *jax.lax.stop_gradient((sizes, errors)), *[0 * self.point] * 2
            return Moments(*(jnp.where(mass > 0, mass * part, 0.0) for part in parts))

        lengths, count = layout.rays.lengths, len(layout.ends)
        is_there = jnp.append(layout.ends[:, 1] > layout.ends[:, 0] + 2, jnp.isinf(lengths))
        rays, inward = np.tile(np.arange(count), 2), np.repeat([1, -1], count)
        found = jax.vmap(tail)(rays, layout.ends.T.ravel(), inward, is_there)
        return jax.tree.map(lambda each: each.sum(axis=0), found)
