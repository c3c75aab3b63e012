"""The value of `C(...)` in a formula."""

from typing import Any, NamedTuple


class Marked(NamedTuple):
    """Data that `C(...)` declares to be categories, with its other arguments.

    This replaces formulaic's `C`, which would encode a level that it has not met as the first.
    """

    data: Any
    contrasts: Any = None
    levels: Any = None
    spans_intercept: bool = True


def as_marked(value: Any) -> Marked:
    """Give a value that `C(...)` has not marked the default contrasts."""
    return value if isinstance(value, Marked) else Marked(value)
