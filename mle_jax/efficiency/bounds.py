"""`Information` and `Bound`, and the sample sizes that a bound calls for.

Pickles name both classes by this module, so they must stay here.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mle_jax.lazy import scipy_special
from mle_jax.report import counted, significant, text_grid
from mle_jax.results import Floats, InputError, check_level, critical_value, listing, trees

# One number for all entries, or numbers for the entries and arrays that are named.
ByName: TypeAlias = float | Mapping[str, ArrayLike]

# A needed n that exceeds a whole number by less than this share is not rounded up: the excess is
# within the error of an exact bound.
_EXCESS = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class Information:
    """The Fisher information in one example. `np.asarray` gives its matrix.

    Attributes:
        names: The flat names of the parameters.
        matrix: The information, in the order of `names`. It is 0 along whatever a constraint
            forbids: a fixed entry, or the sum of a simplex. It is NaN if a violation of the bound's
            conditions makes it meaningless.
        matrix_se: The Monte Carlo error of each entry.
        reason: Why the Cramér-Rao bound does not apply, or "".
        draws: How many examples were simulated. It is 0 with `support`.
        unit: What the information is that of: an "example", a "group" or an "experiment".
    """

    names: tuple[str, ...]
    matrix: Floats
    matrix_se: Floats
    reason: str
    draws: int
    unit: str = "example"

    @property
    def applies(self) -> bool:
        """Whether no violation of the bound's conditions was found. It is not a proof."""
        return not self.reason

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.matrix, dtype, copy=copy)

    def __repr__(self) -> str:
        title = f"Fisher information in one {self.unit}, {_method(self.draws)}"
        return _described(title, self.reason, self.names, self.names, self.matrix)


