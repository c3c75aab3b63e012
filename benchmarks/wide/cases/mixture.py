"""Three normals in four dimensions, compared by their weights and means.

The peer is spared the standard errors.
"""

from typing import Any

import jax
import numpy as np
from jax.scipy.stats import multivariate_normal

import mle_jax as mle
from benchmarks.wide.case import Case, measured_in
from benchmarks.workload import OURS, Answer, Call, Data, Size

SHARES, CENTRES = [0.5, 0.3, 0.2], 3 * np.eye(3, 4)
WEIGHTS, MEANS, COVS = np.full(3, 1 / 3), 0.7 * CENTRES, np.array([np.eye(4)] * 3)  # The start.


def simulate(rng: np.random.Generator, size: Size) -> Data:
    which = rng.choice(3, size.rows, p=SHARES)
    roots = COVS + rng.normal(0, 0.15, COVS.shape)
    return {
        "y": CENTRES[which] + np.einsum("nij,nj->ni", roots[which], rng.normal(size=(size.rows, 4)))
    }


def log_density(params: Any, y: Any) -> Any:
    parts = jax.vmap(multivariate_normal.logpdf, (None, 0, 0))(y, params["means"], params["covs"])
    return mle.dist.mixture(params["weights"], parts)


def ours(data: Data, size: Size) -> Call:
    init = {"weights": mle.simplex(WEIGHTS), "means": MEANS, "covs": mle.positive_definite(COVS)}

    def call() -> Answer:
        params = mle.fit(log_density, data["y"], init).params
        return measured_in(size.rows**-0.5, np.c_[params["weights"], params["means"]])

    return call


def scikit_learn(data: Data, size: Size) -> Call:
    from sklearn.mixture import GaussianMixture

    start = {"weights_init": WEIGHTS, "means_init": MEANS, "precisions_init": COVS}

    def call() -> Answer:
        model = GaussianMixture(3, tol=1e-5 / size.rows, max_iter=1000, **start).fit(data["y"])
        return measured_in(size.rows**-0.5, np.c_[model.weights_, model.means_])

    return call


CASES = {
    "dist.mixture": Case(
        "Mixture of three 4-D normals",
        Size(50_000),
        simulate,
        {OURS: ours, "scikit-learn": scikit_learn},
    )
}
