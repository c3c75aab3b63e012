"""Minimizing against the walls of the support, which show only as values that are not finite.

A gradient knows nothing of a wall. So from a point inside, cast a ray along the Newton step,
measure the plane of the wall that it hits, and solve again with that plane as a constraint.
"""

import numpy as np

from mle_jax.likelihood import Objective, rounding
from mle_jax.results import Floats

_MOST_STEPS = 80
_TILT = 1e-4
_BISECTIONS = 34


def along_walls(
    objective: Objective, point: Floats, inside: Floats, lengths: Floats
) -> tuple[Floats, bool]:
    """The best point found, and whether it is a minimum.

    `point` is on a wall, `inside` is not, and `lengths` set the units.
    """
    best = objective.at(point)
    backed = point + np.outer(0.5 ** np.arange(40), inside - point)
    is_near = objective.value(backed) < best + 1
    anchor, damping = backed[is_near.argmax()] if is_near.any() else point, 1e-2
    for _ in range(_MOST_STEPS):
        value, slope, hessian = (
            a[0] for a in objective.curvature(anchor[None], np.diag(lengths)[None])
        )
        if not np.isfinite(hessian + slope).all():
            break
        sizes, axes = np.linalg.eigh(hessian)
        axes = axes / np.sqrt(abs(sizes) + damping)
        step = _inner_step(objective, anchor, lengths[:, None] * axes, slope @ axes)
        # Stopping short keeps the next rays clear of the walls.
        tries = anchor + np.outer([1, 0.95], step)
        whole, most = np.nan_to_num(objective.value(tries), nan=np.inf)
        if whole < best:
            point, best = tries[0], whole
        if abs(value - most) < 1e-8 + 10 * rounding(value):
            return point, damping < 1 and most < best + 1e-7 + 10 * rounding(value)
        anchor, damping = (
            (tries[1], max(damping / 10, 1e-14)) if most < value else (anchor, 30 * damping)
        )
    return point, False


def _inner_step(objective: Objective, anchor: Floats, basis: Floats, slope: Floats) -> Floats:
    """The longest feasible part of the constrained Newton step, in a whitened basis."""
    planes = np.zeros((0, len(slope)))
    for _ in range(10 + 6 * len(slope)):
        step = basis @ (move := _nearest(-slope, planes))
        share = _reaches(objective, anchor, step[None], 1.0)[0]
        if share > 0.98 or not share:
            break
        # On a plane, the reciprocal of a ray's reach is linear in the ray.
        units = np.linalg.norm(basis, axis=1)
        tilts = _TILT * share * np.linalg.norm(step / units) * units
        rays = share * step + np.diag(tilts)
        normal = (1 / _reaches(objective, anchor, rays, 4.0) - 1) / tilts
        if not (np.isfinite(normal).all() and normal @ step > 0):
            break
        plane = normal @ basis
        planes = np.vstack([planes, plane / (share * plane @ move)])
    return share * step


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
    free = (
        np.zeros_like(target)
        if len(active) >= len(target)
        else target - inverse @ (active @ target)
    )
    return inverse.sum(axis=1) + free
