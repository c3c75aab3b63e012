"""Randomized quantile residuals, as in Dunn and Smyth (1996). Under the model they are normal."""

from typing import Any

import numpy as np

from mle_jax import report
from mle_jax.fitting import check_count
from mle_jax.lazy import scipy_special
from mle_jax.models.evaluation import (
    evaluated,
    predicted,
    values_at,
)
from mle_jax.models.families.base import (
    Family,
    Tails,
    of_row,
)
from mle_jax.models.families.distribution import completed, is_censored
from mle_jax.models.families.linking import Tree
from mle_jax.models.postestimation.samples import Sample
from mle_jax.models.postestimation.targets import quantity_of
from mle_jax.results import Floats

_MOST_DRAWN = 100_000
_MOST_BARS = 30


def residuals(family: Family, params: Tree, data: Tree, seed: int) -> Floats:
    """Each row's residual, from whichever of its tails keeps more digits."""
    shares = uniform_draws(seed, len(data["y"]))
    if family.kind != "number" and not family.set_keys:
        below, at, above = _among_levels(family, params, data)
        below, above, quantile = below + at * shares, above + at * (1 - shares), scipy_special.ndtri
    else:
        family = completed(family, "tails", params, data)
        below, at, above = _tails(family, params, data)
        at = evaluated(of_row(family), params, data) if at is None else at
        below = np.logaddexp(below, at + np.log(shares))
        above, quantile = np.logaddexp(above, at + np.log1p(-shares)), scipy_special.ndtri_exp
    return np.copysign(quantile(np.minimum(below, above)), below - above)


def uniform_draws(seed: int, count: int) -> Floats:
    """Uniform draws that differ from `default_rng(seed)`, which simulated data may have used."""
    check_count("seed", seed, 0)
    return np.random.default_rng([seed, *b"residuals"]).random(count)


def plot(family: Family, params: Tree, sample: Sample, name: str, seed: int, axes: Any) -> Any:
    """Draw `ModelFit.plot_diagnostics`."""
    # Drawing rows would break up the choice sets.
    data = (sample if family.set_keys else sample.repeated(_MOST_DRAWN)).data
    mean = quantity_of(family, "mean", params, data)
    fitted, label = predicted(family, mean, params, data), f"fitted {name}"
    if fitted.ndim > 1:
        fitted, label = fitted @ np.arange(fitted.shape[1]), f"fitted mean level of {name}, from 0"
    is_count = family.support and family.support.is_discrete and not is_censored(family, data)
    counts = _frequencies(family, params, data) if is_count else None
    values = residuals(family, params, data, seed)
    return report.plot_diagnostics(values, fitted, label, counts, name, axes)


def _tails(family: Family, params: Tree, data: Tree) -> Tails:
    assert family.tails is not None
    with np.errstate(all="ignore"):
        return family.tails(values_at(family, params, data))


def _among_levels(family: Family, params: Tree, data: Tree) -> Tails:
    """The three probabilities of `Tails` for a response with levels, without their logarithms."""
    mean, level = quantity_of(family, "mean", params, data), data["y"]
    link = evaluated(of_row(family, mean.linked), params, data)
    with np.errstate(all="ignore"):
        if link.ndim > 1:
            chances = mean.inverse(link.T, {})
        else:
            binary = family.linking.own[0]
            chances = np.exp([binary.log_complement(link), binary.log_inverse(link)])
    places = np.arange(len(chances))[:, None]
    sides = places < level, places == level, places > level
    below, at, above = ((chances * each).sum(axis=0) for each in sides)
    return below, at.clip(np.finfo(float).tiny), above


def _frequencies(family: Family, params: Tree, data: Tree) -> report.Frequencies:
    """The observed and expected bars of a rootogram. The last holds all larger counts."""
    family = completed(family, "tails", params, data)
    top = np.quantile(data["y"], 0.995) + 2
    bottom = data["y"].min() if data["y"].min() > top / 2 else 0
    firsts = np.arange(bottom, top, np.ceil((top - bottom) / _MOST_BARS))
    from_each = [
        np.exp(_tails(family, params, data | {"y": 0 * data["y"] + first - 1})[2]).sum()
        for first in firsts[1:]
    ]
    expected = -np.diff([len(data["y"]), *from_each, 0])
    return report.Frequencies(firsts, np.histogram(data["y"], [*firsts, np.inf])[0], expected)
