"""Bounded caches of programs and compiled code, so that memory stays flat over many fits."""

import threading
from collections.abc import Callable, Hashable
from typing import Any

from cachetools import LRUCache, cached


def recently_made(capacity: int) -> Callable[[Hashable | None, Callable[[], Any]], Any]:
    """`(key, make) ->` what is kept under `key`, made if need be. A key of None keeps nothing."""

    @cached(LRUCache(capacity), key=lambda key, make: key, condition=threading.Condition())
    def kept(key: Hashable, make: Callable[[], Any]) -> Any:
        return make()

    return lambda key, make: make() if key is None else kept(key, make)
