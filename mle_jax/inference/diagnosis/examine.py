"""Finding out what is irregular about a point that failed the test of health."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import scipy.linalg

from mle_jax.inference.diagnosis.derivatives import later_ways
from mle_jax.inference.diagnosis.health import hessian_holds, is_healthy
from mle_jax.inference.diagnosis.verdict import Cause, Verdict, problems
from mle_jax.inference.diagnosis.walk import Finding, Ground, walk
from mle_jax.likelihood import Likelihood, Pinned, Undifferentiable
from mle_jax.optimize import NewtonState, landing, minimize, noise
from mle_jax.parameters import Layout
from mle_jax.results import Bools, Floats

_NARROWEST_BAND = 1e-6


def examine(likelihood: Likelihood, state: NewtonState, start: Floats) -> Verdict | Floats | None:
    """A verdict on the point; or a better point to go on from; or None if it makes no sense.

    Hold as few coordinates as leave the rest healthy, then walk each of those that were held.
    """
    layout = likelihood.layout
    collapsed = collapse(likelihood, state.point[0], start)
    point, regular, followers = _regular_part(likelihood, state, ~collapsed)
    error = noise(Pinned(likelihood, point, ~collapsed), point[~collapsed])
    ground = Ground(
        likelihood, point, likelihood.at(point), start, max(_NARROWEST_BAND, 300 * error)
    )
    errors = np.linalg.norm(layout.jacobian(point, followers), axis=1)
    touched: dict[Cause, Bools] = defaultdict(lambda: np.zeros(len(layout.names), bool))
    touched["collapse"] = _entries(layout, point, collapsed)
    for axis in np.flatnonzero(~regular & ~collapsed):
        finding = walk(ground, int(axis), followers)
        if finding.shape == "better":
            return finding.points[0]
        if finding.shape in ("bowl", "trough"):
            chord = (finding.points[1] - finding.points[0]) / np.sqrt(2 * finding.rise)
            followers = np.column_stack([followers, chord])
        if finding.shape == "bowl":
            regular[axis] = True
            errors = np.hypot(errors, layout.jacobian(point, followers[:, -1:])[:, 0])
        else:
            own = _entries(layout, point, np.arange(len(point)) == axis)
            cause, entries = _interpreted(layout, point, finding, own, errors)
            touched[cause] |= entries
    verdict = _with_covariance(likelihood, point, regular, error)
    return verdict and replace(
        verdict, problems=problems(layout, touched), is_unbounded=collapsed.any()
    )


def collapse(likelihood: Likelihood, point: Floats, start: Floats) -> Bools:
    """The coordinates through which the density has closed in on some rows, if it has.

    The sign is a value that hangs on the last digits of a parameter, or else a parameter that has
    shrunk by more than any change of units would explain.
    """
    logarithmic = likelihood.logarithmic
    shrinkage = np.where(logarithmic, abs(point - start), np.log(abs(start / point)))
    nudges = np.diag(4 * np.spacing(np.where(logarithmic, abs(point) + 1, abs(point))))
    value = likelihood.at(point)
    jumps = abs(likelihood.value(point + np.vstack([nudges, -nudges])) - value).reshape(2, -1)
    is_touchy = (np.isfinite(jumps) & (jumps > 0.3 + 1e-12 * abs(value))).any(axis=0)
    is_tiny = np.isfinite(shrinkage) & (shrinkage > np.log(1e25))
    if is_tiny.any():
        # A logarithm may also be far out because nothing depends on it there.
        halved = np.where(
            is_tiny, np.where(logarithmic, point + np.sign(start - point), 2 * point), point
        )
        is_tiny &= likelihood.at(halved) - value > 0.3
    if not (is_touchy | is_tiny).any():
        return is_touchy
    return is_touchy | (shrinkage > np.log(1e6))


def _regular_part(
    likelihood: Likelihood, state: NewtonState, allowed: Bools
) -> tuple[Floats, Bools, Floats]:
    """Many coordinates that are healthy once the others are held: refitted, and with their axes."""
    point, frame = state.point[0], state.frame
    spread = np.nan_to_num(frame.peak[0][:, None] * frame.basis[0] * allowed[:, None])
    loosest_first = scipy.linalg.qr(spread.T, mode="r", pivoting=True)[1]
    held = 1 if allowed.all() else 0
    while (free := allowed & ~np.isin(np.arange(len(point)), loosest_first[:held])).any():
        part = Pinned(likelihood, point, free)
        refit = minimize(part, point[None, free], steps=40)
        if is_healthy(part, refit)[0]:
            return (
                part.points(landing(refit)[0])[0],
                free,
                part.bases(refit.frame.basis)[0, :, : free.sum()],
            )
        held = max(1, 2 * held)
    return point, free, np.zeros((len(point), 0))


def _entries(layout: Layout, point: Floats, coordinates: Bools) -> Bools:
    """The entries that depend on any of some coordinates."""
    # At 0 no transform is saturated, so no dependence is lost to rounding.
    at = np.where(layout.logarithmic, 0.0, 1.0)
    return layout.jacobian(at, np.eye(len(point))[:, coordinates]).any(axis=1)


def _interpreted(
    layout: Layout, point: Floats, finding: Finding, own: Bools, errors: Floats
) -> tuple[Cause, Bools]:
    """The cause that a finding points to, and the entries that it touches."""
    if finding.shape in ("wall", "kink"):
        return finding.shape, own
    values, reached = layout.values(point), layout.values(np.array(finding.points))
    shifts = np.nan_to_num(abs(reached - values), nan=np.inf)
    has_moved = shifts > 0.01 * errors + 1e-9 * abs(values)
    if finding.shape != "slope":
        moved = has_moved.any(axis=0)
        return "kink" if finding.shape == "trough" else "flat", moved if moved.any() else own
    nears_edge = layout.slack(finding.points[0]) > 2 * layout.slack(point)
    runs_away = has_moved[2] & (shifts[2] > 1.3 * shifts[1])
    if runs_away.any():
        return "runaway", has_moved[2] | nears_edge
    return "edge", nears_edge if nears_edge.any() else own


def _with_covariance(
    likelihood: Likelihood, point: Floats, regular: Bools, error: float
) -> Verdict | None:
    """Refit the regular coordinates, in the first way whose Hessian can be confirmed."""
    if not regular.any():
        return Verdict(point, likelihood.at(point), np.zeros((len(point), 0)), likelihood.way)
    for way in later_ways(likelihood):
        part = Pinned(likelihood.by(way), point, regular)
        try:
            state = minimize(part, point[None, regular], steps=40)
        except Undifferentiable:
            continue
        if state.decrement[0] < max(1e-8, 30 * error) and hessian_holds(part, state, error):
            landed, value = landing(state)
            basis = part.bases(state.frame.basis)[0, :, : regular.sum()]
            return Verdict(part.points(landed)[0], value[0], basis, way)
    return None
