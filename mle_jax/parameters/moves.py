"""Moving an estimate in a straight line in free coordinates, from its record alone."""

import numpy as np

from mle_jax.parameters.constraints import Ordered, PositiveDefinite, Simplex
from mle_jax.results import Estimate, Floats, shifted

_JOINT = {constraint.kind: constraint for constraint in (Simplex(), Ordered(), PositiveDefinite())}
# An entry within this many standard errors of a limit moves on its own scale, because a step on the
# log scale would be absurdly long.
_NEAR_LIMIT = 0.9


def moved(estimate: Estimate, changes: Floats) -> Floats:
    """The entries after steps that are `changes` to first order. Leading axes carry through."""
    centres, floor, ceiling = estimate._centres, estimate.floor, estimate.ceiling
    is_near = np.minimum(centres - floor, ceiling - centres) < _NEAR_LIMIT * estimate.errors
    clipped = (centres + changes).clip(floor, ceiling)
    values = np.where(is_near, clipped, shifted(centres, changes, floor, ceiling))
    for name, kind in estimate.constraints:
        constraint, entries = _JOINT[kind], estimate.locate(name)
        value = centres[entries]
        # On an edge there are no free coordinates, and only the entries' own limits apply.
        if constraint.fault(value) is None and np.isfinite(estimate.errors[entries]).all():
            step = constraint.tangent(value, changes[..., entries])
            values[..., entries] = constraint.constrain(constraint.unconstrain(value) + step)
    return values
