"""The search on a marginal likelihood, whose Hessian costs a gradient for each parameter."""

from dataclasses import replace

import numpy as np

from mle_jax.latents.integrated.marginal_term import marginal_term_of, with_marginal_term
from mle_jax.likelihood import Likelihood
from mle_jax.linalg import initial_whitening, norm, whiten
from mle_jax.results import Floats
from mle_jax.solvers.monitor import Monitor
from mle_jax.solvers.newton.driver import minimize
from mle_jax.solvers.newton.health import hessian_holds
from mle_jax.solvers.newton.rule import NewtonState
from mle_jax.solvers.quasi_newton.descent import Forecast, minimize_by_descent
from mle_jax.solvers.quasi_newton.subsamples import NEAR, WarmStart
from mle_jax.solvers.solution import Solution

# Quasi-Newton steps end at this decrement.
_BY_GRADIENTS = 1e-9
# From this decrement, one Newton step needs no check.
_LAST_STEP = 1e-7
# Forward differences cannot tell a smaller scaled curvature from 0.
_RESOLUTION = 1e-12
# The search on a subsample ends at this decrement, since its maximum is further off anyway.
_ON_SUBSAMPLE = 0.3
# A Hessian from the start has gone stale by this decrement.
_AFAR = 2.0
# A decrement this small shows that Newton's method converged as it does on a quadratic.
_QUADRATIC = 1e-15
# A logarithm with a larger standard error is on its way to an edge.
_LARGEST_ERROR = 100.0
# The next decrement is forecast only if the last step shrank it to this share.
_CONTRACTION = 0.01
_MOST_HESSIANS = 6
_FEWEST_STEPS, _QUARTIC_STEPS = 15, 30


def by_gradients(
    likelihood: Likelihood, guess: WarmStart, monitor: Monitor, tolerance: float = _BY_GRADIENTS
) -> WarmStart:
    """Descend by BFGS, and take a new Hessian whenever the steps have cost as much as a few."""
    point, basis, steps = guess.point, guess.basis, _FEWEST_STEPS + len(guess.point)
    forecast = Forecast(tolerance, ratio=_CONTRACTION)
    for number in range(_MOST_HESSIANS):
        if number or basis is None:
            basis = _whitened(likelihood, point, basis)
        end = minimize_by_descent(
            likelihood,
            point,
            basis,
            steps=steps,
            tolerance=tolerance,
            forecast=forecast,
            monitor=monitor,
        )
        point = end.point
        if end.has_converged or len(end.values) < 2:
            break
    return WarmStart(point, basis)


def from_subsample(likelihood: Likelihood, start: Floats) -> WarmStart | None:
    """The maximum of some of the groups, with its Hessian, if there are many."""
    term = marginal_term_of(likelihood)
    if len(likelihood.terms) > 1 or (subsample := term.subsample()) is None:
        return None
    some, share = subsample
    own = likelihood.with_terms([some])
    guess = by_gradients(own, WarmStart(start), Monitor(start), _ON_SUBSAMPLE)
    return WarmStart(guess.point, _whitened(own, *guess[:2]) * share**0.5)


def from_afar(likelihood: Likelihood, start: Floats, monitor: Monitor) -> WarmStart:
    """A point about a standard error from the maximum, and a Hessian that holds there."""
    guess = by_gradients(likelihood, WarmStart(start), monitor, _AFAR)
    return WarmStart(guess.point, _whitened(likelihood, *guess[:2]))


def last_newton_steps(likelihood: Likelihood, guess: WarmStart) -> NewtonState:
    bases = None if guess.basis is None else guess.basis[None]
    return minimize(likelihood, guess.point[None], bases, steps=6, tolerance=_LAST_STEP)


def if_quartic(likelihood: Likelihood, before: NewtonState) -> Solution | None:
    """The maximum, if it is regular but too near a variance of 0 for the health check.

    There the Hessian holds over far less than the distance that the check probes.
    """
    if not (np.isfinite(before.value[0]) and before.decrement[0] < NEAR):
        return None
    term = marginal_term_of(likelihood)
    fine = with_marginal_term(likelihood, replace(term, is_fine=True))
    state = minimize(
        fine, before.point, before.curvature.basis, steps=_QUARTIC_STEPS, stagnation=0.0
    )
    if not (state.curvature.is_definite[0] and state.decrement[0] < _QUADRATIC):
        return None
    point, errors = state.point[0], norm(state.curvature.basis[0])
    # The curvature of a runaway fades, and so does that of a logarithm on its way to an edge.
    is_steady = (errors < 2 * norm(before.curvature.basis[0])) | np.any(
        term.scale_coordinates(point), axis=0
    )
    if not (is_steady & ~(likelihood.logarithmic & (errors > _LARGEST_ERROR))).all():
        return None
    if not (term.summand.is_trusted or hessian_holds(likelihood, state, 0.0)):
        return None
    return Solution.of(likelihood, point, state.value[0], state.curvature.basis[0])


def _whitened(likelihood: Likelihood, point: Floats, basis: Floats | None) -> Floats:
    """A basis that whitens the Hessian at a point, from an earlier basis or from none."""
    if basis is None:
        basis = np.diag(np.where(likelihood.logarithmic, 1.0, abs(point).clip(1)))
        basis /= np.sqrt(
            max(likelihood.n, 10 * sum(map(np.size, likelihood.parameters.latent.values())))
        )
    _, gradient, hessian = likelihood.value_grad_hessian(point[None], basis[None])
    if not np.isfinite(hessian).all():
        return basis
    before = initial_whitening(point[None], basis[None])
    return whiten(before, gradient, hessian, _RESOLUTION, None).basis[0]
