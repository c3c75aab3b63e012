"""Drawing scores until the information is known well enough, or is shown to bound nothing."""

import math
from dataclasses import dataclass
from functools import partial
from numbers import Real

import numpy as np

from mle_jax.efficiency.reasons import JUMPS, Measurement, check_size, naming
from mle_jax.efficiency.score_sums import InverseInformation, ScoreSums
from mle_jax.efficiency.simulated.known_model import SimulationModel
from mle_jax.efficiency.simulated.regularity import Pilot
from mle_jax.efficiency.simulated.scorer import Scorer
from mle_jax.fitting import check_count
from mle_jax.results import Floats, InputError, Ints, warn
from mle_jax.runtime import Progress, in_parallel

TOLERANCE = 0.005
MAX_DRAWS = 2**24
# A rare outcome may not have turned up yet, so its absence counts only after this many draws.
PATIENCE = 2**20
_SWEEPS_AT_ONCE = 8
# Rounding may put this share of the draws on an edge, where the density is 0 or infinite.
_ROUNDED = 2e-5
# At a moving edge, a larger relative error after PATIENCE draws suggests an infinite information.
_UNSETTLED = 0.02
# A larger relative error of the information, once the draws have run out, raises a warning.
_ROUGH = 0.05

_IMPOSSIBLE = (
    "The sampler draws examples whose log-density or score is not finite, so it does not match the "
    "density, or its draws are rounded onto an edge of the support."
)
_STEEP = (
    "The support moves with {names}, and the variance of the score does not settle: the density "
    "falls too steeply at its edge for the information to be finite."
)
_CONTRADICTS = (
    "The sampler does not match the density as {names} change{s}: the score lacks the mean of zero "
    "or the variance that it must have. Check that both use the parameters alike, that the density "
    "is normalized and is 0 outside its support, and that probabilities are in mle.simplex. "
    "For counts above 1e5, draw with mle.dist.poisson.sample."
)
_OFF_CENTRE = (
    "The score does not have mean zero over {draws:,} draws. Either the sampler does not match the "
    "density, or an outcome that matters is too rare to have been drawn: raise max_draws."
)


@dataclass(frozen=True)
class DrawBudget:
    """The keywords of `cramer_rao` that govern its draws, checked."""

    tolerance: float | None
    max_draws: int
    seed: int
    progress: bool | None

    def __post_init__(self) -> None:
        check_count("seed", self.seed, 0)
        if not (
            self.tolerance is None or (isinstance(self.tolerance, Real) and 0 < self.tolerance < 1)
        ):
            raise InputError(
                f"tolerance must lie between 0 and 1, such as 0.01; got {self.tolerance!r}."
            )
        check_count("max_draws", self.max_draws, 1)


def measure(model: SimulationModel, gradients: Floats, budget: DrawBudget) -> Measurement:
    """Measure the information, for bounds on quantities with these gradients."""
    check_size(parameters := model.parameters)
    rng, tolerance = np.random.default_rng(budget.seed), budget.tolerance or TOLERANCE
    positions = np.resize(next(model.sweep(rng)), model.batch)
    drawn = model.draw(rng, positions)
    is_possible = np.isfinite(drawn.log_densities(model.point))
    if not _is_rounding(int(np.sum(~is_possible)), len(positions)):
        return Measurement(len(positions), _IMPOSSIBLE, is_contradicted=True)
    pilot = Pilot(model, positions[is_possible], model.on(drawn.term.data.held[is_possible]))
    if (jumps := pilot.jumps()).any():
        return Measurement(len(positions), naming(JUMPS, parameters, jumps))
    contradicts, has_edge = pilot.compare(rng)
    if not contradicts.any():
        contradicts = pilot.wrong_variances(rng) & ~has_edge
    if contradicts.any():
        reason = naming(_CONTRADICTS, parameters, contradicts)
        return Measurement(len(positions), reason, is_contradicted=True)

    inverse, error, draws = _settle(model, pilot.scorer, gradients, budget, rng)
    if not _is_rounding(draws - inverse.sums.count, draws):
        return Measurement(draws, _IMPOSSIBLE, is_contradicted=True)
    coordinate_errors = inverse.sums.relative_errors(np.eye(parameters.size))
    unsettled = max(_UNSETTLED * max(1.0, PATIENCE / draws) ** 0.5, tolerance)
    if (is_steep := has_edge & (coordinate_errors > unsettled)).any():
        return Measurement(draws, naming(_STEEP, parameters, is_steep))
    if not inverse.is_centred:
        return Measurement(draws, _OFF_CENTRE.format(draws=draws), is_contradicted=True)
    warn_if_rough(error, tolerance, draws)
    return Measurement.of(draws, inverse, parameters, pilot.scorer)


def warn_if_rough(error: float, tolerance: float, draws: int) -> None:
    """Warn if the draws have run out far short of the tolerance."""
    if error > max(_ROUGH, tolerance):
        warn(
            f"After {draws:,} draws the information still has a Monte Carlo error of {error:.0%}, "
            "because a few rare draws carry most of it. Raise max_draws."
        )


def _is_rounding(lost: int, draws: int) -> bool:
    """Whether so few draws have no finite log-density or score that rounding may explain them."""
    return lost <= 5 + _ROUNDED * draws


def _settle(
    model: SimulationModel,
    scorer: Scorer,
    gradients: Floats,
    budget: DrawBudget,
    rng: np.random.Generator,
) -> tuple[InverseInformation, float, int]:
    """Draw until done. Return the inverse information, its largest relative error and the draws.

    Until a rare outcome turns up, the scores look precise but their mean is off 0. So drawing goes
    on while it is.
    """
    sums = none = ScoreSums.none(model.parameters.size, scorer.resolution)
    draws = 0

    def of_batch(rng: np.random.Generator, positions: Ints) -> ScoreSums:
        with np.errstate(all="ignore"):
            scores = scorer(drawn := model.draw(rng, positions))
            is_finite = np.isfinite(drawn.log_densities(model.point) + scores.sum(axis=1))
            return none.plus(scores if is_finite.all() else scores[is_finite])

    with Progress(budget.progress, "draws") as bar:
        while True:
            wanted = min(1.2 * draws + 1, budget.max_draws)
            while draws < wanted:
                sweeps = min(_SWEEPS_AT_ONCE, math.ceil((wanted - draws) / model.batch))
                batches = [positions for _ in range(sweeps) for positions in model.sweep(rng)]
                pairs = zip(rng.spawn(len(batches)), batches, strict=True)
                for part in in_parallel([partial(of_batch, *pair) for pair in pairs]):
                    sums = sums.joined(part)
                draws += (count := sum(map(len, batches)))
                bar.advance(count)
            inverse = sums.inverse()
            coordinate_errors = sums.relative_errors(np.eye(model.parameters.size))
            error = float(np.append(coordinate_errors, inverse.relative_errors(gradients)).max())
            is_known = 2 * error <= (budget.tolerance or TOLERANCE) and inverse.is_centred
            is_known &= draws >= PATIENCE or not inverse.is_singular
            if is_known or draws >= budget.max_draws or not _is_rounding(draws - sums.count, draws):
                return inverse, error, draws
