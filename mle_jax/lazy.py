"""Names that are imported at their first use, so that a call loads only what it needs.

A package lists its exports as ordinary imports under `if TYPE_CHECKING:`, where type checkers and
the documentation read them, and calls `export_lazily`. So `from mle_jax.solvers import lbfgs` loads
one module of the package at once, and `solvers.lbfgs(...)` loads it when that line runs.

The slow libraries have stand-ins here: after `from mle_jax.lazy import sparse`, SciPy is loaded
when `sparse.csr_array` is first looked up. Neither kind of lookup belongs in a module's top level
or in an unquoted annotation, which both run on import.
"""

import gc
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

__all__ = [
    "PACKAGE_FOLDER",
    "after_loading",
    "export_lazily",
    "nw",
    "optax",
    "scipy_linalg",
    "scipy_special",
    "sparse",
    "without_collecting",
]

PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep

# A pattern reads the imports in a tenth of the time that `ast` takes.
_IMPORT = re.compile(r"^    from (\S+) import (?:\(([^)]*)\)|(.*))", re.MULTILINE)
# SciPy's packages import one another in circles, which two threads must not enter at once.
_loading = threading.RLock()

# These functions are called whenever a library has been loaded through its stand-in.
after_loading: list[Callable[[], None]] = []


@contextmanager
def without_collecting() -> Iterator[None]:
    """Put off Python's search for cycles during an import or a trace.

    Their many new objects would set off a search through all of JAX's objects, which takes as long
    as a small fit.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _imported(name: str) -> ModuleType:
    with without_collecting():
        return import_module(name)


def export_lazily(package: str) -> None:
    """Make each name that a package imports under `if TYPE_CHECKING:` load at its first use."""
    module: Any = sys.modules[package]
    source = module.__loader__.get_data(module.__file__).decode()
    module._origins = {
        name: origin
        for origin, in_brackets, in_line in _IMPORT.findall(source)
        for name in (in_brackets or in_line).replace(",", " ").split()
    }
    module.__class__ = _Package


class _Module(ModuleType):
    def __reduce__(self) -> tuple[Any, ...]:
        # cloudpickle sends a function's modules by name, but knows only the plain class.
        return import_module, (self.__name__,)


class _Package(_Module):
    """A package whose `_origins` names the module that defines each of its exports."""

    _origins: dict[str, str]

    def __getattr__(self, name: str) -> Any:
        if self._exports_object(name):
            return vars(self).setdefault(name, getattr(_imported(self._origins[name]), name))
        if name.isidentifier() and name[0] != "_" and find_spec(f".{name}", self.__name__):
            return _imported(f"{self.__name__}.{name}")
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        # Python binds a submodule in its package, where it would hide a function of the same name.
        if not (self._exports_object(name) and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._origins})

    def _exports_object(self, name: str) -> bool:
        """Whether this name is an export, and not itself a submodule."""
        return self._origins.get(name, self.__name__) != self.__name__


class _Library(_Module):
    """A stand-in for the module of its name, which it imports when an attribute is looked up."""

    _module: ModuleType | None = None

    def __getattr__(self, name: str) -> Any:
        # Tools that walk through globals ask for such names as `__wrapped__`.
        if name.startswith("__"):
            raise AttributeError(name)
        if self._module is None:
            with _loading:
                module = _imported(self.__name__)
                for notify in after_loading:
                    notify()
                self._module = module
        return getattr(self._module, name)


if TYPE_CHECKING:
    import narwhals as nw
    import optax
    from scipy import linalg as scipy_linalg
    from scipy import sparse
    from scipy import special as scipy_special
else:
    nw = _Library("narwhals")
    optax = _Library("optax")
    scipy_linalg = _Library("scipy.linalg")
    sparse = _Library("scipy.sparse")
    scipy_special = _Library("scipy.special")
