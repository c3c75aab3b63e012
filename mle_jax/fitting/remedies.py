"""Which remedies the route of a fit leaves open."""

from mle_jax.diagnostics import Remedies
from mle_jax.inference import Handle, can_resample
from mle_jax.likelihood import FormulaDensity
from mle_jax.parameters import CovarianceParameters
from mle_jax.results import CovType
from mle_jax.solvers import Status


def remedies_for(handle: Handle, cov_type: CovType, is_one_of_many: bool) -> Remedies:
    model, solution = handle.model, handle.solution
    density, is_absorbed = model.terms[0].spec.log_density, bool(model.terms[0].spec.absorbed)
    has_covariances = isinstance(handle.likelihood.parameters, CovarianceParameters)
    # A model's way to finite estimates does not settle terms that are redundant.
    has_advice = isinstance(density, FormulaDensity) and not solution.has(Status.FLAT)
    return Remedies(
        constraints=not (is_absorbed or has_covariances),
        starts=not is_one_of_many,
        max_steps=not (is_absorbed or model.mixed or is_one_of_many),
        # A robust profile is scaled by the parameter's robust error.
        profile=solution.basis is not None and cov_type in ("observed", "opg"),
        # The check reads the rows, so it is made only for the status that needs it.
        bootstrap=bool(solution.has(Status.KINK)) and can_resample(handle),
        runaway=density.runaway_advice if has_advice else "",
        is_signed=any(term.spec.roles.signed_weights is not None for term in model.terms),
    )
