"""Latent states, whole-data likelihoods and smooths. Answers are from dense matrices."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from scipy import interpolate, linalg, optimize, signal
from scipy import stats as sp

import mle_jax as mle
from benchmarks.sweep.cases import Answer, Case, Params, Rng, Unsuitable, design, poor, solved, unit

# These are the ratios of two variances at which a second maximum is looked for.
RATIOS = np.geomspace(1e-6, 1e4, 200)


def _length(rng: Rng) -> int:
    return int(rng.choice([40, 100]))


def _gaussian(residuals: np.ndarray, cov: np.ndarray) -> np.ndarray:
    """The joint log-density, in as many terms as there are rows."""
    try:
        root = np.linalg.cholesky(cov)
    except np.linalg.LinAlgError:
        raise Unsuitable from None
    whitened = linalg.solve_triangular(root, residuals, lower=True, check_finite=False)
    return -(whitened**2 + np.log(2 * np.pi)) / 2 - np.log(root.diagonal())


def _with_leaf(answer: Answer, name: str, mode: np.ndarray, cov: np.ndarray) -> Answer:
    """Also require a latent leaf's modes, and its deviations given the estimates."""
    return Answer(answer.params | {name: mode}, answer.stderr | {name: cov.diagonal() ** 0.5})


def _scales(rng: Rng, scale: float, *names: str) -> Params:
    return {name: mle.positive(poor(rng, scale)) for name in names}


def _walk(p: Any, y: Any) -> Any:
    """The first level has a flat prior."""
    steps = stats.norm.logpdf(jnp.diff(p["level"]), 0, p["sd"])
    return steps.sum() + stats.norm.logpdf(y, p["level"], p["noise"]).sum()


def _walk_case(rng: Rng, y: np.ndarray, scale: float, *rest: Any) -> Case:
    init = _scales(rng, scale, "sd", "noise") | {"level": mle.latent(np.zeros(len(y)))}
    return Case(mle.whole(_walk, n=len(y)), y, init, *rest)


