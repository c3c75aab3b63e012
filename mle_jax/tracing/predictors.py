"""Finding linear predictors: products of a row's vector with parameters taken as they are."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import JaxprEqn, Var

from mle_jax.results import Ints
from mle_jax.tracing import jaxprs

_MOST_PER_ROW = 32

# Operations that only pick out or rearrange, restated to act on arrays of positions.
_SELECTIONS: dict[str, Any] = {
    "slice": lambda p, x: x[
        tuple(map(slice, p["start_indices"], p["limit_indices"], p["strides"] or [1] * x.ndim))
    ],
    "reshape": lambda p, x: x.transpose(p["dimensions"] or range(x.ndim)).reshape(p["new_sizes"]),
    "squeeze": lambda p, x: x.squeeze(tuple(p["dimensions"])),
    "transpose": lambda p, x: x.transpose(p["permutation"]),
    "concatenate": lambda p, *parts: np.concatenate(parts, p["dimension"]),
}


class Product(NamedTuple):
    """`output = design @ point[coordinates]`, with one column of coordinates for each predictor."""

    output: Var
    design: Var
    coordinates: Ints


@dataclass(frozen=True, eq=False)
class Predictors:
    """All the ways by which the parameters reach a row's log-density.

    Attributes:
        direct: The coordinates that are also used outside the products.
        columns: Whether each column of the row is used outside them.
    """

    products: list[Product]
    direct: Ints
    columns: list[bool]

    @property
    def count(self) -> int:
        return sum(product.coordinates.shape[1] for product in self.products)

    @property
    def coordinates(self) -> Ints:
        """The coordinate behind each slot: each predictor's coefficients, then the direct ones."""
        return np.concatenate([*(p.coordinates.T.ravel() for p in self.products), self.direct])


def find_predictors(
    eqns: list[JaxprEqn], point: Var, row: list[Var], output: Any
) -> Predictors | None:
    """The predictors of a program, if they leave far fewer numbers per row than parameters."""
    size = math.prod(jaxprs.shape(point))
    data_only = jaxprs.downstream(eqns, row) - jaxprs.downstream(eqns, [point])
    picked, products = {point: np.arange(size)}, []
    for eqn in eqns:
        name, inputs = eqn.primitive.name, jaxprs.variables(eqn.invars)
        if len(inputs) < len(eqn.invars):
            continue
        if name in _SELECTIONS and all(var in picked for var in inputs):
            picked[eqn.outvars[0]] = _SELECTIONS[name](eqn.params, *(picked[var] for var in inputs))
        elif name == "dot_general":
            axes, batch = eqn.params["dimension_numbers"]
            left, right = inputs
            for design, coefficients, summed in ((left, right, axes[1]), (right, left, axes[0])):
                is_vector = design in data_only and len(jaxprs.shape(design)) == len(summed) == 1
                if is_vector and np.size(picked.get(coefficients, ())) and not any(batch):
                    first = np.moveaxis(picked[coefficients], summed[0], 0)
                    products.append(Product(eqn.outvars[0], design, first.reshape(len(first), -1)))

    rest = jaxprs.needed(eqns, [output], {product.output for product in products})
    read = jaxprs.read_by([eqn for eqn in rest if eqn.outvars[0] not in picked], [output])
    direct = np.unique(
        np.concatenate([[], *(picked[var].ravel() for var in read if var in picked)])
    )
    per_row = len(direct) + sum(product.coordinates.shape[1] for product in products)
    if not products or per_row > min(_MOST_PER_ROW, size / 2 - 1):
        return None
    return Predictors(products, direct.astype(np.int64), [var in read for var in row])
