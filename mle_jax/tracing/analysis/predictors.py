"""Finding the few numbers through which many parameters reach a row's log-density.

A linear predictor is a product of a row's vector with parameters taken as they are. A lookup is
an entry of a long parameter, at an index that the row decides.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mle_jax.results import Ints
from mle_jax.tracing import jaxprs
from mle_jax.tracing.nodes import JaxprEqn, Literal, Var
from mle_jax.tracing.primitives import in_numpy

# Predictors are used only if a row has at most this many of them and of other coordinates.
_MOST_PER_ROW = 32
# With fewer levels than this, a dense Hessian costs less than a sparse one.
FEWEST_LEVELS = 32
# In an array of coordinates, this marks an entry that is 0, as a reference level's is.
ZERO = -1
# These only pick out or rearrange, and so can act on arrays of positions.
_SELECTIONS = ("slice", "reshape", "squeeze", "transpose", "concatenate")
# These are followed only where they turn a 0 into an array of zeros.
_FILLING = ("broadcast_in_dim", "convert_element_type", "reshape")


class DesignProduct(NamedTuple):
    """`output = design @ point[coordinates]`, with one column of coordinates for each predictor.

    A group's design is a matrix instead, and each of its rows gives a predictor.
    """

    output: Var
    design: jaxprs.Atom
    coordinates: Ints


class Lookup(NamedTuple):
    """An equation that indexes `point[table]`. Each entry of its result is a predictor."""

    eqn: JaxprEqn
    table: Ints

    @property
    def output(self) -> Var:
        return self.eqn.outvars[0]


@dataclass(frozen=True, eq=False)
class Predictors:
    """All the ways by which the parameters reach a row's log-density.

    Attributes:
        picks: The coordinates in each array of parameters that is used outside the predictors.
        direct: All those coordinates, in order.
        columns: Whether each column of the row is used outside the predictors.
    """

    products: list[DesignProduct]
    lookups: list[Lookup]
    picks: dict[Var, Ints]
    direct: Ints
    columns: list[bool]

    @property
    def outputs(self) -> list[Var]:
        return [p.output for p in self.products] + [each.output for each in self.lookups]

    @property
    def are_plain(self) -> bool:
        """Whether every predictor is a product with one vector of the row, with no lookups."""
        return not self.lookups and all(len(jaxprs.shape(p.design)) == 1 for p in self.products)

    @property
    def count(self) -> int:
        """The number of predictors that each row has."""
        return sum(jaxprs.size(output) for output in self.outputs)

    @property
    def coordinates(self) -> Ints:
        """The coordinate behind each slot: each product's coefficients, then the direct ones."""
        return np.concatenate([*(p.coordinates.T.ravel() for p in self.products), self.direct])


def is_lookup(eqn: JaxprEqn, data_only: set[Var], from_point: set[Var]) -> bool:
    """Whether it indexes a long array that depends on the parameters, by the row alone."""
    if eqn.primitive.name not in ("dynamic_slice", "gather"):
        return False
    table, indices = eqn.invars[0], set(jaxprs.variables(eqn.invars[1:]))
    is_long = jaxprs.size(table) >= FEWEST_LEVELS and table in from_point
    return is_long and bool(indices & data_only) and not indices & from_point


def find_predictors(
    eqns: list[JaxprEqn], point: Var, row: list[Var], output: jaxprs.Atom
) -> Predictors | None:
    """The predictors of a program, if it has any and they leave few numbers for each row."""
    from_point = jaxprs.downstream(eqns, [point])
    data_only = jaxprs.downstream(eqns, row) - from_point
    picked, products, lookups = _selections(eqns, point), [], []
    for eqn in eqns:
        if is_lookup(eqn, data_only, from_point) and eqn.invars[0] in picked:
            lookups.append(Lookup(eqn, picked[eqn.invars[0]]))
        elif eqn.primitive.name == "dot_general" and len(jaxprs.variables(eqn.invars)) == 2:
            (axes, batch), (left, right) = eqn.params["dimension_numbers"], eqn.invars
            for design, coefficients, summed in ((left, right, axes[1]), (right, left, axes[0])):
                places, rank = picked.get(coefficients, np.zeros(0, int)), len(jaxprs.shape(design))
                is_group = rank == 2 and places.ndim == 1 and axes[design is right] == (1,)
                is_design = design in data_only and len(summed) == 1 and (rank == 1 or is_group)
                if is_design and places.size and places.min() > ZERO and not any(batch):
                    first = np.moveaxis(places, summed[0], 0)
                    products.append(
                        DesignProduct(eqn.outvars[0], design, first.reshape(len(first), -1))
                    )
    picked = {var: places for var, places in picked.items() if var in from_point}
    outputs = [p.output for p in products] + [each.output for each in lookups]
    rest = jaxprs.needed(eqns, [output], {*picked, *outputs})
    read = jaxprs.read_by(rest, [output])
    picks = {var: places for var, places in picked.items() if var in read}
    direct = np.setdiff1d(np.concatenate([[ZERO], *map(np.ravel, picks.values())]), ZERO)
    predictors = Predictors(products, lookups, picks, direct, [var in read for var in row])
    if jaxprs.shape(output) or not 0 < predictors.count <= _MOST_PER_ROW - len(direct):
        return None
    # A level must be reached by its index alone.
    return None if any(np.isin(predictors.coordinates, t).any() for _, t in lookups) else predictors


def find_paddings(
    eqns: list[JaxprEqn], point: Var, row: list[Var], constants: list[Var]
) -> set[Var]:
    """The constants that stand beside parameters in a table, as a reference level's 0 does."""
    from_point = jaxprs.downstream(eqns, [point])
    data_only = jaxprs.downstream(eqns, row) - from_point
    picked = _selections(eqns, point, constants)
    tables = [eqn.invars[0] for eqn in eqns if is_lookup(eqn, data_only, from_point)]
    makers = jaxprs.needed(eqns, [table for table in tables if table in picked])
    return jaxprs.read_by(makers, []) & {*constants}


def _selections(eqns: list[JaxprEqn], point: Var, nil: Iterable[Var] = ()) -> dict[Any, Ints]:
    """The coordinates in each variable that holds only parameters as they are, and zeros.

    The inputs in `nil` count as zeros.
    """
    picked: dict[Any, Ints] = {point: np.arange(jaxprs.size(point))}
    zeros = set(nil)
    for eqn in eqns:
        name, result = eqn.primitive.name, eqn.outvars[0]
        if name in _FILLING and all(
            not np.any(atom.val) if isinstance(atom, Literal) else atom in zeros
            for atom in eqn.invars
        ):
            zeros.add(result)
            picked[result] = np.full(jaxprs.shape(result), ZERO)
        elif name in _SELECTIONS and all(isinstance(v, Var) and v in picked for v in eqn.invars):
            select: Any = in_numpy(eqn)
            picked[result] = np.asarray(select(*(picked[var] for var in eqn.invars)))
    return picked
