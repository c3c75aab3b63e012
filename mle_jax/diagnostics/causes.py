"""From the shapes found along coordinates to causes, and the user's entries that each touches."""

from collections import defaultdict

import numpy as np

from mle_jax.diagnostics.path import Origin
from mle_jax.diagnostics.walk import Finding
from mle_jax.parameters import Parameters
from mle_jax.results import Bools, Floats
from mle_jax.solvers import Solution, Status


def causes(
    parameters: Parameters,
    origin: Origin,
    solution: Solution,
    findings: list[tuple[int, Finding]],
    has_gradient: bool,
) -> dict[Status, Bools]:
    """`has_gradient`: the gradient is not 0, so a coordinate enclosed by the support is on it."""
    errors = np.linalg.norm(parameters.jacobian(solution.point, solution.basis), axis=1)
    touched: dict[Status, Bools] = defaultdict(lambda: np.zeros(len(parameters.names), bool))
    for axis, finding in findings:
        own = parameters.entries_of(np.arange(parameters.size) == axis)
        if finding.shape == "enclosed" and has_gradient:
            finding = Finding("support")
        for cause, entries in _interpreted(parameters, origin, finding, own, errors).items():
            touched[cause] |= entries
    # Beside a coordinate on its way to a limit, a valley only narrows as the search goes on.
    shapes = {finding.shape for _, finding in findings}
    if "valley" in shapes and shapes & {"monotone", "runaway"}:
        touched[Status.RUNAWAY] |= touched[Status.KINK]
    return touched


def _interpreted(
    parameters: Parameters, origin: Origin, finding: Finding, own: Bools, errors: Floats
) -> dict[Status, Bools]:
    point = origin.point
    if finding.shape == "support":
        return {Status.SUPPORT: own}
    values = parameters.values(point)
    reached = parameters.values(np.array(finding.points).reshape(-1, len(point)))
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
