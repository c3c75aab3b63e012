"""Optimal designs: where to spend the runs of an experiment, at given parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import compress
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from mle_jax.data import InputTable
from mle_jax.efficiency.designs.candidates import Candidates
from mle_jax.efficiency.designs.criteria import Criterion, best_weights, rounded
from mle_jax.efficiency.experiments.plan import Plan
from mle_jax.efficiency.information import check_has_one, quantities_of
from mle_jax.efficiency.simulated.measure import MAX_DRAWS, DrawBudget
from mle_jax.fitting import check_choice, check_count
from mle_jax.inference import Sampler
from mle_jax.report import get_axes, literal
from mle_jax.results import Floats, InputError, Ints, trees, warn
from mle_jax.runtime import host_algebra, with_progress

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# The search never reaches a weight of 0, so one below this is set to 0.
_NO_WEIGHT = 1e-6
# A design that needs more than this many times the runs does not determine the quantities at all.
_HOPELESS = 1e8
# An information is singular if it has a smaller eigenvalue, where equal weights give 1.
_SINGULAR = 1e-12
# The candidates' informations may hold this many numbers, which take a gigabyte.
_MOST_ENTRIES = 2**27
# A simulated information of all candidates together needs only this relative accuracy.
_TOLERANCE = 0.02


@dataclass(frozen=True, eq=False, repr=False)
class OptimalDesign:
    """The best way to spread the runs of an experiment over candidate rows.

    Attributes:
        weights: The share of the runs that each candidate gets.
        efficiency: A lower bound on its efficiency among all designs of these candidates, from the
            equivalence theorem.
        sensitivities: How useful more runs would be at each candidate. None exceeds
            `1 / efficiency`, and the candidates that get runs have 1.
        goal: What the design is best for, in words.
        candidates: The candidates, as they were given. Tables show a group by the columns that
            are constant within every group.
    """

    weights: Floats
    efficiency: float
    sensitivities: Floats
    goal: str
    candidates: Any
    _criterion: Criterion = field(kw_only=True)
    _rows: Floats = field(kw_only=True)
    _members: tuple[Ints, Ints, Ints] = field(kw_only=True)
    _informations: Callable[[Any], Floats] = field(kw_only=True)

    def runs(self, n: int) -> Ints:
        """Round the design to whole numbers of runs.

        Args:
            n: The total number of runs.

        Returns:
            The number of runs for each candidate.

        Examples:
            >>> def line(coef, row):
            ...     return stats.norm.logpdf(row["y"], coef[0] + coef[1] * row["x"])
            >>> design = mle.efficiency.optimal_design(
            ...     line, np.ones(2), {"x": [-1, 0, 1]}, support=(-np.inf, np.inf), outcome="y"
            ... )
            >>> print(design.runs(10))
            [5 0 5]
        """
        check_count("n", n, 1)
        used, counts = np.flatnonzero(self.weights), np.zeros(len(self.weights), int)
        counts[used] = rounded(self._criterion, self._rows[used], self.weights[used], n)
        if np.isinf(self.gain(counts)):
            raise InputError(f"So few runs as {n} cannot determine what this design is for.")
        return counts

    def gain(self, over: Any = None) -> float:
        """How many times as many runs another design needs, to do as well as this one.

        Args:
            over: The other design. It may be a table with a row for each run, a table with the
                runs or weights of `to_frame`, or an array with a weight or a count for each
                candidate. The default is equal weights.

        Returns:
            The ratio of runs. It is infinite if the other design cannot determine the quantities.

        Examples:
            Points half as far apart need twice the runs to determine a line as well.

            >>> def line(coef, row):
            ...     return stats.norm.logpdf(row["y"], coef[0] + coef[1] * row["x"])
            >>> design = mle.efficiency.optimal_design(
            ...     line, np.ones(2), {"x": [-1, 0, 1]}, support=(-np.inf, np.inf), outcome="y"
            ... )
            >>> print(round(design.gain({"x": [-0.5, 0.5]}), 3))
            2.0
        """
        rows, weights = self._rows, np.ones(len(self._rows))
        if isinstance(over, list | tuple) or np.ndim(over) == 1:
            weights = np.asarray(over, float)
        elif over is not None:
            rows, columns = self._informations(over), InputTable.read(over, {}).columns
            weights = np.ones(len(rows))
            for title in self._titles():
                if (title,) in columns:
                    weights = np.ma.filled(columns[title,].values().astype(float), np.nan)
        is_one_each = weights.shape == (len(rows),)
        if not (is_one_each and weights.min() >= 0 and 0 < weights.sum() < np.inf):
            raise InputError(
                f"over needs {len(rows):,} weights or runs, and none that is negative."
            )
        theirs = self._criterion(information := np.tensordot(weights / weights.sum(), rows, 1))
        ours = self._criterion(np.tensordot(self.weights, self._rows, 1))
        is_singular = np.linalg.eigvalsh(information)[0] < _SINGULAR
        is_lost = is_singular if self._criterion.gradients is None else theirs > _HOPELESS * ours
        return np.inf if is_lost else theirs / ours

    def to_frame(self, n: int | None = None) -> "pd.DataFrame":
        """List the candidates that get runs.

        Args:
            n: A total number of runs, to be shared out in a column "runs".

        Returns:
            Those candidates' columns and their "weight", indexed by position among all candidates.
            An added column whose name is taken gets the prefix "design_".

        Examples:
            >>> def line(coef, row):
            ...     return stats.norm.logpdf(row["y"], coef[0] + coef[1] * row["x"])
            >>> design = mle.efficiency.optimal_design(
            ...     line, np.ones(2), {"x": [-1, 0, 1]}, support=(-np.inf, np.inf), outcome="y"
            ... )
            >>> print(design.to_frame(10).round(3))
               x  weight  runs
            0 -1     0.5     5
            2  1     0.5     5
        """
        import pandas as pd

        used = np.flatnonzero(self.weights)
        frame = pd.DataFrame(self._columns(used), used)
        weight, runs = self._titles()
        added = {weight: self.weights} | ({} if n is None else {runs: self.runs(n)})
        return pd.concat([frame, pd.DataFrame(added).iloc[used]], axis=1)

    def plot(self, x: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Plot the weights as stems, under the sensitivities that show them to be the best.

        Args:
            x: The column to plot against. The default is the only column, or else the position.
            ax: Where to draw. The default is a new figure.

        Returns:
            The axes.

        Examples:
            >>> def line(coef, row):
            ...     return stats.norm.logpdf(row["y"], coef[0] + coef[1] * row["x"])
            >>> design = mle.efficiency.optimal_design(
            ...     line, np.ones(2), {"x": [-1, 0, 1]}, support=(-np.inf, np.inf), outcome="y"
            ... )
            >>> print(design.plot().get_title())
            Optimal design for the D criterion
        """
        columns = self._columns(np.arange(len(self.weights)))
        if x is None and len(columns) == 1:
            (x,) = columns
        if x is not None and x not in columns:
            raise InputError(f"x={x!r} names no column of the candidates.")
        places = np.arange(len(self.weights)) if x is None else columns[x]
        if places.dtype.kind not in "fib":
            places = np.array([literal(place) for place in places])
        is_curve = places.dtype.kind in "fi" and len(np.unique(places)) == len(places)
        order, used = np.argsort(places, kind="stable"), np.flatnonzero(self.weights)
        ax, style = get_axes(ax), "-" if is_curve else "."
        ax.axhline(1, color="gray", linewidth=0.8)
        ax.plot(places[order], self.sensitivities[order], style, color="C1", label="sensitivity")
        ax.vlines(places[used], 0, self.weights[used])
        ax.plot(places[used], self.weights[used], "o", color="C0", label="share of the runs")
        title = f"Optimal design for {self.goal}"
        ax.set(xlabel=literal(x or "candidate"), ylim=(0, 1.25), title=title)
        ax.legend(loc="upper center", ncols=2, frameon=False)
        return ax

    def _titles(self) -> list[str]:
        """The names for the columns of weights and runs, which no candidate's column has."""
        taken = InputTable.read(self.candidates, {}).columns
        return [f"design_{name}" if (name,) in taken else name for name in ("weight", "runs")]

    def _columns(self, rows: Ints) -> dict[str, np.ndarray]:
        """Some candidates, with a flat column for each entry of an array."""
        table, (firsts, places, leaders) = InputTable.read(self.candidates, {}), self._members
        arrays = trees.leaves_with_path(table.arrays(firsts[rows]))
        if len(others := np.flatnonzero(places != leaders)):
            ours, theirs = (
                trees.leaves_with_path(table.arrays(at[others])) for at in (places, leaders)
            )
            is_same = (np.array_equal(a, b) for (_, a), (_, b) in zip(ours, theirs, strict=True))
            arrays = list(compress(arrays, is_same))
        return {
            trees.path_name(path, "") + "".join(f"[{k}]" for k in place): column[:, *place]
            for path, column in arrays
            for place in np.ndindex(column.shape[1:])
        }

    def __repr__(self) -> str:
        percent = np.floor(1e4 * self.efficiency) / 100
        return (
            f"Design for {self.goal}, with an efficiency of at least {percent:g}%\n"
            f"Equal weights need {self.gain():.3g} times as many runs.\n"
            + self.to_frame().to_string(max_rows=60, float_format="{:.4g}".format)
        )


