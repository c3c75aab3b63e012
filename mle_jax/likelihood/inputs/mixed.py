"""`mixed`: a log-density of rows that share random effects, and how its data is read."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, final

import jax.numpy as jnp
import numpy as np

from mle_jax.data import Column, Field, InputTable, grouped_by
from mle_jax.likelihood.inputs.wrappers import FormulaDensity, Grouped, checked_function
from mle_jax.likelihood.terms.term import Term
from mle_jax.results import Array, InputError, Ints, Path, listing

# These limit the effects that one row reaches, and the quadrature nodes along each effect.
MOST_EFFECTS_A_ROW = 16
MOST_NODES = 100
# The path of each column that stands for an effect begins with this.
_EFFECTS = "random effects"


class Grouping(NamedTuple):
    """A grouping factor.

    Attributes:
        codes: Each row's position in `labels`.
        shape: The shape of one level's effect.
    """

    name: str
    codes: Ints
    labels: Any
    shape: tuple[int, ...]

    def of_rows(self, chosen: Ints) -> "Grouping":
        """The factor on some of its rows, without the levels that those lack."""
        codes = self.codes[chosen]
        if (is_met := np.bincount(codes, minlength=len(self.labels)) > 0).all():
            return self._replace(codes=codes)
        labels = [self.labels[level] for level in np.flatnonzero(is_met)]
        return self._replace(codes=(np.cumsum(is_met) - 1)[codes], labels=labels)


@final
@dataclass(frozen=True, eq=False)
class Mixed:
    """A log-density with random effects, as `mixed` returns it.

    Attributes:
        groupings: The grouping factors, if a formula has read them already.
        is_restricted: Whether a linear formula asks for REML.
    """

    function: Any
    shapes: dict[Any, tuple[int, ...]]
    nodes: int | None
    groupings: tuple[Grouping, ...] = ()
    is_restricted: bool = False

    def __call__(self, *arguments: Any) -> Array:
        raise InputError("Random effects work in fits, bounds, designs and studies, and not here.")

    @property
    def paths(self) -> list[list[Path]]:
        """For each factor, the paths of the columns that `with_effects` adds for it."""
        sizes = map(math.prod, self.shapes.values())
        return [[(_EFFECTS, k, j) for j in range(size)] for k, size in enumerate(sizes)]

    @property
    def of_row(self) -> Callable[[Any, Any], Array]:
        """The function as an ordinary log-density of a row of `with_effects`."""
        if isinstance(self.function, FormulaDensity):
            return self.function

        def log_density(params: Any, pair: tuple[Any, Any]) -> Array:
            each = zip(self.shapes.items(), pair[1], strict=True)
            effects = {key: jnp.stack(values).reshape(shape) for (key, shape), values in each}
            return self.function(params, effects, pair[0])

        return log_density

    @property
    def at_zero(self) -> Grouped:
        """The function of sets, where every effect is 0."""
        sets, zeros = self.function, [[0.0] * len(of_factor) for of_factor in self.paths]
        return replace(sets, function=lambda p, rows, mask: sets.function(p, (rows, zeros), mask))

    def with_effects(self, table: InputTable) -> InputTable:
        """The table with a column of zeros for each effect. A row is a pair: (row, effects)."""
        zeros = partial(np.broadcast_to, 0.0, len(table))
        paths = (path for of_factor in self.paths for path in of_factor)
        added = {
            path: Column(f"effects{[*path[1:]]}", "float", (len(table),), zeros) for path in paths
        }
        row = table.row, [[0.0] * len(of_factor) for of_factor in self.paths]
        return InputTable(row, table.columns | added, table.roles)

    def read(self, table: InputTable) -> tuple[Grouping, ...]:
        """The grouping factors: those that a formula has read, or else those of the table."""
        return self.groupings or tuple(_grouping(table, *each) for each in self.shapes.items())


def mixed(
    function: Callable[[Any, Any, Any], Any], effects: Mapping[Any, Any], nodes: int | None = None
) -> Mixed:
    """A log-density with random effects, which the fit integrates out.

    Factors may be nested or crossed. `n` counts rows.

    Args:
        function: `(params, effects, row) -> number`. `effects[name]` is the effect of the row's
            level, and is standard normal: scale it, as in `params["sd"] * effects["item"]`.
        effects: A dict from each grouping column's name to the shape of one level's effect: `()`
            for a number, or 2 for a vector of two. A tuple of names stands for their combinations.
        nodes: The number of quadrature nodes along each effect, where 1 is Laplace's method. By
            default, one factor of up to three effects gets as many as it needs, and any other model
            gets Laplace's method and a check of its error.

    Returns:
        A log-density to pass to `mle.fit` or `mle.term`.

    Examples:
        Three pairs have the means 1, 4 and 7, whose variance is 6. Noise of variance 1 explains 1/2
        of that, which leaves 5.5 to the effects.

        >>> def log_density(params, effects, row):
        ...     return stats.norm.logpdf(row["y"], params["mean"] + params["sd"] * effects["pair"])
        >>> data = {"y": np.array([0.0, 2, 3, 5, 6, 8]), "pair": np.array([0, 0, 1, 1, 2, 2])}
        >>> init = {"mean": 0.0, "sd": mle.positive(1.0)}
        >>> fit = mle.fit(mle.mixed(log_density, {"pair": ()}), data, init)
        >>> print(f"{fit.params['mean']:.3f} {fit.params['sd'] ** 2:.3f}")
        4.000 5.500
    """
    if not (isinstance(effects, Mapping) and effects):
        raise InputError(
            'effects must map each grouping column to the shape of its effect, as in {"item": ()}; '
            f"got {effects!r:.60}."
        )
    shapes = {key: _shape(key, shape) for key, shape in effects.items()}
    if (width := sum(map(math.prod, shapes.values()))) > MOST_EFFECTS_A_ROW:
        raise InputError(f"A row may have {MOST_EFFECTS_A_ROW} random effects, and has {width}.")
    if nodes is not None and not (_is_count(nodes) and nodes <= MOST_NODES):
        raise InputError(f"nodes must be a whole number from 1 to {MOST_NODES}; got {nodes!r}.")
    return Mixed(checked_function("function", function), shapes, nodes)


def is_effect(field: Field) -> bool:
    return field.path[:1] == (_EFFECTS,)


def with_drawn_effects(term: Term) -> Term:
    """The term with its random effects drawn at random, since effects of 0 would hide a fault."""
    if not any(map(is_effect, fields := term.density.fields)):
        return term
    rows, rng = term.data.held, np.random.default_rng(0)
    pairs = zip(rows.columns, fields, strict=True)
    columns = tuple(rng.normal(size=len(rows)) if is_effect(f) else column for column, f in pairs)
    return term.on(replace(rows, columns=columns))


def _is_count(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and bool(value > 0)


def _shape(key: Any, given: Any) -> tuple[int, ...]:
    shape = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(map(_is_count, shape)):
        raise InputError(
            f"The effect of {key!r} must have a shape, such as () for a number or 2 for a vector; "
            f"got {given!r:.60}."
        )
    return tuple(map(int, shape))


def _grouping(table: InputTable, key: Any, shape: tuple[int, ...]) -> Grouping:
    keys = key if isinstance(key, tuple) else (key,)
    if not keys or any((each,) not in table.columns for each in keys):
        names = listing(column.name for column in table.columns.values())
        raise InputError(f"The grouping factor {key!r} names no column. The data has {names}.")
    groups = grouped_by([table.columns[each,] for each in keys])
    return Grouping(":".join(map(str, keys)), groups.member, groups.keys, shape)
