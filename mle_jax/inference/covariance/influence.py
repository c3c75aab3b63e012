"""What each example does to the estimates."""

import numpy as np

from mle_jax.inference.covariance.scores import scores_of
from mle_jax.inference.handle import Handle
from mle_jax.likelihood import Observations
from mle_jax.linalg import norm
from mle_jax.results import Floats, Ints
from mle_jax.runtime import host_algebra


def scores_and_influences(handle: Handle, term: Observations) -> tuple[Ints, Floats, Floats]:
    """Return the examples' positions, their scores in the entries, and their influences on those.

    An entry that is not regular has NaN in both.
    """
    likelihood, solution = handle.at_maximum("A score").named(term.name), handle.solution
    parameters, point, eye = likelihood.parameters, solution.point, np.eye(len(solution.point))
    with host_algebra(len(point)):
        examples = scores_of(term, likelihood, point, eye)
        jacobian = parameters.jacobian(point, eye)
        sizes = norm(jacobian.T).clip(1e-300)
        scores = examples.values @ (np.linalg.pinv(jacobian / sizes) / sizes[:, None])
        influences = examples.weighted @ (solution.basis @ (jacobian @ solution.basis).T)
    scores[:, solution.status > 0] = influences[:, solution.status > 0] = np.nan
    return examples.positions, scores, influences
