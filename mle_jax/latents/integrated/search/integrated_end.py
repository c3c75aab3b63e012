"""The end of a search with random effects, and what those add to the record of the fit."""

from dataclasses import dataclass, replace
from typing import final

import numpy as np

from mle_jax.latents.end import E, End
from mle_jax.latents.integrated.few_groups import few_groups
from mle_jax.latents.integrated.integrated_term import IntegratedTerm, integrated_term_of
from mle_jax.likelihood import Likelihood
from mle_jax.results import Floats, Ints, Problem, RandomEffects, listing
from mle_jax.solvers import Solution

_METHODS = {
    "exact": "integrated out exactly",
    "reml": "integrated out exactly, and so are the coefficients: loglik is that of REML",
    "laplace": "integrated out by Laplace's method",
    "quadrature": "integrated out by adaptive Gauss-Hermite quadrature with {nodes} nodes",
}


@final
@dataclass(frozen=True, eq=False)
class IntegratedEnd(End):
    """The end of a search with random effects. Its likelihood has the nodes that it needed.

    Attributes:
        problems: What is doubtful about the integration.
    """

    problems: tuple[Problem, ...]

    @staticmethod
    def of(
        likelihood: Likelihood, solution: Solution, problems: tuple[Problem, ...] = ()
    ) -> "IntegratedEnd":
        """The end at a solution, whose covariance becomes that of REML if the fit asks for it."""
        if (marginal := integrated_term_of(likelihood).marginal).restriction:
            solution = _with_known_variances(solution, marginal.rows.direct)
        return IntegratedEnd(likelihood, solution, problems)

    def completed(self, estimate: E, small_sample: bool) -> E:
        term, solution = integrated_term_of(self.likelihood), self.solution
        groupings = [term.groupings[place] for place in term.places]
        sizes = listing(f"{each.name} ({len(each.labels):,} levels)" for each in groupings)
        integration = term.marginal.integration
        method = _METHODS[integration].format(nodes=term.marginal.nodes)
        estimate = replace(
            estimate,
            integration=integration,
            problems=estimate.problems + self.problems,
            notes=(*estimate.notes, f"The random effects of {sizes} are {method}."),
        )
        if not term.marginal.modes(solution.point).are_found:
            return estimate
        effects = _effects(term, solution.point)
        estimate = replace(estimate, random=tuple(effects[place] for place in term.places))
        if not solution.rank:
            return estimate
        scales = term.scale_coordinates(solution.point)
        is_scale = self.likelihood.parameters.entries_of(np.any(scales, axis=0))
        names, is_robust = set(np.array(estimate.names)[is_scale].tolist()), estimate.is_robust
        problems = tuple(_as_singular(each, names, is_robust) for each in estimate.problems)
        if small_sample and not is_robust:
            estimate = replace(estimate, small_sample=few_groups(term, solution, scales))
        return replace(estimate, problems=problems)


def _with_known_variances(solution: Solution, variances: Ints) -> Solution:
    """The solution with a basis that gives the coefficients REML's covariance, (X'V⁻¹X)⁻¹.

    REML integrates the coefficients out, so they are uncorrelated with the variances.
    """
    is_variance = np.isin(np.arange(len(solution.point)), variances)
    of_coefficients, basis = solution.axes_holding(is_variance), np.zeros_like(solution.basis)
    is_free, count = is_variance & solution.basis.any(axis=1), of_coefficients.shape[1]
    basis[:, :count] = of_coefficients
    basis[is_free, count : solution.rank] = np.linalg.qr(solution.basis[is_free].T).R.T
    return solution._replace(basis=basis)


def _effects(term: IntegratedTerm, point: Floats) -> list[RandomEffects]:
    """The modes and conditional standard deviations of each factor's effects."""
    modes, effects = term.marginal.modes(point), []
    for factor, (name, _, labels, shape) in enumerate(term.groupings):
        columns = tuple(", ".join(map(str, place)) for place in np.ndindex(shape) if place)
        sds = np.sqrt(np.diagonal(modes.precision.level_covariances(factor)))
        effects.append(RandomEffects(name, tuple(labels), columns, modes.effects[factor].T, sds))
    return effects


def _as_singular(problem: Problem, scales: set[str], is_robust: bool) -> Problem:
    """Reword a problem as a singular fit, if only scales of effects are on the boundary."""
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
