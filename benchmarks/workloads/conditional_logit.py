"""One choice from each set of 2 to 8 rows. The size counts sets."""

import numpy as np

import mle_jax as mle
from benchmarks.peers import gradient_tolerance
from benchmarks.regression import coefficients, design
from benchmarks.workload import OURS, Answer, Call, Data, Size, Workload

COLUMNS = 5


def simulate(rng: np.random.Generator, size: Size) -> Data:
    lengths = rng.integers(2, 9, size.rows)
    sets = np.repeat(np.arange(size.rows), lengths)
    x = design(rng, len(sets), 1 + COLUMNS)
    utility = x @ coefficients(rng, 1 + COLUMNS, intercept=0, spread=1) + rng.gumbel(size=len(x))
    best = np.maximum.reduceat(utility, lengths.cumsum() - lengths)
    return {"y": (utility == best[sets]).astype(float), "x": x[:, 1:].copy(), "set": sets}


def ours(data: Data, size: Size) -> Call:
    """It starts at 0. Reading the formula is timed."""
    import formulaic  # noqa: F401  The model would import it while being timed.
    import pandas as pd

    names = [f"x{column}" for column in range(COLUMNS)]
    frame = pd.DataFrame(data["x"], columns=names).assign(y=data["y"], set=data["set"])

    def call() -> Answer:
        fit = mle.models.conditional_logit("y ~ " + " + ".join(names), frame, by="set")
        return Answer(fit.values, fit.errors, fit.passes)

    return call


def statsmodels(data: Data, size: Size) -> Call:
    """By L-BFGS, which goes over the sets less often than its BFGS, CG or Newton methods."""
    from statsmodels.base.model import LikelihoodModel
    from statsmodels.discrete.conditional_models import ConditionalLogit

    # It takes the mean over rows, not sets.
    tolerance = gradient_tolerance(size.rows) * size.rows / len(data["y"])

    def call() -> Answer:
        model = ConditionalLogit(data["y"], data["x"], groups=data["set"], hasconst=False)
        # The model's own `fit` calls this one, but does not pass a tolerance on.
        result = LikelihoodModel.fit(
            model, np.zeros(COLUMNS), method="lbfgs", pgtol=tolerance, disp=False
        )
        return Answer(result.params, result.bse)

    return call


WORKLOAD = Workload(
    f"Conditional logit, {{rows:,}} sets of 2 to 8 rows × {COLUMNS}",
    full=Size(100_000),
    quick=Size(2_000),
    simulate=simulate,
    contenders={OURS: ours, "statsmodels": statsmodels},
)
