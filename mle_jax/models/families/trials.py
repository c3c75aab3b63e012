"""What trying a user's density on a few rows shows: a start, and whether it is concave."""

import numpy as np

from mle_jax.models.evaluation import in_each_row
from mle_jax.models.families.base import Family, upper_ends
from mle_jax.models.families.lines import fitted_line, least_squares, sampled
from mle_jax.models.families.linking import OfValues, Tree, linear_predictor, offset
from mle_jax.models.families.links import IDENTITY, Link
from mle_jax.parameters import bounded
from mle_jax.results import Floats

# So many rows judge the values of one parameter in a single block.
_ROWS, _SWEEPS = 48, 3
# Concavity is tried at these predictors, which span all that data can reach on a log scale.
_PREDICTORS = np.linspace(-20, 20, 21)


def tried_start(family: Family, data: Tree) -> Tree:
    """The best of some lines and constants for the first predictor, and values of the others."""
    (first, *others), (link, *links) = family.linking.names, family.linking.own
    data = _with_middles(sampled(data))
    y, lines, spreads = data["y"], [], [data["y"].std()]
    with np.errstate(all="ignore"):
        # A response on an end of the link's range is drawn toward the mean.
        target = link.forward(y if np.isfinite(link.forward(y)).all() else (y + y.mean()) / 2)
    if np.isfinite(target).all():
        # A rate falls as the response rises, where a mean or a scale rises with it.
        rising, spread = fitted_line(data, target)
        lines, spreads = [rising, fitted_line(data, -target)[0]], [*spreads, spread]
    typical = _typical_values(y, np.array(spreads))
    unit, centre = least_squares(data["x"], 1.0), least_squares(data["x"], offset(data))
    coefs = [*lines, *(unit * each - centre for each in link.forward(_within(link, typical)))]

    few = _few_rows(data)
    options = {first: [linear_predictor({"coef": coef}, few) for coef in coefs]}
    options |= {
        name: list(_within(each, typical)) for name, each in zip(others, links, strict=True)
    }
    best = dict.fromkeys(options, 0)
    for name in [*others, first] * (_SWEEPS if others else 1):
        tried = {key: each if key == name else [each[best[key]]] for key, each in options.items()}
        logs = _logs(family, few["y"], tried)
        best[name] = int(np.lexsort([-np.nansum(logs, axis=1), np.isnan(logs).sum(axis=1)])[0])
    pairs = zip(others, links, strict=True)
    rest = {name: bounded(options[name][best[name]], each.low, each.high) for name, each in pairs}
    return {"coef": coefs[best[first]], **rest}


def is_concave(family: Family, data: Tree) -> bool:
    """Whether a density of one parameter is concave in its predictor, and so has one maximum."""
    linking = family.linking
    if linking.names[1:] or linking.own[0] == IDENTITY or linking.is_relinked:
        return False
    logs = _logs(family, _few_rows(data)["y"], {linking.names[0]: list(_PREDICTORS)})
    return bool((np.diff(logs, 2, axis=0) <= 1e-6 * (1 + abs(logs[1:-1]))).all())


def _with_middles(data: Tree) -> Tree:
    """The data with the middle of each finite interval as its response."""
    upper = upper_ends(data)
    return data | {"y": np.where(np.isfinite(upper), (data["y"] + upper) / 2, data["y"])}


def _few_rows(data: Tree) -> Tree:
    """Rows spread evenly over the responses, with the least and the largest."""
    order = np.argsort((data := sampled(data))["y"])
    chosen = order[np.linspace(0, len(order) - 1, _ROWS, dtype=int)]
    return {key: column[chosen] for key, column in data.items()}


def _typical_values(y: Floats, spreads: Floats) -> Floats:
    """Values that a parameter may have: plain numbers, and those in the response's units."""
    with np.errstate(all="ignore"):
        ends = y.min() - spreads[0], y.max() + spreads[0]
        in_units = (
            y.mean(),
            np.median(y),
            1 / y.mean(),
            *ends,
            *spreads,
            *(spreads[-1] ** [2, -1, -2]),
        )
    return np.array([1.0, 0.5, 0.1, -0.1, 3.0, 10.0, 100.0, *in_units])


def _within(link: Link, values: Floats) -> Floats:
    """The values inside a link's range, after the middle of that."""
    inside = values[(values > link.low) & (values < link.high)]
    return np.append(link.inverse(np.zeros(1)), inside) if link.high < np.inf else inside


def _logs(family: Family, y: Floats, tried: dict[str, list[Floats | float]]) -> Floats:
    """Each row's log-density at each of the values tried, or NaN where it is not finite."""
    shape, (first, *others) = (max(map(len, tried.values())), len(y)), family.linking.names

    def flat(values: list[Floats | float]) -> Floats:
        return np.broadcast_to(np.array(values).reshape(len(values), -1), shape).ravel()

    rows = {"y": flat([y]), "predictor": flat(tried[first])} | {
        name: flat(tried[name]) for name in others
    }
    logs = in_each_row(OfValues(family.log_density), {}, rows, 1).reshape(shape)
    return np.where(np.isfinite(logs), logs, np.nan)
