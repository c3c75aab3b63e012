"""What the pipeline asks about latent parameters. Only this package tells their kinds apart.

The modules of each kind are reached through the package's lazy names, so that a fit without
latent parameters loads none of them.
"""

from collections.abc import Iterable
from typing import Any

from mle_jax import latents, tracing
from mle_jax.data import SparseDesign
from mle_jax.diagnostics import diagnose, turns_allowed, with_turns
from mle_jax.latents.levels import FittedLevels
from mle_jax.likelihood import Likelihood, Model, Summand, Term, TermSpec
from mle_jax.parameters import Parameters
from mle_jax.results import CovType, Floats, InputError
from mle_jax.solvers import Monitor, Solution, WarmStart, maximize

# A loop at the maximum may need this many times the turns that are allowed around the start.
_MARGIN = 4
# The quadrature nodes of a plan, by the number of effects that a level has.
_NODES_OF_A_PLAN = {1: 12, 2: 7, 3: 5}
# With more levels, the dense Hessians of one refit cost more than a whole search on its own does.
_MOST_LEVELS_IN_A_BATCH = 64


def check_keywords(specs: Iterable[TermSpec], parameters: Parameters, **keywords: Any) -> None:
    """Refuse the keywords that choose another solver, in a fit that integrates anything out."""
    count = sum(spec.mixed is not None for spec in specs)
    if count > 1:
        raise InputError("Only one term may have random effects. Stack the rows of those that do.")
    if count and parameters.latent:
        raise InputError(
            "mle.mixed does not go with latent leaves. Make its effects a latent leaf too, with "
            "their prior as another term."
        )
    what = "Random effects" if count else "Latent leaves"
    for keyword, given in keywords.items():
        if (count or parameters.latent) and given is not None and given is not False:
            raise InputError(f"{what} have a solver of their own. Leave out {keyword}=.")


def with_indexed_terms(likelihood: Likelihood) -> Likelihood:
    """The same likelihood, in which each term that has many levels works on all rows at once."""
    return likelihood.with_terms(
        latents.IndexedTerm(**term.as_fields()) if _has_levels(term) else term
        for term in likelihood.terms
    )


def _has_levels(term: Term) -> bool:
    """Whether its rows are in this process's memory, and reach many parameters by an index."""
    is_local = term.data.resident is not None and term.processes.size == 1 and term.counts.rows
    if term.density.parameters.latent:
        return False
    if not (is_local and term is term.plain and (predictors := term.density.program.predictors)):
        return False
    columns = term.data.head(0).columns
    return bool(predictors.lookups) or any(isinstance(each, SparseDesign) for each in columns)


def check_levels(likelihood: Likelihood) -> None:
    """Refuse levels that can have no maximum, which a search would take long to show."""
    term, *others = likelihood.terms
    # A penalty or another term may bound a level that its own rows do not.
    if not (others or term is term.plain or term.summand.is_formula):
        assert isinstance(term, latents.IndexedTerm)
        term.check_totals()


def without_latent(likelihood: Likelihood, model: Model, cov_type: CovType) -> Likelihood:
    """The likelihood with absorbed levels profiled out, and the rest integrated out."""
    if model.integrates:
        # The search for modes tries extreme effects, at which a solver might never end.
        turns = turns_allowed(likelihood, likelihood.parameters.start)
        likelihood = with_turns(likelihood, turns and min(_MARGIN * turns, 2**31 - 1))
    if likelihood.parameters.latent:
        return latents.integrate_leaves(likelihood)
    for observations in model.terms:
        if observations.spec.mixed:
            likelihood = latents.integrate(likelihood, observations, cov_type)
        elif observations.spec.absorbed:
            likelihood = latents.absorb(likelihood, observations)
    return likelihood


def for_information(likelihood: Likelihood, model: Model) -> Likelihood:
    """The likelihood as a plan takes it: without REML, and by quadrature if that suits."""
    likelihood = without_latent(likelihood, model, "observed")
    if not any(term.spec.mixed for term in model.terms):
        return likelihood
    term = latents.integrated_term_of(likelihood)
    nodes = term.mixed.nodes or (
        _NODES_OF_A_PLAN[term.cells.widths[0]] if term.suits_quadrature else 1
    )
    is_needed = not term.marginal.is_gaussian and term.fits(nodes)
    return likelihood.replacing(term, term.unrestricted().with_nodes(nodes if is_needed else 1))


def is_laplace(likelihood: Likelihood) -> bool:
    """Whether a likelihood may be only Laplace's approximation."""
    if likelihood.has_row_densities or likelihood.parameters.latent:
        return not likelihood.has_row_densities
    return latents.integrated_term_of(likelihood).marginal.integration == "laplace"


def reads_leaves(summand: Summand) -> bool:
    """Whether a summand depends on a latent leaf."""
    return bool(summand.density.parameters.latent and tracing.LatentReads.of(summand.density).width)


def fitted_levels(likelihood: Likelihood, point: Floats) -> FittedLevels | None:
    """The absorbed levels at a point, or None if their search fails there."""
    term = likelihood.term
    assert isinstance(term, latents.ProfiledTerm | latents.IntegratedTerm)
    return term.fitted_levels(point)


def maximum(likelihood: Likelihood, start: Floats, monitor: Monitor) -> "latents.End | None":
    """The end of the search that a term's latent parameters call for, or None if none does.

    Levels are searched in this way from the user's start alone, since they have no other start.
    """
    if likelihood.parameters.latent:
        return latents.latent_maximum(likelihood, start, monitor)
    if not likelihood.has_row_densities:
        return latents.marginal_maximum(likelihood, start, monitor)
    first = likelihood.terms[0]
    if start is not likelihood.parameters.start or first is first.plain:
        return None
    if first.n_levels:
        solution = latents.profiled_maximum(
            likelihood, lambda point, value: monitor.step(point[len(point) - len(start) :], value)
        )
        return solution and latents.End(likelihood, solution)
    return latents.Elimination.of(likelihood, start, monitor)


def has_many_levels(likelihood: Likelihood) -> bool:
    """Whether one refit after another, on sparse Hessians, is faster than a batch on dense ones."""
    term, *others = likelihood.terms
    if others or term is term.plain or not isinstance(term, latents.IndexedTerm):
        return False
    return len(term.indexed.layout) > _MOST_LEVELS_IN_A_BATCH


def refitted(likelihood: Likelihood, guess: WarmStart) -> Solution:
    """The maximum of a resample, from near that of the fit."""
    start = likelihood.parameters.start
    monitor = Monitor(start)
    if not likelihood.has_row_densities:
        return latents.marginal_solution(likelihood, start, guess, monitor)
    if likelihood.terms[0].n_levels and (solution := latents.profiled_maximum(likelihood)):
        return solution
    if end := latents.Elimination.of(likelihood, guess.point, monitor):
        return end.solution
    return diagnose(maximize(likelihood, start, guess, monitor), monitor)
