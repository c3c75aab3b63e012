"""Whether a trace may hold old values of globals, from an inner trace that JAX has cached."""

import gc
import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.lazy import PACKAGE_FOLDER
from mle_jax.tracing import jaxprs
from mle_jax.tracing.jaxprs import Jaxpr
from mle_jax.tracing.nodes import JaxprEqn

_LOOP_BODIES = {"scan": "jaxpr", "while": "body_jaxpr"}
_CACHED_BODIES = ("cond", "checkpoint", "remat", "remat2")
_CACHING = (jax.jit, jax.closure_convert, jax.make_jaxpr, jax.lax.custom_root, jnp.frompyfunc)
# The calls of these show in a trace, but knowing of them beforehand saves a second one.
_LOOPS = (jax.lax.scan, jax.lax.while_loop, jax.lax.fori_loop, jax.checkpoint)
_CACHING_IDS = set(map(id, _CACHING + _LOOPS))
# The code of these libraries reads none of the user's globals.
_JITTING = {"jax", "mle_jax", "optax"}
_LIBRARIES = {*_JITTING, "jaxlib", "numpy", "pandas", "scipy", *sys.stdlib_module_names}
_PLAIN_VALUES = (int, float, str, bytes, np.ndarray, np.generic, jax.Array, type(None))
# A search that meets more objects than this gives up, and assumes the worst.
_MOST_OBJECTS = 2000


def has_cached_call(traced: Jaxpr) -> bool:
    """Whether a trace calls a program that JAX may have taken from its cache.

    Calls inside this package's jitted functions do not count, since those run no user's code.
    """
    calls = jaxprs.calls_in(traced)
    jits = (eqn.params["jaxpr"] for eqn in calls if eqn.primitive.name == "jit")
    ours = (body for body in jits if jaxprs.is_defined_in(body, PACKAGE_FOLDER))
    within = {id(eqn) for body in ours for eqn in jaxprs.calls_in(body)}
    return any(_is_cached_call(eqn) for eqn in calls if id(eqn) not in within)


def _is_cached_call(eqn: JaxprEqn) -> bool:
    if eqn.primitive.name == "jit":
        return not jaxprs.is_from_library(eqn.params["jaxpr"])
    # JAX's library chooses some routines by platform.
    if eqn.params.get("branches_platforms") and all(map(jaxprs.is_jaxs_own, jaxprs.called_by(eqn))):
        return False
    # The loops of this package are made afresh for each trace.
    if body := _LOOP_BODIES.get(eqn.primitive.name):
        return not jaxprs.is_defined_in(eqn.params[body], PACKAGE_FOLDER)
    return eqn.primitive.name in _CACHED_BODIES


def reaches_a_cache(function: object) -> bool:
    """Whether a function refers, at any depth, to something that caches traces.

    A cached trace that is inlined leaves no call, so `has_cached_call` would miss it.
    """
    pending, seen = [function], set()
    names = {"__call__", "__init__", "__getitem__", "__getattr__"}
    namespaces: list[ModuleType | type] = []
    while pending:
        item = pending.pop()
        if not isinstance(item, _PLAIN_VALUES) and id(item) not in seen:
            seen.add(id(item))
            if len(seen) > _MOST_OBJECTS or _caches(item):
                return True
            if isinstance(item, ModuleType | type):
                namespaces += filter(_may_hold_users_code, getattr(item, "__mro__", [item]))
            elif isinstance(item, FunctionType):
                pending += [*(item.__closure__ or ()), item.__defaults__, item.__kwdefaults__]
                if not is_in_library(item.__globals__.get("__name__")):
                    names |= (used := names_in(item.__code__))
                    pending += [item.__globals__.get(name, sys.modules.get(name)) for name in used]
            elif not (is_jitted(item) or isinstance(item, jnp.ufunc)):
                pending += gc.get_referents(item)
        if not pending:
            # Of a module or a class, only the attributes that some function names count.
            named = (value for space in namespaces for value in _attributes(space, names))
            pending = [x for x in named if id(x) not in seen and not isinstance(x, _PLAIN_VALUES)]
    return False


def _attributes(space: ModuleType | type, names: set[str]) -> list[Any]:
    """The attributes of a module or class that code with these names could read."""
    # With getattr, a name may be computed.
    if "getattr" in names and space not in (jax, jax.lax, jnp):
        return [*vars(space).values()]
    return [vars(space)[name] for name in names & vars(space).keys()]


def is_jitted(item: object) -> bool:
    # Checking a protocol is slow, and would run the `__getattr__` of any object.
    may_be = callable(item) and (
        hasattr(type(item), "lower") or "lower" in getattr(item, "__dict__", ())
    )
    return may_be and isinstance(item, jax.stages.Wrapped)


def _caches(item: object) -> bool:
    """Whether an object may keep a trace of the user's code."""
    if is_jitted(item):
        return not is_in_library(getattr(item, "__module__", None), _JITTING)
    if isinstance(item, jnp.ufunc):
        return not any(item is builtin for builtin in vars(jnp).values())
    return id(item) in _CACHING_IDS


def _may_hold_users_code(space: ModuleType | type) -> bool:
    module = getattr(space, "__module__", space.__name__)
    return space in (jax, jax.lax, jnp) or not is_in_library(module)


def is_in_library(module: str | None, libraries: set[str] = _LIBRARIES) -> bool:
    return (module or "").partition(".")[0] in libraries


def names_in(code: CodeType) -> set[str]:
    """The globals and attributes that a function, or any function defined in it, names."""
    return {name for each in with_nested(code) for name in each.co_names}


def with_nested(code: CodeType) -> list[CodeType]:
    """A function's code, and that of the functions defined in it at any depth."""
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [code, *(each for inner in nested for each in with_nested(inner))]
