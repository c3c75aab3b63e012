"""`ModelFit`: the fit of a formula."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mle_jax import efficiency
from mle_jax.data import InputTable, Schema, Source, check_total, checked_rows
from mle_jax.fitting import Missing, evaluating
from mle_jax.formula.frames import Frame
from mle_jax.models import keywords
from mle_jax.models.families import quasi, survival
from mle_jax.models.families.base import Tree
from mle_jax.models.formula_fit import FormulaFit
from mle_jax.models.formula_model import FormulaModel, expanded
from mle_jax.models.postestimation import planning, prediction, random_predictions, residuals
from mle_jax.models.postestimation.effect_plots import plot_effect
from mle_jax.models.postestimation.marginal_effects import marginal_effects
from mle_jax.models.postestimation.random_predictions import Average
from mle_jax.results import Floats, InputError

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from mle_jax.efficiency import Bound, OptimalDesign, Study


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelFit(FormulaFit):
    """The `Fit` of a formula. Its methods take frames.

    They find `offset`, `exposure`, `event` and the like under the column names that the fit
    had. Pass the keyword to use another column, an array or a number; it is required if the fit
    had an array.
    """

    def predict(
        self,
        frame: Any = None,
        level: float | None = None,
        *,
        missing: Missing = None,
        average: Average = None,
        times: Any = None,
        quantiles: Any = None,
        **columns: Any,
    ) -> "pd.Series | pd.DataFrame":
        """The mean of the response in each row, or the probability of each of its levels.

        Args:
            frame: The columns of the formula's right side. A level that the fit never met is an
                error, unless its effects are random.
            level: The coverage, such as 0.95, if you want confidence intervals. They are for the
                mean, so a new observation varies more, and they stay in the response's range.
            missing: With "drop", an incomplete row gets NaN. The default is the fit's own.
            average: With random terms, which levels to average over the effects, and not take at
                their modes: "new" ones, or "all". The default is "new", and a warning that names
                them. Only "all" has intervals, and it needs no grouping columns.
            times: For a model of times, a list at which to give the chance of survival instead.
            quantiles: Likewise, a list of shares such as 0.5, to give the times at which so many
                have had their event.
            **columns: `offset`, `exposure`, `left` or `right`.

        Returns:
            A series with the frame's index, or for `multinomial` and `ordinal` a data frame with
            a column for each level, time or quantile. With `level`, these stand under "estimate",
            "low" and "high".
        """
        import pandas as pd

        model = self._formula_model("predict")
        model.check_keywords(columns, "predict")
        if frame is None:
            raise InputError("predict needs a frame. For the fitted values, pass the fit's own.")
        table = Frame(frame)
        rows, data = self._read(table, columns, missing, False, with_groups=average != "all")
        outputs = model.response.levels
        if times is not None or quantiles is not None:
            family, row, outputs = survival.predicting(model.family, times, quantiles)
            model = replace(model, family=family)
            data |= {key: np.broadcast_to(v, (len(rows), len(v))) for key, v in row.items()}

        def labelled(values: Floats) -> "pd.Series | pd.DataFrame":
            if values.ndim == 2:
                return pd.DataFrame(rows.expanded(values), table.index, outputs)
            return pd.Series(rows.expanded(values), table.index, name=model.response.name)

        if model.random:
            ends = random_predictions.predicted(model, self, rows, data, level, average)
        elif average is not None:
            raise InputError("average applies to a formula with random terms, such as (1 | g).")
        else:
            ends = prediction.with_intervals(model.family, self, data, level)
        if level is None:
            return labelled(ends[0])
        return pd.concat(map(labelled, ends), axis=1, keys=["estimate", "low", "high"])

    def marginal_effects(
        self,
        names: str | Sequence[str] | None = None,
        *,
        frame: Any = None,
        at: Mapping[str, Any] | None = None,
        by: str | Sequence[str] | None = None,
        level: float = 0.95,
        **columns: Any,
    ) -> "pd.DataFrame":
        """How the prediction changes with each variable, on average over the rows.

        A number has its derivative, and a factor the contrast of each level with its reference,
        through every term that it enters. Errors are of the fit's own kind, with the rows fixed.

        Args:
            names: The variables. The default is all.
            frame: The rows to average over, with any weights that the fit named. The default is
                the fit's own.
            at: Values to give some columns in every row. A list gives a result for each.
            by: A column or several, for an average in each of their groups.
            level: The coverage of the intervals.
            **columns: As in `predict`.

        Returns:
            A data frame of estimate, stderr, low, high and pvalue, and where intervals are
            adjusted, adjusted_stderr and df.
        """
        model = self._formula_model("This")
        model.check_keywords(columns, "marginal_effects")
        sample = self._sample(frame, columns, False)
        return marginal_effects(self, model, sample, names, at, by, level)

    def plot_effect(
        self,
        name: str,
        *,
        frame: Any = None,
        at: Mapping[str, Any] | None = None,
        by: str | None = None,
        level: float = 0.95,
        ax: "Axes | None" = None,
        **options: Any,
    ) -> "Axes":
        """Plot the prediction and its band along one column, with the others at typical values.

        Those are medians, or the commonest levels, in `frame` or else the fit's own rows. `at`
        gives others, and a list in it or `by` draws several lines. `options` go to `predict`.
        """
        model = self._formula_model("This")
        sample = self._sample(frame, {k: v for k, v in options.items() if k in model.roles}, False)
        return plot_effect(self.predict, model, sample, name, at, by, level, options, ax)

    def residuals(self, frame: Any = None, *, seed: int = 0, **columns: Any) -> "pd.Series":
        """Randomized quantile residuals, which are standard normal if the model is right.

        They are of the fit's own rows, or of a frame that holds the response too, and NaN in a
        row that was left out. `seed` places a discrete or censored response within its range.
        Random effects are taken at their modes.
        """
        import pandas as pd

        model = self._with_distribution("Quantile residuals need")
        model.check_keywords(columns, "residuals")
        if isinstance(frame, str):
            raise keywords.unknown("residuals", ["type"], model.roles)
        sample = self._sample(frame, columns, True)
        found = residuals.residuals(model.family, self.params, sample.data, seed)
        return pd.Series(sample.rows.expanded(found), sample.frame.index, name="residual")

    def plot_diagnostics(
        self, frame: Any = None, *, seed: int = 0, axes: Any = None, **columns: Any
    ) -> Any:
        """Plot the `residuals` against normal quantiles and against the fit, and return the axes.

        Counts get a third panel, a rootogram. `axes` is where to draw, by default a new figure.
        """
        model = self._with_distribution("Quantile residuals need")
        sample = self._sample(frame, columns, True)
        return residuals.plot(model.family, self.params, sample, model.response.name, seed, axes)

    def scores(self, *, term: str | None = None) -> "pd.DataFrame":
        """As `Fit.scores`, with the frame's own index."""
        found = super().scores(term=term)
        assert self._fitted is not None
        index = self._fitted[0].index
        found.index = index if len(index) == len(found) else index[found.index]
        return found

    def log_density(
        self, data: Any, *, term: str | None = None, missing: Missing = None, **columns: Any
    ) -> Floats:
        """The fitted log-density of each row of a frame that holds the response too.

        A row with a missing value is an error, or NaN under `missing="drop"`.
        `conditional_logit` has a value for each set, in sorted order of their labels.
        """
        model = self._formula_model("log_density")
        if model.random or term is not None:
            evaluating.check_has_row_densities(self._handle_for("log_density").likelihood)
        rows, arrays = self._read(Frame(data), columns, missing, with_response=True)
        if model.family.set_keys:
            return super().log_density(arrays)
        return rows.expanded(prediction.links(model.family.log_density, self.params, arrays))

    def cross_entropy(
        self,
        data: Any,
        freq_weights: Any = None,
        *,
        term: str | None = None,
        missing: Missing = None,
        **columns: Any,
    ) -> float:
        """The mean negative log-density of a frame's rows, in nats.

        Without `freq_weights`, rows are weighted by the columns that the fit named as weights, if
        the frame has them.
        """
        model, frame = self._formula_model("cross_entropy"), Frame(data)
        handle = self._handle_for("cross_entropy")
        chosen = evaluating.with_missing(handle.model.term(term), missing)
        evaluating.check_has_row_densities(handle.likelihood)
        weights = evaluating.weights_for(chosen, frame.names, freq_weights).given()
        rows, arrays = self._read(frame, columns | weights, missing, with_response=True)
        roles = {role: rows.roles[role] for role in weights}
        if model.family.set_keys:
            source = Source(expanded(model.family, arrays, rows), roles)
            return evaluating.cross_entropy(handle, chosen, source)
        logs = prediction.links(model.family.log_density, self.params, arrays)
        kept = checked_rows(InputTable.read(np.zeros(rows.total), roles), Schema((), True))[0]
        own = kept.weights[np.isin(kept.positions, rows.positions)]
        check_total(own.sum(), own @ own)
        return -float(np.average(logs, weights=own))

    def effects(self, name: str) -> "pd.Series | pd.DataFrame":
        """The effect of each level of an absorbed factor, and NaN for one that was set aside.

        With several factors, only differences within one mean anything. `multinomial` has a
        column for each level of the response but the first. For a random factor it is as
        `Fit.effects`, in the units of the linear predictor.
        """
        import pandas as pd

        if name not in self.absorbed:
            return super().effects(name)
        model, effects = self._formula_model("effects"), self._effects
        assert effects is not None
        values, index = effects.values[self.absorbed.index(name)], effects.labels[name].rename(name)
        order = (index.astype(str) if index.inferred_type.startswith("mixed") else index).argsort()
        if model.family.kind == "nominal":
            return pd.DataFrame(values, index, model.response.levels[1:]).iloc[order]
        return pd.Series(values[:, 0], index, name="effect").iloc[order]

    def cramer_rao(self, frame: Any = None, n: int | None = None, **options: Any) -> "Bound":
        """The exact bound, with the estimates as the truth.

        Args:
            frame: The design, with the columns of the formula's right side. The default is the
                rows that were fitted.
            n: The number of examples. The default is that of the design's rows.
            **options: `function`, as in `mle.efficiency.cramer_rao`; and `offset`, `exposure`,
                `trials`, `left` or `right`, as in `predict`.
        """
        design, options = self._design(frame, options)
        truth = self._truth() | planning.integrand_of(self._formula_model("A bound"), self.params)
        return efficiency.cramer_rao(sample=None, n=n, covariates=design, **truth, **options)

    def optimal_design(self, candidates: Any, **options: Any) -> "OptimalDesign":
        """As `mle.efficiency.optimal_design` at the estimates, among the rows of a frame."""
        design, rest = self._design(candidates, options)
        truth = self._truth() | planning.integrand_of(self._formula_model("A design"), self.params)
        found = efficiency.optimal_design(candidates=design, **truth, **rest)
        return replace(
            found,
            candidates=candidates,
            _informations=lambda frame: found._informations(self._design(frame, options)[0]),
        )

    def study(
        self, sizes: Any = None, replicates: int = 2000, frame: Any = None, **options: Any
    ) -> "Study":
        """As `mle.efficiency.study`, on responses that are drawn from the fitted model.

        `frame` is as in `cramer_rao`, and the default size is its length.
        """
        model, (design, options) = self._formula_model("A study"), self._design(frame, options)
        truth = self._truth() | planning.simulation_of(model, self.params)
        sizes = len(design["x"]) if sizes is None else sizes
        return efficiency.study(
            sizes=sizes, replicates=replicates, covariates=design, **truth, **options
        )

    def _truth(self) -> dict[str, Any]:
        return planning.model_of(
            self._with_distribution("A plan needs"), self._handle_for("A plan")
        )

    def _with_distribution(self, what_needs: str) -> FormulaModel:
        if self.is_quasi:
            raise quasi.no_distribution(what_needs)
        return self._formula_model("This")

    def _design(self, frame: Any, options: Mapping[str, Any]) -> tuple[Tree, dict[str, Any]]:
        """The arrays of a design, and the options that are not its columns."""
        self._truth()
        model = self._formula_model("A plan")
        columns = {key: given for key, given in options.items() if key in model.roles}
        rest = {key: given for key, given in options.items() if key not in columns}
        if frame is None and not columns:
            return planning.own_design(self._handle_for("A plan")), rest
        data = model.read(Frame(frame), columns, "raise", with_response=False, with_trials=True)[1]
        return planning.as_design(data), rest
