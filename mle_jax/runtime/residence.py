"""Arrays that stay on an accelerator only while a public call runs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar, final
from weakref import WeakSet

T = TypeVar("T")

_lock = threading.Lock()
_filled: WeakSet["Resident"] = WeakSet()
_open_calls = 0


@final
class Resident(Generic[T]):
    """A call that returns what `make` puts on a device, and makes it again once that is freed.

    `make` must not refer to the owner of this, since a cycle would delay freeing the device.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._arrays: T | None = None

    def __call__(self) -> T:
        if (arrays := self._arrays) is None:
            arrays = self._arrays = self._make()
            with _lock:
                _filled.add(self)
        return arrays


@contextmanager
def freeing_devices() -> Iterator[None]:
    """The context of a public call. The last to end, in any thread, frees every `Resident`."""
    global _open_calls
    with _lock:
        _open_calls += 1
    try:
        yield
    finally:
        with _lock:
            _open_calls -= 1
            if not _open_calls:
                for resident in _filled:
                    resident._arrays = None
                _filled.clear()
