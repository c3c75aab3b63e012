"""Tracing users' code afresh, and compiling each distinct program once."""

import functools
import hashlib
import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import jax
import numpy as np

from mle_jax.likelihood import jaxprs, lapack
from mle_jax.likelihood.jaxprs import Jaxpr
from mle_jax.likelihood.overflow import without_overflow
from mle_jax.likelihood.stale import may_be_stale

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

    def __contains__(self, key: Hashable) -> bool:
        return key in self._items

    def get(self, key: Hashable | None, make: Callable[[], T]) -> T:
        """The thing under `key`, made if need be. A key of None is never kept."""
        if key is None:
            return make()
        with self._lock:
            self._items[key] = item = self._items.pop(key) if key in self._items else make()
            if len(self._items) > self._capacity:
                self._items.popitem(last=False)
            return item


# Digests of arrays whose precision outlasted clearing the caches, and so is their own.
_own_precision: Recent[Any] = Recent(1024)


def unjitted(function: Callable[..., Any]) -> Callable[..., Any]:
    """The Python function under `jax.jit`, which can then be traced afresh at little cost."""
    if isinstance(function, functools.partial):
        return functools.partial(unjitted(function.func), *function.args, **function.keywords)
    if isinstance(function, jax.stages.Wrapped) and hasattr(function, "__wrapped__"):
        return function if hasattr(function, "__self__") else unjitted(function.__wrapped__)
    return function


def trace(function: Callable[..., Any], *arguments: Any, users: Any = None) -> tuple[Jaxpr, Any]:
    """The program that `function` runs now, and the shapes that it returns.

    `users` is the user's own function, if `function` calls one.

    JAX remembers the precision at which it first met each NumPy array, for as long as any cached
    program holds the array. Clearing its caches keeps a user's float32 code from rounding our
    constants, and our constants from breaking that code.
    """

    def once() -> tuple[Jaxpr, Any]:
        return jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*arguments)

    def afresh() -> tuple[Jaxpr, Any]:
        traced, shapes = once()
        if not may_be_stale(traced, users):
            return traced, shapes
        # JAX would keep the traces of every generation.
        if not (generation := next(_generations)) % _GENERATIONS_KEPT:
            jax.clear_caches()
        with _generation(generation):
            return once()

    def unless_suspect() -> tuple[Jaxpr, Any] | None:
        try:
            traced, shapes = afresh()
        except TypeError as error:
            if "float32" in str(error) and "float64" in str(error):
                return None
            raise
        is_known = all(digest in _own_precision for digest in _at_other_precision(traced))
        return (traced, shapes) if is_known else None

    if (found := unless_suspect()) is None:
        jax.clear_caches()
    traced, shapes = found or afresh()
    for digest in _at_other_precision(traced):
        _own_precision.get(digest, tuple)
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
    function: Callable[..., Any],
    *example: Any,
    users: Any = None,
    dtype: np.dtype = FLOAT64,
    device: Any = None,
) -> Callable[..., Any]:
    """Like `jax.jit` for arguments shaped as in `example`, but safe for users' code.

    It runs at its own precision, is never stale, and reuses the code of any equal program.
    If it calls a function of the user's, pass that as `users`: its integers then never overflow.
    """
    device = device or jax.local_devices(backend="cpu")[0]
    with precision(dtype):
        traced, shapes = trace(function, *example, users=users)
        jaxpr, structure = traced.jaxpr, jax.tree.structure(shapes)
        inputs = [*jaxpr.constvars, *jaxpr.invars]
        constants = jax.device_put([detached(constant) for constant in traced.consts], device)

        def run(*values: Any) -> list[Any]:
            known = dict(zip(inputs, values, strict=True))
            rule = without_overflow([] if users is None else jaxpr.invars)
            return jaxprs.evaluate(jaxpr.eqns, known, jaxpr.outvars, rule)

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
    traced = jax.jit(function, out_shardings=sharding).trace(*abstract)
    if device.platform != "cpu":
        return traced.lower().compile
    if lapack.has_batched_calls(traced.jaxpr.eqns):
        traced = jax.jit(lapack.unbatched(function), out_shardings=sharding).trace(*abstract)
    return functools.partial(traced.lower().compile, _CPU_OPTIONS | (_ONE_CORE if one_core else {}))
