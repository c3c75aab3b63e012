"""What keeps pickles opening in every later version.

A pickle names each class by its module and holds its fields, so moving the class or renaming a
field would break it. Since format 3, fits, designs and derived values avoid that: their pickles
hold the keys of the saved format, and name only `unpickle`, which must therefore never move.

Pickles of formats 1 and 2, and those of other objects, do name classes. The rest of this module
leads from the former names to the present ones, and from former fields to present ones. A class
that they name and that `_MOVED` lacks must stay where it is, with its fields.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any, ClassVar, Self

# The version of the saved format, for files and pickles alike.
FORMAT = 3

# The present class of each kind of pickle.
_KINDS = {
    "fit": "fitting.result.Fit",
    "formula fit": "models.fitted.ModelFit",
    "fits": "fitting.many.fits.Fits",
    "derived": "fitting.derived.Derived",
    "design": "formula.designs.Design",
}

# The present place of each name that released pickles look up in a module that is gone.
_MOVED = {
    "efficiency.result.Study": "efficiency.studies.study_tables.Study",
    "fitting.core.Interrupted": "fitting.pipeline.Interrupted",
    "fitting.fits.Fits": _KINDS["fits"],
    "inference.batch_covariance.Covariances": "inference.covariance.of_many_fits.Covariances",
    "likelihood.observations.TermSpec": "likelihood.inputs.observations.TermSpec",
    "likelihood.random_effects.Mixed": "likelihood.inputs.mixed.Mixed",
    "likelihood.wrappers.Grouped": "likelihood.inputs.wrappers.Grouped",
    "likelihood.wrappers.Sequential": "likelihood.inputs.wrappers.Sequential",
    "models.code.ParsedCode": "formula.parsing.code.ParsedCode",
    "models.custom.Design": _KINDS["design"],
    "models.expressions.Expression": "formula.evaluation.expressions.Expression",
    "models.formulas.Formula": "formula.matrices.Formula",
    "models.formulas.Matrix": "formula.matrices.Matrix",
    "models.marked.Marked": "formula.evaluation.marked.Marked",
    "models.scope._load": "formula.evaluation.scope.unpickled_scope",
    "models.variables.Variable": "formula.encoding.variables.Variable",
    "report.comparison.Table": "report.tables.Table",
}


class Pickled:
    """A result that is pickled in the saved format.

    A subclass names its `_KIND`, gives its plain values in `_packed()`, and is built from those by
    the class method `_unpacked(stored)`.
    """

    _KIND: ClassVar[str]

    def _packed(self) -> dict[str, Any]:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return unpickle, (self._KIND, FORMAT, self._packed())

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Open a pickle of format 1 or 2, which holds the fields that the class had then."""
        if self._KIND in ("fit", "formula fit"):
            _migrate_fit(state)
        elif self._KIND == "fits":
            _migrate_fits(state)
        vars(self).update(state)

    # A result never changes, and a copy by way of `__reduce__` would lose its likelihood.
    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def unpickle(kind: str, version: int, stored: dict[str, Any]) -> Any:
    """Build the result that `Pickled` reduced to these values."""
    check_format("This pickle", version)
    return _find(_KINDS[kind])._unpacked(stored)


def check_format(what: object, version: int) -> None:
    if version > FORMAT:
        raise _find("results.InputError")(
            f"{what} is in format {version}, which is newer than the format {FORMAT} "
            "that this mle_jax reads. Upgrade mle_jax."
        )


def family_facts(stored: dict[str, Any]) -> dict[str, Any]:
    """The fields of a fit that format 2 left to the name of its family."""
    family, kind_of = stored.get("family"), _find("results.RatioKind")
    kinds = dict.fromkeys(["logistic", "conditional_logit", "multinomial", "ordinal"], "odds")
    kinds |= {"poisson": "rate", "gamma": "mean", "weibull": "hazard", "lognormal": "time"}
    factor = "shape" if family == "weibull" else None
    ratios = (
        (kind_of("coef", kinds[family], factor), kind_of("zero", "odds")) if family in kinds else ()
    )
    is_implied = stored.get("absorbed") or family in ("ordinal", "conditional_logit")
    return {"ratio_kinds": ratios, "has_intercept": not is_implied}


def _migrate_fit(state: dict[str, Any]) -> None:
    state |= family_facts(state)
    for name in state.keys() & {"recipe", "signature", "sketches", "edges"}:
        state[f"_{name}"] = state.pop(name)
    if few_groups := state.pop("few_groups", None):
        state["small_sample"] = few_groups.migrated()
    # The recipe restores any effects.
    state.pop("_effects", None)
    scopes = state.pop("_scopes", None)
    if scopes and state["_recipe"]:
        from mle_jax.models.stored import recipes

        state |= recipes.restored(state["_recipe"], lambda stored, _: scopes[stored.code], {})


def _migrate_fits(state: dict[str, Any]) -> None:
    from mle_jax.fitting.many.fits import factors_of_entries

    parameters, covariances = state.pop("_parameters"), state.pop("_covariances")
    state["_factors"] = factors_of_entries(parameters, state.pop("_solutions"), covariances.factors)
    state["_n_clusters"] = covariances.n_clusters


def _find(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"mle_jax.{module}"), name)


class _FormerModule(ModuleType):
    """A stand-in for a module that is gone, which imports a class when a pickle asks for it."""

    def __getattr__(self, name: str) -> Any:
        if (former := f"{self.__name__}.{name}".removeprefix("mle_jax.")) not in _MOVED:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return _find(_MOVED[former])


def add_former_modules() -> None:
    for former in _MOVED:
        module = f"mle_jax.{former.rpartition('.')[0]}"
        sys.modules[module] = _FormerModule(module)
