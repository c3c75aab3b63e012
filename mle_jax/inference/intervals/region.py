"""A profile's end as the extreme of its quantity over the likelihood region, by SLSQP.

This needs only gradients, so it suits random effects, whose Hessian costs a gradient a parameter.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from mle_jax.inference.intervals.quantities import Quantities
from mle_jax.likelihood import Likelihood
from mle_jax.results import Floats
from mle_jax.solvers import Solution

_MOST_STARTS, _MOST_STEPS, _MOST_HALVINGS = 8, 60, 30
# An end is found to the first of these, in standard errors, and is on a limit within the second.
_PRECISION, _ON_LIMIT = 1e-8, 2e-3
# An end may miss the edge of the region by this share of the cutoff.
_OUTSIDE = 1e-4


def end_of_region(
    likelihood: Likelihood,
    solution: Solution,
    quantities: Quantities,
    chosen: int,
    sign: float,
    cutoff: float,
    rises: Callable[[Floats, Floats], Floats],
) -> float:
    """Return the chosen quantity's lowest or highest value in the region, or NaN on failure.

    `rises` maps points and their values to how far the objective lies above its minimum.
    """
    from scipy.optimize import minimize

    parameters, (centre, basis) = likelihood.parameters, _inside(likelihood, solution, cutoff)
    floor, ceiling = quantities.floor[chosen], quantities.ceiling[chosen]

    def quantity(z: Floats) -> tuple[float, Floats]:
        entries = parameters.values(point := centre + basis @ z)[None]
        gradient = quantities.gradients(entries)[0, chosen] @ parameters.jacobian(point, basis)
        return quantities.values(entries)[0, chosen], gradient

    origin, direction = quantity(np.zeros(basis.shape[1]))
    unit = min(np.linalg.norm(direction), ceiling - floor)
    if not unit > 0:
        return np.nan

    def objective(z: Floats) -> tuple[float, Floats]:
        value, gradient = quantity(z)
        if sign < 0 and np.isfinite(floor):
            # A standard deviation has a kink at 0, and its square has none.
            gap, size = value - floor, origin - floor + unit
            return gap**2 / (2 * size * unit), gradient * gap / (size * unit)
        return -sign * (value - origin) / unit, -sign * gradient / unit

    @lru_cache(1)
    def room(*z: float) -> tuple[float, Floats]:
        points = (centre + basis @ z)[None]
        values, gradients = likelihood.value_and_grad(points)
        left = cutoff - rises(points, values)[0]
        return np.nan_to_num(left, nan=-1e10, neginf=-1e10), -np.nan_to_num(gradients[0]) @ basis

    limit, rng = ceiling if sign > 0 else floor, np.random.default_rng(0)
    start = sign * np.sqrt(cutoff / 2) * direction / np.linalg.norm(direction)
    inside = {"type": "ineq", "fun": lambda z: room(*z)[0], "jac": lambda z: room(*z)[1]}
    options = {"ftol": _PRECISION, "maxiter": _MOST_STEPS}
    for _ in range(_MOST_STARTS):
        result = minimize(objective, start, (), "SLSQP", True, constraints=inside, options=options)
        end, left = quantity(result.x)[0], room(*result.x)[0] / cutoff
        if left > _OUTSIDE and abs(end - limit) < _ON_LIMIT * unit:
            return limit
        if result.success and abs(left) < _OUTSIDE:
            return end
        # A correlation changes its sign where a standard deviation passes 0.
        start = rng.normal(0, 0.5, len(start))
    return np.nan


def _inside(likelihood: Likelihood, solution: Solution, cutoff: float) -> tuple[Floats, Floats]:
    """Return a point of the region off any edge, where gradients vanish, and axes to search by."""
    is_held, basis = ~solution.basis.any(axis=1), solution.basis[:, : solution.rank]
    if not is_held.any():
        return solution.point, basis
    start, is_log = likelihood.parameters.start, likelihood.logarithmic
    for halvings in range(_MOST_HALVINGS):
        inward = np.sign(solution.point - start) * halvings * np.log(2)
        off_edge = np.where(is_log, start + inward, start / 2**halvings)
        point = np.where(is_held, off_edge, solution.point)
        if likelihood.at(point) < solution.value + cutoff / 4:
            break
    lengths = np.where(is_log, 0.5, abs(point[is_held]).max())
    return point, np.hstack([basis, np.diag(lengths)[:, is_held]])
