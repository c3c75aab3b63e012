"""Cutting a support into panels, each with a rule of 16 nodes that estimates its own error.

The ends and the peaks are anchors. From each, a ray runs halfway to the next or to infinity, so
that a kink or an infinite density lies at the start of a ray, and a heavy tail at its end.
"""

from functools import cache
from typing import NamedTuple, final

import jax.numpy as jnp
import numpy as np
from numpy.polynomial import legendre

from mle_jax.quadrature.supports import Support
from mle_jax.results import Array, Floats

NODES = 16
# A ray is first cut at these logarithms of the distance from its anchor. A distance from a peak is
# in units of the peak's width, and one from an end is in units of the ray's length.
_FROM_PEAK = np.array([-12, -4, 0, 1.3, 2.6, 8, 200])
_FROM_END = np.array([-600, -24, -6, -1.5, 0])
# Past this power of two, floats no longer hold every whole number.
_DENSE = 53


class Rays(NamedTuple):
    """Where each ray starts, its direction, its length, and the width of its peak."""

    anchors: Array
    signs: Array
    lengths: Array
    widths: Array


class Panel(NamedTuple):
    """A stretch along one ray. One that is open stands for all that lies beyond it too."""

    ray: Array
    start: Array
    length: Array
    is_open: Array


class PanelRule(NamedTuple):
    """The quadrature rule of one panel.

    Attributes:
        nodes: The outcomes at which the density is evaluated.
        weights: Three rows. The first gives the integral. The others give about 0 for a smooth
            function, and so estimate the error.
    """

    nodes: Array
    weights: Array


def _rays(support: Support, peaks: Array, widths: Array) -> tuple[Rays, list[bool]]:
    """The rays that cover a support, and for each whether it starts at an end of the support."""
    low, high = (jnp.asarray(end, peaks.dtype) for end in support[:2])
    anchors = [(low, None), *zip(peaks, widths, strict=True), (high, None)]
    rays, from_end = [], []
    for k in range(len(anchors) - 1):
        gap = anchors[k + 1][0] - anchors[k][0]
        halves = gap / 2, gap / 2
        if support.is_discrete:
            # Each anchor belongs to the ray that goes up from it, and the last to its only one.
            halves = jnp.ceil(gap / 2), jnp.floor(gap / 2) + (k == len(peaks))
        for side, sign in enumerate((1, -1)):
            anchor, width = anchors[k + side]
            if width is not None or np.isfinite(support[side]):
                shift = support.is_discrete and side and width is not None
                rays.append((anchor - shift, sign, halves[side], gap if width is None else width))
                from_end.append(width is None)
    return Rays(*(jnp.array(column, peaks.dtype) for column in zip(*rays, strict=True))), from_end


@final
class ContinuousPanels:
    """Panels along the logarithm of the distance from an anchor.

    Attributes:
        rays: The rays that cover the support.
        panels: The first panels, before any is halved.
        ends: For each ray, the first and the last logarithm that its panels cover.
    """

    def __init__(self, support: Support, peaks: Array, widths: Array) -> None:
        self.rays, from_end = _rays(support, peaks, widths)
        floats, cuts = jnp.finfo(peaks.dtype), []
        for anchor, _, length, width, is_end in zip(*self.rays, from_end, strict=True):
            # Nearer its anchor than this, a node is rounded too coarsely.
            nearest = jnp.minimum(floats.eps**0.6 * abs(anchor), floats.eps**0.4 * length)
            nearest = jnp.maximum(nearest * is_end, 2 * floats.eps * abs(anchor))
            last = jnp.log(jnp.clip(length, floats.tiny**0.9, floats.max**0.4))
            first = jnp.minimum(jnp.log(jnp.maximum(nearest, floats.tiny**0.9)), last)
            origin, steps = (last, _FROM_END) if is_end else (jnp.log(width), _FROM_PEAK)
            cuts.append(jnp.clip(origin + steps.astype(peaks.dtype), first, last))
            cuts[-1] = cuts[-1].at[-1].set(jnp.where(length < jnp.inf, last, cuts[-1][-1]))
        self.ends = jnp.stack([on_ray[jnp.array([0, -1])] for on_ray in cuts])
        numbers = np.repeat(np.arange(len(cuts)), [len(on_ray) - 1 for on_ray in cuts])
        starts = jnp.concatenate([on_ray[:-1] for on_ray in cuts])
        lengths = jnp.concatenate([jnp.diff(on_ray) for on_ray in cuts])
        self.panels = Panel(jnp.array(numbers), starts, lengths, jnp.zeros(len(numbers), bool))

    def at(self, ray: Array, logs: Array) -> tuple[Array, Array]:
        """The nodes at these logs of distances, and their distances once they are rounded."""
        nodes = self.rays.anchors[ray] + self.rays.signs[ray] * jnp.exp(logs)
        return nodes, abs(nodes - self.rays.anchors[ray])

    def rule(self, panel: Panel) -> PanelRule:
        places, weights = (each[-1].astype(panel.start.dtype) for each in whole_number_rules())
        nodes, distances = self.at(panel.ray, panel.start + panel.length * places)
        return PanelRule(nodes, weights * panel.length * distances)

    @staticmethod
    def halves(panel: Panel) -> tuple[Panel, Panel]:
        first = panel._replace(length=panel.length / 2)
        return first, first._replace(start=panel.start + first.length)


