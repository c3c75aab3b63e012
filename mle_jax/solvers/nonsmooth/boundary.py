"""Minimizing on the boundary of the support, which shows only as values that are not finite.

The gradient does not show where the boundary is. So from a point inside, follow the Newton step to
the face that it hits, measure that face's plane, and solve again with the plane as a constraint.
"""

import numpy as np

from mle_jax.likelihood import Objective, rounding
from mle_jax.results import Floats
from mle_jax.solvers.lines import finite_or_inf
from mle_jax.solvers.newton.driver import take

_MOST_STEPS = 80
# An axis that nothing limits grows by up to this factor a step, for `_MOST_STRETCHES` steps before
# the search may end regardless.
_STRETCH = 6.0
_MOST_STRETCHES = 12
_LEAST_DAMPING = 1e-8
# A step counts as whole if this share of it is inside the support.
_WHOLE = 0.999
# As shares of a ray's length: the tilts that are tried in turn to measure a face.
_TILTS = (1e-4, 1e-2, 1e-6, 1e-8)
# The distance to a face is found to this many bits, so that a small tilt still shows.
_BISECTIONS = 40


def along_boundary(
    objective: Objective, point: Floats, inside: Floats, lengths: Floats
) -> tuple[Floats, bool]:
    """The best point found, and whether it converged with every active face measured.

    `point` is on the boundary, `inside` is feasible, and `lengths` are a first guess at the units.
    """
    best, basis = objective.at(point), np.diag(lengths)
    depth, damping, is_sure = 1.0, 1e-2, True
    negligible = 1e-7 + 10 * rounding(best)
    for count in range(_MOST_STEPS):
        inward = _inward(objective, point, inside, basis)
        if (anchor := _backed(objective, point, inward, best + depth)) is None:
            break
        value, gradient, hessian = take(objective.value_grad_hessian(anchor[None], basis[None]), 0)
        if not np.isfinite(hessian + gradient).all():
            break
        axes = _whitening(hessian, damping)
        step, is_whole, normals = _inner_step(objective, anchor, basis, axes, gradient)
        reached = finite_or_inf(objective.at(anchor + step))
        if (gain := best - reached) > 0:
            point, best = anchor + step, reached
        # Lengthen the axes that no face, gradient or curvature limits.
        limits = np.vstack([depth * normals, gradient])
        change = _whitening(limits.T @ limits + _absolute(hessian), _STRETCH**-2)
        basis = basis @ change
        is_explored = np.linalg.norm(change, 2) < 0.9 * _STRETCH or count >= _MOST_STRETCHES
        if is_whole and is_explored and max(gain, reached - value, depth / 1e4) < negligible:
            return point, is_sure or damping < 1
        if is_whole and reached < value:
            damping = max(damping / 10, _LEAST_DAMPING)
        else:
            # Damp the next step. Short steps prove a minimum only if every face was measured.
            damping, is_sure = 30 * damping, is_whole
        depth = min(max(gain, depth / 20, 5e3 * negligible) if is_whole else 20 * depth, 1.0)
    return point, False


def _absolute(matrix: Floats) -> Floats:
    """The symmetric matrix with the absolute values of its eigenvalues."""
    sizes, axes = np.linalg.eigh(matrix)
    return axes * abs(sizes) @ axes.T


def _whitening(matrix: Floats, ridge: float) -> Floats:
    """Axes along which the absolute matrix, plus `ridge` times the identity, is the identity."""
    sizes, axes = np.linalg.eigh(matrix)
    return axes / np.sqrt(abs(sizes) + ridge)


