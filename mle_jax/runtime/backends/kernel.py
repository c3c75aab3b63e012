"""The choice between NumPy and XLA. A program runs in NumPy until compiling it would have paid.

Only counts decide, in the thread that hands out the work, so a script always gives the same bits.
"""

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import cached_property
from typing import Any

import jax
import numpy as np

from mle_jax.lazy import without_collecting
from mle_jax.runtime.backends.control_flow import LongLoop
from mle_jax.runtime.backends.plans import Plan, Unsupported, has_primitives
from mle_jax.runtime.backends.work import WorkCount, of_compiling
from mle_jax.runtime.backends.xla import lowered
from mle_jax.runtime.threads import is_in_parallel, pool
from mle_jax.tracing import FLOAT64, Program, precision

ALWAYS_COMPILES = os.environ.get("MLE_JAX_COMPILE") == "always"

# A kernel that is called at all is seldom called less often than this.
_FEWEST_CALLS = 6
# A model that is fitted a second time is expected to be fitted this many times more.
_FITS_AHEAD = 64
# At most this many passes of such a fit are expected to recur. Those of a profile may not.
_RECURRING_PASSES = 8


class Kernel:
    """A function of arrays of fixed shapes, for one device.

    Args:
        function: The function to trace.
        arguments: Trees whose leaves have the shapes and types of its arguments.
        device: Where compiled code runs.
        dtype: The precision to trace it at.
        source: The program that it comes from, which may show that it must be compiled.
        for_xla: The same function, arranged as XLA runs it fastest.
        options: Keywords for `lowered`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        device: jax.Device,
        dtype: np.dtype = FLOAT64,
        source: Program | None = None,
        for_xla: Callable[..., Any] | None = None,
        **options: bool,
    ) -> None:
        self._function, self._for_xla, self._source = function, for_xla or function, source
        self._arguments = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), arguments)
        self._device, self._dtype, self._options = device, dtype, options
        self._spent, self._lock = WorkCount(), threading.Lock()
        self._fit: Callable[[], object] | None = None
        self._spent_before_fit, self._is_repeated = 0, bool(source and source.is_repeated)
        self._executable: Future[Any] | None = None
        self.is_compiled = ALWAYS_COMPILES or device.platform != "cpu"

    def for_pass(
        self, calls: int = 1, fit: object = None, compiles: bool = False
    ) -> Callable[..., Any]:
        """The function for a pass to call, with 64-bit types on or off to match its dtype.

        Args:
            calls: How many calls the pass makes, in all threads.
            fit: Any object that is the same throughout one fit, and differs between fits.
            compiles: Whether it must be compiled.
        """
        if self._must_compile(compiles) or self._would_pay(calls, fit):
            self.is_compiled = True
            return self._compiled().result()
        assert self._plan is not None
        self._spent.add(calls * self._plan.work)
        return self._in_numpy

    def prepare(self, calls: int = 1, fit: object = None, compiles: bool = False) -> None:
        """Start compiling in the background, if such a pass would be compiled.

        Shorter passes still run in NumPy meanwhile, however soon the compiler is done. With no
        calls, it traces nothing unless every pass must be compiled.
        """
        self.is_compiled |= compiles
        if self._must_compile(compiles) or (calls and self._would_pay(calls, fit)):
            self._compiled()

    def _must_compile(self, compiles: bool) -> bool:
        # Counts that several threads add to and decide by would depend on their timing.
        return self.is_compiled or compiles or is_in_parallel() or not self._suits_numpy

    def _would_pay(self, calls: int, fit: object) -> bool:
        """Whether the work spent and foreseen in NumPy is more than that of compiling."""
        if self._plan is None:
            return True
        if fit is not None and (self._fit is None or self._fit() is not fit):
            self._is_repeated |= self._fit is not None
            self._fit, self._spent_before_fit = weakref.ref(fit), self._spent.total
        work = calls * self._plan.work
        foreseen = [self._spent.total + work, _FEWEST_CALLS * self._plan.work]
        if self._is_repeated:
            in_this_fit = self._spent.total - self._spent_before_fit + work
            foreseen.append(_FITS_AHEAD * min(in_this_fit, _RECURRING_PASSES * work))
        return max(foreseen) > of_compiling(self._plan.length)

    @cached_property
    def _suits_numpy(self) -> bool:
        source = self._source
        return source is None or (has_primitives(source.eqns) and not source.has_ties)

    @cached_property
    def _plan(self) -> Plan | None:
        """The function as steps in NumPy, or None if NumPy lacks one of them."""
        with precision(self._dtype), np.errstate(all="ignore"), without_collecting():
            traced, shapes = jax.make_jaxpr(self._function, return_shape=True)(*self._arguments)
            self._dtypes = [aval.dtype for aval in traced.in_avals]
            self._structure: Any = jax.tree.structure(shapes)
            try:
                return Plan(traced, self._spent)
            except Unsupported:
                return None

    def _in_numpy(self, *arguments: Any) -> Any:
        assert self._plan is not None
        try:
            with np.errstate(all="ignore"):
                results = self._plan([*map(np.asarray, jax.tree.leaves(arguments), self._dtypes)])
        except LongLoop:
            self.is_compiled = True
            return self._compiled().result()(*arguments)
        return self._structure.unflatten(map(np.asarray, results))

    def _compiled(self) -> Future[Any]:
        with self._lock:
            if self._executable is None:
                with precision(self._dtype):
                    ready = lowered(self._for_xla, self._arguments, self._device, **self._options)
                self._executable = pool("compiler").submit(ready)
        return self._executable
