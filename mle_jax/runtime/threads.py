"""The threads that compile kernels and feed the devices."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from typing import TypeVar

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from mle_jax.lazy import after_loading

T = TypeVar("T")

# From this many parameters on, BLAS keeps its own threads for the algebra on the host.
_THREADED_FROM = 500
_this_thread = threading.local()
# A module has such a function only once its import has put SciPy's BLAS in memory.
_SIGNS_OF_BLAS = ("scipy.linalg", "solve"), ("scipy.special", "ndtr")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def pool(purpose: str) -> ThreadPoolExecutor:
    """Threads for one purpose. Work in a pool never waits for other work in the same pool."""
    return ThreadPoolExecutor(max(cores(), jax.local_device_count()), f"mle_jax {purpose}")


def in_parallel(tasks: Sequence[Callable[[], T]]) -> list[T]:
    """Run tasks at once, the first in this thread so that Ctrl-C reaches it."""
    # A task that waited for the workers could wait for itself, or hold a lock that they need.
    if len(tasks) < 2 or is_in_parallel():
        return [task() for task in tasks]
    _this_thread.is_in_parallel = True
    try:
        with single_threaded_blas():
            others = [pool("workers").submit(task) for task in tasks[1:]]
            return [tasks[0](), *(future.result() for future in others)]
    finally:
        _this_thread.is_in_parallel = False


def is_in_parallel() -> bool:
    """Whether this thread is running one of several tasks at once."""
    return _is_worker() or getattr(_this_thread, "is_in_parallel", False)


def _is_worker() -> bool:
    return threading.current_thread().name.startswith("mle_jax workers")


def _blas() -> ThreadpoolController:
    """The BLAS libraries that are loaded now. SciPy brings its own, which may arrive mid-fit."""
    return _found_blas(tuple(hasattr(sys.modules.get(m), name) for m, name in _SIGNS_OF_BLAS))


@functools.cache
def _found_blas(loaded: tuple[bool, ...]) -> ThreadpoolController:
    """The loaded BLAS libraries. Finding them is slow, so they are cached by `loaded`."""
    return ThreadpoolController().select(user_api="blas")


class _Limit:
    """The limit on BLAS, with the thread that has set it and the libraries that it covers."""

    def __init__(self) -> None:
        self._lock, self._undo = threading.Lock(), ExitStack()
        self._thread: int | None = None
        self._covered: ThreadpoolController | None = None

    def claim(self) -> bool:
        """Take the limit for this thread if no thread has it, and say whether that worked."""
        if is_free := self._lock.acquire(blocking=False):
            self._thread = threading.get_ident()
        return is_free

    def cover(self) -> None:
        """Limit every library that is not yet limited, if this thread has the claim."""
        if self._thread == threading.get_ident() and (libraries := _blas()) is not self._covered:
            self._undo.enter_context(libraries.limit(limits=1))
            self._covered = libraries

    def lift(self) -> None:
        """Restore each library's threads, and give up the claim."""
        self._thread = self._covered = None
        try:
            self._undo.close()
        finally:
            self._lock.release()


_limit = _Limit()
after_loading.append(_limit.cover)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread while the workers run, since its own would contend with them.

    Only the thread that set a limit can lift it, so one thread at a time does both.
    """
    with ExitStack() as stack:
        if _limit.claim():
            stack.callback(_limit.lift)
        _limit.cover()
        yield


@contextmanager
def host_algebra(size: int) -> Iterator[None]:
    """The setting for NumPy work on `size` parameters, where overflow is a rejected step.

    On small matrices BLAS's threads gain nothing, and on a busy machine they cost a hundredfold.
    """
    with (
        np.errstate(all="ignore"),
        single_threaded_blas() if size < _THREADED_FROM else nullcontext(),
    ):
        yield
