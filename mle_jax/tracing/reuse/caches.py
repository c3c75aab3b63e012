"""Bounded caches of programs and compiled code, so that memory stays flat over many fits."""

import threading
from collections.abc import Callable, Hashable
from typing import Any

from cachetools import LRUCache, cached


def recently_made(capacity: int) -> Callable[[Hashable | None, Callable[[], Any]], Any]:
    """A cache: `cache(key, make)` calls `make` only for a new key. None is never kept as a key."""

    @cached(LRUCache(capacity), key=lambda key, make: key, condition=threading.Condition())
    def kept(key: Hashable, make: Callable[[], Any]) -> Any:
        return make()

    return lambda key, make: make() if key is None else kept(key, make)
