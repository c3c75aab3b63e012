"""Keeping a basis in which the Hessian is near the identity.

Each Hessian is measured in the basis made from the last, so the units of the parameters drop out
and no matrix is ever formed whose condition number is the square of the problem's.
"""

from typing import NamedTuple

from mle_jax.linalg.batched import eigh, in_basis, product, svd
from mle_jax.results import Array

# The basis gives the inverse Hessian if no whitened entry is farther than this from the identity's.
_NEAR_IDENTITY = 1e-4
# An eigenvalue below this share of the largest is rounding error, and is raised to that share.
_LEAST_EIGENVALUE = 1e-14
# A Hessian with a curvature below this, in the old basis, has lost digits and is not yet settled.
_SETTLED = 1e-4
# A scale that falls to this share of itself in one step marks a flat direction.
_COLLAPSE = 1e-6
# No span is less than this share of the longest, so that none is 0.
_SHORTEST_SPAN = 1e-18


class Whitening(NamedTuple):
    """The shape of the objective at a point.

    Attributes:
        basis: Axes, as columns, each one standard error long and orthogonal in the metric.
        inverse: The inverse of `basis`.
        gradient: The gradient along the axes.
        hessian: The Hessian along the axes: the identity at a regular minimum.
        spans: Each axis's length in the metric.
        escape: A unit direction of negative curvature, or zeros.
        scale: The square root of each coordinate's curvature.
        peak: The largest that `scale` has been.
        is_settled: Whether the basis was already good enough for `hessian` to be accurate.
        has_linear_axis: Whether the gradient has a part along an axis with no curvature.
    """

    basis: Array
    inverse: Array
    gradient: Array
    hessian: Array
    spans: Array
    escape: Array
    scale: Array
    peak: Array
    is_settled: Array
    has_linear_axis: Array

    @property
    def is_definite(self) -> Array:
        """Whether `basis @ basis.T` is the inverse Hessian."""
        xp = self.basis.__array_namespace__()
        error = abs(self.hessian - xp.eye(self.gradient.shape[-1]))
        return self.is_settled & (error.max(axis=(-2, -1), initial=0.0) < _NEAR_IDENTITY)


def squared(vectors: Array) -> Array:
    """The squared length of each vector, along the last axis."""
    # NumPy sums over a short last axis several times faster this way.
    return vectors.__array_namespace__().einsum("...i,...i->...", vectors, vectors)


def norm(vectors: Array) -> Array:
    return squared(vectors) ** 0.5


def initial_whitening(points: Array, bases: Array | None) -> Whitening:
    """The state before any Hessian is known, in `bases` or else in the coordinates."""
    xp = points.__array_namespace__()
    zeros = xp.zeros_like(points)
    eye = zeros[..., None] + xp.eye(points.shape[-1], dtype=points.dtype)
    basis, inverse = (eye, eye) if bases is None else (bases, xp.linalg.inv(bases))
    never = zeros.any(axis=1)
    return Whitening(basis, inverse, zeros, 0 * eye, zeros + 1, zeros, zeros, zeros, never, never)


def whiten(
    curvature: Whitening, gradient: Array, hessian: Array, resolution: float, sizes: Array | None
) -> Whitening:
    """The next whitening, from derivatives measured in `curvature.basis`.

    `resolution` is the least scaled curvature that the derivatives can tell from 0. The metric
    divides each coordinate by its entry of `sizes`, or without those multiplies it by its `peak`.
    """
    xp = gradient.__array_namespace__()
    # The ridge keeps a flat direction's axis finite.
    scaled = curvature.scale[..., None] * curvature.basis
    ridged = hessian + resolution * product(scaled.mT, scaled)
    diagonal = xp.sqrt(abs(xp.linalg.diagonal(ridged)))
    diagonal = xp.where(diagonal > 0, diagonal, 1.0)
    signed, vectors = eigh(_finite(ridged / diagonal[..., None] / diagonal[..., None, :]))
    largest = xp.maximum(abs(signed).max(axis=-1, keepdims=True, initial=0.0), 1.0)
    roots = xp.sqrt(xp.maximum(abs(signed), _LEAST_EIGENVALUE * largest))
    change = vectors / diagonal[..., None] / roots[..., None, :]
    inverse = product((vectors * diagonal[..., None] * roots[..., None, :]).mT, curvature.inverse)
    is_settled = ((roots**2 > _SETTLED * largest) & (diagonal > _SETTLED**0.5)).all(axis=-1)

    # A coordinate that has turned flat keeps its old scale.
    scale = norm(inverse.mT)
    scale = xp.where(scale < _COLLAPSE * curvature.scale, curvature.scale, scale)
    peak = xp.maximum(curvature.peak, scale)
    metric = peak if sizes is None else xp.where(sizes > 0, 1 / sizes, scale)
    spans, rotation = svd(_finite(metric[..., None] * product(curvature.basis, change)))

    # Each new axis has a curvature of -1, 0 or 1, so a half tells them apart.
    is_saddle = (in_basis(hessian, change[..., 0]) * change[..., 0]).sum(axis=-1) < -0.5
    change = product(change, rotation.mT)
    hessian = product(product(change.mT, hessian), change)
    gradient = in_basis(change, gradient)
    # Along a flat axis, a gradient no larger than the rest is only their rounding error.
    is_flat = norm(hessian) < 0.5
    is_noise = is_flat & (abs(gradient) < 1 + norm(xp.where(is_flat, 0.0, gradient))[..., None])
    return Whitening(
        basis=product(curvature.basis, change),
        inverse=product(rotation, inverse),
        gradient=xp.where(is_noise, 0.0, gradient),
        hessian=hessian,
        spans=xp.maximum(spans, _SHORTEST_SPAN * spans[..., :1]),
        escape=rotation[..., 0] * is_saddle[..., None],
        scale=scale,
        peak=peak,
        is_settled=is_settled,
        has_linear_axis=(is_flat & ~is_noise).any(axis=-1),
    )


def _finite(matrices: Array) -> Array:
    """The matrices with 0 for what is not finite, so that one fit cannot fail a whole batch."""
    xp = matrices.__array_namespace__()
    return xp.where(xp.isfinite(matrices), matrices, 0.0)
