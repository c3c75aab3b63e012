"""The value of `C(...)` in a formula."""

from typing import Any, NamedTuple


class Marked(NamedTuple):
    """What `C(...)` returns. formulaic's own would encode a level it has not met as the first."""

    data: Any
    contrasts: Any = None
    levels: Any = None
    spans_intercept: bool = True