@with_progress
def optimal_design(
    log_density: Any,
    params: Any,
    candidates: Any,
    *,
    support: Any = None,
    outcome: str | Mapping[str, str] | None = None,
    sample: Sampler | Mapping[str, Sampler] | None = None,
    criterion: Literal["D", "A"] | None = None,
    function: Callable[[Any], Any] | None = None,
    penalty: Callable[[Any], Any] | None = None,
    n: int | None = None,
    labels: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> OptimalDesign:
    """Find the shares of the runs, among candidate rows, that make the Cramér-Rao bound least.

    For a nonlinear model the design is best only at `params`.

    Args:
        log_density: `(params, row) -> number` with all its constants, a wrapped density, or terms.
        params: A guess at the true parameters, like `init` in `mle.fit`.
        candidates: A table or a dict of columns, with a row for each run that is possible.
            With groups or random effects, each independent group of rows is one candidate. For
            terms it is `{name: table}`, and the other terms keep their designs.
        support: The values of the scalar outcome: `(low, high)` or `integers(low, high)`.
        outcome: The name under which a row holds the outcome.
        sample: A sampler as in `cramer_rao`, in place of `support`, to simulate informations.
        criterion: "D", the default, minimizes the determinant of the covariance. "A" minimizes the
            sum of the variances, which depends on the parameters' units.
        function: Minimize the variance of this function of the parameters instead, or the sum of
            the variances of its entries.
        penalty: `params -> number`. Its curvature counts as that of one more measurement.
        n: The total number of runs, which matters only beside a penalty or other terms.
        labels: Names for the entries of array parameters: `{"coef": ["age", "dose"]}`.
        seed: The seed of any draws.

    Returns:
        The design.

    Examples:
        A straight line is best measured at its two ends.

        >>> def line(coef, row):
        ...     return stats.norm.logpdf(row["y"], coef[0] + coef[1] * row["x"])
        >>> design = mle.efficiency.optimal_design(
        ...     line, np.ones(2), {"x": [-1, 0, 1]}, support=(-np.inf, np.inf), outcome="y"
        ... )
        >>> print(design.weights.round(3))
        [0.5 0.  0.5]
    """
    check_choice("criterion", criterion, [None, "A", *["D"] * (function is None)])
    if candidates is None:
        raise InputError("candidates must be a table or a dict of columns.")
    check_has_one(sample, support)
    budget = DrawBudget(_TOLERANCE, MAX_DRAWS, seed, None)

    def planned(model: Any, design: Any) -> Plan:
        return Plan.of(model, sample, params, design, support, outcome, labels, penalty=penalty)

    with np.errstate(all="ignore"):
        offered = Candidates.of(planned, log_density, candidates, n, budget)
        parameters = offered.plan.parameters
        if len(offered) * parameters.size**2 > _MOST_ENTRIES:
            raise InputError(
                f"The candidates times the squared parameters may be {_MOST_ENTRIES:,}. Use fewer."
            )
        gradients = quantities_of(parameters, function)[2]
        measured = offered.evenly(gradients)
        if measured.inverse is None or measured.inverse.undetermined(gradients).any():
            raise InputError(f"No design of these candidates has a bound. {measured.reason}")
        if not gradients.any():
            raise InputError("function does not change with any free parameter here.")
        basis = measured.inverse.factor
        chosen = Criterion(gradients @ basis if function or criterion == "A" else None)
        rows = offered.informations(basis)
    with host_algebra(parameters.size):
        weights, sensitivities = best_weights(chosen, rows)
    weights = np.where(weights < _NO_WEIGHT, 0.0, weights)
    if (efficiency := min(1 / sensitivities.max(), 1.0)) < 0.99:
        warn(
            f"The search for the design stopped early. Its efficiency is at least {efficiency:.0%}."
        )
    return OptimalDesign(
        weights / weights.sum(),
        float(efficiency),
        sensitivities,
        "the variance of a function" if function else f"the {criterion or 'D'} criterion",
        offered.table,
        _criterion=chosen,
        _rows=rows,
        _members=offered.members,
        _informations=lambda design: offered.on(design).informations(basis),
    )
