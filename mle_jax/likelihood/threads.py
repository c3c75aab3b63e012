"""The threads that compile kernels and feed the devices."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import TypeVar

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

T = TypeVar("T")

_THREADED_FROM = 500


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def pool(purpose: str) -> ThreadPoolExecutor:
    """Threads for one purpose. Work in a pool never waits for other work in the same pool."""
    return ThreadPoolExecutor(max(cores(), jax.local_device_count()), f"mle_jax {purpose}")


def side_by_side(tasks: Sequence[Callable[[], T]]) -> list[T]:
    """Run tasks at once, the first in this thread so that Ctrl-C reaches it."""
    # A lane that waited for other lanes could wait for itself.
    if len(tasks) < 2 or threading.current_thread().name.startswith("mle_jax lanes"):
        return [task() for task in tasks]
    with blas().single_threaded():
        others = [pool("lanes").submit(task) for task in tasks[1:]]
        return [tasks[0](), *(future.result() for future in others)]


class _Blas:
    """BLAS on one thread while the lanes run, since its own threads would contend with them."""

    def __init__(self) -> None:
        self._libraries = ThreadpoolController().select(user_api="blas")
        self._lock, self._users = threading.Lock(), 0

    @contextmanager
    def single_threaded(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._limit = self._libraries.limit(limits=1)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.restore_original_limits()


blas = functools.cache(_Blas)


@contextmanager
def host_algebra(size: int) -> Iterator[None]:
    """The setting for NumPy work on `size` parameters, where overflow is a rejected step.

    On small matrices BLAS's threads gain nothing, and on a busy machine they cost a hundredfold.
    """
    with (
        np.errstate(all="ignore"),
        blas().single_threaded() if size < _THREADED_FROM else nullcontext(),
    ):
        yield
