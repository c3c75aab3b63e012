"""`ModelFit`: the fit of a formula."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mle_jax.data import Frame, InputTable, Schema, Source, check_total, checked_rows
from mle_jax.fitting import Missing, evaluating
from mle_jax.models import keywords
from mle_jax.models.evaluation import evaluated, predicted
from mle_jax.models.factors.absorbing import sorted_order
from mle_jax.models.families.base import of_row
from mle_jax.models.families.distribution import completed
from mle_jax.models.families.linking import Tree
from mle_jax.models.formula_model import expanded
from mle_jax.models.generative_fit import GenerativeFit
from mle_jax.models.options import Column
from mle_jax.models.postestimation import prediction, random_predictions, residuals
from mle_jax.models.postestimation.anova import anova
from mle_jax.models.postestimation.effect_plots import plot_effect
from mle_jax.models.postestimation.marginal_effects import contrasts, marginal_effects, means
from mle_jax.models.postestimation.prediction import Estimates
from mle_jax.models.postestimation.random_predictions import Average
from mle_jax.models.postestimation.targets import NO_MEAN, target_of
from mle_jax.models.postestimation.written_out import WrittenOut
from mle_jax.results import Floats, InputError, warn
from mle_jax.runtime import with_progress

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelFit(GenerativeFit):
    """The `Fit` of a formula. Its methods take frames.

    They find `offset`, `exposure`, `event` and the like under the column names that the fit
    had. Pass the keyword to use another column, an array or a number; it is required if the fit
    had an array.
    """

    @with_progress
    def predict(
        self,
        frame: Any = None,
        level: float | None = None,
        *,
        missing: Missing = None,
        average: Average = None,
        times: "ArrayLike | None" = None,
        quantiles: "ArrayLike | None" = None,
        parameter: str | None = None,
        **columns: Column,
    ) -> "pd.Series | pd.DataFrame":
        """Predict the mean of the response in each row, or the probability of each of its levels.

        Args:
            frame: The columns of the formula's right side. A level that the fit never met is an
                error, unless its effects are random.
            level: The coverage, such as 0.95, if you want confidence intervals. They are for the
                mean, so a new observation varies more, and they stay in the response's range. They
                allow for the uncertainty of absorbed levels and of random effects.
            missing: With "drop", an incomplete row gets NaN. The default is the fit's own.
            average: With random terms, the levels to average over the effects, and not take at
                their modes: "new" ones, or "all", which needs no grouping columns. The default is
                "new", with a warning that names the rows.
            times: A list of values, to give instead the chance of a response above each. For a
                model of times, that is survival.
            quantiles: A list of shares such as 0.5, to give those quantiles instead.
            parameter: The name of one of the family's parameters, to give that instead.
            **columns: `offset`, `exposure`, `left` or `right`, in place of the fit's.

        Returns:
            A series with the frame's index, or a data frame with a column for each level of the
            response, time or quantile. With `level`, these stand under "estimate", "low" and
            "high".

        Examples:
            >>> fit = mle.models.poisson("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 3, 5]})
            >>> fit.predict({"x": [0, 1]}, level=0.95).round(2)  # 2 exp(±1.96 / √4), and so on
               estimate   low  high
            0       2.0  0.75  5.33
            1       4.0  2.00  8.00
        """
        import pandas as pd

        model = self._formula_model("predict")
        model.check_keywords(columns, "predict")
        if frame is None:
            raise InputError("predict needs a frame. For the fitted values, pass the fit's own.")
        table = Frame(frame)
        also = () if times is None and quantiles is None else model.family.required
        rows, data = self._read(table, columns, missing, False, average != "all", also)
        family, params = model.family, self.params
        quantity, data, outputs = target_of(family, params, data, times, quantiles, parameter)
        outputs = model.response.levels if outputs is None else outputs

        def labelled(values: Floats) -> "pd.Series | pd.DataFrame":
            if values.ndim == 2:
                return pd.DataFrame(rows.expanded(values), table.index, outputs)
            return pd.Series(rows.expanded(values), table.index, name=model.response.name)

        if level and quantiles is not None and family.support and family.support.is_discrete:
            raise InputError(
                "A count's quantile moves in steps, so it has no Wald interval. Leave out level, "
                "or pass times= for the chance of exceeding a count."
            )
        if level is not None and family.set_keys:
            raise InputError(
                "A row's chance depends on its whole set, so predict has no level. Use fit.derive."
            )
        if model.random:
            absorbed = self._effects.numbers(rows)
            ends = random_predictions.with_random_effects(
                model, quantity, self, rows, data, absorbed, level, average
            )
        elif average is not None:
            raise InputError("average applies to a formula with random terms, such as (1 | g).")
        elif level is None:
            ends = [predicted(family, quantity, params, data)]
        elif self._effects:
            levels = WrittenOut(self, self._effects)
            estimates, data = levels.for_predictions(), levels.data(data, rows)
            ends = prediction.with_intervals(family, quantity, estimates, data, level)
        else:
            ends = prediction.with_intervals(family, quantity, Estimates.of(self), data, level)
        if np.isnan(ends[0]).any() and not self._effects:
            warn(NO_MEAN)
        if level is None:
            return labelled(ends[0])
        return pd.concat(map(labelled, ends), axis=1, keys=["estimate", "low", "high"])

    @with_progress
    def marginal_effects(
        self,
        names: str | Sequence[str] | None = None,
        *,
        frame: Any = None,
        at: Mapping[str, Any] | None = None,
        by: str | Sequence[str] | None = None,
        level: float = 0.95,
        **columns: Column,
    ) -> "pd.DataFrame":
        """Average over the rows how the prediction changes with each variable.

        A number has its derivative, and a factor the contrast of each level with its reference,
        through every term that it enters. Errors are of the fit's own kind, with the rows fixed.
        Rows whose absorbed level was set aside are left out, as they are from `n`.

        Args:
            names: The variables. The default is all.
            frame: The rows to average over, with any weights that the fit named. The default is
                the fit's own.
            at: Values to give some columns in every row. A list gives a result for each.
            by: A column or several, for an average in each of their groups.
            level: The coverage of the intervals.
            **columns: `offset`, `exposure`, `left`, `right` or weights, in place of the fit's.

        Returns:
            A data frame of estimate, stderr, low, high and pvalue, and where intervals are
            adjusted, adjusted_stderr and df.

        Examples:
            >>> fit = mle.models.poisson("y ~ arm", {"arm": list("aabb"), "y": [1, 3, 5, 7]})
            >>> fit.marginal_effects().iloc[:, :2].round(3)  # 6 - 2, and √(6 / 2 + 2 / 2)
                        estimate  stderr
            variable
            arm: b - a       4.0     2.0
        """
        model = self._formula_model("This")
        model.check_keywords(columns, "marginal_effects")
        sample = self._sample(frame, columns, False)
        return marginal_effects(self, model, sample, names, at, by, level)

    @with_progress
    def means(
        self,
        factor: str,
        *,
        frame: Any = None,
        by: str | Sequence[str] | None = None,
        level: float = 0.95,
        **columns: Column,
    ) -> "pd.DataFrame":
        """Average the predictions over the rows, with every row set to each level of a factor.

        Args:
            factor: A categorical column of the formula.
            frame: The rows to average over. The default is the fit's own.
            by: A column or several, for an average in each of their groups.
            level: The coverage of the intervals.
            **columns: `offset`, `exposure`, `left`, `right` or weights, in place of the fit's.

        Returns:
            A data frame of estimate, stderr, low and high, with a row for each level.

        Examples:
            >>> fit = mle.models.poisson("y ~ arm", {"arm": list("aabb"), "y": [1, 3, 5, 7]})
            >>> fit.means("arm")["estimate"].round(3).to_dict()
            {'a': 2.0, 'b': 6.0}
        """
        model = self._formula_model("This")
        model.check_keywords(columns, "means")
        return means(self, model, self._sample(frame, columns, False), factor, by, level)

    @with_progress
    def contrasts(
        self,
        factor: str,
        *,
        frame: Any = None,
        by: str | Sequence[str] | None = None,
        level: float = 0.95,
        **columns: Column,
    ) -> "pd.DataFrame":
        """Compare the `means` of each pair of levels.

        Args:
            factor: A categorical column of the formula.
            frame: The rows to average over. The default is the fit's own.
            by: A column or several, for an average in each of their groups.
            level: The coverage of each interval by itself.
            **columns: `offset`, `exposure`, `left`, `right` or weights, in place of the fit's.

        Returns:
            A data frame of estimate, stderr, low, high, pvalue and adjusted. The last is Holm's
            p-value for all rows of the table together.

        Examples:
            >>> fit = mle.models.poisson("y ~ arm", {"arm": list("aabb"), "y": [1, 3, 5, 7]})
            >>> fit.contrasts("arm")["estimate"].round(3).to_dict()
            {'b - a': 4.0}
        """
        model = self._formula_model("This")
        model.check_keywords(columns, "contrasts")
        return contrasts(self, model, self._sample(frame, columns, False), factor, by, level)

    @with_progress
    def anova(self) -> "pd.DataFrame":
        """Test each term of each formula, by a type II Wald test with the fit's own covariance.

        A term is tested beside all others but the interactions that contain it. So no result
        depends on which level of a factor is the reference.

        Returns:
            A data frame of df, statistic, pvalue and the reference distribution, which is
            chi-squared or F as in `wald_test`. A term without errors has NaN.

        Examples:
            >>> fit = mle.models.linear("y ~ arm", {"arm": list("aabb"), "y": [1, 3, 5, 7]})
            >>> print(fit.anova().loc["arm", "statistic"].round(3))  # 16 between, and 2 within
            8.0
        """
        return anova(self)

    @with_progress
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

        Typical values are medians, or the commonest levels. The band is left out if the errors of
        absorbed levels are not known.

        Args:
            name: The column on the horizontal axis.
            frame: The rows that give its range and the typical values. The default is the fit's.
            at: Values to give some columns instead. A list draws a line for each.
            by: A second column. Each of its levels, or three of its quantiles, gets a line.
            level: The coverage of the band.
            ax: The matplotlib axes to draw on. The default is a new figure.
            **options: Keywords for `predict`, such as `times` or `exposure`.

        Returns:
            The axes.

        Examples:
            >>> fit = mle.models.poisson("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 3, 5]})
            >>> fit.plot_effect("x").get_ylabel()
            'mean of y, with a 95% interval'
        """
        model = self._formula_model("This")
        sample = self._sample(frame, {k: v for k, v in options.items() if k in model.roles}, False)
        has_band = not (self._effects and WrittenOut(self, self._effects).obstacle)
        shown = level if has_band else None
        predict = partial(self.predict, average="all" if model.random else None)
        return plot_effect(predict, model, sample, name, at, by, shown, options, ax)

    @with_progress
    def residuals(self, frame: Any = None, *, seed: int = 0, **columns: Column) -> "pd.Series":
        """Compute randomized quantile residuals, which are standard normal if the model is right.

        Random effects are taken at their modes.

        Args:
            frame: Rows that hold the response too. The default is the fit's own.
            seed: The source of the random place of a discrete or censored response in its range.
            **columns: `offset`, `event` or another of the model's columns, in place of the fit's.

        Returns:
            A series with the frame's index, and NaN in a row that was left out.

        Examples:
            >>> fit = mle.models.linear("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 4, 6]})
            >>> fit.residuals().round(3).tolist()
            [-1.0, 1.0, -1.0, 1.0]
        """
        import pandas as pd

        model = self._with_distribution("Quantile residuals need")
        model.check_keywords(columns, "residuals")
        if isinstance(frame, str):
            raise keywords.unknown("residuals", ["type"], model.roles)
        sample = self._sample(frame, columns, True)
        values = residuals.residuals(model.family, self.params, sample.data, seed)
        return pd.Series(sample.rows.expanded(values), sample.frame.index, name="residual")

    @with_progress
    def plot_diagnostics(
        self,
        frame: Any = None,
        *,
        seed: int = 0,
        axes: "Sequence[Axes] | None" = None,
        **columns: Column,
    ) -> Any:
        """Plot the `residuals` against normal quantiles and against the fitted values.

        A model of counts gets a third panel, a rootogram.

        Args:
            frame: Rows that hold the response too. The default is the fit's own.
            seed: The source of the random place of a discrete or censored response in its range.
            axes: The matplotlib axes to draw on, one for each panel. The default is a new figure.
            **columns: `offset`, `event` or another of the model's columns, in place of the fit's.

        Returns:
            The axes of the panels.

        Examples:
            >>> fit = mle.models.poisson("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 3, 5]})
            >>> len(fit.plot_diagnostics())
            3
        """
        model = self._with_distribution("Quantile residuals need")
        sample = self._sample(frame, columns, True)
        return residuals.plot(model.family, self.params, sample, model.response.name, seed, axes)

    def scores(self, *, term: str | None = None) -> "pd.DataFrame":
        """Compute each row's score, and its influence on the estimates.

        Args:
            term: The name of a term of a joint fit. A formula has only one, so leave it out.

        Returns:
            A data frame with the frame's index, and a column for each name under "score" and
            "influence". The score is the gradient of the row's log-density. The influence is about
            how much the estimates would fall without the row.

        Examples:
            >>> fit = mle.models.poisson("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 3, 5]})
            >>> fit.scores()["score", "coef[Intercept]"].round(3).tolist()  # y less its mean
            [-1.0, 1.0, -1.0, 1.0]
        """
        scores = super().scores(term=term)
        assert self._fitted is not None
        index = self._fitted[0].index
        scores.index = index if len(index) == len(scores) else index[scores.index]
        return scores

    @with_progress
    def log_density(
        self, data: Any, *, term: str | None = None, missing: Missing = None, **columns: Column
    ) -> Floats:
        """Evaluate the fitted log-density in each row of a frame.

        Args:
            data: A frame that holds the response too.
            term: The name of a term of a joint fit. A formula has only one, so leave it out.
            missing: With "drop", an incomplete row gets NaN. The default is the fit's own.
            **columns: `offset`, `event` or another of the model's columns, in place of the fit's.

        Returns:
            A value for each row. `conditional_logit` has one for each set, in sorted order of
            their labels.

        Examples:
            >>> fit = mle.models.poisson("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 3, 5]})
            >>> print(fit.log_density({"x": [0, 1], "y": [0, 0]}).round(3))  # minus the means
            [-2. -4.]
        """
        model = self._formula_model("log_density")
        if model.random or term is not None:
            evaluating.check_has_row_densities(self._handle_for("log_density").likelihood)
        rows, arrays = self._read(Frame(data), columns, missing, with_response=True)
        if model.family.set_keys:
            return super().log_density(arrays)
        return rows.expanded(self._log_densities(arrays))

    @with_progress
    def cross_entropy(
        self,
        data: Any,
        freq_weights: Column = None,
        *,
        term: str | None = None,
        missing: Missing = None,
        **columns: Column,
    ) -> float:
        """Score the fit on a frame by the mean negative log-density of its rows.

        With random terms, the rows are scored together and given the fitted rows. So a known level
        has the effect that those suggest, with its uncertainty, and a new level has any effect.

        Args:
            data: A frame that holds the response too.
            freq_weights: A column name or an array that counts each row. The default is the columns
                that the fit named as weights, if the frame has them.
            term: The name of a term of a joint fit. A formula has only one, so leave it out.
            missing: With "drop", incomplete rows are left out. The default is the fit's own.
            **columns: `offset`, `event` or another of the model's columns, in place of the fit's.

        Returns:
            The cross-entropy in nats. Lower is better.

        Examples:
            >>> fit = mle.models.poisson("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 3, 5]})
            >>> round(fit.cross_entropy({"x": [0, 1], "y": [0, 0]}), 3)  # the mean of 2 and 4
            3.0
        """
        model, frame = self._formula_model("cross_entropy"), Frame(data)
        handle = self._handle_for("cross_entropy")
        chosen = evaluating.with_missing(handle.model.term(term), missing)
        weights = evaluating.weights_for(chosen, frame.names, freq_weights).given()
        rows, arrays = self._read(frame, columns | weights, missing, with_response=True)
        roles = {role: rows.roles[role] for role in weights}
        if model.random:
            chosen, arrays = random_predictions.held_out(model.random, chosen, rows, arrays)
        if model.random or model.family.set_keys:
            source = Source(expanded(model.family, arrays, rows), roles)
            return evaluating.cross_entropy(handle, chosen, source)
        logs = self._log_densities(arrays)
        kept = checked_rows(InputTable.read(np.zeros(rows.total), roles), Schema((), True))[0]
        counts = kept.weights[np.isin(kept.positions, rows.positions)]
        check_total(counts.sum(), counts @ counts)
        return -float(np.average(logs, weights=counts))

    def effects(self, name: str) -> "pd.Series | pd.DataFrame":
        """Give the effect of each level of an absorbed or random factor on the linear predictor.

        With several absorbed factors, only differences within one mean anything.

        Args:
            name: The factor, as `absorb` or the formula names it.

        Returns:
            For an absorbed factor, a series with NaN for a level that was set aside. `multinomial`
            has a column for each level of the response but the first. For a random factor, a data
            frame of each level's modes and conditional standard deviations.

        Examples:
            >>> frame = {"g": list("aaabbb"), "x": [-1, 0, 1] * 2, "y": [0, 3, 3, 4, 4, 7]}
            >>> mle.models.linear("y ~ x", frame, absorb="g").effects("g").round(3).to_dict()
            {'a': 2.0, 'b': 5.0}
        """
        import pandas as pd

        if name not in self.absorbed:
            return super().effects(name)
        model, effects = self._formula_model("effects"), self._effects
        values, index = effects.values[self.absorbed.index(name)], effects.labels[name].rename(name)
        order = sorted_order(index)
        if ":" in name and all(isinstance(label, tuple) for label in index):
            index = pd.MultiIndex.from_tuples(index, names=name.split(":"))
        if model.family.kind == "nominal":
            return pd.DataFrame(values, index, model.response.levels[1:]).iloc[order]
        return pd.Series(values[:, 0], index, name="effect").iloc[order]

    def _log_densities(self, data: Tree) -> Floats:
        family = completed(self._formula_model("This").family, "log_density", self.params, data)
        return np.asarray(evaluated(of_row(family), self.params, data, family.nodes))
