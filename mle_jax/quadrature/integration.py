"""The moments of the score for one row of a design, by adaptive quadrature over its outcome.

This is pure JAX. The panels are chosen without derivatives, and the sum over them has them all.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.quadrature.panels import ContinuousPanels, DiscretePanels, Panel, PanelRule
from mle_jax.quadrature.peaks import find_peaks
from mle_jax.quadrature.supports import Support
from mle_jax.results import Array

# A move of this many standard errors of one example tests whether the density jumps.
_STEP = 1e-5
# Over that move, a second difference of the log-density above this many nats counts as a jump.
_JUMP = 0.05
# Panels are halved until the relative error is this power of the float type's epsilon: 3e-7 in
# float64, and 1e-3 in float32.
ERROR_POWER = 0.42


class PanelBudget(NamedTuple):
    """How many peaks to look for, and how many panels may be added to the first ones."""

    peaks: int
    panels: int


class ScoreIntegrals(NamedTuple):
    """Integrals over the outcome, against its density.

    Attributes:
        mean: The mean of the score, along the columns of the integrand's basis.
        information: The mean of that score's outer product.
        sizes: The total probability, and then the mean of each coordinate's squared score.
        errors: Estimates of the absolute errors of `sizes`.
        jumps: For each coordinate, the probability of the outcomes whose density jumps over a
            small move of it, divided by that move.
        at_edges: For each coordinate, the part of its squared score that those outcomes carry.
    """

    mean: Array
    information: Array
    sizes: Array
    errors: Array
    jumps: Array
    at_edges: Array


def lost_at_edges(integrals: ScoreIntegrals) -> Array:
    """Estimate the share of each coordinate's information that is too near a moving edge to see.

    The share within some distance of the edge is a power of that distance. `at_edges` gives it at
    `_STEP`, and floats resolve distances down to about `_STEP ** 2.5`.
    """
    return (integrals.at_edges / integrals.sizes[1:].clip(1e-30)).clip(0) ** 2.5


class _Partition(NamedTuple):
    """Panels with each one's `sizes` and `errors`, in arrays whose first `used` rows are filled."""

    panels: Panel
    sizes: Array
    errors: Array
    used: Array


