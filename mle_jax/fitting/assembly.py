"""From a solution to the `Fit` that reports it."""

from dataclasses import replace
from typing import Any

import numpy as np

from mle_jax import inference, latents
from mle_jax.diagnostics import problems_of
from mle_jax.fitting.options import ErrorOptions
from mle_jax.fitting.remedies import remedies_for
from mle_jax.fitting.result import Fit
from mle_jax.inference import Handle
from mle_jax.latents import End
from mle_jax.likelihood import Grouped, Likelihood, Model, Observations
from mle_jax.results import CovType, Floats, Problem, SmallSample, TermTotal
from mle_jax.solvers import Solution


def assemble(model: Model, end: End, options: ErrorOptions, is_one_of_many: bool = False) -> Fit:
    """Compute the covariance, carry it to the natural scale, and word the problems."""
    (cov_type, small_sample, seed), solution, elimination = options, end.solution, end.elimination
    likelihood, parameters = end.likelihood.with_mode(solution.mode), end.likelihood.parameters
    handle = Handle(
        likelihood.reread(), solution, model, None, (), seed, is_serial=cov_type == "hac"
    )
    problems = problems_of(likelihood, solution, remedies_for(handle, cov_type, is_one_of_many))
    factor, variances = None, None
    covariance = inference.FitCovariance(np.zeros((0, 0)))
    if solution.basis is not None:
        at = inference.unpenalized(likelihood, solution) if _reduces_bias(likelihood) else solution
        covariance = inference.fit_covariance(model, likelihood, at, cov_type, small_sample)
        problems += covariance.problems
        factor = inference.natural_factor(parameters, solution, covariance.factor, problems)
    elif elimination and cov_type != "opg":
        covariance = inference.fit_covariance(
            model, elimination.profiled, elimination.shared, cov_type, small_sample
        )
        problems += covariance.problems
        factor, variances = _beside_levels(elimination, covariance.factor, cov_type, problems)
        if shared := covariance.small_sample:
            covariance = covariance._replace(small_sample=_among_levels(elimination, shared))
    single_cluster = tuple(n for p in problems if p.kind == "few_clusters" for n in p.parameters)
    elimination = None if variances is None else elimination
    handle = replace(handle, factor=factor, single_cluster=single_cluster, elimination=elimination)
    fit = Fit(
        template=parameters.template,
        names=parameters.names,
        values=parameters.values(solution.point),
        cov=None if factor is None or variances is not None else factor @ factor.T,
        variances=variances,
        floor=parameters.floor,
        ceiling=parameters.ceiling,
        n_free=parameters.size,
        converged=bool(solution.converged),
        problems=problems,
        history=np.zeros(0),
        cov_type=cov_type,
        n_clusters=covariance.n_clusters,
        df_resid=covariance.df,
        small_sample=covariance.small_sample,
        notes=_notes(model) + covariance.notes,
        passes=likelihood.passes,
        has_sampling_weights=handle.is_weighted,
        constraints=parameters.joint_constraints,
        **_totals(model, likelihood, solution),
        _handle=handle,
    )
    return end.completed(fit, small_sample)


def _reduces_bias(likelihood: Likelihood) -> bool:
    """Whether the penalty is Firth's, which the errors and the count of parameters leave out."""
    return any(term.summand.only_reduces_bias for term in likelihood.terms)


def _beside_levels(
    elimination: "latents.Elimination",
    shared: Floats,
    cov_type: CovType,
    problems: tuple[Problem, ...],
) -> tuple[Floats, Floats]:
    """Return a factor of the entries' covariance, and their variances, beside eliminated levels.

    `shared` is the factor for the coordinates that are not levels. The levels get rows of NaN in
    the result, and have variances only under observed errors.
    """
    parameters, solution = elimination.likelihood.parameters, elimination.solution
    natural = inference.natural_factor(
        elimination.profiled.parameters, elimination.shared, shared, problems
    )[:-1]
    factor = np.full((len(parameters.names), natural.shape[1]), np.nan)
    factor[parameters.floor == parameters.ceiling] = 0.0
    factor[elimination.entries] = natural
    errors = np.linalg.norm(factor, axis=1)
    if cov_type == "observed":
        levels = ~np.isin(parameters.entry_of, elimination.entries)
        lengths = (np.sqrt(elimination.variances()) * levels)[:, None]
        entries = parameters.entry_of[levels]
        errors[entries] = parameters.jacobian(solution.point, lengths)[entries, 0]
    errors[solution.status > 0] = np.nan
    return factor, errors**2


def _among_levels(elimination: "latents.Elimination", shared: SmallSample) -> SmallSample:
    """Extend the small-sample rule to all entries, with rows of 0 for the levels."""

    def placed(rows: Floats) -> Floats:
        every = np.zeros((len(elimination.likelihood.parameters.names), *rows.shape[1:]))
        every[elimination.entries] = rows[:-1]
        return every

    noises = tuple(
        noise
        if noise.corrections is None
        else noise._replace(corrections=placed(noise.corrections))
        for noise in shared.noises
    )
    return replace(shared, basis=placed(shared.basis), noises=noises)


def _notes(model: Model) -> tuple[str, ...]:
    wrappers = (term.spec.wrapper for term in model.terms if term.data.counts.dropped)
    if any(isinstance(each, Grouped) and not each.is_formula for each in wrappers):
        return ("Every row of a group that misses a value counts as incomplete.",)
    return ()


def _totals(model: Model, likelihood: Likelihood, solution: Solution) -> dict[str, Any]:
    """Return the fields of a `Fit` that are sums: its log-likelihood, counts and penalty."""
    point, unit = solution.point, float(likelihood.unit)
    sizes = [_size(term, likelihood) for term in model.terms]
    n, dropped = map(sum, zip(*sizes, strict=True))
    totals: dict[str, Any] = {"loglik": float(-solution.value / unit), "n": n, "n_dropped": dropped}
    if model.is_joint:
        totals["terms"] = tuple(
            TermTotal(str(term.name), n, -likelihood.named(term.name).at(point) / unit, dropped)
            for term, (n, dropped) in zip(model.terms, sizes, strict=True)
        )
    if any(term.spec.is_extended for term in model.terms):
        totals["expected_count"] = inference.expected_count(likelihood, point)
    if likelihood.of_kind("penalty").terms:
        totals["penalty"] = penalty = likelihood.of_kind("penalty").at(point) / unit
        totals["loglik"] += penalty
        if not _reduces_bias(likelihood):
            totals["n_effective"] = inference.effective_parameters(likelihood, solution)
    return totals


def _size(term: Observations, likelihood: Likelihood) -> tuple[int, int]:
    """Return a term's numbers of examples and of dropped rows."""
    part = likelihood.named(term.name)
    counts = part.counts if likelihood.processes.size > 1 else term.data.counts
    if term.spec.whole:
        return term.spec.whole.n, 0
    return round((counts if term.spec.is_series else part.counts).examples), counts.dropped
