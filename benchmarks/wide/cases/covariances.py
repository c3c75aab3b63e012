"""A logistic formula with each other kind of errors. They are part of the fit, so that is timed."""

from functools import partial

from benchmarks.wide import frames
from benchmarks.wide.case import Case
from benchmarks.wide.regressors import LAGS, logistic, ours, scikit_learn
from benchmarks.workload import OURS, Size

# The peer has no small-sample rule, which all of these but the first apply.
KINDS = {
    "opg": {"cov_type": "opg"},
    "robust": {"cov_type": "robust"},
    "cluster": {"clusters": "firm"},
    "few_clusters": {"clusters": "year"},
    "two_way": {"clusters": ["firm", "day"]},
    "strata": {"clusters": "firm", "strata": "region"},
    "hac": {"lags": LAGS},
}
CASES = {
    f"cov.{kind}": Case(
        f"Logistic formula, {kind.replace('_', ' ')} errors",
        Size(400_000),
        partial(frames.simulate, frames.binary),
        {
            OURS: partial(ours, "logistic", **options),
            "scikit-learn": partial(
                scikit_learn, "LogisticRegression", partial(logistic, cov_type=kind)
            ),
        },
    )
    for kind, options in KINDS.items()
}
