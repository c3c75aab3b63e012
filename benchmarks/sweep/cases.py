"""A random problem with its outside answer, and the pieces that problems are made of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import optimize
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

Rng = np.random.Generator
Params = dict[str, Any]


@dataclass(frozen=True)
class Answer:
    """Estimates and errors that a fit must reproduce. A broken problem gives those that survive."""

    params: Params = field(default_factory=dict)
    stderr: Params = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    """`kind` must be reported, for just the leaves and entries in `involves`.

    `fit` stands in for `mle.fit` where the model is a formula.
    """

    log_density: Any
    data: Any
    init: Params
    answer: Answer = field(default_factory=Answer)
    kind: str | None = None
    involves: tuple[str, ...] = ()
    fit: Callable[[], Any] | None = None


class Unsuitable(Exception):
    """The draw is not the kind of problem that was meant, so another is drawn."""


def solved(
    logs: Callable[[np.ndarray], np.ndarray], truth: Any, natural: Callable[[np.ndarray], Params]
) -> Answer:
    """SciPy's answer, from the true values and in coordinates of order 1."""

    def loss(t: np.ndarray) -> float:
        return -logs(t).sum()

    point = optimize.minimize(loss, np.array(truth, float), method="Nelder-Mead").x
    for _ in range(8):
        hessian = approx_hess3(point, loss, epsilon=1e-4)
        slope = approx_fprime(point, loss, epsilon=1e-5, centered=True).ravel()
        if not np.isfinite(hessian).all() or np.linalg.eigvalsh(hessian)[0] < 0.05:
            raise Unsuitable
        point = point - np.linalg.solve(hessian, slope)
    cov = np.linalg.inv(hessian)
    if slope @ cov @ slope > 1e-10:
        raise Unsuitable
    errors = {}
    for name, value in natural(point).items():
        steps = point + 1e-30j * np.eye(len(point))
        rows = np.stack([np.imag(natural(step)[name]) * 1e30 for step in steps], axis=-1)
        errors[name] = np.sqrt((rows @ cov * rows).sum(axis=-1)).reshape(np.shape(value))
    return Answer(natural(point), errors)


def size(rng: Rng) -> int:
    return int(rng.choice([40, 100, 250, 1000]))


def unit(rng: Rng, decades: float = 8) -> float:
    return 10.0 ** rng.uniform(-decades, decades)


def poor(rng: Rng, value: float) -> float:
    """A start for a positive number: 1, whatever the units, or wrong by up to a factor of 100."""
    return 1.0 if rng.random() < 0.5 else value * unit(rng, 2)


def design(rng: Rng, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A standard design, the same in awkward units, and the map between their coefficients."""
    standard = np.c_[np.ones(rows), rng.normal(size=(rows, columns - 1))]
    change = np.diag([1.0, *(unit(rng, 6) for _ in range(columns - 1))])
    far_from_zero = rng.random(columns - 1) < 0.4
    change[0, 1:] = np.diag(change)[1:] * far_from_zero * 10.0 ** rng.uniform(0, 3, columns - 1)
    return standard, standard @ change, np.linalg.inv(change)
