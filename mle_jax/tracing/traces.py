"""Tracing users' code afresh, at the precision of the fit."""

import functools
import hashlib
import inspect
import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from cachetools import LRUCache

from mle_jax.tracing import jaxprs
from mle_jax.tracing.jaxprs import Jaxpr
from mle_jax.tracing.reuse.stale import has_cached_call, is_jitted, reaches_a_cache

FLOAT64 = np.dtype(np.float64)

# Under a value not used before, every one of JAX's caches of traces misses.
_generation = jax.make_user_context()
_generations = itertools.count(1)
_GENERATIONS_KEPT = 128


@contextmanager
def precision(dtype: np.dtype = FLOAT64) -> Iterator[None]:
    """JAX's settings for one dtype, in this thread only."""
    with jax.enable_x64(dtype == FLOAT64), jax.default_matmul_precision("highest"):
        yield


# These are the digests of arrays that kept their precision when the caches were cleared. The user
# chose it, so it is not stale.
_own_precision: LRUCache[bytes, bool] = LRUCache(1024)
_lock = threading.Lock()


def unjitted(function: Callable[..., Any]) -> Callable[..., Any]:
    """The Python function under `jax.jit`, which can then be traced afresh at little cost."""
    if isinstance(function, functools.partial):
        return functools.partial(unjitted(function.func), *function.args, **function.keywords)
    if is_jitted(function) and hasattr(function, "__wrapped__"):
        return function if hasattr(function, "__self__") else unjitted(function.__wrapped__)
    return function


def takes(function: Callable[..., Any], count: int) -> bool:
    """Whether a function can be called with so many arguments."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def trace(function: Callable[..., Any], *arguments: Any, users: object = None) -> tuple[Jaxpr, Any]:
    """The program that `function` runs now, and the shapes that it returns.

    `users` is the user's own function, if `function` calls one.

    JAX remembers the precision at which it first met each NumPy array, for as long as any cached
    program holds the array. Clearing its caches keeps a user's float32 code from rounding our
    constants, and our constants from breaking that code.
    """

    def once() -> tuple[Jaxpr, Any]:
        errors: list[Exception] = []

        def run(*values: Any) -> Any:
            # JAX takes longer to filter an error's traceback than to trace, and some are expected.
            try:
                return function(*values)
            except Exception as error:
                return errors.append(error)

        result = jax.make_jaxpr(run, return_shape=True)(*arguments)
        if errors:
            raise errors.pop()
        return result

    def afresh() -> tuple[Jaxpr, Any]:
        """A trace that reuses none of JAX's cached traces of the user's code."""
        if not reaches_a_cache(users):
            traced, shapes = once()
            if not has_cached_call(traced):
                return traced, shapes
        # JAX would keep the traces of every generation.
        if not (generation := next(_generations)) % _GENERATIONS_KEPT:
            jax.clear_caches()
        with _generation(generation):
            return once()

    def unless_suspect() -> tuple[Jaxpr, Any] | None:
        """A fresh trace, or None if one of its constants may have a stale precision."""
        try:
            traced, shapes = afresh()
        except TypeError as error:
            if "float32" in str(error) and "float64" in str(error):
                return None
            raise
        is_known = all(digest in _own_precision for digest in _at_other_precision(traced))
        return (traced, shapes) if is_known else None

    if (trusted := unless_suspect()) is None:
        jax.clear_caches()
    traced, shapes = trusted or afresh()
    with _lock:
        _own_precision.update(dict.fromkeys(_at_other_precision(traced), True))
    if any(c.dtype.itemsize == 8 for c in _on_host(jaxprs.inner_constants(traced))):
        jax.clear_caches()
    return traced, shapes


def _on_host(constants: list[Any]) -> list[Any]:
    return [constant for constant in constants if not isinstance(constant, jax.Array)]


def _at_other_precision(traced: Jaxpr) -> list[bytes]:
    """Digests of the arrays that JAX may have converted under the other precision."""
    other = np.float32 if jax.dtypes.canonicalize_dtype(np.float64) == np.float64 else np.float64
    constants = _on_host([*traced.consts, *jaxprs.inner_constants(traced)])
    return [hashlib.sha256(jaxprs.as_bytes(c)).digest() for c in constants if c.dtype == other]
