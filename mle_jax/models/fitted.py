"""`ModelFit`, and the one path from a formula to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mle_jax.data import Roles, Source
from mle_jax.fitting import Fit, Missing, evaluating, fit
from mle_jax.likelihood import Unimodal
from mle_jax.models import prediction, responses
from mle_jax.models.family import OFFSETS, Family, Tree
from mle_jax.models.formulas import Formula
from mle_jax.models.frames import Frame
from mle_jax.models.model import FormulaModel
from mle_jax.models.rows import FormulaRows
from mle_jax.results import Floats, InputError, listing, wald_interval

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

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_model": None}

    def predict(
        self,
        frame: Any,
        level: float | None = None,
        *,
        missing: Missing = None,
        **columns: Any,
    ) -> "pd.Series | pd.DataFrame":
        """The mean of the response in each row, or the probability of each of its levels.

        Args:
            frame: The columns of the formula's right side. A level that the fit never met is an
                error.
            level: The coverage, such as 0.95, if you want confidence intervals. They are for the
                mean, so a new observation varies more, and they stay in the response's range.
            missing: With "drop", an incomplete row gets NaN. The default is the fit's own.
            **columns: `offset`, `exposure`, `left` or `right`.

        Returns:
            A series with the frame's index, or for `multinomial` and `ordinal` a data frame with
            a column for each level. With `level`, these stand under "estimate", "low" and "high".
        """
        import pandas as pd

        model, table, params = self._formula_model("predict"), Frame(frame), self.params
        rows, data = model.read(table, columns, missing or model.missing, with_response=False)
        family = model.family

        def labelled(link: Floats) -> "pd.Series | pd.DataFrame":
            with np.errstate(over="ignore"):
                values = rows.expanded(family.inverse(link, params, data))
            if values.ndim == 2:
                return pd.DataFrame(values, table.index, model.response.levels)
            return pd.Series(values, table.index, name=model.response.name)

        link = prediction.links(family.link, params, data)
        if level is None:
            return labelled(link)
        if family.set_keys:
            raise InputError(
                "A row's chance depends on its whole set, so predict has no level. Use fit.derive."
            )
        errors = prediction.link_errors(family.link, params, data, self.cov_factor, link[0].size)
        low, high = wald_interval(link, errors.reshape(link.shape), level, df=self.df_resid)
        ends = {"estimate": link, "low": low, "high": high}
        return pd.concat({name: labelled(end) for name, end in ends.items()}, axis=1)

    def log_density(
        self, data: Any, *, term: str | None = None, missing: Missing = None, **columns: Any
    ) -> Floats:
        """The fitted log-density of each row of a frame that holds the response too.

        A row with a missing value is an error, or NaN under `missing="drop"`.
        `conditional_logit` has a value for each set, in sorted order of their labels.
        """
        model = self._formula_model("log_density")
        rows, arrays = model.read(
            Frame(data), columns, missing or model.missing, with_response=True
        )
        found = super().log_density(arrays, term=term)
        return found if model.family.set_keys else rows.expanded(found)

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
        weights = evaluating.weights_for(chosen, frame.names, freq_weights).given()
        rows, arrays = model.read(
            frame, columns | weights, missing or model.missing, with_response=True
        )
        source = Source(
            _expanded(model.family, arrays, rows), {role: rows.roles[role] for role in weights}
        )
        return evaluating.cross_entropy(handle, chosen, source)

    def _formula_model(self, purpose: str) -> FormulaModel:
        if self._model is None:
            raise InputError(
                f"{purpose} needs the formula's transforms, which an unpickled fit does not have. "
                "Fit the model again."
            )
        return self._model


def regress(
    family: Family, formula: str, frame: Any, options: Mapping[str, Any], **columns: Any
) -> ModelFit:
    """Fit a family. `options` are the user's keywords, and `columns` the family's own."""
    options = dict(options)
    if options.get("distributed"):
        raise InputError(
            "A formula cannot be distributed, because each process would find its own levels and "
            "transforms. Build the columns yourself, and call mle.fit."
        )
    if options.get("validation") is not None:
        raise InputError(
            "A formula model is fitted to its maximum, and does not stop early. Score it on "
            "held-out rows with fit.cross_entropy(frame)."
        )
    own = _given(offset=options.pop("offset", None), **columns)
    passed = _given(**{role: options.get(role) for role in Roles._fields})
    missing, table = options.get("missing", "raise"), Frame(frame)
    parsed = Formula.parse(formula, table, [*own.values(), *passed.values()])
    rows = FormulaRows.of(table, parsed.columns(), own | passed, missing)
    rows.check_rounding(table)
    model, data = FormulaModel.learn(family, parsed, rows, own, missing)

    init = _overridden(family.start(data), options.pop("init", None) or {})
    options["labels"] = model.labels() | dict(options.get("labels") or {})
    options.update({role: rows.roles[role] for role in passed})
    density = model.family.log_density
    if family.is_unimodal and not model.family.set_keys:
        density = Unimodal(density)
    found = fit(density, _expanded(model.family, data, rows), init, **options)

    settings = "".join(f", {r}={'an array' if v is None else v}" for r, v in model.roles.items())
    notes = (
        f"{family.title}: {' '.join(formula.split())}{settings}",
        *responses.notes(family.kind, model.response),
    )
    record = {each.name: getattr(found, each.name) for each in fields(found)}
    handle = found.handle("A model")
    terms = tuple(
        replace(t, spec=replace(t.spec, roles=Roles(**passed))) for t in handle.model.terms
    )
    handle = replace(handle, model=replace(handle.model, terms=terms), outcome=("y",))
    record |= {"notes": notes, "family": family.base, "_handle": handle}
    return ModelFit(**record, _model=model)


def _given(**keywords: Any) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if value is not None}


def _expanded(family: Family, data: Tree, rows: FormulaRows) -> Tree:
    """Comparisons take a named column for an outcome that fits share, so offsets get no name."""
    expanded = {key: rows.expanded(values) for key, values in data.items()}
    for key in family.set_keys:
        # The rows left out form a last set of their own, which is dropped.
        expanded[key] = np.nan_to_num(expanded[key], nan=rows.total).astype(int)
    offsets = tuple(expanded.pop(key) for key in OFFSETS if key in expanded)
    return expanded | {"offsets": offsets}


def _overridden(start: Tree, init: Any) -> Tree:
    if not isinstance(init, Mapping) or not init.keys() <= start.keys():
        raise InputError(f"init must be a dict with some of {listing(start)}; got {init!r:.80}.")
    return {**start, **init}
