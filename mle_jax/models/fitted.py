"""`ModelFit`: the fit of a formula."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mle_jax import efficiency
from mle_jax.data import InputTable, Schema, Source, checked_rows
from mle_jax.efficiency import Bound, OptimalDesign, Study
from mle_jax.fitting import Fit, Missing, evaluating
from mle_jax.models import planning, prediction, random_predictions
from mle_jax.models.absorbing import Effects
from mle_jax.models.family import Tree
from mle_jax.models.frames import Frame
from mle_jax.models.model import FormulaModel, expanded
from mle_jax.models.random_predictions import Average
from mle_jax.models.rows import FormulaRows
from mle_jax.results import Floats, InputError, wald_interval

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelFit(Fit):
    """The `Fit` of a formula. Its methods take frames.

    They find `offset`, `exposure`, `event`, `left` and `right` under the column names that the fit
    had. Pass the keyword to use another column, an array or a number; it is required if the fit
    had an array. Saving or pickling keeps the record alone, which cannot predict.
    """

    _model: FormulaModel | None = field(default=None)
    _effects: Effects | None = field(default=None)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_model": None, "_effects": None}

    def predict(
        self,
        frame: Any,
        level: float | None = None,
        *,
        missing: Missing = None,
        average: Average = None,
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
            **columns: `offset`, `exposure`, `left` or `right`.

        Returns:
            A series with the frame's index, or for `multinomial` and `ordinal` a data frame with
            a column for each level. With `level`, these stand under "estimate", "low" and "high".
        """
        import pandas as pd

        model, table, params = self._formula_model("predict"), Frame(frame), self.params
        rows, data = self._read(table, columns, missing, False, with_groups=average != "all")
        family = model.family

        def labelled(values: Floats) -> "pd.Series | pd.DataFrame":
            if values.ndim == 2:
                return pd.DataFrame(rows.expanded(values), table.index, model.response.levels)
            return pd.Series(rows.expanded(values), table.index, name=model.response.name)

        if model.random:
            ends = random_predictions.predicted(model, self, rows, data, level, average)
        elif average is not None:
            raise InputError("average applies to a formula with random terms, such as (1 | g).")
        else:
            with np.errstate(over="ignore"):
                ends = [family.inverse(end, params, data) for end in self._links(data, level)]
        if level is None:
            return labelled(ends[0])
        return pd.concat(map(labelled, ends), axis=1, keys=["estimate", "low", "high"])

    def _links(self, data: Tree, level: float | None) -> list[Floats]:
        """The predictions on the scale of the link, and the ends of any intervals."""
        family, params = self._formula_model("predict").family, self.params
        link = prediction.links(family.link, params, data)
        if level is None:
            return [link]
        if family.set_keys:
            raise InputError(
                "A row's chance depends on its whole set, so predict has no level. Use fit.derive."
            )
        if self.absorbed:
            raise InputError(
                "Absorbed levels have no errors, so predict has no level. Write the factors in the "
                "formula instead."
            )
        if self.cov is None:
            raise InputError("Above 2,000 parameters predict has no level. Use fit.derive.")
        errors = prediction.link_errors(family.link, params, data, self.cov_factor, link[0].size)
        return [link, *wald_interval(link, errors.reshape(link.shape), level, df=self.df_resid)]

    def log_density(
        self, data: Any, *, term: str | None = None, missing: Missing = None, **columns: Any
    ) -> Floats:
        """The fitted log-density of each row of a frame that holds the response too.

        A row with a missing value is an error, or NaN under `missing="drop"`.
        `conditional_logit` has a value for each set, in sorted order of their labels.
        """
        model = self._formula_model("log_density")
        evaluating.refuse_mixed(self.handle("log_density").model.term(term))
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
        handle = self.handle("cross_entropy")
        chosen = evaluating.with_missing(handle.model.term(term), missing)
        evaluating.refuse_mixed(chosen)
        weights = evaluating.weights_for(chosen, frame.names, freq_weights).given()
        rows, arrays = self._read(frame, columns | weights, missing, with_response=True)
        roles = {role: rows.roles[role] for role in weights}
        if model.family.set_keys:
            source = Source(expanded(model.family, arrays, rows), roles)
            return evaluating.cross_entropy(handle, chosen, source)
        logs = prediction.links(model.family.log_density, self.params, arrays)
        kept = checked_rows(InputTable.read(np.zeros(rows.total), roles), Schema((), True))[0]
        return -float(
            np.average(logs, weights=kept.weights[np.isin(kept.positions, rows.positions)])
        )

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

    def cramer_rao(self, frame: Any = None, n: int | None = None, **options: Any) -> Bound:
        """The exact bound, with the estimates as the truth.

        Args:
            frame: The design, with the columns of the formula's right side. The default is the
                rows that were fitted.
            n: The number of examples. The default is that of the design's rows.
            **options: `function`, as in `mle.efficiency.cramer_rao`; and `offset`, `exposure`,
                `trials`, `left` or `right`, as in `predict`.
        """
        design, options = self._design(frame, options)
        keywords = self._truth() | planning.integrand_of(
            self._formula_model("A bound"), self.params
        )
        return efficiency.cramer_rao(sample=None, n=n, covariates=design, **keywords, **options)

    def optimal_design(self, candidates: Any, **options: Any) -> OptimalDesign:
        """As `mle.efficiency.optimal_design` at the estimates, among the rows of a frame."""
        design, rest = self._design(candidates, options)
        keywords = self._truth() | planning.integrand_of(
            self._formula_model("A design"), self.params
        )
        found = efficiency.optimal_design(candidates=design, **keywords, **rest)
        return replace(
            found,
            candidates=candidates,
            _informations=lambda frame: found._informations(self._design(frame, options)[0]),
        )

    def study(
        self, sizes: Any = None, replicates: int = 2000, frame: Any = None, **options: Any
    ) -> Study:
        """As `mle.efficiency.study`, on responses that are drawn from the fitted model.

        `frame` is as in `cramer_rao`, and the default size is its length.
        """
        model, (design, options) = self._formula_model("A study"), self._design(frame, options)
        keywords = self._truth() | planning.simulation_of(model, self.params)
        sizes = len(design["x"]) if sizes is None else sizes
        return efficiency.study(
            sizes=sizes, replicates=replicates, covariates=design, **keywords, **options
        )

    def _truth(self) -> dict[str, Any]:
        return planning.model_of(self._formula_model("A plan"), self.handle("A plan"))

    def _design(self, frame: Any, options: Mapping[str, Any]) -> tuple[Tree, dict[str, Any]]:
        """The arrays of a design, and the options that are not its columns."""
        self._truth()
        model = self._formula_model("A plan")
        columns = {key: given for key, given in options.items() if key in model.roles}
        rest = {key: given for key, given in options.items() if key not in columns}
        if frame is None and not columns:
            return planning.own_design(self.handle("A plan")), rest
        data = model.read(Frame(frame), columns, "raise", with_response=False, with_trials=True)[1]
        return planning.as_design(data), rest

    def _read(
        self,
        frame: Frame,
        given: Mapping[str, Any],
        missing: Missing,
        with_response: bool,
        with_groups: bool = True,
    ) -> tuple[FormulaRows, Tree]:
        model = self._formula_model("This")
        rows, data = model.read(frame, given, missing or model.missing, with_response, with_groups)
        if self._effects is not None:
            effects = self._effects.of_rows(rows)
            data["effects"] = effects if model.family.kind == "nominal" else effects[:, 0]
        return rows, data

    def _formula_model(self, purpose: str) -> FormulaModel:
        if self._model is None:
            raise InputError(
                f"{purpose} needs the formula's transforms, which an unpickled fit does not have. "
                "Fit the model again."
            )
        return self._model