def _inward(objective: Objective, point: Floats, inside: Floats, basis: Floats) -> Floats:
    """A direction into the support: the mean of the feasible ones among many random directions.

    The line to `inside` alone may run along a face, or leave a support that is not convex.
    """
    rng, count = np.random.default_rng(0), 40 + 20 * len(point)
    to_inside = np.linalg.solve(basis, inside - point)
    scatter = 10 ** rng.uniform(-3, 2, (count, 1)) * rng.standard_normal((count, len(point)))
    rays = to_inside / (np.linalg.norm(to_inside) or 1.0) + scatter
    rays = rays / np.linalg.norm(rays, axis=1, keepdims=True) @ basis.T
    is_open = np.isfinite(objective.value(point + 1e-3 * rays))
    return is_open @ rays / max(is_open.sum(), 1)


def _backed(objective: Objective, point: Floats, inward: Floats, ceiling: float) -> Floats | None:
    """The furthest point inward that stays under `ceiling`. From it, rays hit one face each."""
    backed = point + np.outer(0.5 ** np.arange(-20, 30), inward)
    is_near = objective.value(backed) < ceiling
    return backed[is_near.argmax()] if is_near.any() and inward.any() else None


def _inner_step(
    objective: Objective, anchor: Floats, basis: Floats, axes: Floats, gradient: Floats
) -> tuple[Floats, bool, Floats]:
    """The feasible part of the constrained Newton step, whether that is all of it, and the faces.

    The gradient, the faces' normals and the `axes` that whiten the damped Hessian are in the basis.
    """
    normals = np.zeros((0, len(gradient)))
    for _ in range(10 + 6 * len(gradient)):
        move = axes @ _nearest(-gradient @ axes, normals @ axes)
        share = _reaches(objective, anchor, (basis @ move)[None], 1.0)[0]
        if share > _WHOLE or not share:
            break
        if (normal := _normal(objective, anchor, basis, share * move)) is None:
            break
        normals = np.vstack([normals, normal])
    return share * basis @ move, share > _WHOLE, normals


def _normal(objective: Objective, anchor: Floats, basis: Floats, ray: Floats) -> Floats | None:
    """The normal of the face where `ray` ends. On a plane, 1 / reach is linear in the ray."""
    for tilt in np.multiply(_TILTS, np.linalg.norm(ray)):
        tilted = (ray + tilt * np.eye(len(ray))) @ basis.T
        normal = (1 / _reaches(objective, anchor, tilted, 4.0) - 1) / tilt
        # Otherwise a tilted ray has hit another face, or rounding has hidden the tilt.
        if abs(normal @ ray - 1) < 0.01:
            return normal / (normal @ ray)
    return None


def _reaches(objective: Objective, anchor: Floats, rays: Floats, longest: float) -> Floats:
    """What multiple of each ray stays inside, up to `longest`."""
    inside, outside = np.zeros(len(rays)), np.full(len(rays), longest)
    trial = outside.copy()
    for _ in range(_BISECTIONS + 60):
        is_inside = np.isfinite(objective.value(anchor + trial[:, None] * rays))
        inside, outside = np.where(is_inside, trial, inside), np.where(is_inside, outside, trial)
        if (outside - inside <= 2.0**-_BISECTIONS * inside).all():
            break
        trial = np.where(inside > 0, (inside + outside) / 2, outside / 8)
    return inside


def _nearest(target: Floats, planes: Floats) -> Floats:
    """The point nearest `target` with `planes @ point <= 1`, by Lawson and Hanson's reduction."""
    from scipy.optimize import nnls

    if not len(planes):
        return target
    sizes = np.linalg.norm(planes, axis=1)
    excess = (planes @ target - 1) / sizes
    scale = np.linalg.norm(target)
    system = np.vstack([-planes.T / sizes, excess / scale])
    weights = nnls(system, np.arange(len(system)) == len(target), maxiter=100 * len(planes))[0]
    active = planes[weights > 0]
    # Solving on the active planes keeps the digits of a step far shorter than `target`.
    inverse = np.linalg.pinv(active)
    free = target - inverse @ (active @ target) if len(active) < len(target) else 0.0
    return inverse.sum(axis=1) + free
