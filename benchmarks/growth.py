"""How the time and memory of each public call grow, at ten times the rows, levels or parameters.

The exit status is 1 if a call failed or ran out of time.
"""

import argparse
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy import stats

import mle_jax as mle
from benchmarks import processes
from benchmarks.records import Cell
from benchmarks.reporting import duration, outcome, setting, table
from benchmarks.timing import Job
from benchmarks.wide import forks
from benchmarks.workload import OURS, Call, Data, Size, Workload


class Shape(NamedTuple):
    """The rows, the levels of one factor, and the numeric columns, which each have a parameter."""

    rows: int
    levels: int
    parameters: int


BASE, QUICK, FACTOR = Shape(8_000, 100, 5), Shape(300, 3, 2), 10
# Less memory than this is within what the allocator keeps from one call to the next.
_LEAST_BYTES = 2**24
_LIMIT = 60


def simulate(shape: Shape, rng: np.random.Generator, _: Size) -> Data:
    x, level = rng.normal(size=(shape.parameters, shape.rows)), np.arange(shape.rows) % shape.levels
    effects = 0.3 * rng.normal(size=shape.levels)[level]
    y = rng.poisson(np.exp(1.5 + effects + 0.3 * x.sum(axis=0) / shape.parameters**0.5))
    return {f"x{k}": column for k, column in enumerate(x)} | {"g": level, "y": y}


def _density(params: Any, row: Any) -> Any:
    predictor = params["level"][row["g"]] + row["x"] @ params["coef"]
    return stats.poisson.logpmf(row["y"], jnp.exp(predictor))


def _of_one_level(params: Any, row: Any) -> Any:
    return stats.poisson.logpmf(row["y"], jnp.exp(params["level"] + row["x"] @ params["coef"]))


class Counts:
    """A Poisson regression on a factor and some numbers, in each form that a call takes."""

    def __init__(self, data: Data) -> None:
        self.frame = pd.DataFrame(data)
        names = [name for name in data if name.startswith("x")]
        self.numbers = "y ~ " + " + ".join(names)
        self.formula = f"{self.numbers} + C(g)"
        self.arrays = {"x": self.frame[names].to_numpy(), "g": data["g"], "y": data["y"]}
        self.init = {"level": np.zeros(data["g"].max() + 1), "coef": np.zeros(len(names))}

    def poisson(self, formula: str, **options: Any) -> Callable[[], Any]:
        return partial(mle.models.poisson, formula, self.frame, **options)

    @cached_property
    def fit(self) -> Any:
        return self.poisson(self.formula)()

    def saved_and_loaded(self) -> Callable[[], Any]:
        fit = self.fit

        def call() -> Any:
            with tempfile.TemporaryDirectory() as folder:
                fit.save(path := Path(folder) / "fit.json")
                return mle.load(path)

        return call


