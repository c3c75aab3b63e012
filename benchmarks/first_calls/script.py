"""A whole script: `python -m benchmarks.first_calls.script CONTENDER MODEL ROWS SEED`.

It is timed from outside, with the interpreter's start and all imports. The last line of the output
has the estimates and their errors.
"""

import json
import sys

import numpy as np
import pandas as pd

# Each model's name in statsmodels, and its formula.
MODELS = {"logistic": ("logit", "ill ~ arm + age"), "poisson": ("poisson", "visits ~ arm + age")}


def main(contender: str, model: str, rows: str, seed: str) -> None:
    rng, (in_statsmodels, formula) = np.random.default_rng(int(seed)), MODELS[model]
    age = rng.normal(size=int(rows))
    frame = pd.DataFrame({"age": age, "arm": rng.choice([*"abc"], len(age))})
    frame = frame.assign(ill=1 * (rng.logistic(age) > 0), visits=rng.poisson(np.exp(age / 2)))
    if contender == "mle_jax":
        import mle_jax as mle

        print(fit := getattr(mle.models, model)(formula, frame))
        values, errors = fit.values, fit.errors
    else:
        import statsmodels.formula.api as smf

        print((result := getattr(smf, in_statsmodels)(formula, frame).fit(disp=0)).summary())
        values, errors = result.params, result.bse
    print(json.dumps([values.tolist(), errors.tolist()]))


if __name__ == "__main__":
    main(*sys.argv[1:])
