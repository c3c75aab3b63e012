"""What a record keeps so that it can be compared with another fit without the function or data."""

from dataclasses import dataclass

from mle_jax.results.arrays import Floats


@dataclass(frozen=True, eq=False)
class ColumnSums:
    """Weighted sums over the rows of one column.

    Attributes:
        name: What the column is called.
        is_named: Whether it holds single numbers under a name that the user chose.
        sums: For each number x in a row, the sums of 1, |x|, x², max(x, 0) and |x| √rank. Only the
            last depends on the order of the rows.
        outcomes: Which of those numbers the model is known to describe.
    """

    name: str
    is_named: bool
    sums: Floats
    outcomes: tuple[int, ...] = ()

    @property
    def is_absorbed(self) -> bool:
        """Whether it stands for an absorbed factor, and is no column of the data."""
        return self.name.startswith("absorbed[")


@dataclass(frozen=True, eq=False)
class Signature:
    """Sums that tell whether two fits were made on the same rows.

    Attributes:
        columns: The sums of each column that the function uses.
        kept: The sums of the square roots of the kept rows' numbers, and of those numbers.
    """

    columns: tuple[ColumnSums, ...]
    kept: Floats


@dataclass(frozen=True, eq=False)
class Sketch:
    """Random sums of the rows of a formula's matrix, which show whether one formula nests another.

    Row i enters the sum whose number is i modulo the count of sums.
    """

    name: str
    sums: Floats


@dataclass(frozen=True)
class Edge:
    """A smaller model that the fit tends to as one parameter nears an end of its range.

    Attributes:
        name: The parameter.
        loglik: The highest log-likelihood at that limit.
        idle: The parameters that have no effect there. If there are any, the limit may also be a
            0 inside the range.
    """

    name: str
    loglik: float
    idle: tuple[str, ...] = ()
