"""`Study`: the tables that a simulation study leaves."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from mle_jax.efficiency.studies.study_plots import plot_study
from mle_jax.efficiency.studies.tally import ErrorTally
from mle_jax.report import html_block, html_paragraph
from mle_jax.results import Floats, InputError, listing, trees

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The errors of the MLE and of other estimators, as `study` measured them.

    Attributes:
        target: What the errors are measured from, as a tree like `params`.
        replicates: How many data sets of each size were drawn.
        reason: Why the bound does not apply, or "".
        problems: How many of the MLE's fits, over all sizes, had each kind of problem.
        unit: What n counts: an "example", an independent "group", or a whole "experiment".
    """

    target: Any
    replicates: int
    reason: str
    problems: Mapping[str, int]
    _errors: "pd.DataFrame"
    _losses: "pd.DataFrame"
    unit: str = "example"

    @staticmethod
    def _of(tallies: list[ErrorTally]) -> "Study":
        """Tabulate the tallies of all sizes, by estimator, then parameter, then size."""
        import pandas as pd

        reference, estimators = tallies[0].reference, range(len(tallies[0].estimators))
        parameters = reference.parameters
        free = np.flatnonzero(parameters.floor < parameters.ceiling).tolist()
        cells = product(estimators, free, tallies)
        problems = sum((tally.problems for tally in tallies), Counter[str]())
        return Study(
            trees.unravel(parameters.template, reference.values),
            tallies[0].replicates,
            reference.reason,
            dict(sorted(problems.items())),
            pd.DataFrame(tally.errors(k, at) for k, at, tally in cells if tally.is_given[k, at]),
            pd.DataFrame(tally.losses(k) for k in estimators for tally in tallies),
            reference.unit,
        )

    @property
    def applies(self) -> bool:
        """Whether no violation of the bound's conditions was found. It is not a proof."""
        return not self.reason

    def to_frame(self) -> "pd.DataFrame":
        """Tabulate the errors, in a row for each estimator, parameter that is not fixed, and n.

        Returns:
            A table whose other columns are bias, variance, mse, its Monte Carlo error mse_se,
            bound, efficiency (bound / mse), coverage (over the MLE's fits that have an interval)
            and failed (a count). With `truth=` there is no bound, and the column sandwich is the
            MLE's variance at large n. With `null=`, power is the share of the MLE's fits that
            reject it.

        Examples:
            >>> def normal(mean, y):
            ...     return stats.norm.logpdf(y, mean)
            >>> def sample(key, mean):
            ...     return mean + jax.random.normal(key)
            >>> study = mle.efficiency.study(normal, sample, 0.0, [10, 100], tolerance=0.05)
            >>> print(study.to_frame()[["estimator", "n", "bound", "failed"]].round(2))  # 1 / n
              estimator    n  bound  failed
            0       mle   10   0.10       0
            1       mle  100   0.01       0
        """
        return self._errors.copy()

    def generalization(self) -> "pd.DataFrame":
        """Tabulate how much worse than the target each estimator predicts new data, at each n.

        Returns:
            A table in which kl is the expected KL divergence from the truth to the fitted model,
            less that of the target, and kl_se is its Monte Carlo error. The column asymptote is
            what the MLE's kl tends to: p / 2n inside the family. All three are NaN for an irregular
            model. kl is NaN too for an estimator that leaves out a parameter, and unless n counts
            examples.

        Examples:
            >>> def normal(mean, y):
            ...     return stats.norm.logpdf(y, mean)
            >>> def sample(key, mean):
            ...     return mean + jax.random.normal(key)
            >>> study = mle.efficiency.study(normal, sample, 0.0, [10, 100], tolerance=0.05)
            >>> print(study.generalization()["asymptote"].tolist())  # 1 / 2n
            [0.05, 0.005]
        """
        return self._losses.copy()

    def examples_needed(self, rmse: float | Mapping[str, float]) -> "pd.DataFrame":
        """How many examples each estimator needs for its root mean squared error to stay this low.

        Args:
            rmse: One error for all parameters, or a mapping from some flat names to theirs.

        Returns:
            The columns estimator, parameter, n and extrapolated. n is read off straight lines
            between the sizes on log axes. Beyond them it follows the nearest line, and is infinite
            if that does not fall.

        Examples:
            >>> def normal(mean, y):
            ...     return stats.norm.logpdf(y, mean)
            >>> def sample(key, mean):
            ...     return mean + jax.random.normal(key)
            >>> study = mle.efficiency.study(normal, sample, 0.0, [10, 100], tolerance=0.05)
            >>> print(study.examples_needed(0.16)["n"][0].round(-1))  # about 1 / 0.16²
            40.0
        """
        import pandas as pd

        names = list(dict.fromkeys(self._errors["parameter"]))
        wanted = rmse if isinstance(rmse, Mapping) else dict.fromkeys(names, rmse)
        if not wanted or not all(
            name in names and isinstance(error, Real) and error > 0
            for name, error in wanted.items()
        ):
            raise InputError(
                f"rmse must be a number above 0, or map some of {listing(names)} to such numbers; "
                f"got {rmse!r:.60}."
            )
        if self._errors["n"].nunique() < 2:
            raise InputError("examples_needed needs a study of at least two sizes.")
        rows = []
        for key, part in self._errors.groupby(["estimator", "parameter"], sort=False):
            if key[1] in wanted:
                sizes = part["n"].to_numpy()
                n = _crossing(sizes, part["mse"].to_numpy(), wanted[key[1]] ** 2)
                rows.append((*key, n, not sizes[0] <= n <= sizes[-1]))
        return pd.DataFrame(rows, columns=["estimator", "parameter", "n", "extrapolated"])

    def plot(self, parameters: str | Iterable[str] | None = None, axes: Any = None) -> "Figure":
        """Plot the MSE and the efficiency against n, with bands of two Monte Carlo errors.

        Args:
            parameters: Flat names, for one row of panels each. The default is the first six.
            axes: Where to draw: two axes for each parameter. The default is a new figure.

        Returns:
            The figure.

        Examples:
            >>> def normal(mean, y):
            ...     return stats.norm.logpdf(y, mean)
            >>> def sample(key, mean):
            ...     return mean + jax.random.normal(key)
            >>> study = mle.efficiency.study(normal, sample, 0.0, [10, 100], tolerance=0.05)
            >>> print([ax.get_ylabel() for ax in study.plot().axes])
            ['mean squared error', 'efficiency: bound / MSE']
        """
        return plot_study(self._errors, parameters, axes)

    def trouble(self) -> str:
        """Say what makes the errors look better than they are.

        Returns:
            A sentence on failed replicates and one on unidentified parameters, or "" without any.

        Examples:
            >>> def normal(mean, y):
            ...     return stats.norm.logpdf(y, mean)
            >>> def sample(key, mean):
            ...     return mean + jax.random.normal(key)
            >>> study = mle.efficiency.study(normal, sample, 0.0, [10, 100], tolerance=0.05)
            >>> study.trouble()
            ''
        """
        failed = self._errors.groupby(["estimator", "n"], sort=False)["failed"].max()
        frequencies = [
            f"{count:,} of {name} at n = {n:,}" for (name, n), count in failed.items() if count
        ]
        sentences = []
        if frequencies:
            sentences.append(
                f"Of {self.replicates:,} replicates some failed, and the errors describe only the "
                f"rest: {listing(frequencies)}."
            )
        if flat := self.problems.get("unidentified"):
            sentences.append(
                f"In {flat:,} fits a parameter was unidentified, so its error depends on the start."
            )
        return " ".join(sentences)

    def _notes(self) -> list[str]:
        kinds = listing(f"{count:,} {kind}" for kind, count in self.problems.items())
        notes = [
            f"{self.replicates:,} replicates of each size."
            + f" n counts {self.unit}s." * (self.unit != "example"),
            self.reason and f"The bound does not apply. {self.reason}",
            kinds and f"Problems among the MLE's fits: {kinds}.",
            self.trouble(),
        ]
        return list(filter(None, notes))

    def __repr__(self) -> str:
        table = self._errors.to_string(index=False, max_rows=60, float_format="{:.3g}".format)
        return "\n".join([*self._notes(), table])

    def _repr_html_(self) -> str:
        table = self._errors.to_html(index=False, max_rows=60, float_format="{:.3g}".format)
        return html_block([*map(html_paragraph, self._notes()), table])


def _crossing(sizes: Floats, mse: Floats, wanted: float) -> float:
    """The n from which the MSE stays below `wanted`, along straight lines on log axes."""
    above = np.flatnonzero(~(mse <= wanted))
    left = min(above[-1], len(sizes) - 2) if len(above) else 0
    with np.errstate(all="ignore"):
        gradient = np.log(mse[left + 1] / mse[left]) / np.log(sizes[left + 1] / sizes[left])
        if not -np.inf < gradient < 0:
            return float(np.append(sizes, np.inf)[above[-1] + 1 if len(above) else 0])
        return float(np.ceil(sizes[left] * (wanted / mse[left]) ** (1 / gradient)).clip(1))
