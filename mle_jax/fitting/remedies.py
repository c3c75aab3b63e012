"""Which remedies a problem's message may suggest, given what this fit can do."""

import numpy as np

from mle_jax import inference
from mle_jax.diagnostics import Remedies
from mle_jax.inference import Handle
from mle_jax.likelihood import Model
from mle_jax.results import CovType
from mle_jax.runtime import ProcessGroup
from mle_jax.solvers import Status

# So many rows show whether a column holds counts.
_ROWS_TO_SEE = 256


def remedies_for(handle: Handle, cov_type: CovType, is_one_of_many: bool) -> Remedies:
    """Return the remedies that apply to the problems of a search."""
    model, solution = handle.model, handle.solution
    formula, terms = model.terms[0].spec.formula, handle.likelihood.data_terms
    has_covariances = terms[0].summand.is_formula and not terms[0].has_row_densities
    # A model's way to finite estimates does not settle terms that are redundant.
    advice = formula.runaway_advice if formula and not solution.has(Status.FLAT) else ""
    return Remedies(
        constraints=not (terms[0].n_levels or has_covariances),
        starts=not is_one_of_many,
        max_steps=all(term.is_sum_over_rows for term in terms) and not is_one_of_many,
        # A robust profile is scaled by the parameter's robust error.
        profile=solution.basis is not None and cov_type in ("observed", "opg"),
        # The check reads the rows, so it is made only for the status that needs it.
        bootstrap=bool(solution.has(Status.KINK)) and inference.can_resample(handle),
        runaway=advice,
        is_signed=any(term.spec.roles.signed_weights is not None for term in model.terms),
    )


def remedies_for_errors(model: Model, processes: ProcessGroup, has_basis: bool = True) -> Remedies:
    """Return the remedies for observed errors that the sandwich contradicts."""
    has_counts = bool(processes.sum(np.array(_may_be_poisson(model))))
    return Remedies(profile=has_basis, negative_binomial=has_counts)


def _may_be_poisson(model: Model) -> bool:
    """Whether a formula says so, or else a column holds counts that no other column bounds."""
    term = model.terms[0]
    if term.spec.formula:
        return term.spec.formula.may_be_overdispersed
    rows = term.data.few(np.random.default_rng(0), _ROWS_TO_SEE).on_host()
    columns = (c for c in rows.columns if c.ndim == 1 and len(c) and c.dtype != bool)
    with np.errstate(invalid="ignore"):
        counts = [c for c in columns if c.min() >= 0 and c.max() > 1 and not (c % 1).any()]
    return bool(counts) and not any((a <= b).all() for a in counts for b in counts if a is not b)
