"""From the shapes found along coordinates to causes, and the user's entries that each touches."""

from collections import defaultdict

import numpy as np

from mle_jax.inference.diagnosis.path import Ground
from mle_jax.inference.diagnosis.verdict import Cause, Verdict
from mle_jax.inference.diagnosis.walk import Finding
from mle_jax.parameters import Layout
from mle_jax.results import Bools, Floats, any_in_row


def causes(
    layout: Layout,
    ground: Ground,
    verdict: Verdict,
    findings: list[tuple[int, Finding]],
    collapsed: Bools,
    is_pressed: bool,
) -> dict[Cause, Bools]:
    """`is_pressed` says that the gradient does not vanish, so walls on both sides hold it back."""
    errors = np.linalg.norm(layout.jacobian(verdict.point, verdict.square_basis), axis=1)
    touched: dict[Cause, Bools] = defaultdict(lambda: np.zeros(len(layout.names), bool))
    touched["collapse"] = _entries(layout, collapsed)
    for axis, finding in findings:
        own = _entries(layout, np.arange(layout.size) == axis)
        if finding.shape == "pen" and is_pressed:
            finding = Finding("wall")
        for cause, entries in _interpreted(layout, ground, finding, own, errors).items():
            touched[cause] |= entries
    # Once rounding decides the fit of the rows, any direction may look level or broken.
    if collapsed.any():
        touched["collapse"] |= touched["flat"] | touched["kink"]
    return touched


def _entries(layout: Layout, coordinates: Bools) -> Bools:
    """The entries that depend on any of some coordinates."""
    # Here no transform is saturated, so no dependence is lost to rounding.
    point = np.where(layout.logarithmic, 0.0, 1.0)
    return any_in_row(layout.jacobian(point, np.eye(layout.size)[:, coordinates]))


def _interpreted(
    layout: Layout, ground: Ground, finding: Finding, own: Bools, errors: Floats
) -> dict[Cause, Bools]:
    point = ground.point
    if finding.shape == "wall":
        return {"wall": own}
    if finding.shape == "spike":
        return {"collapse": layout.floor < layout.ceiling}
    values = layout.values(point)
    reached = layout.values(np.array(finding.points).reshape(-1, len(point)))
    if finding.shape == "collapse":
        return {"collapse": (errors > 0) & (abs(reached - values) > 0.1 * errors).any(axis=0)}
    if finding.shape == "kink":
        # An error that takes the kink's place as known is too small for what moves with it.
        return {"kink": own | (abs(reached[1] - reached[0]) / 2 > 0.25 * errors)}
    # A healthy entry can wander this far while the value stays level.
    play = max(0.01, 5 * np.sqrt(ground.band)) * errors
    shifts = np.nan_to_num(abs(reached - values), nan=np.inf)
    has_moved = shifts > play + 1e-9 * abs(values)
    if finding.shape == "drift":
        return {"runaway": has_moved[0]}
    if finding.shape != "slope":
        moved = has_moved.any(axis=0)
        return {"kink" if finding.shape == "trough" else "flat": moved if moved.any() else own}
    nears_edge = layout.slack(finding.points[0]) > 2 * layout.slack(point)
    runs_away = has_moved[2] & (shifts[2] > 1.3 * shifts[1])
    return {"runaway": runs_away, "edge": nears_edge if (nears_edge | runs_away).any() else own}