# Each entry prepares what it needs, untimed, and returns the call to time.
CALLS: dict[str, Callable[[Counts], Callable[[], Any]]] = {
    "formula": lambda c: c.poisson(c.formula),
    "robust": lambda c: c.poisson(c.formula, cov_type="robust"),
    "firth": lambda c: c.poisson(c.formula, penalty="firth"),
    "absorb": lambda c: c.poisson(c.numbers, absorb="g", clusters="g"),
    "random": lambda c: c.poisson(f"{c.numbers} + (1 | g)"),
    "smooth": lambda c: c.poisson(c.formula.replace("x0", "s(x0)")),
    "fit": lambda c: partial(mle.fit, _density, c.arrays, c.init),
    "fit_many": lambda c: partial(
        mle.fit_many, _of_one_level, c.arrays, c.init | {"level": 0.0}, by=c.arrays["g"] // 10
    ),
    "summary": lambda c: partial(repr, c.fit),
    "table": lambda c: partial(lambda fit: str(mle.table([fit])), c.fit),
    "confint": lambda c: c.fit.confint,
    "profile": lambda c: partial(c.fit.confint, "x0", method="profile"),
    "bootstrap": lambda c: partial(c.fit.bootstrap, 10),
    "derive": lambda c: partial(c.fit.derive, lambda params: jnp.exp(params["coef"])),
    "wald_test": lambda c: partial(c.fit.wald_test, "C(g)"),
    "anova": lambda c: c.fit.anova,
    "lr_test": lambda c: partial(mle.lr_test, c.poisson("y ~ C(g)")(), c.fit),
    "compare": lambda c: partial(mle.compare, c.poisson("y ~ C(g)")(), c.fit),
    "ratios": lambda c: c.fit.ratios,
    "predict": lambda c: partial(c.fit.predict, c.frame, level=0.95),
    "marginal_effects": lambda c: c.fit.marginal_effects,
    "means": lambda c: partial(c.fit.means, "g"),
    "residuals": lambda c: c.fit.residuals,
    "scores": lambda c: c.fit.scores,
    "cross_entropy": lambda c: partial(c.fit.cross_entropy, c.frame),
    "simulate": lambda c: c.fit.simulate,
    "save": Counts.saved_and_loaded,
    "cramer_rao": lambda c: c.poisson(c.numbers, cov_type="robust")().cramer_rao,
    "study": lambda c: partial(c.poisson(c.numbers, cov_type="robust")().study, replicates=10),
}


def workload(shape: Shape, name: str) -> Workload:
    def ours(data: Data, size: Size) -> Call:
        # Some of these models leave terms out on purpose.
        warnings.filterwarnings("ignore", ".*misspecified", mle.FitWarning)
        # A resample of short levels is sure to lack a few of them.
        warnings.filterwarnings("ignore", ".*bootstrap replicates failed", mle.FitWarning)
        call = CALLS[name](Counts(data))
        # There is no peer, and so no answer to check.
        return lambda: (call(), None)[1]

    return Workload(
        name, Size(shape.rows), Size(shape.rows), partial(simulate, shape), {OURS: ours}
    )


def measured(name: str, shape: Shape, seed: int) -> Cell:
    job = Job(name, OURS, Size(shape.rows), repeats=3, patience=0.5, seed=seed)
    return forks.run_cell(job, _LIMIT, partial(workload, shape))


def ratios(base: Cell, larger: Cell) -> str:
    """The ratios of warm time and of peak memory, in bold if either is above the growth itself."""
    if not (base.warm and larger.warm):
        return f"**{duration(larger.first)} at first**" if larger.first else outcome(larger)
    time = larger.warm / base.warm
    memory = max(larger.peak_bytes or 0, _LEAST_BYTES) / max(base.peak_bytes or 0, _LEAST_BYTES)
    entry = f"{duration(larger.warm)}: {float(f'{time:.2g}'):g}×, {float(f'{memory:.2g}'):g}×"
    return f"**{entry}**" if max(time, memory) > FACTOR else entry


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.growth", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=CALLS, default=CALLS, metavar="CALL", help="of %(choices)s")
    add("--seed", type=int, default=0, help="of the data (%(default)s)")
    add("--quick", action="store_true", help="tiny sizes, to see that everything runs")
    options = parser.parse_args(arguments)
    base = QUICK if options.quick else BASE
    shapes = [base._replace(**{key: FACTOR * size}) for key, size in base._asdict().items()]
    lines, has_failed = [], False
    for name in options.only:
        first, *others = cells = [measured(name, each, options.seed) for each in (base, *shapes)]
        lines.append([name, duration(first.warm), *(ratios(first, each) for each in others)])
        has_failed |= not all(cell.warm for cell in cells)
        print(*lines[-1], sep=" | ", file=sys.stderr)
    legend = (
        f"The base has {base.rows:,} rows, {base.levels} levels and {base.parameters} numeric "
        "columns. Each other cell has its warm time, and the ratios of time and of peak memory."
    )
    titles = ["Call", "Base", *(f"{FACTOR}× the {key}" for key in Shape._fields)]
    print(setting(processes.describe_machine("cpu")), legend, table(titles, lines), sep="\n\n")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
