"""What each example does to the estimates."""

import numpy as np

from mle_jax.inference.covariance.scores import scores_of
from mle_jax.inference.handle import Handle
from mle_jax.likelihood import Observations
from mle_jax.linalg import norm
from mle_jax.results import Floats, Ints
from mle_jax.runtime import host_algebra


def scores_and_influences(handle: Handle, term: Observations) -> tuple[Ints, Floats]:
    """Return the examples' positions, and their scores in the entries beside their influences.

    An entry that is not regular has NaN in both.
    """
    likelihood, solution = handle.at_maximum("A score").named(term.name), handle.solution
    parameters, point, eye = likelihood.parameters, solution.point, np.eye(len(solution.point))
    with host_algebra(len(point)):
        examples = scores_of(term, likelihood, point, eye)
        jacobian = parameters.jacobian(point, eye)
        sizes = norm(jacobian.T).clip(1e-300)
        to_scores = np.linalg.pinv(jacobian / sizes) / sizes[:, None]
        to_influences = solution.basis @ (jacobian @ solution.basis).T
        both = examples.values @ np.hstack([to_scores, to_influences])
        if (examples.weights != 1).any():
            both[:, len(jacobian) :] *= examples.weights[:, None]
    both[:, np.tile(solution.status > 0, 2)] = np.nan
    return examples.positions, both
