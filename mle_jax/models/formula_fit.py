"""A fit that holds its formula: it reads frames, and keeps the formula when it is stored."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from mle_jax.data import FormulaRows, Frame
from mle_jax.fitting import Fit, Missing
from mle_jax.formula.recipes import from_pickle, pickled_scopes
from mle_jax.models.factors.absorbing import Effects
from mle_jax.models.families import quasi
from mle_jax.models.families.base import Tree
from mle_jax.models.formula_model import FormulaModel
from mle_jax.models.postestimation import random_predictions
from mle_jax.models.postestimation.samples import Sample
from mle_jax.models.stored import recipes
from mle_jax.results import InputError, warn


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FormulaFit(Fit):
    """The base of `ModelFit`, which reads new frames and stores the formula.

    Attributes:
        _model: The formula with all that it learned, unless the fit was stored without that.
        _effects: The effects of any absorbed factors.
        _fitted: The user's frame and its rows in the fit. A loaded or unpickled fit has none.
    """

    _model: FormulaModel | None = field(default=None)
    _effects: Effects = field(default=Effects())
    _fitted: tuple[Frame, FormulaRows] | None = field(default=None)
    _KIND = "formula fit"

    def _packed(self) -> dict[str, Any]:
        variables = self._model.variables if self._model else []
        return super()._packed() | {"scopes": pickled_scopes(variables)}

    @classmethod
    def _unpacked(cls, stored: dict[str, Any]) -> Self:
        fit = super()._unpacked(stored)
        if fit._recipe is None:
            return fit
        return replace(fit, **recipes.restored(fit._recipe, from_pickle(stored["scopes"])))

    def _for_storing(self) -> Fit:
        """Also add the recipe that the stored fit will predict from."""
        stored = super()._for_storing()
        if self._recipe is not None or self._model is None:
            return stored
        try:
            return replace(stored, _recipe=recipes.written(self._model, self._effects))
        except TypeError as error:
            warn(f"The fit is stored, but will not predict once loaded. Of its levels: {error}")
            return stored

    def _read(
        self,
        frame: Frame,
        given: Mapping[str, Any],
        missing: Missing,
        with_response: bool,
        with_groups: bool = True,
    ) -> tuple[FormulaRows, Tree]:
        """The rows of a frame and their arrays, with the effects of any absorbed levels."""
        model = self._formula_model("This")
        rows, data = model.read(frame, given, missing or model.missing, with_response, with_groups)
        return rows, self._with_absorbed(rows, data)

    def _with_absorbed(self, rows: FormulaRows, data: Tree) -> Tree:
        return self._effects.added(rows, data, self._formula_model("This").family.kind == "nominal")

    def _sample(self, frame: Any, given: Mapping[str, Any], with_response: bool) -> Sample:
        """The rows of a frame, or the fit's own if it is None.

        With the response, the arrays also hold the effects of absorbed and random levels.
        """
        model = self._formula_model("This")
        if frame is not None:
            table = Frame(frame)
            weights = {role: name for role, name in model.weights.items() if name in table.names}
            rows, data = model.read(
                table, {**weights, **given}, model.missing, with_response, with_response
            )
            sample = Sample(table, rows, data)
        elif self._fitted is None:
            raise InputError("A loaded fit has no rows. Pass them as frame=.")
        else:
            table, rows = self._fitted
            model.check_keywords(given)
            rows = replace(
                rows, roles=rows.roles | {r: table.beside(r, v) for r, v in given.items()}
            )
            sample = Sample(table, rows, model.data(rows, with_response, is_own=True))
            sample.check_is_fitted(self._handle_for("This"))
        if not with_response:
            return sample
        data = self._with_absorbed(sample.rows, sample.data)
        data = random_predictions.with_modes(model.random, self, sample.rows, data)
        return replace(sample, data=data)

    def _formula_model(self, purpose: str) -> FormulaModel:
        if self._model is None:
            raise InputError(
                f"{purpose} needs the formula's transforms, which this fit was stored without. "
                "Fit the model again."
            )
        # A stored fit names only the family that its pseudo-likelihood extends.
        return quasi.extended(self._model) if self.is_quasi else self._model
