"""The Kullback-Leibler divergence: between two models, and from a discrete sample to a fit."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mle_jax.data import Data
from mle_jax.efficiency.simulated.known_model import SimulationModel
from mle_jax.efficiency.simulated.measure import MAX_DRAWS, PATIENCE, TOLERANCE, Effort
from mle_jax.efficiency.simulated.moments import Moments
from mle_jax.fitting import Fit, check_count, weighted_source
from mle_jax.likelihood import LogDensity, check_indices, check_is_logarithm
from mle_jax.parameters import Parameters
from mle_jax.results import Estimate, InputError
from mle_jax.solvers import Progress


class Divergence(NamedTuple):
    """A divergence in nats for one example, with its Monte Carlo error."""

    value: float
    stderr: float

    def __float__(self) -> float:
        return self.value


def kl_divergence(
    log_density: LogDensity,
    sample: Callable[..., Any],
    params: Any,
    other_params: Any,
    other_log_density: LogDensity | None = None,
    *,
    covariates: Any = None,
    tolerance: float = TOLERANCE,
    max_draws: int = MAX_DRAWS,
    seed: int = 0,
    devices: Any = None,
    progress: bool | None = None,
) -> Divergence:
    """`KL(p || q)`, the mean of `log p - log q` over draws from p. Both must be normalized.

    It is infinite if q rules out any draw. Arguments not listed here are as in `cramer_rao`.

    Args:
        log_density: That of p.
        sample: Draws from p.
        params: Those of p.
        other_params: Those of q, or a fit.
        other_log_density: That of q, if it is of another family.
    """
    check_count("seed", seed, 0)
    effort = Effort(tolerance, max_draws, progress)
    other_params = other_params.params if isinstance(other_params, Estimate) else other_params
    rng, ratio = np.random.default_rng(seed), Moments()
    with np.errstate(all="ignore"), Progress(progress, "draws") as bar:
        p = SimulationModel.of(log_density, sample, Parameters(params), covariates, devices)
        q = p.rival(other_log_density or log_density, other_params)
        for model in (p, q):
            check_is_logarithm(
                model.draw(np.random.default_rng(0), np.resize(model.design, 100)).term
            )
        while True:
            for positions in p.sweep(rng):
                data = p.simulator.draw(rng, positions)
                ratio.add(_own_logs(p, data) - _other_logs(q, data))
                bar.advance(len(positions))
            is_known = ratio.count >= PATIENCE and 2 * ratio.error <= tolerance * abs(ratio.mean)
            if is_known or ratio.count >= effort.max_draws or np.isinf(ratio.mean):
                return Divergence(float(ratio.mean), float(ratio.error))


def _logs(model: SimulationModel, data: Any) -> np.ndarray:
    likelihood = model.on(model.rows(data))
    check_indices(likelihood, model.point)
    return likelihood.log_densities(model.point)


def _own_logs(model: SimulationModel, data: Any) -> np.ndarray:
    if not np.isfinite(found := _logs(model, data)).all():
        raise InputError(
            "The sampler draws examples whose log-density is not finite. Check that the two "
            "describe one model, and that the parameters are valid."
        )
    return found


def _other_logs(model: SimulationModel, data: Any) -> np.ndarray:
    if np.isnan(found := _logs(model, data)).any():
        raise InputError(
            "The other log-density is NaN for some draws. Check that other_params is valid, and "
            "return -jnp.inf outside the support."
        )
    return found


def empirical_kl_divergence(data: Any, fit: Fit, freq_weights: Any = None) -> float:
    """`KL(sample || fit)` in nats, for a discrete model without covariates. It is exact.

    This is the cross-entropy less the sample's own entropy, so the maximum-likelihood estimate
    minimizes it, and it is 0 only if the fit gives each outcome its observed share.

    Args:
        data: Like the data of the fit.
        fit: The fitted model.
        freq_weights: As in `fit`.
    """
    if not isinstance(fit, Fit):
        raise InputError("Call empirical_kl_divergence(data, fit), with the result of mle.fit.")
    handle = fit._handle_for("empirical_kl_divergence")
    term, *others = handle.model.terms
    if others or term.spec.has_groups or term.spec.expected_count:
        raise InputError(
            "empirical_kl_divergence is for one data set of independent rows, with no expected "
            "count. Compare fits by fit.cross_entropy(data) instead."
        )
    cross_entropy = fit.cross_entropy(data, freq_weights)
    source = weighted_source(term, data, freq_weights)
    if source.is_stream:
        raise InputError("empirical_kl_divergence needs its data in memory. Pass counts instead.")
    rows = Data.read(source, term.schema, np.random.default_rng(0))
    held = next(rows.batches(rows.counts.rows))
    outcomes = np.column_stack([column.reshape(len(held), -1) for column in held.columns])
    _, first, outcome = np.unique(outcomes, axis=0, return_index=True, return_inverse=True)
    mass = np.exp(
        handle.likelihood.with_terms(
            [handle.likelihood.term.on(held[np.sort(first)])]
        ).log_densities(handle.solution.point)
    ).sum()
    if mass > 1 + 1e-6 or (len(first) == len(held) and (outcomes % 1).any() and mass < 1 - 1e-6):
        raise InputError(
            "The model is continuous or conditional, so its values at the distinct rows are not "
            "their probabilities. Compare fits by fit.cross_entropy(data) instead."
        )
    shares = np.bincount(outcome.ravel(), held.weights) / held.weights.sum()
    return max(0.0, float(cross_entropy + shares @ np.log(shares)))