@final
class DiscretePanels:
    """Panels of whole numbers, whose lengths are powers of two. The shortest are summed exactly."""

    def __init__(self, support: Support, peaks: Array, widths: Array) -> None:
        self.rays = rays = _rays(support, peaks, widths)[0]
        is_open = jnp.isinf(rays.lengths)
        powers = jnp.ceil(jnp.log2(jnp.where(is_open, 4 * rays.widths, rays.lengths).clip(NODES)))
        lengths = jnp.ldexp(jnp.ones_like(powers), powers.astype(int))
        self.panels = Panel(jnp.arange(len(lengths)), 0 * lengths, lengths, is_open)

    def rule(self, panel: Panel) -> PanelRule:
        row = (jnp.frexp(panel.length)[1] - NODES.bit_length()).clip(
            max=len(whole_number_rules()[0]) - 1
        )
        places, weights = (
            jnp.asarray(each, panel.start.dtype)[row] for each in whole_number_rules()
        )
        steps = panel.start + jnp.round((panel.length - 1) * places)
        anchor, sign, length, _ = (each[panel.ray] for each in self.rays)
        # The last panel of an open ray is as uncertain as it is large.
        weights = weights.at[1].set(jnp.where(panel.is_open, 10 * weights[0], weights[1]))
        weights = jnp.where(steps < length, weights * panel.length, 0.0)
        return PanelRule(anchor + sign * jnp.where(steps < length, steps, 0.0), weights)

    @staticmethod
    def halves(panel: Panel) -> tuple[Panel, Panel]:
        """Split a panel. An open one is closed, and a new open one twice as long follows it."""
        length = jnp.where(panel.is_open, panel.length, panel.length / 2)
        first = Panel(panel.ray, panel.start, length, jnp.zeros_like(panel.is_open))
        return first, panel._replace(
            start=panel.start + length, length=length * (1 + panel.is_open)
        )


@cache
def whole_number_rules() -> tuple[Floats, Floats]:
    """The nodes, from 0 to 1, and the weights of a mean over 16, 32, 64 or more whole numbers.

    The last rule is as good as continuous. The nodes are Lobatto's, rounded to whole numbers. They
    include both ends, so that no jump hides beside one.
    """
    lobatto = np.r_[-1, legendre.Legendre.basis(NODES - 1).deriv().roots().real, 1]
    degrees, places, weights = np.arange(NODES), [], []
    for last in 2.0 ** np.arange(NODES.bit_length() - 1, _DENSE + 1) - 1:
        half = np.maximum(np.round((1 + lobatto) / 2 * last), degrees)[: NODES // 2]
        places.append(np.r_[half, last - half[::-1]] / last)
        if last < 2**14:
            means = legendre.legvander(np.linspace(-1, 1, int(last) + 1), NODES - 1).mean(axis=0)
        else:
            # The Euler-Maclaurin formula gives the same means without the long sum.
            ends = (degrees % 2 == 0) * (1 + degrees * (degrees + 1) / (6 * last))
            means = ((degrees == 0) * last + ends) / (last + 1)
        coefficients = np.linalg.inv(legendre.legvander(2 * places[-1] - 1, NODES - 1))
        weights.append([means @ coefficients, *coefficients[-2:] * (last >= NODES)])
    return np.array(places), np.array(weights)
