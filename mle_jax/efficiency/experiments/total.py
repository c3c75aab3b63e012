"""The information of an experiment of any size, as the sum of its parts."""

from dataclasses import dataclass, replace

import numpy as np

from mle_jax import latents
from mle_jax.efficiency.experiments.hessians import measure_by_hessians, suits_hessians
from mle_jax.efficiency.experiments.plan import Plan
from mle_jax.efficiency.experiments.terms import term_information
from mle_jax.efficiency.reasons import Measurement, check_size
from mle_jax.efficiency.score_sums import ScoreSums, square_root
from mle_jax.efficiency.simulated.measure import DrawBudget
from mle_jax.inference import Experiment
from mle_jax.parameters import Parameters
from mle_jax.results import Floats, InputError

# A penalty may curve downward by this share of its largest curvature, which is only rounding.
_CONCAVE = 1e-5


@dataclass(frozen=True, eq=False)
class Total:
    """The information that each unit adds, and that of a penalty, which does not grow with them.

    Attributes:
        penalty: A matrix R such that R'R is the penalty's curvature, or None without a penalty.
    """

    parameters: Parameters
    of_unit: Measurement
    penalty: Floats | None

    @staticmethod
    def of(plan: Plan, gradients: Floats, budget: DrawBudget) -> "Total":
        """Measure a plan, for bounds on quantities with these gradients."""
        experiment = plan.experiment
        check_size(plan.parameters)
        if not suits_hessians(experiment.model):
            measured = _of_terms(plan, gradients, budget)
        elif experiment.sample is None:
            raise InputError("Series, mle.whole, random effects and latent leaves need a sampler.")
        else:
            measured = measure_by_hessians(experiment, gradients, budget)
        return Total(plan.parameters, measured, penalty_root(experiment))

    def of_size(self, n: int) -> Measurement:
        """The mean information in `n` units, which share the penalty."""
        measured = self.of_unit
        if self.penalty is None or measured.inverse is None:
            return measured
        sums = ScoreSums.weighted([measured.inverse.sums], [1.0], self.penalty / n**0.5)
        return Measurement.of(measured.draws, sums.inverse(), self.parameters, measured.scorer)


def _of_terms(plan: Plan, gradients: Floats, budget: DrawBudget) -> Measurement:
    """The information in one unit of a likelihood that is a sum over rows."""
    experiment, parts = plan.experiment, []
    for source in experiment.sources:
        parts.append(part := term_information(plan, source, gradients, budget))
        if (measured := part.measured).inverse is None:
            where = f"In {source.term.label}: " * experiment.model.is_joint
            return replace(measured, reason=where + measured.reason)
    if experiment.unit == "example":
        return measured
    sums = ScoreSums.weighted(
        [part.measured.inverse.sums for part in parts if part.measured.inverse],
        [part.rows / len(experiment) for part in parts],
        np.array([part.of_count for part in parts]),
    )
    draws = sum(part.measured.draws for part in parts)
    return Measurement.of(draws, sums.inverse(), plan.parameters, None)


def penalty_root(experiment: Experiment) -> Floats | None:
    """A matrix R such that R'R is the curvature of the penalty, as if that were a measurement."""
    model, parameters = experiment.model, experiment.parameters
    if model.penalty is None or latents.reads_leaves(model.penalty):
        return None
    penalty = replace(model, terms=()).likelihood(experiment.placement)
    (_,), (gradient,), (hessian,) = penalty.value_grad_hessian(
        experiment.point[None], np.eye(parameters.size)[None]
    )
    # The curvature is taken on the natural scale, so that it does not depend on the constraints.
    hessian = hessian - parameters.bending(experiment.point, gradient)
    sizes = np.linalg.eigvalsh(hessian)
    if not sizes[0] >= -_CONCAVE * (abs(sizes).max() + abs(gradient).max()):
        raise InputError(
            "A penalty counts as one more measurement, so it must curve upward here. "
            "Write that measurement as a term, or leave the penalty out."
        )
    return square_root(hessian)
