"""The caller's functions and constants that an expression uses, and how they are pickled."""

import copy
import importlib
import io
import pickle
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np

from mle_jax.formula.evaluation.marked import Marked
from mle_jax.lazy import PACKAGE_FOLDER

_UNPICKLED = (
    "pickling could not keep {}: {}. Define functions with def at the top level of a module "
    "that can be imported, and run the formula again."
)


def callers_variables() -> dict[str, Any]:
    """The variables of the nearest caller outside this package."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
        frame = frame.f_back
    return {**frame.f_globals, **frame.f_locals}


@dataclass(frozen=True, eq=False)
class Scope:
    """The values that an expression names. If one cannot be pickled, only that one is lost.

    Attributes:
        values: The functions and constants by name, as they were at the fit.
        lost: For each name that storing lost, the reason and the remedy.
        is_from_file: Whether the expression came from a file, so that Python must not run it.
    """

    values: dict[str, Any]
    lost: dict[str, str] = field(default_factory=dict)
    is_from_file: bool = False

    @staticmethod
    def of(values: Mapping[str, Any]) -> "Scope":
        """Copy the values that the caller could change after the fit."""
        mutable = list | dict | set | np.ndarray
        return Scope({k: copy.copy(v) if isinstance(v, mutable) else v for k, v in values.items()})

    def pickled(self) -> tuple[dict[str, bytes], dict[str, str], bool]:
        """Pickle each value on its own, and return the arguments of `unpickled_scope`."""
        from formulaic.transforms import C

        pickled, lost = {}, dict(self.lost)
        for name, value in self.values.items():
            try:
                # formulaic's C stands for ours, so that the pickle names no class that may move.
                _Pickler(file := io.BytesIO()).dump(C if value is Marked else value)
                pickled[name] = file.getvalue()
            except Exception as error:  # an object's own pickling may raise anything
                lost[name] = _UNPICKLED.format(name, error)
        return pickled, lost, self.is_from_file


class _Pickler(pickle.Pickler):
    """A pickler that also takes modules, by their names."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return importlib.import_module, (value.__name__,)
        return NotImplemented


def unpickled_scope(
    pickled: dict[str, bytes], lost: dict[str, str], is_from_file: bool = False
) -> Scope:
    """Load what `Scope.pickled` stored. A value that fails to load is added to `lost`."""
    from formulaic.transforms import C

    values = {}
    for name, data in pickled.items():
        try:
            values[name] = Marked if (value := pickle.loads(data)) is C else value
        except Exception as error:  # it may be a function of a script that is not running here
            lost[name] = _UNPICKLED.format(name, error)
    return Scope(values, lost, is_from_file)
