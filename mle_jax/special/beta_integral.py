"""∫ exp(power s - rate H) ds over a half line, with H = log(1 + share (e^s - 1)) / share.

This is a tail of a beta density, relative to the density at its start. The derivatives of its log
are means and covariances over the nodes, which cost far less than differentiating each node.
"""

from itertools import combinations_with_replacement
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from mle_jax.results import Array
from mle_jax.special.incomplete_gamma import sum_of_terms
from mle_jax.special.polynomials import polynomial

# An integrand is given by its power, rate and share.
Integrand: TypeAlias = tuple[Array, Array, Array]

_NODES = 96
# Below this size of y, the closed forms of the derivatives of log(1 + y) / y would cancel.
_SERIES_RADIUS = 0.1
# The second derivative of log(1 + y) / y, in powers of y.
_SECOND = tuple((-1) ** k * (k + 1) * (k + 2) / (k + 3) for k in range(16))
_PAIRS = list(combinations_with_replacement(range(3), 2))


class HalfLineRule(NamedTuple):
    """Nodes and weights along a last axis. They carry no derivative."""

    nodes: Array
    weights: Array


def half_line_rule(width: Array, reach: Array, negative: Array) -> HalfLineRule:
    """A double-exponential rule from 0 out to `reach`, for features as narrow as `width`."""
    # The integral does not depend on where the nodes are.
    width, reach = jax.lax.stop_gradient((width[..., None], reach[..., None]))
    first = -3.6  # where a weight falls below rounding
    step = (jnp.log(reach / width) - first) / (_NODES - 1)
    t = first + step * jax.lax.iota(width.dtype, _NODES)
    decay = jnp.exp(-t)
    nodes = width * jnp.exp(t - decay)
    signed = jnp.where(negative[..., None], -nodes, jnp.minimum(nodes, 50))
    return HalfLineRule(signed, step * nodes * (1 + decay))


@jax.custom_jvp
def log_integral(parameters: Integrand, rule: HalfLineRule) -> Array:
    """The log of the integral, for a share from 0 to 1/2."""
    return _moments(parameters, rule, 0)[0]


@jax.custom_jvp
def _with_gradient(parameters: Integrand, rule: HalfLineRule) -> list[Array]:
    """The log of the integral, then its derivatives in the power, the rate and the share."""
    value, *means = _moments(parameters, rule, 1)
    return [value, *_gradient(parameters, means)]


@log_integral.defjvp
def _log_integral_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    value, *gradient = _with_gradient(*primals)
    return value, _dot(gradient, tangents[0])


@_with_gradient.defjvp
def _with_gradient_jvp(primals: tuple, tangents: tuple) -> tuple[list[Array], list[Array]]:
    (parameters, rule), (changes, _) = primals, tangents
    (_, rate, _), (_, d_rate, d_share) = parameters, changes
    value, *means, mean_second = _moments(parameters, rule, 2)
    products = dict(zip(_PAIRS, means[3:], strict=True))
    covariances = [
        [products[min(i, j), max(i, j)] - means[i] * means[j] for j in range(3)] for i in range(3)
    ]
    # A mean changes by its covariance with the change in the exponent, and with the share.
    d_s, d_h, d_slope = (_dot(_gradient(parameters, row), changes) for row in covariances)
    gradient = _gradient(parameters, means)
    d_h += means[2] * d_share
    d_by_share = -d_rate * means[2] - rate * (d_slope + mean_second * d_share)
    return [value, *gradient], [_dot(gradient, changes), d_s, -d_h, d_by_share]


def _gradient(parameters: Integrand, features: list[Array]) -> list[Array]:
    """The exponent's gradient, given s, H and H's derivative in the share, or their means."""
    return [features[0], -features[1], -parameters[1] * features[2]]


def _dot(slopes: list[Array], tangents: Integrand) -> Array:
    return slopes[0] * tangents[0] + slopes[1] * tangents[1] + slopes[2] * tangents[2]


def _moments(parameters: Integrand, rule: HalfLineRule, order: int) -> list[Array]:
    """The log of the integral, and the means that its derivatives up to `order` need.

    The first derivatives need the means of s, H and H's derivative in the share. The second also
    need the means of their products, and that of H's second derivative.
    """
    power, rate, share = (each[..., None] for each in parameters)
    s, weights = rule
    h, derivative, second = _scaled_log1p(share, jnp.expm1(s))
    terms = weights * jnp.exp(power * s - rate * h)
    summands = [terms]
    if order:
        # H's derivatives overflow in float32 at far nodes, whose terms are 0.
        features = [s, h, jnp.where(terms > 0, derivative, 0)]
        summands += [terms * feature for feature in features]
    if order == 2:
        summands += [summands[1 + i] * features[j] for i, j in _PAIRS]
        summands.append(terms * jnp.where(terms > 0, second, 0))
    total, *rest = map(sum_of_terms, summands)
    return [jnp.log(total), *(each / total for each in rest)]


def _scaled_log1p(a: Array, z: Array) -> tuple[Array, Array, Array]:
    """log(1 + a z) / a, and its first two derivatives in `a`."""
    y = a * z
    near, shrink = abs(y) < _SERIES_RADIUS, 1 / (1 + y)
    ratio = z * shrink
    # Each order gives the one below it without cancelling for a small y, and above it for a large.
    second = polynomial(_SECOND, jnp.where(near, y, 0))
    derivative = -(ratio**2 + z**2 * y * second) / 2
    value = ratio + y * (ratio * shrink + z * y * second) / 2
    inverse = 1 / jnp.where(a > 0, a, 1)
    far_value = jnp.log(1 + y) * inverse
    far_derivative = (ratio - far_value) * inverse
    return (
        jnp.where(near, value, far_value),
        jnp.where(near, derivative, far_derivative),
        jnp.where(near, z**3 * second, -(ratio**2 + 2 * far_derivative) * inverse),
    )
