"""What a study's estimates are held against: a target, and the errors that theory expects."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mle_jax.data import Stack
from mle_jax.efficiency.experiments.plan import Plan
from mle_jax.efficiency.experiments.terms import simulation_model
from mle_jax.efficiency.experiments.total import Total
from mle_jax.efficiency.reasons import entry_gradients
from mle_jax.efficiency.simulated.known_model import SimulationModel
from mle_jax.efficiency.simulated.measure import PATIENCE, DrawBudget
from mle_jax.efficiency.simulated.scorer import Scorer
from mle_jax.fitting import ErrorOptions, refitted
from mle_jax.likelihood import BatchTerm, Scores
from mle_jax.parameters import Parameters
from mle_jax.results import Floats, InputError, warn

# The draws that a target outside the family is fitted to take at most this much memory.
_TARGET_BYTES = 2**27
# They are this many times the largest data set, so the target's own error adds 1 / 400 to an MSE.
_TARGET_DRAWS_AN_EXAMPLE = 400
# Each replicate's estimates are scored on this many new examples.
NEW_EXAMPLES = 128

_OUTSIDE = "The data come from outside the model's family."


@dataclass(frozen=True, eq=False)
class Reference:
    """The target of a study on one design.

    Attributes:
        point: The target, in free coordinates.
        variance: A function from a size to the bound or the sandwich variance of each entry.
        dimension: The limit of 2n times the MLE's generalization error. Inside the family it is
            the rank of the information.
        reason: Why the bound does not apply, or "".
        model: What draws new examples to score estimates on, if the model is of single examples.
        scorer: What gives their scores at the target, or None if those may not have mean 0.
    """

    parameters: Parameters
    unit: str
    point: Floats
    variance: Callable[[int], Floats]
    dimension: float
    reason: str
    model: SimulationModel | None
    scorer: Scorer | None

    @staticmethod
    def inside(plan: Plan, budget: DrawBudget) -> "Reference":
        """The reference for data from the model. With a support, draws only check the sampler."""
        parameters, experiment = plan.parameters, plan.experiment
        gradients, is_exact = entry_gradients(parameters), plan.support is not None
        quick = replace(budget, tolerance=0.5, max_draws=1, progress=False)
        total = drawn = Total.of(
            replace(plan, support=None), gradients, quick if is_exact else budget
        )
        if drawn.of_unit.is_contradicted:
            warn(f"The study's errors may mean nothing. {drawn.of_unit.reason}")
        elif is_exact:
            total = Total.of(plan, gradients, budget)
        measured = total.of_size(len(experiment))

        def variance(n: int) -> Floats:
            return np.diag(total.of_size(n).least_covariance(gradients)[0]) / n

        rank = np.nan if measured.inverse is None else measured.inverse.factor.shape[1]
        scorer = drawn.of_unit.scorer
        model = simulation_model(experiment, experiment.sources[0]) if scorer else None
        about = parameters, experiment.unit, experiment.point
        return Reference(*about, variance, rank, measured.reason, model, scorer)

    @staticmethod
    def outside(plan: Plan, largest: int, seed: int) -> "Reference":
        """The reference for data from outside the family: its KL-closest member, by a large fit."""
        if (experiment := plan.experiment).unit != "example":
            raise InputError("truth= is for one data set of independent examples.")
        model = simulation_model(experiment, experiment.sources[0])
        rng = np.random.default_rng(seed)
        wanted = max(PATIENCE, _TARGET_DRAWS_AN_EXAMPLE * largest)
        sweeps = max(1, min(wanted, _TARGET_BYTES // model.example_bytes) // len(model.design))
        (large,) = experiment.draw(rng, 1, sweeps * len(model.design)).models()
        errors = ErrorOptions("robust", False, seed)
        best = refitted(replace(large, penalty=None, firth=None), experiment.placement, errors)
        if isinstance(best, InputError):
            raise best
        if not best.converged:
            raise InputError(
                f"No member of the family is closest to this truth. {best.problems[0].message}"
            )
        handle = best._handle_for("A study")
        point, variance = handle.solution.point, best.n * best.errors**2
        target = Reference(
            plan.parameters, "example", point, lambda n: variance / n, np.nan, _OUTSIDE, model, None
        )
        if best.problems:
            return target

        def squares(blocks: Scores) -> float:
            return sum(np.sum(scores**2) for _, scores in blocks)

        # In the basis that whitens the Hessian H, this is the trace of H⁻¹ Var(score).
        at = handle.solution.mode.gradient, point, handle.solution.basis
        dimension = sum(handle.likelihood.term.scores(*at, squares))
        scorer = Scorer.of(model.draw(rng, next(model.sweep(rng))), point)
        return replace(target, dimension=dimension, scorer=scorer)

    @property
    def is_outside(self) -> bool:
        """Whether the data come from outside the family, so that `variance` is a sandwich."""
        return self.reason == _OUTSIDE

    @property
    def values(self) -> Floats:
        """The target's entries, on the natural scale."""
        return self.parameters.values(self.point)

    def excess_losses(self, estimates: Floats, rng: np.random.Generator) -> Floats:
        """How much worse than the target each estimate predicts new examples, in nats for each.

        `estimates` has axes of estimators, replicates and entries. The loss's linear term has
        mean 0 and nearly all of the noise, so it is taken out.
        """
        model, count = self.model, estimates.shape[1]
        if model is None or self.scorer is None:
            return np.full(estimates.shape[:2], np.nan)
        drawn = model.draw(rng, rng.choice(model.design, count * NEW_EXAMPLES))
        best = -drawn.log_densities(self.point).reshape(count, -1).sum(axis=1)
        gradients = self.scorer(drawn).reshape(count, NEW_EXAMPLES, -1).sum(axis=1)
        stack = Stack(drawn.term.data.held, np.full(count, NEW_EXAMPLES))
        device = model.placement.devices[0]
        batch = BatchTerm.of(
            drawn.term.summand, stack, np.ones(count), NEW_EXAMPLES, model.placement, device
        )
        points = model.parameters.free(estimates)
        linear = np.nan_to_num((points - self.point) * gradients, posinf=0, neginf=0).sum(axis=-1)
        losses = np.array([batch.value(each) for each in points]) - best + linear
        # An estimate outside the constraints is no distribution, and predicts nothing.
        losses = np.where(np.isnan(losses), np.inf, losses / NEW_EXAMPLES)
        is_free = model.parameters.floor < model.parameters.ceiling
        is_known = np.isfinite(estimates[..., is_free].sum(axis=-1) + best + gradients.sum(axis=1))
        return np.where(is_known, losses, np.nan)
