"""Random effects, with tiny groups and singular fits. Answers are from dense matrices and grids."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from scipy import optimize, special
from scipy import stats as sp

import mle_jax as mle
from benchmarks.sweep.cases import Answer, Case, Params, Rng, Unsuitable, poor, solved, unit

GRID = np.linspace(-9, 9, 721)


def _groups(rng: Rng, most_rows: int) -> np.ndarray:
    """Each row's group. Some have a single row."""
    count = int(rng.choice([8, 20, 50]))
    return rng.permutation(np.repeat(np.arange(count), rng.integers(1, most_rows + 1, count)))


def _gaussian(y: np.ndarray, mean: np.ndarray, loadings: np.ndarray, sigma: float) -> np.ndarray:
    """The joint log-density, where `loadings` takes standard normals to the rows."""
    if not np.isfinite(sigma) or sigma < 1e-4:
        return np.array(-np.inf)
    root = np.linalg.cholesky(loadings @ loadings.T + sigma**2 * np.eye(len(y)))
    return sp.norm.logpdf(np.linalg.solve(root, y - mean)) - np.log(root.diagonal())


def _dummies(group: np.ndarray) -> np.ndarray:
    return np.eye(group.max() + 1)[group]


def _intercepts(p: Any, effects: Any, row: Any) -> Any:
    return stats.norm.logpdf(row["y"], p["mean"] + p["sd"] * effects["group"], p["sigma"])


def _intercepts_case(rng: Rng, group: np.ndarray, z: np.ndarray, scale: float, *rest: Any) -> Case:
    init = {"mean": 0.0, **{name: mle.positive(poor(rng, scale)) for name in ("sd", "sigma")}}
    return Case(
        mle.mixed(_intercepts, {"group": ()}), {"group": group, "y": z * scale}, init, *rest
    )


def tiny_groups(rng: Rng) -> Case:
    group, scale = _groups(rng, 3), unit(rng, 4)
    z = 2 + unit(rng, 0.5) * rng.normal(size=group.max() + 1)[group] + rng.normal(size=len(group))
    answer = solved(
        lambda t: _gaussian(z, t[0], np.exp(t[1]) * _dummies(group), np.exp(t[2])),
        [2, 0, 0],
        lambda t: {"mean": scale * t[0], "sd": scale * np.exp(t[1]), "sigma": scale * np.exp(t[2])},
    )
    return _intercepts_case(rng, group, z, scale, answer)


def no_variance_between_groups(rng: Rng) -> Case:
    count, rows, scale = int(rng.choice([5, 20, 100])), int(rng.choice([2, 5])), unit(rng, 4)
    z = rng.normal(2, 1, (count, rows))
    if rows * z.mean(axis=1).var() > 0.97 * z.var():
        raise Unsuitable
    sd = scale * z.std()
    errors = {"mean": sd / z.size**0.5, "sigma": sd / (2 * z.size) ** 0.5}
    answer = Answer({"mean": scale * z.mean(), "sigma": sd}, errors)
    group = np.repeat(np.arange(count), rows)
    return _intercepts_case(rng, group, z.ravel(), scale, answer, "boundary", ("sd",))


def binary_in_tiny_groups(rng: Rng) -> Case:
    """Laplace's method would be far off."""
    count, scale = int(rng.choice([60, 300])), unit(rng, 5)
    group = np.repeat(np.arange(count), rng.integers(1, 5, count))
    x, sd = rng.normal(size=len(group)), rng.uniform(1, 3)
    y = rng.random(len(x)) < special.expit(x - 0.5 + sd * rng.normal(size=count)[group])

    def logs(t: np.ndarray) -> np.ndarray:
        each = special.log_expit((2 * y - 1) * (t[0] + t[1] * x + np.exp(t[2]) * GRID[:, None]))
        joint = np.add.reduceat(each, np.searchsorted(group, np.arange(count)), axis=1)
        return special.logsumexp(joint - GRID[:, None] ** 2 / 2, axis=0)

    def log_density(p: Any, effects: Any, row: Any) -> Any:
        log_odds = p["level"] + p["slope"] * row["x"] + p["sd"] * effects["group"]
        return jax.nn.log_sigmoid((2 * row["y"] - 1) * log_odds)

    answer = solved(
        logs,
        [-0.5, 1, np.log(sd)],
        lambda t: {"level": t[0], "slope": t[1] / scale, "sd": np.exp(t[2])},
    )
    if answer.params["sd"] > 5:
        raise Unsuitable  # The grid is too coarse for it.
    data = {"group": group, "x": x * scale, "y": y}
    init = {"level": 0.0, "slope": 0.0, "sd": mle.positive(unit(rng, 1))}
    return Case(mle.mixed(log_density, {"group": ()}), data, init, answer)


