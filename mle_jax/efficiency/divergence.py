"""The Kullback-Leibler divergence: between two models, and from a discrete sample to a fit."""

from typing import Any, NamedTuple

import numpy as np

from mle_jax.data import Data
from mle_jax.efficiency.simulated.known_model import SimulationModel
from mle_jax.efficiency.simulated.measure import MAX_DRAWS, PATIENCE, TOLERANCE, DrawBudget
from mle_jax.efficiency.simulated.moments import RunningMoments
from mle_jax.fitting import Fit, weighted_source
from mle_jax.inference import Sampler
from mle_jax.likelihood import LogDensity, check_indices, check_is_logarithm
from mle_jax.parameters import Parameters
from mle_jax.results import Estimate, Floats, InputError
from mle_jax.runtime import Progress

# A sum of probabilities may be this far from 1 by rounding alone.
_ROUNDING = 1e-6


class Divergence(NamedTuple):
    """A divergence in nats for one example. `float` gives its value.

    Attributes:
        value: The divergence.
        stderr: Its Monte Carlo error.
    """

    value: float
    stderr: float

    def __float__(self) -> float:
        return self.value


def kl_divergence(
    log_density: LogDensity,
    sample: Sampler,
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
    """Estimate `KL(p || q)`, the mean of `log p - log q` over draws from p.

    Both densities must be normalized.

    Args:
        log_density: The log-density of p: `(params, example) -> number`, as in `mle.fit`.
        sample: The sampler of p: `(key, params) -> example`, written with `jax.random`.
        params: The parameters of p, like `init` in `mle.fit`.
        other_params: The parameters of q, or a fit that holds them.
        other_log_density: The log-density of q. The default is that of p.
        covariates: A fixed design, as in `cramer_rao`. The result is the mean over its rows.
        tolerance: Draw until two Monte Carlo errors are within this share of the divergence.
        max_draws: Stop after about this many draws even so.
        seed: The seed of all random draws.
        devices: "cpu", "gpu", "tpu" or a list of devices. The default is JAX's.
        progress: Whether to show a bar. By default one appears during long work.

    Returns:
        The divergence and its Monte Carlo error. It is infinite if q rules out any draw.

    Examples:
        >>> def normal(mean, y):
        ...     return stats.norm.logpdf(y, mean)
        >>> def sample(key, mean):
        ...     return mean + jax.random.normal(key)
        >>> divergence = mle.efficiency.kl_divergence(normal, sample, 0.0, 1.0)
        >>> print(round(divergence.value, 2))  # (1 - 0)² / 2
        0.5
    """
    budget = DrawBudget(tolerance, max_draws, seed, progress)
    other_params = other_params.params if isinstance(other_params, Estimate) else other_params
    rng, ratio = np.random.default_rng(seed), RunningMoments()
    with np.errstate(all="ignore"), Progress(progress, "draws") as bar:
        p = SimulationModel.of(log_density, sample, Parameters(params), covariates, devices)
        q = p.rival(other_log_density or log_density, other_params)
        for model in (p, q):
            drawn = model.draw(np.random.default_rng(0), np.resize(model.design, 100))
            check_is_logarithm(drawn.term)
        while True:
            for positions in p.sweep(rng):
                data = p.simulator.draw(rng, positions)
                ratio.add(_log_ratios(p, q, data))
                bar.advance(len(positions))
            is_known = ratio.count >= PATIENCE and 2 * ratio.error <= tolerance * abs(ratio.mean)
            if is_known or ratio.count >= budget.max_draws or np.isinf(ratio.mean):
                return Divergence(float(ratio.mean), float(ratio.error))


def _log_ratios(p: SimulationModel, q: SimulationModel, data: Any) -> Floats:
    """`log p - log q` at each example that was drawn from p."""
    if not np.isfinite(log_p := _logs(p, data)).all():
        raise InputError(
            "The sampler draws examples whose log-density is not finite. Check that the two "
            "describe one model, and that the parameters are valid."
        )
    if np.isnan(log_q := _logs(q, data)).any():
        raise InputError(
            "The other log-density is NaN for some draws. Check that other_params is valid, and "
            "return -jnp.inf outside the support."
        )
    return log_p - log_q


def _logs(model: SimulationModel, data: Any) -> Floats:
    likelihood = model.on(model.rows(data))
    check_indices(likelihood, model.point)
    return likelihood.log_densities(model.point)


def empirical_kl_divergence(data: Any, fit: Fit, freq_weights: Any = None) -> float:
    """Compute `KL(sample || fit)` exactly, for a discrete model without covariates.

    This is the cross-entropy less the sample's own entropy, so the maximum-likelihood estimate
    minimizes it, and it is 0 only if the fit gives each outcome its observed share.

    Args:
        data: The sample, in the form of the fit's data.
        fit: The fitted model.
        freq_weights: How many identical examples each row stands for: an array or a column name.

    Returns:
        The divergence, in nats for one example.

    Examples:
        A Poisson fit to a sample of ones gives them a probability of 1 / e.

        >>> ones = np.ones(10, int)
        >>> fit = mle.fit(lambda rate, y: stats.poisson.logpmf(y, rate), ones, mle.positive(2.0))
        >>> print(round(mle.efficiency.empirical_kl_divergence(ones, fit), 4))
        1.0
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
    distinct = handle.likelihood.with_terms([handle.likelihood.term.on(held[np.sort(first)])])
    mass = np.exp(distinct.log_densities(handle.solution.point)).sum()
    looks_continuous = len(first) == len(held) and (outcomes % 1).any()
    if mass > 1 + _ROUNDING or (looks_continuous and mass < 1 - _ROUNDING):
        raise InputError(
            "The model is continuous or conditional, so its values at the distinct rows are not "
            "their probabilities. Compare fits by fit.cross_entropy(data) instead."
        )
    shares = np.bincount(outcome.ravel(), held.weights) / held.weights.sum()
    return max(0.0, float(cross_entropy + shares @ np.log(shares)))
