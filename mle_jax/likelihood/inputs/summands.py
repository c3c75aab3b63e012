"""The traced functions that a likelihood adds up."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from mle_jax.data import Data, InputTable, Rows, Stack, ones
from mle_jax.likelihood.inputs.wrappers import FormulaDensity
from mle_jax.parameters import Parameters
from mle_jax.results import InputError, Path
from mle_jax.tracing import Density, has_switches, recently_made, unjitted

# The kind says what one row of a summand's data is. The last two have one row without columns.
SummandKind: TypeAlias = Literal["example", "group", "series", "whole", "count", "penalty"]

_traced = recently_made(64)


class Summand(NamedTuple):
    """A traced function of the parameters and one row.

    Attributes:
        name: The name of the user's term, which its padded lengths and expected count share.
        examples_a_row: The mean length of a series, the `n` of `whole`, and otherwise 1.
        float32: The same function traced in float32, if the search runs in that.
        steps: The log-density of each step of a series, if the errors will need it.
        expected: The expected count of a series that has one.
        retraced: For groups or series, a call that traces the function as it now stands.
        is_formula: Whether it is the density of a formula model.
        is_trusted: Whether it is one of the package's own, which need no checks.
        is_smooth: Whether it is known to have no kink, whatever comparisons it makes.
        only_reduces_bias: Whether it is a penalty that adds no information, as Firth's.
    """

    density: Density
    name: str | None = None
    kind: SummandKind = "example"
    examples_a_row: float = 1.0
    float32: Density | None = None
    steps: Density | None = None
    expected: Density | None = None
    retraced: Callable[[], Density] | None = None
    is_formula: bool = False
    is_trusted: bool = False
    is_smooth: bool = False
    only_reduces_bias: bool = False

    @property
    def as_written(self) -> "Summand":
        """The same summand without the rewrites of its programs."""
        return self._replace(
            density=self.density.as_written,
            float32=self.float32 and self.float32.as_written,
            steps=self.steps and self.steps.as_written,
        )

    @property
    def by_step(self) -> "Summand":
        """The summand that gives a log-density for each step of a series, and not their sum."""
        return self._replace(density=self.steps or self.density)

    @property
    def has_switches(self) -> bool:
        return not self.is_smooth and has_switches(self.density)

    @property
    def has_data(self) -> bool:
        return self.kind not in ("count", "penalty")


@dataclass(frozen=True)
class Tracing:
    """The parameters to trace functions for, and which further traces a fit will need."""

    parameters: Parameters
    in_float32: bool = False
    with_steps: bool = False

    def summand(
        self,
        function: Callable[..., Any],
        table: InputTable,
        large: Collection[Path] = (),
        **fields: Any,
    ) -> Summand:
        """Trace a function on a table. `large` lists the columns of integers that floats round."""
        key = None
        if isinstance(function, FormulaDensity):
            shapes = ((path, column.shape[1:]) for path, column in table.columns.items())
            key = function.function, self.parameters.form, *shapes
            fields |= {
                "is_formula": True,
                "is_smooth": function.is_trusted,
                "is_trusted": function.is_trusted,
            }
        density = _traced(key, lambda: Density.trace(function, self.parameters, table, large=large))
        density = replace(density, parameters=self.parameters)
        if self.in_float32:
            fields["float32"] = Density.trace(function, self.parameters, table, np.dtype("float32"))
        return Summand(density, **fields)

    def subtracted(self, function: Any, kind: SummandKind, name: str | None = None) -> Summand:
        """Trace an expected count or a penalty: a function of the parameters alone, to subtract."""
        keyword = "penalty" if kind == "penalty" else "expected_count"
        if not callable(function):
            raise InputError(
                f"{keyword} must be a function of the parameters; got {function!r:.60}."
                + " Firth's is for logistic, multinomial and poisson in mle.models."
                * isinstance(function, str)
            )
        function = unjitted(function)
        try:
            table = InputTable.read(np.zeros(1), {})
            return self.summand(lambda params, _: -function(params), table, name=name, kind=kind)
        except InputError as error:
            reason = str(error).partition(" It is ")[0]
            raise InputError(f"{keyword}(params) must give one number. {reason}") from error


def empty_rows(count: int = 1) -> Rows:
    """Rows without columns, for a summand that has no data."""
    return Rows((), ones(count), ones(count), range(count))


def no_data() -> Data:
    """The single empty row of a summand that has no data."""
    return Data.of(empty_rows())


def no_data_stack(count: int) -> Stack:
    """One empty row for each of several fits."""
    return Stack(empty_rows(count), np.ones(count, int))
