"""Optimal designs: where to spend the runs of an experiment, at given parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from mle_jax.data import InputTable
from mle_jax.efficiency.bounds import quantities_of
from mle_jax.efficiency.designs.criteria import Criterion, best_weights, rounded
from mle_jax.efficiency.quadrature.exact import ExactModel
from mle_jax.efficiency.quadrature.exact_measure import measure_exactly, row_informations
from mle_jax.efficiency.studies.study_plots import plot_design
from mle_jax.fitting import check_choice, check_count
from mle_jax.parameters import Parameters
from mle_jax.results import Floats, InputError, Ints, trees, warn
from mle_jax.runtime import host_algebra

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# A smaller weight is what the search leaves of 0.
_NO_WEIGHT = 1e-6
# A design that needs more than so many times the runs does not determine the quantities at all.
_HOPELESS = 1e8
_MOST_ENTRIES = 2**27


@dataclass(frozen=True, eq=False, repr=False)
class OptimalDesign:
    """What `optimal_design` found.

    Attributes:
        weights: The share of the runs that each candidate gets.
        efficiency: By the equivalence theorem, a lower bound on its efficiency among all designs.
        sensitivities: Each candidate's usefulness. None exceeds `1 / efficiency`, and those that
            get runs have 1.
        goal: What it is best for, in words.
    """

    weights: Floats
    efficiency: float
    sensitivities: Floats
    goal: str
    candidates: Any
    _criterion: Criterion = field(kw_only=True)
    _rows: Floats = field(kw_only=True)
    _informations: Callable[[Any], Floats] = field(kw_only=True)

    def runs(self, n: int) -> Ints:
        """How many of `n` runs each candidate gets."""
        check_count("n", n, 1)
        used, counts = np.flatnonzero(self.weights), np.zeros(len(self.weights), int)
        counts[used] = rounded(self._criterion, self._rows[used], self.weights[used], n)
        if np.isinf(self.gain(counts)):
            raise InputError(f"So few runs as {n} cannot determine what this design is for.")
        return counts

    def gain(self, over: Any = None) -> float:
        """How many times as many runs another design needs, to do as well as this one.

        Args:
            over: A table with a row for each run, or with the runs or weights of `to_frame`. Or an
                array with a weight or a count for each candidate.
                The default is equal weights.
        """
        rows, weights = self._rows, np.ones(len(self._rows))
        if isinstance(over, list | tuple) or np.ndim(over) == 1:
            weights = np.asarray(over, float)
        elif over is not None:
            weights, columns = (
                np.ones(len(rows := self._informations(over))),
                InputTable.read(over, {}).columns,
            )
            for title in self._titles():
                if (title,) in columns:
                    weights = np.ma.filled(columns[title,].values().astype(float), np.nan)
        if not (
            weights.shape == (len(rows),) and weights.min() >= 0 and 0 < weights.sum() < np.inf
        ):
            raise InputError(
                f"over needs {len(rows):,} weights or runs, and none that is negative."
            )
        theirs = self._criterion(information := np.tensordot(weights / weights.sum(), rows, 1))
        ours = self._criterion(np.tensordot(self.weights, self._rows, 1))
        is_singular = np.linalg.eigvalsh(information)[0] < 1 / _HOPELESS**1.5
        is_lost = is_singular if self._criterion.gradients is None else theirs > _HOPELESS * ours
        return np.inf if is_lost else theirs / ours

    def to_frame(self, n: int | None = None) -> "pd.DataFrame":
        """The candidates that get runs, by position, with their weight and any runs out of `n`."""
        import pandas as pd

        used = np.flatnonzero(self.weights)
        frame = pd.DataFrame(self._columns(used), used)
        weight, runs = self._titles()
        added = {weight: self.weights} | ({} if n is None else {runs: self.runs(n)})
        return pd.concat([frame, pd.DataFrame(added).iloc[used]], axis=1)

    def plot(self, x: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Plot the weights and the sensitivities against a column: by default the only one."""
        columns = self._columns(np.arange(len(self.weights)))
        if x is None and len(columns) == 1:
            (x,) = columns
        if x is not None and x not in columns:
            raise InputError(f"x={x!r} names no column of the candidates.")
        places = np.arange(len(self.weights)) if x is None else columns[x]
        return plot_design(
            places, self.weights, self.sensitivities, x or "candidate", self.goal, ax
        )

    def _titles(self) -> list[str]:
        """Those of the weights and the runs, which must not be a candidate's own."""
        taken = InputTable.read(self.candidates, {}).columns
        return [f"design_{name}" if (name,) in taken else name for name in ("weight", "runs")]

    def _columns(self, rows: Ints) -> dict[str, Any]:
        arrays = trees.leaves_with_path(InputTable.read(self.candidates, {}).arrays(rows))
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


def optimal_design(
    log_density: Callable[[Any, Any], Any],
    params: Any,
    candidates: Any,
    *,
    support: Any,
    outcome: Any,
    criterion: Literal["D", "A"] | None = None,
    function: Callable[[Any], Any] | None = None,
    labels: Mapping[str, Any] | None = None,
) -> OptimalDesign:
    """The shares of the runs, among some candidate rows, that make the Cramér-Rao bound least.

    For a nonlinear model it is best only at `params`. Arguments not listed are as in `cramer_rao`.

    Args:
        candidates: A table or a dict of columns, with a row for each run that is possible.
        criterion: "D", the default, minimizes the determinant of the covariance. "A" minimizes the
            sum of the variances, which depends on the parameters' units.
        function: Minimize the variance of this function of the parameters instead, or the sum of
            those of its entries.
    """
    check_choice("criterion", criterion, [None, "A", *["D"] * (function is None)])
    if candidates is None:
        raise InputError("candidates must be a table or a dict of columns.")
    model = ExactModel.of(log_density, Parameters(params, labels), candidates, support, outcome)
    if len(model) * len(model.point) ** 2 > _MOST_ENTRIES:
        raise InputError(
            f"The candidates times the squared parameters may be {_MOST_ENTRIES:,}. Use fewer."
        )
    with host_algebra(len(model.point)):
        found, gradients = measure_exactly(model), quantities_of(model, function)[2]
        if found.inverse is None or found.inverse.undetermined(gradients).any():
            raise InputError(f"No design of these candidates has a bound. {found.reason}")
        if not gradients.any():
            raise InputError("function does not change with any free parameter here.")
        basis = found.inverse.factor
        chosen = Criterion(gradients @ basis if function or criterion == "A" else None)
        weights, sensitivities = best_weights(chosen, rows := row_informations(model, basis))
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
        candidates,
        _criterion=chosen,
        _rows=rows,
        _informations=lambda design: row_informations(model.on(design), basis),
    )
