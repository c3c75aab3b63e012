"""The exact Cramér-Rao bound of a Student-t regression, by quadrature."""

from dataclasses import replace
from typing import Any

import numpy as np
from jax.scipy import stats
from scipy import integrate, special

import mle_jax as mle
from benchmarks.workload import OURS, Answer, Call, Data, Size, Workload
from mle_jax.results import Floats

TRUTH, DF, STEP = np.array([3.0, 0.5]), 4.0, 1e-5
CONSTANT = -special.betaln(DF / 2, 0.5) - np.log(DF) / 2


def simulate(rng: np.random.Generator, size: Size) -> Data:
    return {"x": rng.uniform(1, 10, size.rows)}


def answer(cov: Floats) -> Answer:
    """Variances must agree to about 1e-6 of themselves."""
    return Answer(np.log(np.diag(cov)), np.full(2, 2e-5))


def ours(data: Data, size: Size) -> Call:
    def log_density(params: Any, row: Any) -> Any:
        return stats.t.logpdf(row["y"], DF, params[0] * row["x"], params[1] * row["x"] ** 0.5)

    design = {"covariates": data, "support": (-np.inf, np.inf), "outcome": "y"}
    return lambda: answer(mle.efficiency.cramer_rao(log_density, None, TRUTH, **design).cov)


def scipy_quad(data: Data, size: Size) -> Call:
    """It is told where each row's peak lies, and takes its scores from differences."""
    slopes, spreads = (TRUTH + STEP * np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])).T

    def integrand(gap: float, x: float) -> Floats:
        scales = spreads * x**0.5
        z = (gap + (TRUTH[0] - slopes) * x) / scales
        logs = CONSTANT - np.log(scales) - (DF + 1) / 2 * np.log1p(z * z / DF)
        scores = (logs[1:3] - logs[3:]) / (2 * STEP)
        return np.exp(logs[0]) * scores * scores[:, None]

    def call() -> Answer:
        rows = (
            integrate.quad_vec(integrand, -np.inf, np.inf, epsrel=1e-7, args=(x,))
            for x in data["x"]
        )
        return answer(np.linalg.inv(sum(information for information, _ in rows)))

    return call


DESIGN = Workload(
    "Exact bound, a design of {rows:,} rows",
    full=Size(1_000),
    quick=Size(50),
    simulate=simulate,
    contenders={OURS: ours, "scipy": scipy_quad},
    can_be_sorted=False,
)
ONE = replace(DESIGN, title="Exact bound of two parameters", full=Size(1), quick=Size(1))
