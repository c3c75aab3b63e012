"""How far Laplace's method is from the integral over latent leaves."""

from functools import partial

import numpy as np

from mle_jax.latents.integrated.jumps import has_jump
from mle_jax.latents.integrated.leaves.laplace import LatentIntegral, LatentModes
from mle_jax.latents.integrated.leaves.reading_rows import ReadingRows
from mle_jax.results import Floats, Ints

# Third and fourth derivatives are differences over this share of a draw from the approximation.
_STEP = 0.1
# The error of the log-likelihood is differenced over this many standard errors, and over more
# if the derivatives are differences.
_STEP_OF_PARAMETERS = {False: 1e-3, True: 0.5}
# The searches for jumps and other modes start this many standard deviations out.
_REACH = 2.0
# Modes differ in an entry if they are this many of its standard deviations apart.
_APART = 0.5
# A mode does not count if its log-mass is this many nats lower for each entry that differs.
_NEGLIGIBLE = 5.0
# A jump below this share of a row's loss or slope may be rounding.
_ROUNDING = 1e-10


def _draw(modes: LatentModes) -> Floats:
    """A draw around 0 with the covariance of Laplace's method."""
    assert modes.factor is not None
    return modes.factor.coloured(np.random.default_rng(0).normal(size=len(modes.vector)))


def is_gaussian(integral: LatentIntegral, point: Floats) -> bool:
    """Whether the loss is quadratic in the latent leaves, so that Laplace's method is exact."""
    modes = integral.modes(point)
    move = _REACH * _draw(modes)
    there = integral.joint.expansion(point, modes.vector + move)
    rise = there.losses.sum() - modes.at.losses.sum()
    has_same_hessian = np.allclose(there.hessians, modes.at.hessians, rtol=1e-9, atol=0)
    return has_same_hessian and bool(np.isclose(rise, there.gradient @ move / 2, rtol=1e-6))


def log_correction(
    integral: LatentIntegral, point: Floats, modes: LatentModes, draws: int
) -> float:
    """What the next order of Laplace's expansion adds to the log-likelihood.

    That is a term in the fourth derivatives and two in the third (Shun and McCullagh 1995). Their
    sums over all entries are estimated from gradients at some draws, of which there are several.
    """
    if (factor := modes.factor) is None:
        return np.nan
    at, thirds, fourths = modes.at, [], []
    for normal in _STEP * np.random.default_rng(0).normal(size=(draws, len(modes.vector))):
        move = factor.coloured(normal)
        ahead, behind = (integral.joint.gradient(point, modes.vector + s * move) for s in (1, -1))
        thirds.append((ahead + behind - 2 * at.gradient) / _STEP**2)
        change = (ahead - behind) @ move
        fourths.append(3 * (change - 2 * normal @ normal) / _STEP**4)
    whitened = factor.whitened(np.transpose(thirds))
    spread = whitened.var(axis=1, ddof=1).sum()
    mean_square = np.sum(whitened.mean(axis=1) ** 2) - spread / draws
    return mean_square / 8 + spread / 24 - np.mean(fourths) / 24


def correction_slopes(integral: LatentIntegral, point: Floats, axes: Floats, draws: int) -> Floats:
    """The slopes of `log_correction` along whitened axes, which is how far it moves the maximum."""
    near = integral.modes(point)
    centre = log_correction(integral, point, near, draws)
    step = _STEP_OF_PARAMETERS[integral.is_by_differences]
    points = point + step * axes.T
    moved = [log_correction(integral, at, integral.modes(at, near), draws) for at in points]
    return (np.array(moved) - centre) / step


def rough_entries(integral: LatentIntegral, point: Floats) -> Ints:
    """The entries that are read by rows with a kink or a jump near the modes."""
    joint, modes = integral.joint, integral.modes(point)
    signs = np.random.default_rng(0).choice([-1, 1], len(modes.vector))

    def of_term(rows: ReadingRows, centre: Floats, move: Floats) -> Ints:
        first, second = rows.pairs
        products = move[:, first] * move[:, second] * np.where(first == second, 1, 2)[:, None]

        def along(place: Floats) -> Floats:
            there = rows.expansion(point, centre + place[:, None] * move, joint.units)
            losses, gradients, hessians = map(np.array, there)
            return np.array(
                [losses, (gradients * move).sum(axis=1), (hessians * products).sum(axis=1)]
            )

        # A kink is a jump of the slope. One row may sum many, so its size excuses only rounding.
        jumps = partial(has_jump, shape=centre[:, 0].shape, share=_ROUNDING)
        is_rough = jumps(lambda at: along(at)[:2]) | jumps(lambda at: along(at)[1:])
        return rows.places.transpose(0, 2, 1)[is_rough].ravel()

    each = zip(
        joint.rows, joint.read(modes.vector), joint.read(_REACH * modes.sds * signs), strict=True
    )
    found = [of_term(*one) for one in each if one[0].reads.has_switches]
    return np.setdiff1d(np.concatenate([[-1], *found]), -1)


def entries_with_other_modes(integral: LatentIntegral, point: Floats) -> Ints:
    """The entries in which other starts lead to another mode that counts."""
    joint, modes = integral.joint, integral.modes(point)
    move = _REACH * _draw(modes)
    starts = [-modes.vector, modes.vector + move, modes.vector - move]
    # Between two modes the Hessian is somewhere indefinite, which is cheaper to look for.
    probes = (joint.expansion(point, each) for each in (*starts, 0 * move, joint.start))
    if all(not np.isfinite(at.hessians).all() or integral.factored(at) for at in probes):
        return np.zeros(0, int)
    for start in (*starts, joint.start, joint.start + move):
        other = integral.search_from(point, start)
        apart = np.flatnonzero(abs(other.vector - modes.vector) > _APART * modes.sds)
        if len(apart) and other.loss < modes.loss + _NEGLIGIBLE * len(apart):
            return apart
    return np.zeros(0, int)