@dataclass(frozen=True, eq=False, repr=False)
class Bound:
    """The least variance that an unbiased estimator can have. A biased one can have less error.

    Attributes:
        variance: The bound, as a tree like `params` or like what `function` returns. It is 0 for a
            fixed entry, infinite for one that the data do not determine, and NaN after any other
            violation.
        value: The true values of the quantities, as a tree like `variance`.
        variance_se: The Monte Carlo error of `variance`.
        names: The flat names of the entries.
        cov: The bound on the whole covariance matrix, in the order of `names`.
        reason: Why the bound does not apply, or "".
        n: The number of examples that it is for.
        draws: How many examples were simulated. It is 0 with `support`.
        unit: What `n` and the methods count as an example: an "example", an independent "group",
            or a repeat of the whole "experiment".
        has_penalty: Whether a penalty counts in it, as one more measurement.
    """

    variance: Any
    variance_se: Any
    names: tuple[str, ...]
    cov: Floats
    reason: str
    n: int
    draws: int
    value: Any = None
    unit: str = "example"
    has_penalty: bool = False

    @property
    def applies(self) -> bool:
        """Whether no violation of the bound's conditions was found. It is not a proof."""
        return not self.reason

    def examples_needed(self, stderr: ByName) -> Any:
        """The least number of examples at which the bound allows a standard error.

        Args:
            stderr: One standard error for all entries, or a mapping from some names to theirs.

        Returns:
            The numbers of examples, as a tree like `variance`. An entry that is not named has NaN.

        Examples:
            >>> def coin(p, y):
            ...     return stats.bernoulli.logpmf(y, p)
            >>> binary = mle.efficiency.integers(0, 1)
            >>> bound = mle.efficiency.cramer_rao(coin, None, 0.2, support=binary)
            >>> print(bound.examples_needed(0.01))  # 0.2 * 0.8 / 0.01²
            1600.0
        """
        if ((wanted := by_entry("stderr", stderr, self.value, self.names)) <= 0).any():
            raise InputError(f"stderr must be above 0; got {stderr!r:.60}.")
        return self._whole(self.n * trees.ravel(self.variance) / wanted**2)

    def examples_for_power(
        self, power: float = 0.8, null: ByName = 0.0, level: float = 0.95
    ) -> Any:
        """The least number of examples at which a two-sided Wald test has some power.

        The truth is `value`. The result assumes a large sample, so confirm a small n with `study`.

        Args:
            power: The probability of rejecting `null`.
            null: One null value for all entries, or a mapping from some names to theirs.
            level: One less the size of the test: 0.95 for a test at 5 %.

        Returns:
            The numbers of examples, as a tree like `variance`. An entry that is not named has NaN.

        Examples:
            >>> def coin(p, y):
            ...     return stats.bernoulli.logpmf(y, p)
            >>> binary = mle.efficiency.integers(0, 1)
            >>> bound = mle.efficiency.cramer_rao(coin, None, 0.6, support=binary)
            >>> print(bound.examples_for_power(0.8, null=0.5))  # 0.24 * (1.96 + 0.84)² / 0.1²
            189.0
        """
        from scipy.optimize import brentq

        check_level(level)
        if not 1 - level < power < 1:
            raise InputError(
                f"power must lie between {1 - level:.3g} and 1; got {power!r}. For a test at 5%, "
                "level is 0.95."
            )
        z = critical_value(level)
        errors = brentq(
            lambda d: scipy_special.ndtr(d - z) + scipy_special.ndtr(-d - z) - power, 0, z + 10
        )
        with np.errstate(all="ignore"):
            effects = trees.ravel(self.value) - by_entry("null", null, self.value, self.names)
            return self._whole(self.n * trees.ravel(self.variance) * (errors / effects) ** 2)

    def __repr__(self) -> str:
        title = (
            f"Cramer-Rao bound for unbiased estimators from {counted(self.n, self.unit)}"
            f"{' and a penalty' * self.has_penalty}, {_method(self.draws)}"
        )
        variance = trees.ravel(self.variance)
        cells = np.column_stack([variance, trees.ravel(self.variance_se), np.sqrt(variance)])
        header = ("variance", "Monte Carlo error", "standard deviation")
        step = 1 if self.draws else 2
        return _described(title, self.reason, self.names, header[::step], cells[:, ::step])

    def _whole(self, examples: Floats) -> Any:
        """Round numbers of examples up, and arrange them as a tree like `variance`."""
        if np.isnan(trees.ravel(self.variance)).all():
            raise InputError(f"The bound does not apply. {self.reason}")
        if self.has_penalty:
            raise InputError(
                "With a penalty the bound does not fall as 1 / n. Compute it for several n."
            )
        return trees.unravel(self.variance, np.ceil(examples * (1 - _EXCESS)))


def by_entry(keyword: str, given: ByName, template: Any, names: tuple[str, ...]) -> Floats:
    """Read a keyword as a number for each entry, with NaN for those that it does not name."""
    places = trees.unravel(template, np.arange(len(names), dtype=float))
    named = {trees.path_name(path, "params"): at for path, at in trees.leaves_with_path(places)}
    named |= {name: np.array(k) for k, name in enumerate(names)}
    numbers = np.full(len(names), np.nan)
    try:
        for name, value in given.items() if isinstance(given, Mapping) else [(None, given)]:
            numbers[slice(None) if name is None else np.asarray(named[name], int)] = value
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"{keyword} must be a number, or map some of {listing(names)} to numbers; "
            f"got {given!r:.60}."
        ) from None
    return numbers


def _method(draws: int) -> str:
    return f"from {draws:,} draws" if draws else "by integration"


def _described(
    title: str, reason: str, names: tuple[str, ...], header: tuple[str, ...], cells: Floats
) -> str:
    """A title, a table and the reason, or only the reason if the table is all NaN."""
    if np.isnan(cells).all():
        return f"The bound does not apply. {reason}"
    rows = [[name, *map(significant, row)] for name, row in zip(names, cells, strict=True)]
    return "\n".join([title, *text_grid([[["", *header]], rows]), reason]).rstrip()
