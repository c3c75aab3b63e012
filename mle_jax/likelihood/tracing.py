"""Tracing users' code afresh, and compiling each distinct program once."""

import functools
import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from mle_jax.likelihood import jaxprs
from mle_jax.likelihood.jaxprs import Jaxpr

T = TypeVar("T")

FLOAT64 = np.dtype(np.float64)

# XLA refuses options that it does not know, so versions later than these get none.
_CPU_OPTIONS: dict[str, Any] = {}
_ONE_CORE: dict[str, Any] = {}
if jax.__version_info__ < (0, 13):
    _CPU_OPTIONS["xla_cpu_prefer_vector_width"] = 512
    _ONE_CORE["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
if jax.__version_info__ < (0, 11):
    # The older code generator compiles twice as fast.
    _CPU_OPTIONS["xla_cpu_use_fusion_emitters"] = False

# Under a value not used before, every one of JAX's caches of traces misses.
_generation = jax.make_user_context()
_generations = itertools.count(1)
_GENERATIONS_KEPT = 128


@contextmanager
def precision(dtype: np.dtype = FLOAT64) -> Iterator[None]:
    """JAX's settings for one dtype, in this thread only."""
    with jax.enable_x64(dtype == FLOAT64), jax.default_matmul_precision("highest"):
        yield


class Recent(Generic[T]):
    """The most recently used of some costly things, so that memory stays flat."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._items: OrderedDict[Hashable, T] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, key: Hashable | None, make: Callable[[], T]) -> T:
        """The thing under `key`, made if need be. A key of None is never kept."""
        if key is None:
            return make()
        with self._lock:
            self._items[key] = item = self._items.pop(key) if key in self._items else make()
            if len(self._items) > self._capacity:
                self._items.popitem(last=False)
            return item


def unjitted(function: Callable[..., Any]) -> Callable[..., Any]:
    """The Python function under `jax.jit`, which can then be traced afresh at little cost."""
    if isinstance(function, functools.partial):
        return functools.partial(unjitted(function.func), *function.args, **function.keywords)
    if isinstance(function, jax.stages.Wrapped) and hasattr(function, "__wrapped__"):
        return function if hasattr(function, "__self__") else unjitted(function.__wrapped__)
    return function


def _may_be_stale(eqn: JaxprEqn) -> bool:
    """JAX keeps the traces of jitted helpers and of loop and branch bodies, by function."""
    name = eqn.primitive.name
    if name == "jit":
        return not jaxprs.is_jaxs_own(eqn.params["jaxpr"])
    return name in ("scan", "while", "cond", "checkpoint", "remat", "remat2")


def trace(function: Callable[..., Any], *arguments: Any) -> tuple[Jaxpr, Any]:
    """The program that `function` runs now, and the shapes that it returns.

    JAX remembers the precision at which it first met each NumPy array, for as long as any cached
    program holds the array. Clearing its caches keeps a user's float32 code from rounding our
    constants, and our constants from breaking that code.
    """

    def once() -> tuple[Jaxpr, Any]:
        return jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*arguments)

    def attempt() -> tuple[Jaxpr, Any]:
        traced, shapes = once()
        if not any(map(_may_be_stale, jaxprs.calls(traced.eqns))):
            return traced, shapes
        # JAX would keep the traces of every generation.
        if not (generation := next(_generations)) % _GENERATIONS_KEPT:
            jax.clear_caches()
        with _generation(generation):
            return once()

    def on_host(constants: list[Any]) -> list[Any]:
        return [constant for constant in constants if not isinstance(constant, jax.Array)]

    def attempt_unless_stale() -> tuple[Jaxpr, Any] | None:
        try:
            traced, shapes = attempt()
        except TypeError as error:
            if "float32" in str(error) and "float64" in str(error):
                return None
            raise
        wanted = jax.dtypes.canonicalize_dtype(np.float64)
        constants = on_host([*traced.consts, *jaxprs.inner_constants(traced)])
        is_stale = any(c.dtype.kind == "f" and c.dtype != wanted for c in constants)
        return None if is_stale else (traced, shapes)

    if (found := attempt_unless_stale()) is None:
        jax.clear_caches()
    traced, shapes = found or attempt()
    if on_host(jaxprs.inner_constants(traced)):
        jax.clear_caches()
    return traced, shapes


def identity(traced: Jaxpr, inputs: list[Any]) -> bytes | None:
    """What tells a program from others, or None if it calls Python and so cannot be reused."""
    if any("callback" in eqn.primitive.name for eqn in jaxprs.calls(traced.eqns)):
        return None
    return jaxprs.fingerprint(traced.jaxpr, inputs)


def detached(constant: Any) -> Any:
    """A constant of a traced program that no later write by the user can change."""
    return constant if isinstance(constant, jax.Array) else np.array(constant)


_executables: Recent[Any] = Recent(64)


def compiled(
    function: Callable[..., Any], *example: Any, dtype: np.dtype = FLOAT64, device: Any = None
) -> Callable[..., Any]:
    """Like `jax.jit` for arguments shaped as in `example`, but safe for users' code.

    It runs at its own precision, is never stale, and reuses the code of any equal program.
    """
    device = device or jax.local_devices(backend="cpu")[0]
    with precision(dtype):
        traced, shapes = trace(function, *example)
        jaxpr, structure = traced.jaxpr, jax.tree.structure(shapes)
        inputs = [*jaxpr.constvars, *jaxpr.invars]
        constants = jax.device_put([detached(constant) for constant in traced.consts], device)

        def run(*values: Any) -> list[Any]:
            known = dict(zip(inputs, values, strict=True))
            return jaxprs.evaluate(jaxpr.eqns, known, jaxpr.outvars)

        key = identity(traced, inputs)
        executable = _executables.get(
            key and (key, device),
            lambda: lowered(run, [var.aval for var in inputs], device)(),
        )

    def call(*arguments: Any) -> Any:
        with precision(dtype):
            return jax.tree.unflatten(
                structure, executable(*constants, *jax.tree.leaves(arguments))
            )

    return call


def lowered(
    function: Callable[..., Any], arguments: Any, device: Any, one_core: bool = False
) -> Callable[[], Any]:
    """Trace `function` for one device and these shapes. Calling the result compiles it.

    `one_core` keeps XLA from splitting its loops over threads, for code that the lanes run.
    """
    sharding = jax.sharding.make_single_device_sharding(device)
    abstract = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), arguments
    )
    ready = jax.jit(function, out_shardings=sharding).lower(*abstract)
    options = _CPU_OPTIONS | (_ONE_CORE if one_core else {})
    return functools.partial(ready.compile, options if device.platform == "cpu" else None)
