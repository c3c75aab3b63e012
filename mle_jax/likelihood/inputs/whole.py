"""A log-likelihood of all the data at once. To the rest of the package, that data is one row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from mle_jax.data import Column, InputTable, Stream, one_row
from mle_jax.likelihood.inputs.wrappers import checked_function
from mle_jax.results import Array, InputError, trees


@final
@dataclass(frozen=True, eq=False)
class Whole:
    """A function of all the data, as `whole` returns it."""

    function: Callable[[Any, Any], Any]
    n: int

    def __call__(self, *arguments: Any) -> Array:
        raise InputError(
            "mle.whole works in mle.fit, mle.fit_many and mle.term, and not here. Pass the "
            "function itself, with data in which each row is a whole data set."
        )

    def of_one_row(self, data: Any) -> tuple[Callable[[Any, Any], Any], InputTable]:
        """The function of one row, and a table whose one row holds each of the data's arrays."""
        if isinstance(data, Stream | Iterator):
            raise InputError("mle.whole needs its data in memory, and not as a stream.")
        table, settings = one_row(data)
        if not table.columns:
            return lambda params, _: self.function(params, data), InputTable.read(np.zeros(1), {})

        def log_density(params: Any, row: Any) -> Any:
            total = self.function(params, trees.filled(row, "data", settings))
            if getattr(total, "size", 1) != 1:
                raise InputError(
                    f"The function of mle.whole must return one number, but returned shape "
                    f"{total.shape}. Return the sum."
                )
            return total

        return log_density, table


def whole(function: Callable[[Any, Any], Any], n: int | None = None) -> Whole:
    """A log-likelihood of all the data at once, such as that of a Gaussian process.

    Whatever needs independent examples is refused, such as weights, robust errors and resampling.

    Args:
        function: `(params, data) -> number`. The data may be None, or any tree of arrays and
            tables, whose lengths may differ. Its arrays are traced, as under `jax.jit`. Python's
            integers, text and other objects come as they are, so they can be sizes and settings.
        n: The number of observations, for BIC. Without it, `n` is 1 and BIC is NaN.

    Returns:
        A log-density to pass to `mle.fit` or `mle.term`.

    Examples:
        Two samples of different sizes share a mean.

        >>> def both(params, data):
        ...     return sum(stats.norm.logpdf(x, params["mean"]).sum() for x in data)
        >>> data = np.array([1.0, 2.0, 3.0]), np.array([6.0])
        >>> fit = mle.fit(mle.whole(both, n=4), data, {"mean": 0.0})
        >>> print(f"{fit.params['mean']:.3f} ± {fit.stderr['mean']:.3f}")
        3.000 ± 0.500
    """
    if n is not None and (isinstance(n, bool) or not isinstance(n, int | np.integer) or n < 1):
        raise InputError(f"n must be a whole number of at least 1; got {n!r:.60}.")
    return Whole(checked_function("function", function), int(n or 1))


def check_complete(columns: Sequence[Column]) -> None:
    """Refuse a missing value, since there is no row to drop."""
    for column in (each for each in columns if each.missing() is not None):
        values = np.ma.masked_invalid(column.values()[0].astype(float, casting="unsafe"))
        place = np.argwhere(np.ma.getmaskarray(values) & ~np.isinf(values.data))[0].tolist()
        raise InputError(
            f"{column.name} has a missing value{f' at {place}' * bool(place)}. Leave it out, or "
            "put any number there and pass a mask beside it."
        )
