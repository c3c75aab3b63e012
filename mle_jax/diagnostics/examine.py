"""Finding out what is irregular about a point that failed the test of health."""

from dataclasses import replace

import numpy as np
import scipy.linalg

from mle_jax.diagnostics.causes import causes
from mle_jax.diagnostics.path import NARROWEST_BAND, Origin
from mle_jax.diagnostics.valleys import onward, retreat, runaway_from_start
from mle_jax.diagnostics.walk import Finding, walk
from mle_jax.likelihood import Likelihood, Pinned
from mle_jax.results import Bools, Floats
from mle_jax.runtime import Undifferentiable
from mle_jax.solvers import (
    NewtonState,
    Solution,
    Status,
    collapse,
    correct_mode,
    final_newton_step,
    hessian_holds,
    infinite_rows,
    is_healthy,
    minimize,
    noise,
)


def examine(
    likelihood: Likelihood, state: NewtonState, start: Floats, steps: Bools | None
) -> Solution | Floats | None:
    """The solution at the point; or a better point to go on from; or None if neither is found.

    Hold as few coordinates as leave the rest healthy, then walk each of those that were held.
    `steps` are known to stand at their best split.
    """
    if infinite_rows(likelihood, state.point[0]):
        return Solution.unconverged(
            likelihood, state.point[0], state.value[0], Status.INFINITE_ROWS
        )
    state = state._replace(point=retreat(likelihood, state.point[0], start)[None])
    smooth = np.ones(len(start), bool) if steps is None else ~steps
    if (collapsed := collapse(likelihood, state.point[0], start) & smooth).any():
        point = _regular_part(likelihood, state, smooth & ~collapsed, smooth & False)[0]
        return _collapsed(likelihood, point, collapsed)
    faded = _faded(likelihood, state, start)
    point, regular, nuisance = _regular_part(likelihood, state, smooth, faded)
    error = noise(Pinned(likelihood, point[None], smooth), point[smooth])
    band = max(NARROWEST_BAND, 300 * error)
    origin = Origin(likelihood, point, likelihood.at(point), start, band)
    held = ~regular & smooth
    if findings := runaway_from_start(origin, held):
        has_moved = abs(findings[0][1].points[0] - point) > 1e-3 * abs(point)
        held &= ~has_moved

    # Under complete separation no coordinate can grow alone, but all can together.
    ray = point * (held & ~likelihood.logarithmic)
    if not regular.any() and (outward := _runaway(origin, ray, state, nuisance)):
        findings, held = findings + outward, held & (ray == 0)
    # Separated levels, however many, take one walk.
    if together := _runaway(origin, (point - start) * (held & faded), state, nuisance):
        findings, held = findings + together, held & ~faded
    for axis in np.flatnonzero(held).tolist():
        finding = walk(origin, axis, nuisance)
        if likelihood.logarithmic[axis] and finding.shape in ("flat", "kink", "valley"):
            # A maximum barely above its value on the edge shows no clear shape, so widen the band.
            coarse = walk(replace(origin, band=100 * band), axis, nuisance)
            finding = coarse if coarse.shape == "monotone" else finding
        if finding.shape == "better":
            return onward(likelihood, point, finding.points[0], axis)
        if finding.shape in ("parabola", "valley"):
            chord = (finding.points[1] - finding.points[0]) / np.sqrt(2 * finding.rise)
            nuisance = np.column_stack([nuisance, chord])
        if finding.shape == "parabola":
            regular[axis] = True
        else:
            findings.append((axis, finding))
    # If only some coordinates run away together, the last Newton step points along them.
    if any(finding.shape in ("kink", "valley") for _, finding in findings):
        drift = (final_newton_step(state)[0][0] - state.point[0]) * (held & ~regular)
        findings += _runaway(origin, drift, state, nuisance * regular[:, None])

    # A profile showed these coordinates to be regular from values alone, so check derivatives.
    if (admitted := regular & held).any():
        likelihood = likelihood.with_mode(correct_mode(likelihood, point, admitted))
    if poles := [axis for axis, finding in findings if finding.shape == "pole"]:
        return _collapsed(likelihood, point, np.isin(np.arange(len(point)), poles))
    if (solution := _with_covariance(likelihood, point, regular, error)) is None:
        # Far out on a runaway, rounding can hide the curvature of everything else.
        runs_away = any(finding.shape == "runaway" for _, finding in findings)
        return (
            Solution.unconverged(likelihood, point, origin.value, Status.RUNAWAY)
            if runs_away
            else None
        )
    has_gradient = state.decrement[0] > max(NARROWEST_BAND, 30 * error)
    touched = causes(likelihood.parameters, origin, solution, findings, has_gradient)
    touched[Status.STEP] = likelihood.parameters.entries_of(~smooth)
    for status in sorted(touched, reverse=True):
        solution.status[touched[status]] = status
    return solution


