"""The threads that compile kernels and feed the devices."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from typing import TypeVar

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

T = TypeVar("T")

_THREADED_FROM = 500
_limiting = threading.Lock()
_this_thread = threading.local()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def pool(purpose: str) -> ThreadPoolExecutor:
    """Threads for one purpose. Work in a pool never waits for other work in the same pool."""
    return ThreadPoolExecutor(max(cores(), jax.local_device_count()), f"mle_jax {purpose}")


def in_parallel(tasks: Sequence[Callable[[], T]]) -> list[T]:
    """Run tasks at once, the first in this thread so that Ctrl-C reaches it."""
    # A worker that waited for other workers could wait for itself.
    if len(tasks) < 2 or _is_worker():
        return [task() for task in tasks]
    was_in_parallel, _this_thread.is_in_parallel = is_in_parallel(), True
    try:
        with single_threaded_blas():
            others = [pool("workers").submit(task) for task in tasks[1:]]
            return [tasks[0](), *(future.result() for future in others)]
    finally:
        _this_thread.is_in_parallel = was_in_parallel


def is_in_parallel() -> bool:
    """Whether this thread is running one of several tasks at once."""
    return _is_worker() or getattr(_this_thread, "is_in_parallel", False)


def _is_worker() -> bool:
    return threading.current_thread().name.startswith("mle_jax workers")


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """BLAS on one thread while the workers run, since its own threads would contend with them.

    Only the thread that set a limit can lift it, so one thread at a time does both.
    """
    with ExitStack() as stack:
        if _limiting.acquire(blocking=False):
            stack.callback(_limiting.release)
            stack.enter_context(_blas().limit(limits=1))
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
