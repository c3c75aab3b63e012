"""A fit with random effects: its search from several starts, and what its record adds."""

from dataclasses import replace

import numpy as np

from mle_jax import inference
from mle_jax.fitting.assembly import assemble
from mle_jax.fitting.options import Inference
from mle_jax.fitting.result import Fit
from mle_jax.latent import Integrated, MixedTerm, marginal_maximum, mixed_term
from mle_jax.likelihood import Likelihood, Model
from mle_jax.results import Floats, InputError, Ints, Maximum, Problem, RandomEffects, listing
from mle_jax.solvers import Monitor, Solution, scattered

# In nats: ends that are closer than this are taken for one maximum.
_SAME = 1e-3
_METHODS = {
    "exact": "integrated out exactly",
    "reml": "integrated out exactly, and so are the coefficients: loglik is that of REML",
    "laplace": "integrated out by Laplace's method",
    "quadrature": "integrated out by adaptive Gauss-Hermite quadrature with {nodes} nodes",
}


def best_marginal(
    likelihood: Likelihood, starts: int, rng: np.random.Generator, monitor: Monitor
) -> tuple[Integrated, tuple[Maximum, ...]]:
    """The best result from the user's start and others around it, and the maxima met."""
    parameters = likelihood.parameters
    ends = [marginal_maximum(likelihood, parameters.start, monitor)]
    if starts == 1:
        return ends[0], ()
    for start in scattered(likelihood, [parameters.start, ends[0].solution.point], rng, starts - 1):
        try:
            ends.append(marginal_maximum(likelihood, start, Monitor(start)))
        except InputError:
            continue
    ends.sort(key=lambda end: (not end.solution.converged, end.solution.value))
    maxima: list[Maximum] = []
    for end in (each.solution for each in ends if each.solution.converged):
        if maxima and maxima[-1].loglik + end.value < _SAME:
            maxima[-1] = replace(maxima[-1], count=maxima[-1].count + 1)
        else:
            maxima.append(Maximum(float(-end.value), parameters.values(end.point), 1))
    return ends[0], tuple(maxima)


def assemble_mixed(model: Model, found: Integrated, options: Inference) -> Fit:
    likelihood, solution, integration, problems = found
    term = mixed_term(likelihood)
    if term.marginal.restriction:
        solution = _with_known_variances(solution, term.marginal.rows.direct)
    fit = assemble(model, likelihood, solution, options)
    assert model.mixed is not None
    sizes = listing(f"{each.name} ({len(each.labels):,} levels)" for each in model.mixed.groupings)
    method = _METHODS[integration].format(nodes=term.marginal.nodes)
    note = f"The random effects of {sizes} are {method}."
    fit = replace(fit, integration=integration, problems=fit.problems + problems)
    if term.marginal.modes(solution.point).are_found:
        effects = {each.name: each for each in _effects(term, solution.point)}
        fit = replace(fit, random=tuple(effects[each.name] for each in model.mixed.groupings))
    if fit.random and solution.rank:
        scales = term.scale_coordinates(solution.point)
        is_scale = likelihood.parameters.entries_of(np.any(scales, axis=0))
        names = set(np.array(fit.names)[is_scale].tolist())
        problems = tuple(_as_singular(each, names, fit.is_robust) for each in fit.problems)
        fit = replace(fit, problems=problems)
        if options.small_sample and not fit.is_robust:
            fit = replace(fit, small_sample=inference.few_groups(term, solution, scales))
    return replace(fit, notes=(*fit.notes, note))


def _with_known_variances(solution: Solution, variances: Ints) -> Solution:
    """With a basis in which the coefficients have the covariance (X'V⁻¹X)⁻¹, as REML's do.

    REML integrates the coefficients out, so they are uncorrelated with the variances.
    """
    is_variance = np.isin(np.arange(len(solution.point)), variances)
    of_coefficients, basis = solution.axes_holding(is_variance), np.zeros_like(solution.basis)
    is_free, count = is_variance & solution.basis.any(axis=1), of_coefficients.shape[1]
    basis[:, :count] = of_coefficients
    basis[is_free, count : solution.rank] = np.linalg.qr(solution.basis[is_free].T).R.T
    return solution._replace(basis=basis)


def _effects(term: MixedTerm, point: Floats) -> list[RandomEffects]:
    modes, found = term.marginal.modes(point), []
    for factor, (name, _, labels, shape) in enumerate(term.groupings):
        columns = tuple(", ".join(map(str, place)) for place in np.ndindex(shape) if place)
        sds = np.sqrt(np.diagonal(modes.precision.level_covariances(factor)))
        found.append(RandomEffects(name, tuple(labels), columns, modes.effects[factor].T, sds))
    return found


def _as_singular(problem: Problem, scales: set[str], is_robust: bool) -> Problem:
    if problem.kind != "boundary" or not scales.issuperset(problem.parameters):
        return problem
    message = (
        "The random effects have a variance of 0, or are perfectly correlated, in "
        f"{listing(problem.parameters, most=3)}. The groups differ in fewer ways than the model "
        "allows, which is common if they are few. The estimates and the other errors stand. "
        + (
            "Drop that effect."
            if is_robust
            else 'Use confint(method="profile") there, or drop that effect.'
        )
    )
    return replace(problem, message=message)
