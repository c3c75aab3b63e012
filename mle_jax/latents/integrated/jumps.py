"""Finding a jump in each of many functions of one number, by bisection."""

from collections.abc import Callable

import numpy as np

from mle_jax.results import Bools, Floats

# After `_BISECTIONS`, an unexplained change of more than this many nats is a jump.
_JUMP, _BISECTIONS = 1e-4, 16


def has_jump(
    values_and_slopes: Callable[[Floats], Floats], shape: tuple[int, ...], share: float = _JUMP
) -> Bools:
    """Whether each function jumps between -1 and 1, where its slopes explain its change least.

    A jump counts from `_JUMP` on, plus this share of the function's value and slope.
    """

    def at(place: Floats) -> Floats:
        return np.array([place, *values_and_slopes(place)])

    def unexplained(low: Floats, high: Floats) -> Floats:
        length, change, _ = high - low
        return np.nan_to_num(abs(change - length * (low[2] + high[2]) / 2), posinf=0)

    low, high = (at(np.full(shape, end)) for end in (-1.0, 1.0))
    with np.errstate(invalid="ignore"):
        for _ in range(_BISECTIONS):
            middle = at((low[0] + high[0]) / 2)
            is_below = unexplained(low, middle) > unexplained(middle, high)
            low, high = np.where(is_below, low, middle), np.where(is_below, middle, high)
        return unexplained(low, high) > _JUMP + share * abs(low[1:]).sum(axis=0)