def _ratio_profile(z: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    """The log-likelihood of a walk's changes, by the ratio of its variance to that of the noise."""
    changes = np.diff(np.eye(len(z)), axis=0)
    sizes, axes = np.linalg.eigh(changes @ changes.T)
    variances = ratios[:, None] + sizes
    squares = np.mean((np.diff(z) @ axes) ** 2 / variances, axis=1)
    return -(len(sizes) * np.log(squares) + np.log(variances).sum(axis=1)) / 2


def local_level(rng: Rng) -> Case:
    rows, scale, sd = _length(rng), unit(rng, 4), rng.uniform(0.3, 1.5)
    z = 5 + np.cumsum(sd * rng.normal(size=rows)) + rng.normal(size=rows)
    same = np.eye(rows)
    changes = np.diff(same, axis=0)

    def logs(t: np.ndarray) -> np.ndarray:
        steps, noise = np.exp(2 * t)
        return _gaussian(np.diff(z), steps * same[1:, 1:] + noise * changes @ changes.T)

    answer = solved(
        logs, [np.log(sd), 0], lambda t: {"sd": scale * np.exp(t[0]), "noise": scale * np.exp(t[1])}
    )
    steps, noise = answer.params["sd"] ** 2, answer.params["noise"] ** 2
    if _ratio_profile(z, np.append(steps / noise, RATIOS)).argmax():
        raise Unsuitable
    cov = np.linalg.inv(same / noise + changes.T @ changes / steps)
    answer = _with_leaf(answer, "level", cov @ z * scale / noise, cov)
    return _walk_case(rng, z * scale, scale, answer)


def level_that_never_moves(rng: Rng) -> Case:
    """The limit is a constant mean, by REML."""
    z, scale = rng.normal(5, 1, _length(rng)), unit(rng, 4)
    if (np.diff(_ratio_profile(z, RATIOS)) > 0).any():
        raise Unsuitable
    noise = scale * z.std(ddof=1)
    answer = Answer({"noise": noise}, {"noise": noise / (2 * len(z) - 2) ** 0.5})
    return _walk_case(rng, z * scale, scale, answer, "boundary", ("sd",))


def _first_state(p: Any, _: Any) -> Any:
    return stats.norm.logpdf(p["h"][0], 0, p["sd"] / jnp.sqrt(1 - p["rho"] ** 2))


def _later_state(p: Any, t: Any) -> Any:
    return stats.norm.logpdf(p["h"][t], p["rho"] * p["h"][t - 1], p["sd"])


def _reading(p: Any, row: Any) -> Any:
    return stats.norm.logpdf(row["y"], p["mean"] + p["h"][row["t"]], p["noise"])


def autoregression_in_noise(rng: Rng) -> Case:
    """Two readings a step on average, so some steps have none."""
    steps, scale, rho = 40, unit(rng, 4), rng.uniform(0.3, 0.9) * rng.choice([-1, 1])
    times = rng.integers(steps, size=2 * steps)
    z = 2 + signal.lfilter([1], [1, -rho], rng.normal(size=steps))[times]
    z, lags = z + rng.normal(size=len(z)), abs(times[:, None] - times)

    def logs(t: np.ndarray) -> np.ndarray:
        states = np.exp(2 * t[2]) * np.cosh(t[1]) ** 2 * np.tanh(t[1]) ** np.arange(steps)
        return _gaussian(z - t[0], states[lags] + np.exp(2 * t[3]) * np.eye(len(z)))

    def natural(t: np.ndarray) -> Params:
        sd, noise = scale * np.exp(t[2:])
        return {"mean": scale * t[0], "rho": np.tanh(t[1]), "sd": sd, "noise": noise}

    answer = solved(logs, [2, np.arctanh(rho), 0, 0], natural)
    terms = {
        "readings": mle.term(_reading, {"y": z * scale, "t": times}),
        "first": mle.term(mle.whole(_first_state), None),
        "later": mle.term(_later_state, np.arange(1, steps)),
    }
    init = {"mean": 0.0, "rho": mle.bounded(0.0, -1, 1), "h": mle.latent(np.zeros(steps))}
    init |= _scales(rng, scale, "sd", "noise")
    return Case(None, None, init, answer, fit=partial(mle.fit_joint, terms, init))


def _laplace(
    y: np.ndarray, offset: float, columns: np.ndarray, precision: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """For Poisson counts: the log-integral without the prior's constant, the mode and curvature."""
    # The first step is that from the counts themselves, which cannot overshoot far.
    rates, linear = y + 0.5, np.log(y + 0.5) - offset
    for _ in range(50):
        curvature = columns.T * rates @ columns + precision
        mode = np.linalg.solve(curvature, columns.T @ (rates * linear + y - rates))
        before, linear = linear, columns @ mode
        rates = np.exp(offset + linear)
        if abs(linear - before).max() < 1e-10:
            joint = y @ np.log(rates) - rates.sum() - mode @ precision @ mode / 2
            return joint - np.linalg.slogdet(curvature)[1] / 2, mode, curvature
    raise Unsuitable


def _field(p: Any, grid: Any) -> Any:
    h, variance = p["h"], p["sd"] ** 2
    squares = 0.5 * jnp.sum(h**2) + sum(jnp.sum(jnp.diff(h, axis=k) ** 2) for k in (0, 1))
    counts = stats.poisson.logpmf(grid["counts"], grid["exposure"] * jnp.exp(p["mean"] + h))
    return counts.sum() - (h.size * jnp.log(variance) + squares / variance) / 2


def counts_on_a_grid(rng: Rng) -> Case:
    """The answer is Laplace's approximation too. With these counts it is close to the integral."""
    side, exposure, sd = int(rng.choice([5, 7])), unit(rng, 4), rng.uniform(0.6, 1.2)
    changes, same = np.diff(np.eye(side), axis=0), np.eye(side**2)
    along = changes.T @ changes
    links = 0.5 * same + np.kron(along, np.eye(side)) + np.kron(np.eye(side), along)
    field = sd * np.linalg.solve(np.linalg.cholesky(links).T, rng.normal(size=side**2))
    y = rng.poisson(np.exp(2.5 + field))

    def logs(t: np.ndarray) -> np.ndarray:
        return np.array(_laplace(y, t[0], same, links / np.exp(2 * t[1]))[0] - len(y) * t[1])

    answer = solved(
        logs, [2.5, np.log(sd)], lambda t: {"mean": t[0] - np.log(exposure), "sd": np.exp(t[1])}
    )
    grid = {"counts": y.reshape(side, side), "exposure": np.array(exposure)}
    init = {"mean": 0.0, "sd": mle.positive(unit(rng, 1)), "h": mle.latent(np.zeros((side, side)))}
    return Case(mle.whole(_field, n=len(y)), grid, init, answer)


def _regression(p: Any, row: Any) -> Any:
    return stats.norm.logpdf(row["y"], row["x"] @ p["coef"], p["sigma"])


def reml_by_latent_coefficients(rng: Rng) -> Case:
    rows, columns, scale = int(rng.choice([12, 100])), int(rng.integers(2, 6)), unit(rng, 4)
    standard, x, back = design(rng, rows, columns)
    y = scale * (standard @ rng.normal(size=columns) + rng.normal(size=rows))
    coef, (squares,), *_ = np.linalg.lstsq(standard, y)
    sigma = (squares / (rows - columns)) ** 0.5
    answer = Answer({"sigma": sigma}, {"sigma": sigma / (2 * (rows - columns)) ** 0.5})
    cov = sigma**2 * back @ np.linalg.inv(standard.T @ standard) @ back.T
    init = _scales(rng, scale, "sigma") | {"coef": mle.latent(np.zeros(columns))}
    return Case(_regression, {"x": x, "y": y}, init, _with_leaf(answer, "coef", back @ coef, cov))


def _regression_with_two_noises(p: Any, row: Any) -> Any:
    return _regression(p | {"sigma": jnp.hypot(p["sigma"], p["other"])}, row)


def reml_with_two_noises(rng: Rng) -> Case:
    """Only the sum of their variances matters, and it determines the coefficients' errors."""
    case = reml_by_latent_coefficients(rng)
    params, stderr = case.answer.params, case.answer.stderr
    answer = Answer({"coef": params["coef"]}, {"coef": stderr["coef"]})
    init, names = case.init | _scales(rng, params["sigma"], "other"), ("sigma", "other")
    return Case(_regression_with_two_noises, case.data, init, answer, "unidentified", names)


def _process(p: Any, data: Any) -> Any:
    cov = p["sd"] ** 2 * jnp.exp(-data["distances"] / p["length"])
    cov += p["noise"] ** 2 * jnp.eye(len(cov))
    return stats.multivariate_normal.logpdf(data["y"], jnp.zeros(len(cov)), cov)


def gaussian_process(rng: Rng) -> Case:
    x, scale, spread = rng.uniform(0, 10, 60), unit(rng, 4), unit(rng, 4)
    distances, truth = abs(x[:, None] - x), np.log([1, 1, 0.5])

    def cov(t: np.ndarray) -> np.ndarray:
        return np.exp(2 * t[0] - distances / np.exp(t[1])) + np.exp(2 * t[2]) * np.eye(len(x))

    def natural(t: np.ndarray) -> Params:
        return dict(zip(("sd", "length", "noise"), np.exp(t) * [scale, spread, scale], strict=True))

    z = np.linalg.cholesky(cov(truth)) @ rng.normal(size=len(x))
    answer = solved(lambda t: _gaussian(z, cov(t)), truth, natural)
    # Far below the distances, the likelihood is flat in the length.
    init = _scales(rng, scale, "sd", "noise") | {"length": mle.positive(spread * unit(rng, 1))}
    data = {"distances": distances * spread, "y": z * scale}
    return Case(mle.whole(_process, n=len(x)), data, init, answer)


def _natural_spline(x: np.ndarray) -> tuple[Callable[..., np.ndarray], np.ndarray]:
    """The basis with ten knots at quantiles, and the integrals of its second derivatives."""
    knots = np.quantile(x, np.linspace(0, 1, 10))
    basis = interpolate.CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    # Two Gauss points in each piece integrate the product of two lines exactly.
    halves = np.diff(knots) / 2
    bends = (basis(knots[:-1] + halves * (1 + node), 2) for node in (-(3**-0.5), 3**-0.5))
    return basis, sum(each.T * halves @ each for each in bends)


def _log_curve(data: Params, at: np.ndarray) -> SimpleNamespace:
    """The fit, with its curve in place of coefficients, which depend on the basis."""
    fit = mle.models.poisson("y ~ s(x)", data)
    band = np.log(fit.predict({"x": at}, level=0.95))
    curve, width = band["estimate"].to_numpy(), (band["high"] - band["low"]).to_numpy()
    numbers = {"params": {"curve": curve}, "stderr": {"curve": width / (2 * sp.norm.ppf(0.975))}}
    return SimpleNamespace(
        names=fit.names, problems=fit.problems, converged=fit.converged, **numbers
    )


def poisson_smooth(rng: Rng) -> Case:
    x, spread = rng.random(int(rng.choice([100, 400]))), unit(rng, 4)
    y = rng.poisson(np.exp(rng.uniform(0, 2) + np.sin(rng.uniform(4, 10) * x)))
    basis, roughness = _natural_spline(x)
    columns, at = basis(x), np.quantile(x, np.linspace(0, 1, 7))

    def loss(t: float) -> float:
        """The penalty spares a line, so its rank is two less than its size."""
        return -_laplace(y, 0, columns, np.exp(t) * roughness)[0] - (len(roughness) - 2) * t / 2

    logs = np.arange(-14.0, 3)
    best = logs[np.argmin([loss(t) for t in logs])]
    if best in (logs[0], logs[-1]):
        raise Unsuitable
    best = optimize.minimize_scalar(loss, bounds=(best - 1, best + 1)).x
    _, mode, curvature = _laplace(y, 0, columns, np.exp(best) * roughness)
    cov = basis(at) @ np.linalg.solve(curvature, basis(at).T)
    answer, data = _with_leaf(Answer(), "curve", basis(at) @ mode, cov), {"x": x * spread, "y": y}
    return Case(None, data, {}, answer, fit=partial(_log_curve, data, at * spread))


FAMILIES = [
    local_level,
    autoregression_in_noise,
    counts_on_a_grid,
    reml_by_latent_coefficients,
    gaussian_process,
    poisson_smooth,
    level_that_never_moves,
    reml_with_two_noises,
]
