"""Degrees of freedom, and the bias of variances, in a model with random effects."""

import numpy as np

from mle_jax.latents.integrated.integrated_term import IntegratedTerm
from mle_jax.latents.integrated.variance_components import (
    NO_RELIABILITY,
    FactorVariance,
    VarianceComponents,
    reliabilities,
)
from mle_jax.lazy import scipy_linalg
from mle_jax.linalg import norm
from mle_jax.results import Bools, Floats, Noise, SmallSample
from mle_jax.solvers import Solution

# The means are taken to use up at most this share of the levels or rows that inform a variance, so
# that its interval stays finite.
_MOST_USED = 0.9


def few_groups(term: IntegratedTerm, solution: Solution, scales: list[Bools]) -> SmallSample:
    """The correction of intervals for few groups. `scales` are the term's `scale_coordinates`."""
    point, basis = solution.point, solution.basis[:, : solution.rank]
    marginal, is_scale, n = term.marginal, np.any(scales, axis=0), term.counts.examples
    is_noise, has_noise = marginal.noise_coordinates(point, norm(basis) * ~is_scale)
    # A variance on its edge has no error, but its profile is widened too.
    basis = np.hstack([basis, np.diag(point)[:, is_scale & ~basis.any(axis=1)]])
    # Everything below is in the whitened basis, where the covariance is the identity.
    of_variances = _projection(basis[is_scale | is_noise])
    sizes, axes = np.linalg.eigh(of_variances)
    means, modes = axes[:, sizes < 0.5], marginal.modes(point)
    responses = marginal.responses(point, basis @ means)

    # Absorbed levels are means too. They stay in the Hessian, as factors that have no variance.
    (joint, places), bias, deviations = marginal.joint(point), 0 * of_variances, []
    factors, beside_levels = (
        list(map(FactorVariance.none, joint.cells.widths)),
        reliabilities(joint),
    )
    residual_df, residual_used = n, means.shape[1] + term.n_levels
    for k, (blocks, place) in enumerate(zip(reliabilities(modes.precision), places, strict=False)):
        through_levels = (blocks - beside_levels[place]).sum(axis=-1)
        moves = responses[place]
        through_means = through_levels + np.tensordot(moves, moves, ((0, 2), (0, 2)))
        expected = blocks.sum(axis=-1) - through_means * bool(marginal.restriction)
        variance = FactorVariance.of(expected, modes.effects[k], scales[k].sum())
        factors[place] = variance._replace(through_levels=through_levels)
        # The interval of a variance counts the levels that inform it, and covers its bias too.
        if (each := np.trace(blocks)).mean() > NO_RELIABILITY:
            used, levels = np.trace(through_means), each.sum() ** 2 / (each @ each)
            kept, along = 1 - min(used / each.sum(), _MOST_USED), _projection(basis[scales[k]])
            bias += along * (1 / kept**2 - 1)
            deviations.append(along / np.sqrt(levels * kept))
            residual_df, residual_used = residual_df - each.sum(), residual_used - used
    if is_noise.any() and residual_df > 1:
        kept = 1 - min(residual_used / residual_df, _MOST_USED)
        along = of_variances - _projection(basis[is_scale])
        bias += along * (1 / kept - 1)
        deviations.append(along / np.sqrt(residual_df * kept))

    components = VarianceComponents(
        joint, responses, factors, n - term.n_levels if has_noise else None
    )
    if marginal.restriction:
        bias *= 0
    else:
        components, cov = components.toward_reml(term.n_levels)
        bias += means @ cov @ means.T - means @ means.T
    deviations += [means @ each @ means.T for each in components.deviations]
    sizes, axes = np.linalg.eigh(bias)
    natural = term.density.parameters.jacobian(point, basis)
    noise = Noise(axes.T, np.reshape(deviations, (-1, *bias.shape)))
    return SmallSample(natural @ axes, 1 + sizes.clip(0), (noise,), only_widens=True)


def _projection(rows: Floats) -> Floats:
    """The orthogonal projection onto the space that some rows span."""
    rows = rows[rows.any(axis=1)]
    axes = scipy_linalg.orth((rows / norm(rows)[:, None]).T) if len(rows) else rows.T
    return axes @ axes.T
