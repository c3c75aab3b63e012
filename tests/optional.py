"""Packages that `make accelerator` does without. A test that uses an absent one is skipped."""

from importlib.util import find_spec
from unittest.mock import MagicMock

import pytest


class _OnFirstUse:
    def __init__(self, module, absent=ModuleNotFoundError):
        self._module, self._absent = module, absent

    def __getattr__(self, name):
        if name.startswith("_"):  # pytest looks for marks on every name in a module.
            raise AttributeError(name)
        return getattr(pytest.importorskip(self._module, exc_type=self._absent), name)


sm, mpmath, figure, eqx = map(
    _OnFirstUse, ["statsmodels.api", "mpmath", "matplotlib.figure", "equinox"]
)
# flax is in no extra, since it is large and does not import on every version of JAX.
nnx = _OnFirstUse("flax.nnx", absent=ImportError)
# The sweep takes its answers from statsmodels.
broken, by_hand, healthy, mixed, multimodal, rough, scoring = (
    _OnFirstUse(f"benchmarks.sweep.{name}")
    for name in ("broken", "by_hand", "healthy", "mixed", "multimodal", "rough", "scoring")
)

if find_spec("hypothesis"):
    from hypothesis import given, settings
    from hypothesis import strategies as st
else:
    given = settings = MagicMock(return_value=pytest.mark.skip("hypothesis is not installed"))
    st = MagicMock()

__all__ = [
    "broken",
    "by_hand",
    "eqx",
    "figure",
    "given",
    "healthy",
    "mixed",
    "mpmath",
    "multimodal",
    "nnx",
    "rough",
    "scoring",
    "settings",
    "sm",
    "st",
]
