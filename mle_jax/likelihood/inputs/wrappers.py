"""Wrappers that say what one example is: a group of rows, or a step of a series."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias, final

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.data import Factor
from mle_jax.results import Array, Floats, InputError, Ints
from mle_jax.tracing import one_number, takes, unjitted


class Absorbed(NamedTuple):
    """Factors whose levels add to a term's first linear predictor, and are not reported.

    Attributes:
        factors: Each has a code for every row. Their columns count on from one to the next.
        start: The starting values, with a row for each level and a column for each predictor.
    """

    factors: tuple[Factor, ...]
    start: Floats

    @staticmethod
    def by_row(sums: Floats) -> "Absorbed":
        """A factor with a level for each row, which adds `sums` to the predictors."""
        return Absorbed((Factor(np.arange(len(sums)), np.arange(len(sums))),), sums)

    def of_rows(self, chosen: Ints | slice) -> "Absorbed":
        return self._replace(factors=tuple(factor.of_rows(chosen) for factor in self.factors))

    def on_predictor(self, number: int, first: int) -> tuple[Factor, ...]:
        """The factors of one predictor, in a point that holds `start` flat from place `first`."""
        width = self.start.shape[1]
        return tuple(
            each._replace(
                columns=np.where(each.columns < 0, -1, first + width * each.columns + number)
            )
            for each in self.factors
        )


class Wrapper(ABC):
    """A log-density of rows that belong together.

    Attributes:
        by: The columns in which the rows of one unit agree.
    """

    by: tuple[Any, ...]

    @abstractmethod
    def of_unit(self, params: Any, rows: Any, mask: Array) -> Array:
        """The log-density of one unit, whose real rows `mask` marks."""

    def of_whole_unit(self, params: Any, rows: Any) -> Array:
        """The log-density of a unit without padding, which makes the unit an ordinary example."""
        if not (shape := jnp.shape(jax.tree.leaves(rows)[0])):
            raise InputError("The sampler must draw a whole group or series, with rows on axis 0.")
        return self.of_unit(params, rows, jnp.ones(shape[0], bool))


@final
@dataclass(frozen=True, eq=False)
class Grouped(Wrapper):
    """A log-density of a group of rows, as `grouped` returns it."""

    function: Callable[[Any, Any, Array], Any]
    by: tuple[Any, ...]
    absorbed: Absorbed | None = None
    is_formula: bool = False

    def of_unit(self, params: Any, rows: Any, mask: Array) -> Array:
        return self.function(params, rows, mask)


@final
@dataclass(frozen=True, eq=False)
class Sequential(Wrapper):
    """A log-density of the steps of a series, as `sequential` returns it.

    Attributes:
        count: The expected count of a series, from the parameters and its last state.
    """

    step: Callable[[Any, Any, Any], tuple[Any, Any]]
    start: Callable[[Any], Any]
    by: tuple[Any, ...]
    count: Callable[[Any, Any], Any] | None = None

    def counting(self, function: Any) -> "Sequential":
        """The series from whose log-density a user's `expected_count` is subtracted."""
        function = checked_function("expected_count", function)
        if not takes(function, 1):
            return replace(self, count=function)
        if self.by:
            raise InputError(
                "With several series, write expected_count(params, state). It is subtracted for "
                "each series, and gets the state after its last step."
            )
        return replace(self, count=lambda params, _: function(params))

    def of_unit(self, params: Any, rows: Any, mask: Array) -> Array:
        state, total = self._at_end(params, rows, mask)
        return total if self.count is None else total - one_number(self.count(params, state))

    def count_of_unit(self, params: Any, rows: Any, mask: Array) -> Array:
        """The expected count, as a function that reads the same columns as `of_unit`."""
        assert self.count is not None
        state, total = self._at_end(params, rows, mask)
        return one_number(self.count(params, state)) + 0 * total

    def _at_end(self, params: Any, rows: Any, mask: Array) -> tuple[Any, Array]:
        """The last state, and the sum of the steps' log-densities."""

        # A loop that only carries its total compiles to far faster code than one that stacks.
        def add(carry: tuple[Any, Array], step: tuple[Any, Array]) -> tuple[Any, None]:
            state, log_density = self._masked_step(params, carry[0], *step)
            return (state, carry[1] + log_density), None

        return jax.lax.scan(add, (self._first_state(params), 0.0), (rows, mask))[0]

    def of_steps(self, params: Any, rows: Any, mask: Array) -> Array:
        """Each step's log-density, and 0 for padding."""

        def advance(state: Any, step: tuple[Any, Array]) -> tuple[Any, Array]:
            return self._masked_step(params, state, *step)

        return jax.lax.scan(advance, self._first_state(params), (rows, mask))[1]

    def of_first_step(self, params: Any, row: Any) -> Array:
        """A number that depends on every column that a step uses."""
        outputs = self._masked_step(params, self._first_state(params), row, True)
        return sum(jnp.sum(leaf, dtype=float) for leaf in jax.tree.leaves(outputs))

    def _first_state(self, params: Any) -> Any:
        return jax.tree.map(jnp.asarray, self.start(params))

    def _masked_step(self, params: Any, state: Any, row: Any, is_real: Any) -> tuple[Any, Array]:
        """Take one step. On padding, the state is kept and the log-density is 0."""
        pair = self.step(params, state, row)
        if not (isinstance(pair, tuple) and len(pair) == 2):
            raise InputError("step must return a pair: the new state, and the row's log-density.")
        new, old = (
            jax.tree.map(lambda leaf: f"shape {jnp.shape(leaf)}", s) for s in (pair[0], state)
        )
        if new != old:
            raise InputError(f"step returns a state of {new}, but that of start is of {old}.")
        kept = jax.tree.map(lambda new, old: jnp.where(is_real, new, old), pair[0], state)
        return kept, jnp.where(is_real, one_number(pair[1]), 0.0)


