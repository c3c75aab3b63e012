"""How far Laplace's method is from the integral over latent leaves."""

import numpy as np

from mle_jax.latents.integrated.jumps import has_jump
from mle_jax.latents.integrated.leaves.laplace import LatentIntegral, LatentModes
from mle_jax.latents.integrated.leaves.reading_rows import ReadingRows
from mle_jax.results import Floats, Ints

# Third and fourth derivatives are differences over this share of a draw from the approximation.
_STEP = 0.1
# The error of the log-likelihood is differenced over this many standard errors.
_STEP_OF_PARAMETERS = 0.1
# The searches for jumps and other modes start this many standard deviations out.
_REACH = 2.0
# Modes differ in an entry if they are this many of its standard deviations apart.
_APART = 0.5
# A mode does not count if its log-mass is this many nats lower for each entry that differs.
_NEGLIGIBLE = 5.0


def _normals(modes: LatentModes, count: int) -> Floats:
    """Draws around 0 with the covariance of Laplace's method, in rows. They vary smoothly."""
    assert modes.factor is not None
    return modes.factor.coloured(
        np.random.default_rng(0).normal(size=(count, len(modes.vector))).T
    ).T


def is_gaussian(integral: LatentIntegral, point: Floats) -> bool:
    """Whether the loss is quadratic in the latent leaves, so that Laplace's method is exact."""
    modes = integral.modes(point)
    (move,) = _REACH * _normals(modes, 1)
    there = integral.joint.expansion(point, modes.vector + move)
    rise = there.losses.sum() - modes.at.losses.sum()
    has_same_hessian = np.allclose(there.hessian[:-1], modes.at.hessian[:-1], rtol=1e-9, atol=0)
    return has_same_hessian and bool(np.isclose(rise, there.gradient @ move / 2, rtol=1e-6))


def log_correction(
    integral: LatentIntegral, point: Floats, modes: LatentModes, draws: int
) -> float:
    """What the next order of Laplace's expansion adds to the log-likelihood.

    That is a term in the fourth derivatives and two in the third (Shun and McCullagh 1995). Their
    sums over all pairs of entries are estimated from some draws.
    """
    joint, factor, at = integral.joint, modes.factor, modes.at
    if factor is None:
        return np.nan
    inverse, total = factor.selected_inverse, 0.0
    # This is the mean over draws of the gradient's second difference.
    skew = 2 * (joint.laplace(point, modes.vector, inverse)[1] - at.gradient)
    for move in _STEP * _normals(modes, draws):
        ahead, behind = (joint.expansion(point, modes.vector + sign * move) for sign in (1, -1))
        third = (ahead.gradient + behind.gradient - 2 * at.gradient) / _STEP**2
        fourth = (ahead.hessian + behind.hessian - 2 * at.hessian) / _STEP**2
        total += np.sum(factor.whitened(third - skew) ** 2) / 24
        total -= joint.layout.trace_of_product(fourth, inverse) / 8
    return total / draws + np.sum(factor.whitened(skew) ** 2) / 8


def correction_slopes(integral: LatentIntegral, point: Floats, axes: Floats, draws: int) -> Floats:
    """The slopes of `log_correction` along whitened axes, which is how far it moves the maximum."""
    near = integral.modes(point)
    centre = log_correction(integral, point, near, draws)
    points = point + _STEP_OF_PARAMETERS * axes.T
    moved = [log_correction(integral, at, integral.modes(at, near), draws) for at in points]
    return (np.array(moved) - centre) / _STEP_OF_PARAMETERS


def rough_entries(integral: LatentIntegral, point: Floats) -> Ints:
    """The entries that are read by rows with a kink or a jump near the modes."""
    joint, modes = integral.joint, integral.modes(point)
    signs = np.random.default_rng(0).choice([-1, 1], len(modes.vector))

    def of_term(rows: ReadingRows, centre: Floats, move: Floats) -> Ints:
        first, second = rows.pairs
        products = move[:, first] * move[:, second] * np.where(first == second, 1, 2)[:, None]

        def along(place: Floats) -> Floats:
            there = rows.expansion(point, centre + place[:, None] * move, joint.units)
            slopes = (there.gradients * move).sum(axis=1)
            return np.array([there.losses, slopes, (there.hessians * products).sum(axis=1)])

        shape = centre[:, 0].shape
        is_rough = has_jump(lambda at: along(at)[:2], shape) | has_jump(
            lambda at: along(at)[1:], shape
        )
        return rows.places.transpose(0, 2, 1)[is_rough].ravel()

    each = zip(
        joint.rows, joint.read(modes.vector), joint.read(_REACH * modes.sds * signs), strict=True
    )
    found = [of_term(*one) for one in each if one[0].reads.has_switches]
    return np.setdiff1d(np.concatenate([[-1], *found]), -1)


def entries_with_other_modes(integral: LatentIntegral, point: Floats) -> Ints:
    """The entries in which other starts lead to another mode that counts."""
    joint, modes = integral.joint, integral.modes(point)
    (move,) = _REACH * _normals(modes, 1)
    starts = [-modes.vector, modes.vector + move, modes.vector - move]
    # Between two modes the Hessian is somewhere indefinite, which is cheaper to look for.
    probes = (joint.expansion(point, each).hessian for each in (*starts, 0 * move, joint.start))
    if all(not np.isfinite(h).all() or integral.factored(h)[1] for h in probes):
        return np.zeros(0, int)
    for start in (*starts, joint.start, joint.start + move):
        other = integral.search_from(point, start)
        apart = np.flatnonzero(abs(other.vector - modes.vector) > _APART * modes.sds)
        if len(apart) and other.loss < modes.loss + _NEGLIGIBLE * len(apart):
            return apart
    return np.zeros(0, int)
