"""A logistic formula with each other kind of errors. They are part of the fit, so that is timed."""

from functools import partial

from benchmarks.wide import frames
from benchmarks.wide.case import Case
from benchmarks.wide.regressors import logistic, ours, scikit_learn
from benchmarks.workload import OURS, Size

CASES = {
    f"cov.{kind}": Case(
        f"Logistic formula, {kind} errors",
        Size(400_000),
        partial(frames.simulate, frames.binary),
        {
            OURS: partial(ours, "logistic", cov_type=kind, clusters=clusters),
            "scikit-learn": partial(
                scikit_learn, "LogisticRegression", partial(logistic, cov_type=kind)
            ),
        },
    )
    for kind, clusters in {"opg": None, "robust": None, "cluster": "firm"}.items()
}