def _collapsed(likelihood: Likelihood, point: Floats, culprits: Bools) -> Solution:
    """Where the likelihood is unbounded, no entry is an estimate."""
    found = Solution.unconverged(likelihood, point, likelihood.at(point), Status.BESIDE_COLLAPSE)
    found.status[likelihood.parameters.entries_of(culprits)] = Status.COLLAPSE
    return found


def _runaway(
    origin: Origin, heading: Floats, state: NewtonState, nuisance: Floats
) -> list[tuple[int, Finding]]:
    """The finding of a walk that moves several coordinates at once, if it levels off."""
    if np.count_nonzero(heading) < 2:
        return []
    axis = int(np.argmax(abs(heading) * state.curvature.peak[0]))
    finding = walk(origin, axis, nuisance[:, nuisance.any(axis=0)], heading)
    return [(axis, finding)] if finding.shape == "monotone" else []


def _faded(likelihood: Likelihood, state: NewtonState, start: Floats) -> Bools:
    """The plain coordinates that have lost nearly all the curvature that they once had."""
    peak = state.curvature.peak[0]
    units = np.diag(1 / np.where(peak > 0, peak, np.inf))
    # Newton's method has not seen the start, if another solver went first.
    now, first = (abs(np.diag(likelihood.hessian(at, units))) for at in (state.point[0], start))
    return (now < NARROWEST_BAND * np.fmax(first, 1)) & (peak > 0) & ~likelihood.logarithmic


def _regular_part(
    likelihood: Likelihood, state: NewtonState, allowed: Bools, faded: Bools
) -> tuple[Floats, Bools, Floats]:
    """Many coordinates that are healthy once the others are held: refitted, and with their axes."""
    point, curvature = state.point[0], state.curvature
    spread = np.nan_to_num(curvature.peak[0][:, None] * curvature.basis[0] * allowed[:, None])
    loosest_first = scipy.linalg.qr(spread.T, mode="r", pivoting=True)[1]
    loosest_first = loosest_first[np.argsort(~faded[loosest_first], kind="stable")]
    held = int(max(faded.sum(), allowed.all()))
    while (free := allowed & ~np.isin(np.arange(len(point)), loosest_first[:held])).any():
        part = Pinned(likelihood, point[None], free)
        refit = minimize(part, point[None, free], steps=40)
        if is_healthy(part, refit)[0]:
            basis = part.bases(refit.curvature.basis)[0, :, : free.sum()]
            return part.points(final_newton_step(refit)[0])[0], free, basis
        held = max(1, 2 * held)
    return point, free, np.zeros((len(point), 0))


def _with_covariance(
    likelihood: Likelihood, point: Floats, regular: Bools, error: float
) -> Solution | None:
    """Refit the regular coordinates, in the first mode whose Hessian can be confirmed."""
    if not regular.any():
        return Solution.of(likelihood, point, likelihood.at(point), np.zeros((len(point),) * 2))
    for mode in likelihood.modes:
        part = Pinned(likelihood.with_mode(mode), point[None], regular)
        try:
            state = minimize(part, point[None, regular], steps=40)
            if np.isfinite(state.value[0]) and not state.curvature.is_settled[0]:
                # Rounding can reject every step, which leaves the Hessian in its first basis.
                state = minimize(part, state.point, state.curvature.basis, steps=40)
        except Undifferentiable:
            continue
        if state.decrement[0] < max(1e-8, 30 * error) and hessian_holds(part, state, error):
            stepped, value = final_newton_step(state)
            basis = part.bases(state.curvature.basis)[0]
            return Solution.of(likelihood.with_mode(mode), part.points(stepped)[0], value[0], basis)
    return None
