"""From the shapes found along coordinates to causes, and the user's entries that each touches."""

from collections import defaultdict

import numpy as np

from mle_jax.diagnostics.path import Origin
from mle_jax.diagnostics.walk import Finding
from mle_jax.parameters import Parameters
from mle_jax.results import Bools, Floats, any_in_row
from mle_jax.solvers import Solution, Status


def causes(
    parameters: Parameters,
    origin: Origin,
    solution: Solution,
    findings: list[tuple[int, Finding]],
    collapsed: Bools,
    has_gradient: bool,
) -> dict[Status, Bools]:
    """`has_gradient`: the gradient is not 0, so a coordinate enclosed by the support is on it."""
    errors = np.linalg.norm(parameters.jacobian(solution.point, solution.basis), axis=1)
    touched: dict[Status, Bools] = defaultdict(lambda: np.zeros(len(parameters.names), bool))
    touched[Status.COLLAPSE] = _entries(parameters, collapsed)
    for axis, finding in findings:
        own = _entries(parameters, np.arange(parameters.size) == axis)
        if finding.shape == "enclosed" and has_gradient:
            finding = Finding("support")
        for cause, entries in _interpreted(parameters, origin, finding, own, errors).items():
            touched[cause] |= entries
    # After a collapse, rounding can make any direction look flat or kinked, so blame the collapse.
    if collapsed.any():
        touched[Status.COLLAPSE] |= touched[Status.FLAT] | touched[Status.KINK]
    return touched


def _entries(parameters: Parameters, coordinates: Bools) -> Bools:
    """The entries that depend on any of some coordinates."""
    # Here no transform is saturated, so no dependence is lost to rounding.
    point = np.where(parameters.logarithmic, 0.0, 1.0)
    return any_in_row(parameters.jacobian(point, np.eye(parameters.size)[:, coordinates]))


def _interpreted(
    parameters: Parameters, origin: Origin, finding: Finding, own: Bools, errors: Floats
) -> dict[Status, Bools]:
    point = origin.point
    if finding.shape == "support":
        return {Status.SUPPORT: own}
    if finding.shape == "pole":
        return {Status.COLLAPSE: parameters.floor < parameters.ceiling}
    values = parameters.values(point)
    reached = parameters.values(np.array(finding.points).reshape(-1, len(point)))
    if finding.shape == "collapse":
        return {Status.COLLAPSE: (errors > 0) & (abs(reached - values) > 0.1 * errors).any(axis=0)}
    if finding.shape == "kink":
        # Errors treat the kink's position as known, so are too small for entries that follow it.
        return {Status.KINK: own | (abs(reached[1] - reached[0]) / 2 > 0.25 * errors)}
    # A regular entry can move this far while the value stays within the tolerance.
    play = max(0.01, 5 * np.sqrt(origin.band)) * errors
    shifts = np.nan_to_num(abs(reached - values), nan=np.inf)
    has_moved = shifts > play + 1e-9 * abs(values)
    if finding.shape == "runaway":
        return {Status.RUNAWAY: has_moved[0]}
    if finding.shape != "monotone":
        moved = has_moved.any(axis=0)
        return {
            Status.KINK if finding.shape == "valley" else Status.FLAT: moved if moved.any() else own
        }
    nears_edge = parameters.slack(finding.points[0]) > 2 * parameters.slack(point)
    runs_away = has_moved[2] & (shifts[2] > 1.3 * shifts[1])
    return {
        Status.RUNAWAY: runs_away,
        Status.EDGE: nears_edge if (nears_edge | runs_away).any() else own,
    }
