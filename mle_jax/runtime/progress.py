"""One progress bar for each public call, drawn by a thread so that no long step can hide it."""

import functools
import inspect
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, ParamSpec, Self, TypeVar

from mle_jax.runtime.residence import freeing_devices

P = ParamSpec("P")
T = TypeVar("T")

# Work that ends sooner than this shows no progress bar, unless one was asked for.
_PATIENCE_SECONDS = 2.0
_SECONDS_A_FRAME = 0.2
_this_thread = threading.local()


class Progress:
    """A context for long work, which may count its units.

    The outermost context decides whether there is a bar. By default there is one only after
    `_PATIENCE_SECONDS`, in a terminal or a notebook. It shows the outermost count, and until
    something counts, the time alone.
    """

    def __init__(self, show: bool | None, unit: str = "", total: int | None = None) -> None:
        self._show, self._unit, self._total = show, unit, total
        self._done, self._note, self._began = 0, "", time.monotonic()
        self._shown, self._is_over = self, threading.Event()
        self._drawer: threading.Thread | None = None

    def advance(self, count: int = 1, note: str = "") -> None:
        """Count finished units of work, and show `note` beside the bar."""
        self._done, self._note = self._done + count, note

    def __enter__(self) -> Self:
        if outermost := getattr(_this_thread, "outermost", None):
            is_free = not outermost._shown._unit or outermost._shown._is_over.is_set()
            if is_free and self._unit and self._show is not False:
                outermost._shown = self
            return self
        is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        if self._show or (self._show is None and is_watched):
            self._drawer = threading.Thread(None, self._draw, "mle_jax progress", daemon=True)
            self._drawer.start()
        _this_thread.outermost = self
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_over.set()
        if _this_thread.outermost is self:
            _this_thread.outermost = None
        if self._drawer:
            self._drawer.join()

    def _draw(self) -> None:
        if not self._show and self._is_over.wait(_PATIENCE_SECONDS):
            return
        from tqdm import tqdm

        with tqdm(bar_format="{desc}", leave=False) as bar:
            is_over, width = False, (bar.ncols or 80) - 1
            while not is_over:
                is_over, shown = self._is_over.wait(_SECONDS_A_FRAME), self._shown
                meter = shown._done, shown._total, time.monotonic() - shown._began
                form = None if shown._unit else "working [{elapsed}]"
                labels = {"unit": f" {shown._unit}", "postfix": shown._note, "bar_format": form}
                # The cursor goes back to the left, so that a warning is written over the bar.
                line = tqdm.format_meter(*meter, width, **labels)
                bar.set_description_str(f"{line:{width}}\r")


def with_progress(function: Callable[P, T]) -> Callable[P, T]:
    """Make a public call a `Progress` context, which obeys any `progress` that it is given.

    The call also frees the rows that it has put on an accelerator.
    """
    names = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        given: dict[str, Any] = dict(zip(names, arguments, strict=False)) | keywords
        with Progress(given.get("progress")), freeing_devices():
            return function(*arguments, **keywords)

    return call
