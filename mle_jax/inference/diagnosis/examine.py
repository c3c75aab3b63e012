"""Finding out what is irregular about a point that failed the test of health."""

from dataclasses import replace

import numpy as np
import scipy.linalg

from mle_jax.inference.diagnosis.causes import causes
from mle_jax.inference.diagnosis.collapse import collapse, swayed
from mle_jax.inference.diagnosis.derivatives import later_ways, right_way
from mle_jax.inference.diagnosis.health import hessian_holds, is_healthy
from mle_jax.inference.diagnosis.path import NARROWEST_BAND, Ground
from mle_jax.inference.diagnosis.valleys import onward, retreat, way_back
from mle_jax.inference.diagnosis.verdict import Verdict, problems
from mle_jax.inference.diagnosis.walk import Finding, walk
from mle_jax.likelihood import Likelihood, Pinned, Undifferentiable
from mle_jax.optimize import NewtonState, landing, minimize, noise
from mle_jax.results import Bools, Floats


def examine(likelihood: Likelihood, state: NewtonState, start: Floats) -> Verdict | Floats | None:
    """A verdict on the point; or a better point to go on from; or None if it makes no sense.

    Hold as few coordinates as leave the rest healthy, then walk each of those that were held.
    """
    state = state._replace(point=retreat(likelihood, state.point[0], start)[None])
    collapsed = collapse(likelihood, state.point[0], start)
    point, regular, followers = _regular_part(likelihood, state, ~collapsed)
    error = noise(Pinned(likelihood, point[None], ~collapsed), point[~collapsed])
    band = max(NARROWEST_BAND, 300 * error)
    ground = Ground(likelihood, point, likelihood.at(point), start, band)
    held = ~regular & ~collapsed
    if findings := way_back(ground, ~collapsed):
        has_moved = abs(findings[0][1].points[0] - point) > 1e-3 * abs(point)
        held &= ~has_moved

    # Under complete separation no coordinate can grow alone, but all can together.
    ray = point * (held & ~likelihood.logarithmic)
    if not regular.any() and (outward := _runaway(ground, ray, state, followers)):
        findings, held = findings + outward, held & (ray == 0)
    for axis in np.flatnonzero(held).tolist():
        finding = walk(ground, axis, followers)
        if likelihood.logarithmic[axis] and finding.shape in ("flat", "kink", "trough"):
            # A maximum that beats its edge by about the band has no clear shape until that widens.
            coarse = walk(replace(ground, band=100 * band), axis, followers)
            finding = coarse if coarse.shape == "slope" else finding
        if finding.shape == "better":
            return onward(likelihood, point, finding.points[0], axis)
        if finding.shape in ("bowl", "trough"):
            chord = (finding.points[1] - finding.points[0]) / np.sqrt(2 * finding.rise)
            followers = np.column_stack([followers, chord])
        if finding.shape == "bowl":
            regular[axis] = True
        else:
            findings.append((axis, finding))
    # Where only some must move together, Newton's method was already heading that way.
    if any(finding.shape in ("kink", "trough") for _, finding in findings):
        drift = (landing(state)[0][0] - state.point[0]) * (held & ~regular)
        findings += _runaway(ground, drift, state, followers * regular[:, None])

    # Values alone vouch for the coordinates that a walk admitted, so check their derivatives.
    if (admitted := regular & held).any():
        likelihood = likelihood.by(right_way(likelihood, point, admitted))
    verdict = _with_covariance(likelihood, point, regular, error)
    if verdict is None:
        return None
    if collapsed.any():
        shifts = verdict.point + swayed(likelihood, verdict.point, collapsed, verdict.square_basis)
        findings.append((int(collapsed.argmax()), Finding("collapse", tuple(shifts))))
    is_pressed = state.decrement[0] > max(NARROWEST_BAND, 30 * error)
    touched = causes(likelihood.layout, ground, verdict, findings, collapsed, is_pressed)
    found = tuple(cause for cause, entries in touched.items() if entries.any())
    return replace(verdict, problems=problems(likelihood.layout, touched), causes=found)


def _runaway(
    ground: Ground, heading: Floats, state: NewtonState, followers: Floats
) -> list[tuple[int, Finding]]:
    """The finding of a walk that moves several coordinates at once, if it levels off."""
    if np.count_nonzero(heading) < 2:
        return []
    axis = int(np.argmax(abs(heading) * state.frame.peak[0]))
    finding = walk(ground, axis, followers[:, followers.any(axis=0)], heading)
    return [(axis, finding)] if finding.shape == "slope" else []


def _regular_part(
    likelihood: Likelihood, state: NewtonState, allowed: Bools
) -> tuple[Floats, Bools, Floats]:
    """Many coordinates that are healthy once the others are held: refitted, and with their axes."""
    point, frame = state.point[0], state.frame
    spread = np.nan_to_num(frame.peak[0][:, None] * frame.basis[0] * allowed[:, None])
    loosest_first = scipy.linalg.qr(spread.T, mode="r", pivoting=True)[1]
    held = 1 if allowed.all() else 0
    while (free := allowed & ~np.isin(np.arange(len(point)), loosest_first[:held])).any():
        part = Pinned(likelihood, point[None], free)
        refit = minimize(part, point[None, free], steps=40)
        if is_healthy(part, refit)[0]:
            basis = part.bases(refit.frame.basis)[0, :, : free.sum()]
            return part.points(landing(refit)[0])[0], free, basis
        held = max(1, 2 * held)
    return point, free, np.zeros((len(point), 0))


def _with_covariance(
    likelihood: Likelihood, point: Floats, regular: Bools, error: float
) -> Verdict | None:
    """Refit the regular coordinates, in the first way whose Hessian can be confirmed."""
    if not regular.any():
        return Verdict(point, likelihood.at(point), np.zeros((len(point), 0)), likelihood.way)
    for way in later_ways(likelihood):
        part = Pinned(likelihood.by(way), point[None], regular)
        try:
            state = minimize(part, point[None, regular], steps=40)
        except Undifferentiable:
            continue
        if state.decrement[0] < max(1e-8, 30 * error) and hessian_holds(part, state, error):
            landed, value = landing(state)
            basis = part.bases(state.frame.basis)[0, :, : regular.sum()]
            return Verdict(part.points(landed)[0], value[0], basis, way)
    return None
