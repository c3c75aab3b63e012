"""Getting close to the maximum of large data while touching all rows rarely."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mle_jax.data import Counts, Rows, thinned
from mle_jax.likelihood import Likelihood, Term
from mle_jax.results import Floats
from mle_jax.solvers.feasible import feasible
from mle_jax.solvers.monitor import Monitor
from mle_jax.solvers.newton.driver import final_newton_step, minimize
from mle_jax.solvers.quasi_newton.descent import Forecast, minimize_by_descent

# From this decrement, one Newton step on all rows finishes a large fit.
NEAR = 1e-4

# A subsample with fewer rows for each parameter is too noisy to start from.
_ROWS_A_PARAMETER = 20
# A subsample's Hessian is then right to about 1 %, so each step on all rows gains two digits.
_ENOUGH_ROWS_A_PARAMETER = 2**15
_MOST_GRADIENT_STEPS = 8
_FEW_ROWS = 2**10
# A Hessian is costly from this many gradients. BFGS takes about 30 to save four or more Hessians.
_COSTLY_HESSIAN = 10
_MOST_BFGS_STEPS = 100
# From this decrement, the Hessian of even a small sample is that of the maximum.
_FRESH = 1e-8


class WarmStart(NamedTuple):
    """A point for Newton's method to begin at, with a whitened basis if one is known."""

    point: Floats
    basis: Floats | None = None


