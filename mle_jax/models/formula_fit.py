"""A fit that holds its formula: it reads frames, and keeps the formula when it is stored."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from mle_jax.data import FormulaRows, Frame
from mle_jax.fitting import Fit, Missing
from mle_jax.formula.evaluation.scope import Scope, unpickled_scope
from mle_jax.formula.recipes import from_pickle, pickled_scopes
from mle_jax.models.factors.absorbing import Effects
from mle_jax.models.families import quasi
from mle_jax.models.families.linking import Tree
from mle_jax.models.formula_model import FormulaModel
from mle_jax.models.keywords import with_offsets_apart
from mle_jax.models.postestimation import random_predictions
from mle_jax.models.postestimation.samples import Sample
from mle_jax.models.stored import recipes
from mle_jax.results import Floats, InputError, warn


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FormulaFit(Fit):
    """The base of `ModelFit`, which reads new frames and stores the formula.

    Attributes:
        _model: The formula with all that it learned, unless the fit was stored without that.
        _effects: The effects of any absorbed factors.
        _fitted: The user's frame and its rows in the fit. A loaded or unpickled fit has none.
        _refit: A call that fits the same model to other responses, one for each row of the frame.
    """

    _model: FormulaModel | None = field(default=None)
    _effects: Effects = field(default=Effects())
    _fitted: tuple[Frame, FormulaRows] | None = field(default=None)
    _refit: Callable[[Floats], Fit] | None = field(default=None)
    _KIND = "formula fit"

    def _packed(self) -> dict[str, Any]:
        variables = self._model.variables if self._model else []
        functions = Scope(dict(self._model.family.functions if self._model else ())).pickled()
        return super()._packed() | {"scopes": pickled_scopes(variables), "functions": functions}

    @classmethod
    def _unpacked(cls, stored: dict[str, Any]) -> Self:
        fit = super()._unpacked(stored)
        if fit._recipe is None:
            return fit
        functions = unpickled_scope(*stored.get("functions", ({}, {}))).values
        scoping = from_pickle(stored["scopes"])
        return replace(fit, **recipes.restored(fit._recipe, scoping, functions))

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
        also: Collection[str] = (),
    ) -> tuple[FormulaRows, Tree]:
        """The rows of a frame and their arrays, with the effects of any absorbed levels."""
        model = self._formula_model("This")
        rows, data = model.read(
            frame, given, missing or model.missing, with_response, with_groups, also
        )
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
        else:
            sample = self._own_sample(given, with_response)
        if not with_response:
            return sample
        data = self._with_absorbed(sample.rows, sample.data)
        data = random_predictions.with_modes(model.random, self, sample.rows, data)
        return replace(sample, data=data)

    def _own_sample(self, given: Mapping[str, Any], with_response: bool) -> Sample:
        if self._fitted is None:
            raise InputError("A loaded fit has no rows. Pass them as frame=.")
        model, (table, rows) = self._formula_model("This"), self._fitted
        model.check_keywords(given := with_offsets_apart(given))
        rows = replace(rows, roles=rows.roles | {r: table.beside(r, v) for r, v in given.items()})
        sample = Sample(table, rows, model.data(rows, with_response, is_own=True))
        sample.check_is_fitted(self._handle_for("This"), model.matrices)
        return sample

    def _formula_model(self, purpose: str) -> FormulaModel:
        if self._model is None:
            raise InputError(
                f"{purpose} needs the formula's transforms, which this fit was stored without. "
                "Fit the model again."
            )
        # A stored fit names only the family that its pseudo-likelihood extends.
        model = self._model
        return replace(model, family=quasi.extended(model.family)) if self.is_quasi else model
