"""The maximum of a likelihood with random effects, and how far its integration can be trusted."""

import numpy as np

from mle_jax.diagnostics.diagnose import diagnose
from mle_jax.latents.integrated.integrated_term import integrated_term_of
from mle_jax.latents.integrated.marginal_term import marginal_term_of, with_marginal_term
from mle_jax.latents.integrated.search import rough
from mle_jax.latents.integrated.search.flat_variances import if_flat
from mle_jax.latents.integrated.search.group_modes import check_start, problems_of_modes
from mle_jax.latents.integrated.search.integrated_end import IntegratedEnd
from mle_jax.latents.integrated.search.marginal_search import (
    by_gradients,
    from_subsample,
    if_quartic,
    last_newton_steps,
)
from mle_jax.latents.integrated.search.plateaus import off_plateaus
from mle_jax.latents.integrated.search.singular import if_on_edge, with_singular_edges
from mle_jax.latents.integrated.search.variance_scan import toward_other_maxima
from mle_jax.likelihood import DerivativeMode, Likelihood, check_indices
from mle_jax.linalg import norm
from mle_jax.results import Floats, Problem, listing
from mle_jax.solvers import Monitor, Solution, WarmStart, feasible, if_regular, maximize, take

# These numbers of nodes are tried in turn, until the next would change nothing.
_NODES = 1, 3, 5, 8, 12, 18, 27, 40, 60, 90
# Laplace's method is checked against a quadrature of this many nodes.
_NODES_OF_A_CHECK = 5
# The nodes suffice if more would move the estimate by less than `_SETTLED` standard errors. A bias
# of `BIAS_THAT_MATTERS` standard errors is reported as a problem.
_SETTLED, BIAS_THAT_MATTERS = 1e-3, 0.25
# More nodes must also move the log-likelihood by less than these nats plus this share of it.
_IN_NATS, _OF_VALUE = 2e-4, 1e-7
# The nodes are first chosen when the decrement is this small, in squared standard errors.
_ROUGHLY = 1e-2


def marginal_maximum(likelihood: Likelihood, start: Floats, monitor: Monitor) -> IntegratedEnd:
    """Find the maximum, with as many nodes as it needs, and check the integration there."""
    term, likelihood = (
        integrated_term_of(likelihood),
        likelihood.with_mode(DerivativeMode("reverse", True)),
    )
    check_indices(likelihood, start)
    guess, is_gaussian = from_subsample(likelihood, start), term.marginal.is_gaussian
    if guess is None or not np.isfinite(likelihood.at(guess.point)):
        if not np.isfinite(likelihood.at(start)):
            check_indices(likelihood, start := feasible(likelihood, start))
        check_start(term, start)
        guess = WarmStart(start)
    refines = term.mixed.nodes is None and term.suits_quadrature and not is_gaussian
    if term.mixed.nodes and not is_gaussian:
        likelihood = _with_nodes(likelihood, term.mixed.nodes)
    if refines:
        guess = by_gradients(likelihood, guess, monitor, _ROUGHLY)
        likelihood = _refined(likelihood, guess)
    solution = marginal_solution(likelihood, start, guess, monitor)
    while refines and not solution.stopped_short:
        guess = WarmStart(solution.point, solution.basis)
        if (finer := _refined(likelihood, guess)) is likelihood:
            break
        likelihood, guess = finer, guess if solution.rank == len(start) else WarmStart(guess.point)
        solution = marginal_solution(likelihood, start, guess, monitor)

    if problems := rough.advice(likelihood, solution):
        return IntegratedEnd.of(likelihood, solution, problems)
    if is_gaussian:
        return IntegratedEnd.of(likelihood, solution)
    problems = problems_of_modes(integrated_term_of(likelihood), solution)
    if term.mixed.nodes is None and not (problems or solution.stopped_short):
        problems = _inaccuracy(likelihood, solution, refines)
    return IntegratedEnd.of(likelihood, solution, problems)


def marginal_solution(
    likelihood: Likelihood, start: Floats, guess: WarmStart, monitor: Monitor
) -> Solution:
    """Find the maximum with the nodes that the likelihood already has."""
    if marginal_term_of(likelihood).marginal.is_by_differences:
        guess = by_gradients(likelihood, guess, monitor, rough.ROUGHLY)
        solution: Solution | None = rough.last_steps(likelihood, start, guess)
    else:
        guess = by_gradients(likelihood, guess, monitor)
        solution = _if_plain(likelihood, start, guess, monitor)
    if not solution:
        # The diagnosis reads curvatures that only central differences resolve.
        central = likelihood.with_mode(DerivativeMode("reverse"))
        solution = diagnose(maximize(central, start, WarmStart(guess.point), monitor), monitor)
    solution = with_singular_edges(likelihood, solution)
    for point in toward_other_maxima(likelihood, solution) if solution.converged else ():
        other = by_gradients(likelihood, WarmStart(point), monitor)
        if likelihood.at(other.point) < solution.value - _IN_NATS:
            return marginal_solution(likelihood, start, other, monitor)
    return solution


