"""What a study's estimates are held against: a target, and the errors that theory expects."""

from dataclasses import dataclass, replace

import numpy as np

from mle_jax.data import Stack
from mle_jax.efficiency.exact.measure import measure_exactly
from mle_jax.efficiency.reasons import entry_gradients
from mle_jax.efficiency.simulated.known_model import SimulationModel
from mle_jax.efficiency.simulated.measure import PATIENCE, DrawBudget, measure
from mle_jax.efficiency.simulated.scorer import Scorer
from mle_jax.fitting import fit
from mle_jax.likelihood import BatchTerm, LogDensity, Scores
from mle_jax.quadrature.exact import ExactModel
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
        variance: The bound or the sandwich variance of each entry, for one example.
        dimension: The limit of 2n times the MLE's generalization error. Inside the family it is
            the rank of the information.
        scorer: What gives the scores at the target, or None if they may not have mean 0.
        reason: Why the bound does not apply, or "".
    """

    model: SimulationModel
    point: Floats
    variance: Floats
    dimension: float
    scorer: Scorer | None
    reason: str

    @staticmethod
    def inside(model: SimulationModel, budget: DrawBudget, exact: ExactModel | None) -> "Reference":
        """The reference for data from the model. With `exact`, draws only check the sampler."""
        gradients = entry_gradients(model.parameters)
        budget = replace(budget, tolerance=0.5, max_draws=1, progress=False) if exact else budget
        measured = drawn = measure(model, gradients, budget)
        if drawn.is_contradicted:
            warn(f"The study's errors may mean nothing. {drawn.reason}")
        elif exact:
            measured = measure_exactly(exact)
        variance = np.diag(measured.least_covariance(gradients)[0])
        rank = np.nan if measured.inverse is None else measured.inverse.factor.shape[1]
        return Reference(model, model.point, variance, rank, drawn.scorer, measured.reason)

    @staticmethod
    def outside(
        model: SimulationModel, log_density: LogDensity, largest: int, seed: int
    ) -> "Reference":
        """The reference for data from outside the family: its KL-closest member, by a large fit."""
        rng = np.random.default_rng(seed)
        wanted = max(PATIENCE, _TARGET_DRAWS_AN_EXAMPLE * largest)
        sweeps = max(1, min(wanted, _TARGET_BYTES // model.example_bytes) // len(model.design))
        data = model.simulator.draw(rng, np.tile(model.design, sweeps))
        model.rows(data)
        start, devices = model.parameters.init_at(model.point), list(model.placement.devices)
        best = fit(log_density, data, start, cov_type="robust", devices=devices, progress=False)
        if not best.converged:
            raise InputError(
                f"No member of the family is closest to this truth. {best.problems[0].message}"
            )
        handle = best._handle_for("A study")
        point, variance = handle.solution.point, best.n * best.errors**2
        if best.problems:
            return Reference(model, point, variance, np.nan, None, _OUTSIDE)

        def squares(blocks: Scores) -> float:
            return sum(np.sum(scores**2) for _, scores in blocks)

        # In the basis that whitens the Hessian H, this is the trace of H⁻¹ Var(score).
        at = handle.solution.mode.gradient, point, handle.solution.basis
        dimension = sum(handle.likelihood.term.scores(*at, squares))
        scorer = Scorer.of(model.draw(rng, next(model.sweep(rng))), point)
        return Reference(model, point, variance, dimension, scorer, _OUTSIDE)

    @property
    def is_outside(self) -> bool:
        """Whether the data come from outside the family, so that `variance` is a sandwich."""
        return self.reason == _OUTSIDE

    @property
    def values(self) -> Floats:
        """The target's entries, on the natural scale."""
        return self.model.parameters.values(self.point)

    def excess_losses(self, estimates: Floats, rng: np.random.Generator) -> Floats:
        """How much worse than the target each estimate predicts new examples, in nats for each.

        `estimates` has axes of estimators, replicates and entries. The loss's linear term has
        mean 0 and nearly all of the noise, so it is taken out.
        """
        model, count = self.model, estimates.shape[1]
        if self.scorer is None:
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
