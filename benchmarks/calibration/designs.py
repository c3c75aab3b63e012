"""The data of the grid: how rows depend on each other, and what makes a design hard."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import signal

Frame = dict[str, np.ndarray]
Dependence = Literal["rows", "series", "clusters", "two_way", "panel"]

# The covariate w is a trait of the units, while a and b also vary within them.
TRUTH = {"Intercept": 1.0, "w": 0.5, "a": 0.25, "b": -0.25}
_ROWS_IN_A_UNIT = {"rows": 1, "series": 1, "clusters": 5, "two_way": 20, "panel": 6}
_AUTOCORRELATION = 0.5


def _half_treated(trait: np.ndarray) -> np.ndarray:
    return trait > np.median(trait)


@dataclass(frozen=True)
class Design:
    """What sets a design apart.

    Attributes:
        covariate: It makes each unit's w from a standard normal trait.
        spread: The ratio of the largest unit's size to the smallest's.
        is_skewed: Whether the outcome is a count with a lognormal effect, and not normal.
    """

    covariate: Callable[[np.ndarray], np.ndarray] = _half_treated
    spread: float = 1.0
    is_skewed: bool = False


DESIGNS = {
    "balanced": Design(),
    "few_treated": Design(lambda trait: trait >= np.sort(trait)[-3]),
    "unequal_sizes": Design(spread=30.0),
    "long_tailed": Design(np.exp),
    "skewed": Design(np.positive, is_skewed=True),
}


def mean(design: Design, frame: Frame) -> np.ndarray:
    """The true expected outcome of each row."""
    predictor = sum(value * frame.get(name, 1.0) for name, value in TRUTH.items())
    return np.exp(predictor) if design.is_skewed else predictor


def draw(
    rng: np.random.Generator, design: Design, dependence: Dependence, units: int, is_mixed: bool
) -> Frame:
    """One data set, whose shape does not depend on `rng`, so that nothing compiles twice.

    With `is_mixed`, a random intercept is the true model. Otherwise the variance grows with w.
    """
    each = _ROWS_IN_A_UNIT[dependence]
    sizes = np.geomspace(1, design.spread, units)
    # Units of one row differ in their weights instead, and other units keep at least two rows.
    counts = np.maximum(2, np.rint(each * sizes / sizes.mean())) if each > 1 else np.ones(units)
    unit = np.repeat(np.arange(units), counts.astype(int))
    period = np.arange(len(unit)) % each
    is_late = period % 2 if dependence == "panel" else 1

    def of_units() -> np.ndarray:
        values = rng.normal(size=units)
        if dependence != "series":
            return values
        values[1:] *= np.sqrt(1 - _AUTOCORRELATION**2)
        return signal.lfilter([1], [1, -_AUTOCORRELATION], values)

    def shared() -> np.ndarray:
        """A standard normal effect that the rows of a unit have in common, wholly or in part."""
        parts = [of_units()[unit]]
        if dependence == "two_way":
            parts.append(rng.normal(size=each)[period])
        if dependence == "panel":
            # A unit's effect changes when the treatment starts, so absorbing it is not enough.
            parts.append(rng.normal(size=(units, 2))[unit, is_late])
        return sum(parts) / np.sqrt(len(parts))

    def noise() -> np.ndarray:
        return shared() if each == 1 else (shared() + rng.normal(size=len(unit))) / np.sqrt(2)

    w = design.covariate(of_units()).astype(float)[unit] * is_late
    frame = {"w": w, "a": noise(), "b": noise()}
    if design.is_skewed:
        y = rng.poisson(mean(design, frame) * np.exp(shared() - 0.5))
    else:
        y = mean(design, frame) + noise() * (1.0 if is_mixed else np.hypot(1, w))
    weight = sizes if each == 1 and design.spread > 1 else 1 + np.arange(units) // 2 % 3 / 2
    labels = {"unit": unit, "period": period, "stratum": unit // 2}
    return frame | labels | {"y": y.astype(float), "weight": weight[unit]}