def _if_plain(
    likelihood: Likelihood, start: Floats, guess: WarmStart, monitor: Monitor
) -> Solution | None:
    """A maximum that needs no diagnosis: one on an edge, or near the guess."""
    if not likelihood.parameters.latent:
        return if_on_edge(likelihood, start, guess.point) or _if_near(likelihood, start, guess)
    for trusts_values in (True, False):
        if isinstance(end := off_plateaus(likelihood, start, guess.point, trusts_values), Solution):
            return end
        if has_moved := end is not guess.point:
            guess = by_gradients(likelihood, WarmStart(end), monitor)
        if (trusts_values or has_moved) and (near := _if_near(likelihood, start, guess)):
            return near
    return None


def _if_near(likelihood: Likelihood, start: Floats, guess: WarmStart) -> Solution | None:
    """A maximum that a few Newton steps reach, even if it is flat or a variance is near 0."""
    state = last_newton_steps(likelihood, guess)
    if (solution := take(if_regular(likelihood, state), 0)).is_regular:
        return solution
    return if_flat(likelihood, start, guess.point) or if_quartic(likelihood, state)


def _refined(likelihood: Likelihood, guess: WarmStart) -> Likelihood:
    """The likelihood with nodes added until the next number of them would change nothing."""
    term = integrated_term_of(likelihood)
    for nodes in (each for each in _NODES if each > term.marginal.nodes and term.fits(each)):
        finer = _with_nodes(likelihood, nodes)
        value, change, move = _difference(likelihood, finer, guess)
        is_settled = norm(move) < _SETTLED and abs(change) < _IN_NATS + _OF_VALUE * abs(value)
        if is_settled or not np.isfinite(change + norm(move)):
            break
        likelihood = finer
    return likelihood


def _difference(
    first: Likelihood, second: Likelihood, at: WarmStart
) -> tuple[float, float, Floats]:
    """The first value, its change to the second, and the move of the maximum in the basis."""
    (value, gradient), (other, theirs) = (e.value_and_grad(at.point[None]) for e in (first, second))
    return value[0], other[0] - value[0], (gradient - theirs)[0] @ at.basis


def _inaccuracy(likelihood: Likelihood, solution: Solution, refines: bool) -> tuple[Problem, ...]:
    """Report the parameters that the error of the integration biases, if there are any."""
    term, at = integrated_term_of(likelihood), WarmStart(solution.point, solution.basis)
    usable = [nodes for nodes in _NODES if term.fits(nodes)]
    if refines and term.marginal.nodes < usable[-1]:
        return ()
    if term.marginal.nodes > 1:
        method, other = f"Quadrature has not settled at {usable[-1]} nodes. It", usable[-2]
        remedy = "Look for a density that is not smooth in its effects, or very large effects."
    else:
        method, other = "Laplace's method", min(_NODES_OF_A_CHECK, max(usable[-1], _NODES[1]))
        remedy = (
            "It is poor for binary outcomes or low counts with few rows in a level. A model with "
            "one factor of up to three effects gets quadrature. nodes=1 accepts it as it is."
        )
    move = _difference(likelihood, _with_nodes(likelihood, other), at)[2]
    return biased_parameters(likelihood, solution, move, method, remedy)


def biased_parameters(
    likelihood: Likelihood, solution: Solution, move: Floats, method: str, remedy: str
) -> tuple[Problem, ...]:
    """Report the parameters that a move of the maximum, in its basis, changes by much."""
    factor = likelihood.parameters.jacobian(solution.point, solution.basis)
    sizes = np.where(solution.status == 0, abs(factor @ move) / norm(factor).clip(1e-300), 0.0)
    if not (is_off := ~(sizes < BIAS_THAT_MATTERS)).any():
        return ()
    names = tuple(np.array(likelihood.parameters.names)[is_off].tolist())
    amount = f"up to about {sizes.max():.2g} standard errors" if sizes.max() > 0 else "any amount"
    message = f"{method} biases {listing(names)} by {amount}. {remedy}"
    return (Problem("approximation", names, message),)


def _with_nodes(likelihood: Likelihood, nodes: int) -> Likelihood:
    return with_marginal_term(likelihood, integrated_term_of(likelihood).with_nodes(nodes))
