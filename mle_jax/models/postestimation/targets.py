"""What `predict` is asked for: the mean, a parameter, quantiles or the chance of survival."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from mle_jax.models.families.base import SHARE, TIME, Family, Quantity, check_parameters, through
from mle_jax.models.families.distribution import completed
from mle_jax.models.families.linking import Tree, linked
from mle_jax.models.families.links import Link
from mle_jax.results import Array, Floats, InputError

NO_MEAN = (
    "Some results are NaN, since the distribution there has no finite mean or a link leaves its "
    "range. predict(frame, quantiles=[0.5]) gives the median."
)


class Target(NamedTuple):
    """A quantity, the rows' data with what it needs, and the labels of its columns, if any."""

    quantity: Quantity
    data: Tree
    columns: Any = None


def target_of(
    family: Family, params: Tree, data: Tree, times: Any, quantiles: Any, parameter: str | None
) -> Target:
    """The target that the keywords of `predict` name. With none of them it is the mean."""
    import pandas as pd

    if sum(each is not None for each in (times, quantiles, parameter)) > 1:
        raise InputError("predict takes times, quantiles or parameter, one at a time.")
    if parameter is not None:
        return Target(_parameter(family, parameter), data)
    if times is None and quantiles is None:
        return Target(quantity_of(family, "mean", params, data), data)
    if times is None:
        need, key, title = "quantile", SHARE, "quantile"
        values = _listed("quantiles", quantiles, lambda q: (q > 0) & (q < 1), "between 0 and 1")
    else:
        need, key, title = "survival", TIME, "time"
        is_time = family.support is not None and family.support.low >= 0
        rule = "finite" + " and not negative" * is_time
        values = _listed(
            "times", times, lambda t: np.isfinite(t) & ((t >= 0) | (not is_time)), rule
        )
    one = quantity_of(family, need, params, data)
    each = one._replace(linked=_AtEach(one.linked, key), nodes=one.nodes * len(values))
    asked = np.broadcast_to(values, (len(data["x"]), len(values)))
    return Target(each, data | {key: asked}, pd.Index(values, name=title))


def quantity_of(family: Family, need: str, params: Tree, data: Tree) -> Quantity:
    """The family's "mean", "quantile" or "survival", by quadrature if it has no closed form."""
    quantity: Quantity = getattr(completed(family, need, params, data), need)
    return quantity


def _parameter(family: Family, name: str) -> Quantity:
    names, links = family.linking.names, family.linking.own
    if family.kind in ("nominal", "ordinal") or family.set_keys:
        raise InputError("This model predicts only chances, so leave out parameter=.")
    check_parameters(family, "parameter", [name], list(names))
    link = links[names.index(name)]
    return through(link) if name == names[0] else through(link, _Linked(name, link))


@dataclass(frozen=True)
class _Linked:
    """A parameter after the first, on the scale of its link."""

    name: str
    link: Link

    def __call__(self, at: Tree) -> Array:
        return at[key] if (key := linked(self.name)) in at else self.link.forward(at[self.name])


@dataclass(frozen=True)
class _AtEach:
    """A function of a row, at each of the values that the row holds under `key`."""

    function: Callable[[Tree], Array]
    key: str

    def __call__(self, at: Tree) -> Array:
        return jax.vmap(lambda value: self.function(at | {self.key: value}))(at[self.key])


def _listed(keyword: str, given: Any, is_valid: Callable[[Floats], Any], rule: str) -> Floats:
    values = np.atleast_1d(given)
    is_list = values.dtype.kind in "fiu" and values.shape == (values.size or 1,)
    if not (is_list and is_valid(values).all()):
        raise InputError(f"{keyword} must be a list of numbers, each {rule}; got {given!r:.60}.")
    return values.astype(float)