LogDensity: TypeAlias = Callable[[Any, Any], Any] | Wrapper
# One column or several, each by its name or its number.
Keys: TypeAlias = str | int | Sequence[str | int]


def grouped(function: Callable[[Any, Any, Array], Any], by: Keys) -> Grouped:
    """A log-density whose example is a group of rows: a choice set, a matched set or a panel.

    Groups may have any sizes, and their rows may lie anywhere in the data. `n` counts groups.
    With `missing="drop"`, a group that misses a value is dropped whole.

    Args:
        function: `(params, rows, mask) -> number`. `rows` holds the group's columns in data order,
            padded to one of a few lengths, and `mask` marks the real rows. The result must not
            depend on the padding: write `jnp.sum(values, where=mask)`.
        by: The name of the column that labels the groups, or a list of such names.

    Returns:
        A log-density to pass to `mle.fit` or `mle.term`.

    Examples:
        Each group's total is normal. The totals are 3, 12 and 6, so their mean is 7.

        >>> def total(params, rows, mask):
        ...     return stats.norm.logpdf(jnp.sum(rows["y"], where=mask), params["mean"])
        >>> data = {"y": np.arange(1.0, 7.0), "id": np.array([0, 0, 1, 1, 1, 2])}
        >>> fit = mle.fit(mle.grouped(total, by="id"), data, {"mean": 0.0})
        >>> print(f"{fit.params['mean']:.3f} from {fit.n} groups")
        7.000 from 3 groups
    """
    if by is None:
        raise InputError("grouped needs by=, the name of the column that labels the groups.")
    return Grouped(checked_function("function", function), _keys(by))


def sequential(
    step: Callable[[Any, Any, Any], tuple[Any, Any]],
    start: Callable[[Any], Any],
    by: Keys | None = None,
) -> Sequential:
    """A log-density of rows that each depend on those before, through a state.

    Rows are taken in the order of the data. `n` counts rows, and each has its own score.
    Values may be missing only at the ends of a series. For a point process, each row is an event,
    the step gives its log-intensity, and the fit takes `expected_count(params, state)`.

    Args:
        step: `(params, state, row) -> (state, number)`, where the number is the log-density of
            the row given the earlier ones.
        start: `params -> state`. The state may be a number, an array or a pytree.
        by: The name of the column that labels several series, or a list of such names. The state
            restarts in each series.

    Returns:
        A log-density to pass to `mle.fit` or `mle.term`.

    Examples:
        A random walk from 0 reaches 10 in five steps, so its drift is 2.

        >>> def step(params, last, y):
        ...     return y, stats.norm.logpdf(y, last + params["drift"])
        >>> walk = mle.sequential(step, start=lambda params: 0.0)
        >>> fit = mle.fit(walk, np.array([1.0, 4.0, 5.0, 8.0, 10.0]), {"drift": 0.0})
        >>> print(f"{fit.params['drift']:.3f}")
        2.000
    """
    return Sequential(checked_function("step", step), checked_function("start", start), _keys(by))


def per_example(log_density: Any) -> Any:
    """A log-density for data whose examples are whole groups or series already."""
    return log_density.of_whole_unit if isinstance(log_density, Wrapper) else log_density


def checked_function(name: str, function: Any) -> Any:
    """The argument called `name`, checked to be a function, and without any `jax.jit`."""
    if not callable(function):
        raise InputError(f"{name} must be a function; got {function!r:.60}.")
    return unjitted(function)


def _keys(by: Keys | None) -> tuple[Any, ...]:
    keys = () if by is None else tuple(by) if isinstance(by, list | tuple) else (by,)
    if not all(isinstance(key, str | int) for key in keys):
        raise InputError("by must name a column or several. Put the labels in the data.")
    return keys


@dataclass(frozen=True, eq=False)
class FormulaDensity:
    """The log-density of a formula model. It never needs a fresh trace.

    Attributes:
        is_unimodal: Whether it is concave in some parameterization, so that no fit needs a scan.
        runaway_advice: A sentence on how this model gets finite estimates, if it has a way.
        may_be_overdispersed: Whether it is Poisson's, so that the negative binomial is a remedy.
        is_trusted: Whether it is the package's own, and known to be smooth and to keep its digits.
    """

    function: Callable[[Any, Any], Array]
    is_unimodal: bool
    absorbed: Absorbed | None = None
    runaway_advice: str = ""
    may_be_overdispersed: bool = False
    is_trusted: bool = True

    def __call__(self, params: Any, row: Any) -> Array:
        return self.function(params, row)