def _slopes(rng: Rng, is_singular: bool) -> tuple[Params, Answer]:
    """Lines with a random intercept and slope, whose best covariance has rank 1 or 2."""
    group, scale, spread = _groups(rng, 7), unit(rng, 4), unit(rng, 4)
    x, own = rng.normal(size=len(group)), rng.normal(size=(2, group.max() + 1))[:, group]
    z = 1 + x + own[0] * (1 + x * rng.uniform(-1, 1)) + x * own[1] * (not is_singular)
    z, dummies = z + rng.normal(size=len(x)), _dummies(group)

    def logs(t: np.ndarray) -> np.ndarray:
        columns = [t[3] + t[4] * x, *(entry * x for entry in t[5:])]
        loadings = np.hstack([dummies * column[:, None] for column in columns])
        return _gaussian(z, t[0] + t[1] * x, loadings, np.exp(t[2]))

    def natural(t: np.ndarray) -> Params:
        return {"coef": scale * t[:2] / [1, spread], "sigma": scale * np.exp(t[2])}

    best = optimize.minimize(lambda t: -logs(t).sum(), [1, 1, 0, 1, 0, 1]).x
    if abs(best[3]) < 0.2 or not (abs(best[5]) < 1e-3 if is_singular else abs(best[5]) > 0.2):
        raise Unsuitable
    answer = solved(logs, best[:5] if is_singular else best, natural)
    return {"group": group, "x": x * spread, "y": z * scale}, answer


def _by_formula(rng: Rng, is_singular: bool) -> Case:
    data, answer = _slopes(rng, is_singular)
    problem = ("boundary", ("cor",)) if is_singular else ()
    fit = partial(mle.models.linear, "y ~ x + (1 + x | group)", data)
    return Case(None, data, {}, answer, *problem, fit=fit)


def _by_density(rng: Rng, is_singular: bool) -> Case:
    data, answer = _slopes(rng, is_singular)

    def log_density(p: Any, effects: Any, row: Any) -> Any:
        coef = p["coef"] + jnp.linalg.cholesky(p["cov"]) @ effects["group"]
        return stats.norm.logpdf(row["y"], coef[0] + coef[1] * row["x"], p["sigma"])

    sizes = data["y"].std() / np.array([1, data["x"].std()]) * unit(rng, 1)
    cov, sigma = mle.positive_definite(np.diag(sizes**2)), mle.positive(sizes[0])
    init = {"coef": np.zeros(2), "cov": cov, "sigma": sigma}
    problem = ("boundary", ("cov",)) if is_singular else ()
    return Case(mle.mixed(log_density, {"group": 2}), data, init, answer, *problem)


def random_slopes(rng: Rng) -> Case:
    return (_by_formula if rng.random() < 0.5 else _by_density)(rng, False)


def perfectly_correlated_effects(rng: Rng) -> Case:
    return (_by_formula if rng.random() < 0.5 else _by_density)(rng, True)


def crossed_effects(rng: Rng) -> Case:
    rows, scale = int(rng.choice([40, 120])), unit(rng, 4)
    first, second = rng.integers(rows // 3, size=rows), rng.integers(6, size=rows)
    z = rng.normal(size=rows)[first] + rng.normal(size=6)[second] + rng.normal(size=rows)

    def logs(t: np.ndarray) -> np.ndarray:
        loadings = np.hstack([np.exp(t[1]) * _dummies(first), np.exp(t[2]) * _dummies(second)])
        return _gaussian(z, t[0], loadings, np.exp(t[3]))

    def natural(t: np.ndarray) -> Params:
        return {"coef": scale * t[:1], "sd": scale * np.exp(t[1:3]), "sigma": scale * np.exp(t[3])}

    data = {"a": first, "b": second, "y": z * scale}
    fit = partial(mle.models.linear, "y ~ (1 | a) + (1 | b)", data)
    return Case(None, data, {}, solved(logs, np.zeros(4), natural), fit=fit)


def slope_on_a_trait_of_the_group(rng: Rng) -> Case:
    """Each arm has one variance, and the formula has three parameters for the two."""
    group, scale = _groups(rng, 7), unit(rng, 4)
    arm, dummies = group % 2, _dummies(group)
    z = arm + (1 + arm) * rng.normal(size=group.max() + 1)[group] + rng.normal(size=len(group))
    answer = solved(
        lambda t: _gaussian(z, t[0] + t[1] * arm, dummies * np.exp(t[3 + arm, None]), np.exp(t[2])),
        [0, 1, 0, 0, 0.7],
        lambda t: {"coef": scale * t[:2], "sigma": scale * np.exp(t[2])},
    )
    data = {"group": group, "arm": arm, "y": z * scale}
    fit = partial(mle.models.linear, "y ~ arm + (1 + arm | group)", data)
    return Case(None, data, {}, answer, "unidentified", ("sd[arm | group]", "cor"), fit=fit)


def a_covariance_for_every_visit(rng: Rng) -> Case:
    """`sigma` adds nothing to it. With two visits, this is a random slope."""
    people, visits, scale = int(rng.choice([20, 100])), rng.integers(2, 5), unit(rng, 4)
    y = scale * (rng.normal(size=(people, 1)) + rng.normal(size=(people, visits)))
    person, visit = np.divmod(np.arange(y.size), visits)
    answer = Answer({"coef": y.mean(axis=0)}, {"coef": y.std(axis=0) / people**0.5})
    data = {"person": person, "visit": visit, "y": y.ravel()}
    fit = partial(mle.models.linear, "y ~ 0 + C(visit) + (0 + C(visit) | person)", data)
    return Case(None, data, {}, answer, "unidentified", ("sd", "cor", "sigma"), fit=fit)


FAMILIES = [
    tiny_groups,
    binary_in_tiny_groups,
    random_slopes,
    crossed_effects,
    no_variance_between_groups,
    perfectly_correlated_effects,
    slope_on_a_trait_of_the_group,
    a_covariance_for_every_visit,
]