@final
@dataclass(frozen=True)
class Integrand:
    """The function `log_density(point, outcome)`, to be integrated over the outcome at one point.

    Attributes:
        basis: Its columns are the directions along which scores are taken.
        has_switches: Whether the density may jump as the point moves.
        is_differentiated: Whether JAX may take derivatives of the result, which takes longer.
    """

    log_density: Callable[[Array, Array], Array]
    point: Array
    basis: Array
    has_switches: bool
    is_differentiated: bool = False

    def moments(self, support: Support, hints: Array, budget: PanelBudget) -> ScoreIntegrals:
        """Integrate over the support. `hints` are outcomes where a narrow peak may lie."""
        if support.is_summed:
            rule = self._every_outcome(support)
            sizes, errors = self._sizes(rule)
            return self._of_rule(rule, sizes, rule.nodes[self._logs(rule.nodes).argmax()])._replace(
                sizes=sizes, errors=errors, at_edges=0 * self.point
            )
        peaks, layout, partition = self._adapted(support, hints, budget)
        sizes, errors = partition.sizes.sum(axis=0), partition.errors.sum(axis=0)

        def add(number: Array, total: ScoreIntegrals) -> ScoreIntegrals:
            rule = layout.rule(jax.tree.map(lambda each: each[number], partition.panels))
            rule = rule._replace(weights=rule.weights * (number < partition.used))
            return jax.tree.map(jnp.add, total, self._of_rule(rule, sizes, peaks[0]))

        zeros = jnp.zeros_like(self.point)
        total = ScoreIntegrals(zeros, 0 * self.basis, 0 * sizes, 0 * errors, zeros, zeros)
        if isinstance(layout, ContinuousPanels):
            total = self._tails(layout, peaks[0])
        # Reverse mode needs a loop of a known length.
        count = len(partition.sizes) if self.is_differentiated else partition.used
        total = jax.lax.fori_loop(0, count, add, total)
        # Whole numbers are summed exactly, however rare and informative some are.
        total = total._replace(at_edges=total.at_edges * (not support.is_discrete))
        return total._replace(sizes=total.sizes + sizes, errors=total.errors + errors)

    def nodes(self, support: Support, hints: Array, budget: PanelBudget) -> tuple[Array, Array]:
        """The outcomes at which `moments` evaluates the density, and their weights. Some are 0."""
        if support.is_summed:
            nodes, weights = self._every_outcome(support)
            return nodes, weights[0]
        _, layout, partition = self._adapted(support, hints, budget)
        nodes, weights = jax.vmap(layout.rule)(partition.panels)
        is_used = jnp.arange(len(nodes)) < partition.used
        weights = jnp.where(is_used[:, None], weights[:, 0], 0.0)
        if isinstance(layout, DiscretePanels):
            return nodes.ravel(), weights.ravel()
        # One more node on each ray stands for the gap between its anchor and its first panel.
        first, last = layout.ends.T
        inner, gaps = layout.at(jnp.arange(len(first)), first)
        return jnp.append(nodes, inner), jnp.append(weights, jnp.where(last > first, gaps, 0.0))

    def _every_outcome(self, support: Support) -> PanelRule:
        dtype = self.point.dtype
        nodes = support.low + jnp.arange(support.high - support.low + 1, dtype=dtype)
        return PanelRule(nodes, np.eye(3, 1, dtype=dtype) * jnp.ones_like(nodes))

    def _adapted(
        self, support: Support, hints: Array, budget: PanelBudget
    ) -> tuple[Array, ContinuousPanels | DiscretePanels, _Partition]:
        """Find the density's peaks, lay panels around them, and halve those as needed."""
        peaks, widths = jax.lax.stop_gradient(find_peaks(self._logs, support, hints, budget.peaks))
        kind = DiscretePanels if support.is_discrete else ContinuousPanels
        layout = kind(support, peaks, widths)
        return peaks, layout, jax.lax.stop_gradient(self._partition(layout, budget.panels))

    def _logs(self, nodes: Array, point: Array | None = None) -> Array:
        return jax.vmap(self.log_density, (None, 0))(self.point if point is None else point, nodes)

    def _scores(self, nodes: Array, basis: Array) -> tuple[Array, Array]:
        """The log-densities, and a row of scores for each column of `basis`.

        Where the density underflows they are -inf and 0.
        """

        def along(axis: Array) -> tuple[Array, Array]:
            return jax.jvp(lambda point: self._logs(nodes, point), (self.point,), (axis,))

        logs, scores = jax.vmap(along, 1, (None, 0))(basis)
        has_mass = logs > np.log(jnp.finfo(logs.dtype).tiny)
        return jnp.where(has_mass, logs, -jnp.inf), jnp.where(has_mass, scores, 0.0)

    def _safe_scores(self, nodes: Array, inside: Array) -> tuple[Array, Array]:
        """`_scores` along the integrand's basis, in a form that JAX can differentiate.

        A NaN that is only masked would still reach a derivative. So the outcome `inside`, which has
        mass, stands in for each node that has none.
        """
        if not self.is_differentiated:
            return self._scores(nodes, self.basis)
        has_mass = self._logs(nodes) > np.log(jnp.finfo(nodes.dtype).tiny)
        logs, scores = self._scores(jnp.where(has_mass, nodes, inside), self.basis)
        return jnp.where(has_mass, logs, -jnp.inf), scores

    def _sizes(self, rule: PanelRule) -> tuple[Array, Array]:
        """The `sizes` and `errors` of `ScoreIntegrals` over one panel."""
        logs, scores = self._scores(rule.nodes, jnp.eye(len(self.point), dtype=self.point.dtype))
        roots = jnp.exp(logs / 2) * jnp.vstack([jnp.ones_like(logs), scores])
        sums = (jnp.where(rule.weights == 0, 0.0, rule.weights * roots[:, None] ** 2)).sum(axis=-1)
        return sums[:, 0], abs(sums[:, 1:]).sum(axis=1)

    def _partition(self, layout: ContinuousPanels | DiscretePanels, room: int) -> _Partition:
        """Halve the panel with the largest error until all errors are small."""
        floats = jnp.finfo(self.point.dtype)
        tolerance = float(floats.eps) ** ERROR_POWER

        def measured(panels: Panel) -> tuple[Panel, Array, Array]:
            return panels, *jax.vmap(lambda panel: self._sizes(layout.rule(panel)))(panels)

        def shares(state: _Partition) -> Array:
            return state.errors / abs(state.sizes.sum(axis=0)).clip(floats.tiny)

        def goes_on(state: _Partition) -> Array:
            return (shares(state).sum(axis=0) > tolerance).any() & (state.used < len(state.sizes))

        def split(state: _Partition) -> _Partition:
            worst = shares(state).max(axis=1).argmax()
            halves = layout.halves(jax.tree.map(lambda each: each[worst], state.panels))
            new = measured(jax.tree.map(lambda *both: jnp.stack(both), *halves))
            places = jnp.stack([worst, state.used])
            written = jax.tree.map(lambda old, two: old.at[places].set(two), state[:3], new)
            return _Partition._make([*written, state.used + 1])

        def padded(array: Array) -> Array:
            return jnp.pad(array, [(0, room)] + [(0, 0)] * (array.ndim - 1))

        first = jax.tree.map(padded, measured(layout.panels))
        start = _Partition._make([*first, len(layout.panels.ray)])
        return jax.lax.while_loop(goes_on, split, start)

    def _of_rule(self, rule: PanelRule, sizes: Array, inside: Array) -> ScoreIntegrals:
        """The integrals over one panel, with `sizes` and `errors` left at 0."""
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
        return ScoreIntegrals(weighted.sum(axis=1), products, 0 * sizes, 0 * sizes, jumps, at_edges)

    def _tails(self, layout: ContinuousPanels, inside: Array) -> ScoreIntegrals:
        """The integrals over outcomes nearer an anchor, or further out, than floats reach.

        There the density is a power of the distance, so its log and its scores are linear in the
        log of the distance. A third point shows how well that holds.
        """

        def tail(ray: Array, end: Array, inward: Array, is_there: Array) -> ScoreIntegrals:
            nodes, distances = layout.at(ray, end + inward * jnp.arange(3))
            nodes, spans = jnp.where(is_there, nodes, inside), abs(jnp.diff(jnp.log(distances)))
            logs, scores = self._safe_scores(nodes, inside)
            unit_scores = self._scores(nodes, jnp.eye(len(self.point), dtype=nodes.dtype))[1]
            is_there &= jnp.isfinite(logs).all() & (spans > 0).all()
            logs = jnp.where(is_there, logs + jnp.log(distances), 0.0)
            spans = jnp.where(is_there, spans, 1.0)
            rates = jnp.diff(logs) / spans
            rate = rates[0].clip(1e-6)
            mass = jnp.where(is_there, jnp.exp(logs[0]) / rate, 0.0)

            def extrapolated(scores: Array) -> tuple[Array, Array]:
                spreads = jnp.diff(scores) / spans / rate
                return scores[:, 0] - spreads[:, 0], spreads

            (mean, spreads), (centre, scatter) = extrapolated(scores), extrapolated(unit_scores)
            products = jnp.outer(mean, mean) + jnp.outer(spreads[:, 0], spreads[:, 0])
            sizes = jnp.append(1.0, centre**2 + scatter[:, 0] ** 2)
            # A score that grows as a power of the distance carries more than its curvature shows.
            curvatures = jnp.append(0.0, 20 * abs(centre * jnp.diff(scatter)[:, 0]))
            errors = sizes * abs(rates[1] - rate) / rate + curvatures
            parts = mean, products, *jax.lax.stop_gradient((sizes, errors)), *[0 * self.point] * 2
            return ScoreIntegrals(*(jnp.where(mass > 0, mass * part, 0.0) for part in parts))

        lengths, count = layout.rays.lengths, len(layout.ends)
        is_there = jnp.append(layout.ends[:, 1] > layout.ends[:, 0] + 2, jnp.isinf(lengths))
        rays, inward = np.tile(np.arange(count), 2), np.repeat([1, -1], count)
        tails = jax.vmap(tail)(rays, layout.ends.T.ravel(), inward, is_there)
        return jax.tree.map(lambda each: each.sum(axis=0), tails)