def subsample_likelihoods(likelihood: Likelihood, rng: np.random.Generator) -> list[Likelihood]:
    """Likelihoods of random subsamples, smallest first. Small data needs none."""
    if not likelihood.is_large:
        return []
    most = _ENOUGH_ROWS_A_PARAMETER * likelihood.parameters.size
    large = {term: term.data.sample(rng, most) for term in likelihood.terms if term.is_large}
    found = [_subsample(likelihood, large)]
    one_in = max(-(-part.counts.rows // part.rows_at_once) for part in found[0].terms)
    if one_in > 2:
        fewer = {term: thinned(rows, one_in, rng) for term, rows in large.items()}
        found.insert(0, _subsample(likelihood, fewer))
    least = _ROWS_A_PARAMETER * likelihood.parameters.size
    return [subsample for subsample in found if subsample.counts.rows > least]


def scan_sample(likelihood: Likelihood) -> Likelihood:
    """Enough rows to show the shape of the likelihood far from its maximum."""
    rng = np.random.default_rng(0)
    large = (term for term in likelihood.terms if term.counts.rows > _FEW_ROWS)
    drawn = {term: term.data.few(rng, _FEW_ROWS) for term in large}
    return _subsample(likelihood, drawn, own_blocks=True) if drawn else likelihood


def _subsample(
    likelihood: Likelihood, drawn: dict[Term, Rows], own_blocks: bool = False
) -> Likelihood:
    """Every term is scaled to one share of its whole, so that their balance is kept."""
    parts = [
        term.on(drawn[term], own_blocks) if term in drawn else term for term in likelihood.terms
    ]
    pairs = list(zip(likelihood.terms, parts, strict=True))
    whole, kept = np.sum(
        [(a.counts.examples, b.counts.examples) for a, b in pairs if a in drawn], 0
    )
    share = kept / whole
    scaled = (
        replace(part, scale=share * term.scale * _times_as_heavy(term.counts, part.counts))
        for term, part in pairs
    )
    return replace(likelihood.with_terms(scaled), share=share)


def _times_as_heavy(whole: Counts, part: Counts) -> float:
    """The ratio of their weights, or of their sizes where signed weights cancel in one of them."""
    if whole.weight * part.weight > 0:
        return whole.weight / part.weight
    return whole.examples / max(part.examples, 1)


def warm_start(
    likelihood: Likelihood,
    searcher: Likelihood,
    subsamples: list[Likelihood],
    start: Floats,
    monitor: Monitor,
) -> WarmStart:
    """Fit each subsample roughly, then step on all rows with the last one's Hessian.

    Rows that are few but costly are fitted by BFGS. `searcher` is the likelihood in float32, or
    else the likelihood itself.
    """
    in_float32 = searcher.dtype != likelihood.dtype
    stages = subsamples or [searcher] * in_float32
    if not stages and likelihood.has_costly_rows:
        basis = minimize(likelihood, start[None], steps=1).curvature.basis[0]
        return WarmStart(_by_bfgs(likelihood, start, basis, _FRESH, monitor))
    point, basis = start, None
    for stage, above in zip(stages, [*stages[1:], likelihood], strict=False):
        # A subsample's maximum is many times this far from that of all rows anyway.
        # Stopping early also keeps a level that is rare in the subsample from running away.
        value_rounding = 100 * float(np.finfo(stage.dtype).eps) * stage.counts.rows
        tolerance = max(1.0, len(start) / 2, value_rounding)
        stage, near = stage.with_mode(likelihood.mode), point
        if basis is None and stage.hessian_cost > _COSTLY_HESSIAN:
            # The Hessian at the start counts as one step, and BFGS on a subsample as none.
            axes = minimize(stage, point[None], steps=1, monitor=monitor).curvature.basis[0]
            near = _by_bfgs(stage, point, axes, tolerance)
        state = minimize(
            stage,
            near[None],
            None if basis is None else basis[None],
            steps=100,
            monitor=monitor,
            tolerance=tolerance,
        )
        if monitor.is_over:
            return WarmStart(point)
        if state.decrement[0] > 2 * tolerance or np.isinf(state.value[0]):
            continue
        point, basis = state.point[0], None
        if state.curvature.is_definite[0]:
            point = final_newton_step(state)[0][0]
            basis = state.curvature.basis[0] * np.sqrt(stage.share / above.share)
    if basis is None:
        return WarmStart(point)
    if in_float32:
        point, decrement = _by_gradients(searcher, point, basis)
        if decrement < 1:
            return WarmStart(point, basis)
    return _approach(likelihood, point, basis, monitor)


def _by_bfgs(
    likelihood: Likelihood,
    start: Floats,
    basis: Floats,
    tolerance: float,
    monitor: Monitor | None = None,
) -> Floats:
    """The end of a descent in the start's whitened basis, or the start if it does not converge."""
    # BFGS underestimates the decrement along directions that it has not yet taken.
    aim = tolerance / 20
    end = minimize_by_descent(
        likelihood, start, basis, steps=_MOST_BFGS_STEPS, tolerance=aim, monitor=monitor
    )
    return end.point if end.has_converged else start


def _by_gradients(searcher: Likelihood, point: Floats, basis: Floats) -> tuple[Floats, float]:
    """Step with a fixed Hessian while the decrement falls. Float32 values are too coarse to use."""
    best, least = point, np.inf
    for _ in range(_MOST_GRADIENT_STEPS):
        gradient = searcher.value_and_grad(point[None], basis[None])[1][0]
        if not (decrement := gradient @ gradient) < least:
            break
        best, least, point = point, decrement, point - basis @ gradient
        if decrement < NEAR / 100:
            break
    return best, least


def _approach(likelihood: Likelihood, point: Floats, basis: Floats, monitor: Monitor) -> WarmStart:
    """Take quasi-Newton steps on all rows, until one Newton step can finish the fit."""
    # The Hessian must barely change over the last step, and it changes as 1 / sqrt(rows).
    aim = min(NEAR, 5e-11 * likelihood.counts.rows)
    if likelihood.hessian_cost > _COSTLY_HESSIAN:
        aim /= 100  # about one more gradient, so that no second Hessian is needed
    forecast = Forecast(aim, decrement=10)
    end = minimize_by_descent(
        likelihood, point, basis, steps=_MOST_GRADIENT_STEPS, forecast=forecast, monitor=monitor
    )
    # The subsample's maximum may leave other rows outside the support.
    return WarmStart(end.point, basis) if end.values else WarmStart(feasible(likelihood, point))
