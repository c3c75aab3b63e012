"""The modules under which released versions pickled classes that have since moved.

A pickle names each class by its module. A stand-in for each former module leads to the class.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

# For each former module: the present one, and the names that pickles look up in it.
_MOVED = {
    "efficiency.result": ("efficiency.studies.study_tables", "Study"),
    "fitting.core": ("fitting.pipeline", "Interrupted"),
    "fitting.fits": ("fitting.many.fits", "Fits"),
    "inference.batch_covariance": ("inference.covariance.of_many_fits", "Covariances"),
    "likelihood.observations": ("likelihood.inputs.observations", "TermSpec"),
    "likelihood.random_effects": ("likelihood.inputs.mixed", "Mixed"),
    "likelihood.wrappers": ("likelihood.inputs.wrappers", "Grouped Sequential"),
    "models.code": ("formula.parsing.code", "ParsedCode"),
    "models.custom": ("formula.designs", "Design"),
    "models.expressions": ("formula.evaluation.expressions", "Expression"),
    "models.formulas": ("formula.matrices", "Formula Matrix"),
    "models.scope": ("formula.evaluation.scope", "_load"),
    "models.variables": ("formula.encoding.variables", "Variable"),
    "report.comparison": ("report.tables", "Table"),
}


class _FormerModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        present, names = _MOVED[self.__name__.removeprefix("mle_jax.")]
        if name not in names.split():
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"mle_jax.{present}"), name)


def add_former_modules() -> None:
    for former in _MOVED:
        sys.modules[f"mle_jax.{former}"] = _FormerModule(f"mle_jax.{former}")
