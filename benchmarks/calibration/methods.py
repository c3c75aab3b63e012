"""Each method of inference, under the conditions that it is for."""

import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from scipy import signal, special

import mle_jax as mle
from benchmarks.workloads import garch

Rng = np.random.Generator
# From a level, whether the interval misses the truth or the test rejects it.
Outcome = Callable[[float], bool]

ROWS = 250
RESAMPLES = 199
SLOPE = 0.5
SIGNAL, BACKGROUND = 50, 200
STEPS = 2000
SD = "sd[Intercept | g]"
STATES = {"mean": 1.0, "rho": 0.8, "sd": 0.4}


def _line(p: Any, row: Any) -> Any:
    return stats.norm.logpdf(row["y"], p["level"] + p["slope"] * row["x"], p["sd"])


def _counts(p: Any, row: Any) -> Any:
    return stats.poisson.logpmf(row["y"], jnp.exp(p["level"] + p["slope"] * row["x"]))


def _draw_count(key: Any, p: Any, row: Any) -> Any:
    return {"y": jax.random.poisson(key, jnp.exp(p["level"] + p["slope"] * row["x"]))}


def _poisson(rng: Rng, slope: Any = 0.0, data: Any = None, **options: Any) -> tuple[mle.Fit, Any]:
    """A Poisson regression that is the true model."""
    if data is None:
        x = rng.normal(size=ROWS)
        data = {"x": x, "y": rng.poisson(np.exp(1 + SLOPE * x))}
    return mle.fit(_counts, data, {"level": 0.0, "slope": slope}, **options), data


def _linear(x: np.ndarray, errors: np.ndarray, **options: Any) -> mle.Fit:
    init = {"level": 0.0, "slope": 0.0, "sd": mle.positive(1.0)}
    return mle.fit(_line, {"x": x, "y": SLOPE * x + errors}, init, **options)


def _unequal_variances(rng: Rng, **options: Any) -> mle.Fit:
    x = rng.uniform(-2, 2, ROWS)
    return _linear(x, (0.3 + abs(x)) * rng.normal(size=ROWS), **options)


def _clustered(rng: Rng) -> mle.Fit:
    """125 clusters of two rows, which share part of both the covariate and the error."""
    cluster = np.arange(ROWS) // 2
    x, errors = rng.normal(size=(2, ROWS))[:, cluster] + 0.5 * rng.normal(size=(2, ROWS))
    return _linear(x, errors, clusters=cluster)


def _survey(rng: Rng) -> mle.Fit:
    """Rows whose error has the sign of x are twice as likely to be sampled."""
    x, errors = rng.normal(size=(2, 4 * ROWS))
    chance = np.where(x * errors > 0, 1.0, 0.5)
    kept = np.flatnonzero(rng.random(len(x)) < chance)[:ROWS]
    return _linear(x[kept], errors[kept], sampling_weights=1 / chance[kept])


def _overdispersed(rng: Rng) -> mle.Fit:
    """A Poisson regression of counts that vary about four times as much as it expects."""
    x = rng.uniform(-2, 2, ROWS)
    y = rng.poisson(np.exp(1 + SLOPE * x) * rng.gamma(2, 1, ROWS))
    return _poisson(rng, data={"x": x, "y": y}, cov_type="robust")[0]


def _eight_rows(rng: Rng) -> mle.Fit:
    x, z, errors = rng.normal(size=(3, 8))
    frame = {"x": x, "z": z, "y": SLOPE * x + errors}
    return mle.models.linear("y ~ x + z", frame)


def _interval(confint: Callable[..., Any], truth: float, **options: Any) -> Outcome:
    def misses(level: float) -> bool:
        low, high = confint(level=level, **options)
        return not low < truth < high

    return misses


def _slope(fit: mle.Fit, **options: Any) -> Outcome:
    return _interval(partial(fit.confint, "slope"), SLOPE, **options)


def _mean(rng: Rng, method: str) -> Outcome:
    """The expected count at x = 2."""
    mean = _poisson(rng)[0].derive(lambda p: jnp.exp(p["level"] + 2 * p["slope"]))
    return _interval(mean.confint, np.exp(1 + 2 * SLOPE), method=method)


def _test(result: mle.TestResult) -> Outcome:
    return lambda level: result.pvalue <= 1 - level + 1e-12


def _likelihood_ratio(rng: Rng) -> Outcome:
    full, data = _poisson(rng)
    return _test(mle.lr_test(_poisson(rng, mle.fixed(SLOPE), data)[0], full))


def _null_on_the_edge(rng: Rng) -> Outcome:
    def log_density(p: Any, y: Any) -> Any:
        return stats.norm.logpdf(y, 0, jnp.sqrt(1 + p["excess"]))

    y = rng.normal(size=ROWS)
    null, full = (mle.fit(log_density, y, {"excess": e}) for e in (mle.fixed(0), mle.positive(1)))
    return _test(mle.lr_test(null, full))


def _no_extra_zeros(rng: Rng) -> Outcome:
    frame = {"y": rng.poisson(1.5, ROWS)}
    fits = (model("y ~ 1", frame) for model in (mle.models.poisson, mle.models.zero_inflated))
    return _test(mle.lr_test(*fits))


def _peak_over_flat(p: Any, y: Any) -> Any:
    return jnp.log(p["signal"] * stats.norm.pdf(y, 0.5, 0.1) + p["background"])


def _measured_background(p: Any, measured: Any) -> Any:
    return stats.norm.logpdf(measured, p["background"], 10)


def _extended(rng: Rng) -> Outcome:
    """The signal yield. The counts and the outside measurement of the background are all drawn."""
    y = np.append(rng.normal(0.5, 0.1, rng.poisson(SIGNAL)), rng.random(rng.poisson(BACKGROUND)))
    terms = {
        "events": mle.term(
            _peak_over_flat, y, expected_count=lambda p: p["signal"] + p["background"]
        ),
        "constraint": mle.term(_measured_background, rng.normal(BACKGROUND, 10, 1)),
    }
    fit = mle.fit_joint(terms, {"signal": 30.0, "background": mle.positive(150.0)})
    return _test(fit.wald_test({"signal": SIGNAL}))


def _bump(p: Any, row: Any) -> Any:
    peak = jnp.exp(-(((row["x"] - p["position"]) / 0.02) ** 2) / 2)
    return stats.poisson.logpmf(row["y"], p["level"] + p["height"] * peak)


def _draw_level(key: Any, p: Any) -> Any:
    return {"y": jax.random.poisson(key, p["level"])}


def _searched_peak(rng: Rng, seed: int) -> Outcome:
    """There is no peak in these 50 bins. The search starts at the highest, as an eye would."""
    data = {"x": (np.arange(50) + 0.5) / 50, "y": rng.poisson(30, 50)}
    level, highest = {"level": mle.positive(20.0)}, data["x"][data["y"].argmax()]
    null = mle.fit(_bump, data, level | {"height": mle.fixed(0.0), "position": mle.fixed(0.5)})
    peak = {"height": mle.positive(10.0), "position": mle.bounded(highest, 0, 1)}
    full = mle.fit(_bump, data, level | peak)
    return _test(mle.lr_test(null, full, sample=_draw_level, replicates=19, seed=seed))


def _on(p: Any, count: Any) -> Any:
    return stats.poisson.logpmf(count, p["signal"] + p["background"])


def _off(p: Any, count: Any) -> Any:
    return stats.poisson.logpmf(count, 3 * p["background"])


def _limit(rng: Rng, signal: float) -> Outcome:
    """A count over a background of 30, which a control region three times as large measures."""
    on, off = rng.poisson([[signal + 30], [90]])
    terms = {"on": mle.term(_on, on), "off": mle.term(_off, off)}
    fit = mle.fit_joint(terms, {"signal": mle.positive(10.0), "background": mle.positive(20.0)})
    counts = mle.efficiency.integers(0)
    return lambda level: fit.upper_limit("signal", level, support=counts).observed < signal


def _heavy_tailed_garch(rng: Rng, replicates: int) -> Iterator[Outcome]:
    """The interval for alpha from the normal likelihood, where the shocks are Student t(8)."""
    shocks = rng.standard_t(8, (replicates, STEPS)) * np.sqrt(6 / 8)
    data = {"y": garch.returns(shocks.T).T}
    fits = mle.fit_many(garch.SERIES, data, garch.INIT, cov_type="robust")
    alpha, wald = fits.names.index("alpha"), cache(fits.wald)

    def confint(replicate: int, level: float) -> list[float]:
        return [end[replicate, alpha] for end in wald(level)]

    return (_interval(partial(confint, each), garch.TRUTH["alpha"]) for each in range(replicates))


def _with_random_effects(rng: Rng, model: str, groups: int, **options: Any) -> mle.Fit:
    """Groups of 4 to 12 rows, with random intercepts. x varies within them, and w does not."""
    g = np.repeat(np.arange(groups), rng.integers(4, 13, groups))
    x, (w, effect) = rng.normal(size=len(g)), rng.normal(size=(2, groups))[:, g]
    eta = SLOPE * (x + w) + effect
    y = rng.normal(eta) if model == "linear" else eta + rng.logistic(size=len(g)) > 0
    frame = {"y": y, "x": x, "w": w, "g": g}
    return getattr(mle.models, model)("y ~ x + w + (1 | g)", frame, **options)


def _mixed(
    model: str, groups: int, name: str, method: str = "wald", **options: Any
) -> Callable[[Rng, int], Outcome]:
    def outcome(rng: Rng, seed: int) -> Outcome:
        fit = _with_random_effects(rng, model, groups, **options)
        # On an edge there is no Wald interval, and the fit says to take the profile.
        how = "profile" if np.isnan(fit.errors[fit.locate(name)]) else method
        return _interval(partial(fit.confint, name), 1.0 if name == SD else SLOPE, method=how)

    return outcome


def _no_random_effects(rng: Rng) -> Outcome:
    frame = {"y": rng.normal(size=ROWS), "g": np.arange(ROWS) // 5}
    return _test(mle.lr_test(*(mle.models.linear(f, frame) for f in ("y ~ 1", "y ~ (1 | g)"))))


def _in_time(rng: Rng) -> mle.Fit:
    """Both the covariate and the error have an autocorrelation of 0.5."""
    x, errors = signal.lfilter([1], [1, -0.5], rng.normal(size=(2, ROWS)))
    return _linear(x, errors, cov_type="hac")


def _two_way(rng: Rng) -> mle.Fit:
    """30 firms in 20 years, each of which shares part of the covariate and the error."""
    firm, year = np.divmod(np.arange(600), 20)
    x, errors = sum(rng.normal(size=(2, 600))[:, own] for own in (firm, year, np.arange(600)))
    return _linear(x, errors, clusters=[firm, year])


def _stratified(rng: Rng) -> mle.Fit:
    """25 strata that differ in the covariate, with two units of five rows in each."""
    unit = np.arange(ROWS) // 5
    x, errors = rng.normal(size=(2, ROWS))[:, unit] + rng.normal(size=(2, ROWS))
    design = {"strata": unit // 2, "clusters": unit % 2, "sampling_weights": 1 + unit // 2 % 3}
    return _linear(x + unit // 2 / 12, errors, **design)


def _few_clusters(rng: Rng, model: str, sizes: Sequence[int]) -> Outcome:
    """The coefficient of a trait of the clusters, each of which has an effect of its own."""
    g = np.repeat(np.arange(len(sizes)), sizes)
    x, (w, effect) = rng.normal(size=len(g)), rng.normal(size=(2, len(sizes)))[:, g]
    eta = SLOPE * (x + w)
    y = rng.normal(eta + effect) if model == "linear" else rng.poisson(np.exp(eta + effect / 2))
    fit = getattr(mle.models, model)("y ~ x + w", {"y": y, "x": x, "w": w}, clusters=g)
    return _interval(partial(fit.confint, "w"), SLOPE)


def _firth(rng: Rng) -> Outcome:
    """40 rows of which about a fifth have an event, so that some data sets are separated."""
    x, z = np.arange(40) % 2, rng.normal(size=40)
    frame = {"x": x, "z": z, "y": -2.5 + 1.5 * x + z + rng.logistic(size=40) > 0}
    fit = mle.models.logistic("y ~ x + z", frame, penalty="firth")
    return _interval(partial(fit.confint, "z"), 1.0, method="profile")


def _in_frame(ask: Callable[..., Any], truth: float) -> Outcome:
    """Of a call that returns a data frame with "low" and "high"."""

    def confint(level: float) -> list[float]:
        found = ask(level=level)
        return [found[end].to_numpy().flat[0] for end in ("low", "high")]

    return _interval(confint, truth)


def _marginal_effect(rng: Rng) -> Outcome:
    x = rng.normal(size=ROWS)
    chance = special.expit(SLOPE * x - 0.3 * x**2)
    fit = mle.models.logistic("y ~ x + I(x**2)", {"x": x, "y": rng.random(ROWS) < chance})
    return _in_frame(fit.marginal_effects, np.mean(chance * (1 - chance) * (SLOPE - 0.6 * x)))


def _times(rng: Rng) -> Any:
    """Weibull times of shape 2, with delayed entry, and censored at 1.5."""
    x, entry = rng.normal(size=ROWS), rng.uniform(0, 0.5, ROWS)
    time = np.hypot(entry, np.exp(SLOPE * x) * rng.weibull(2, ROWS))
    frame = {"x": x, "time": time.clip(max=1.5)}
    return mle.models.weibull("time ~ x", frame, event=time < 1.5, entry=entry)


def _at_zero(rng: Rng, truth: float, **options: Any) -> Outcome:
    return _in_frame(partial(_times(rng).predict, {"x": [0.0]}, **options), truth)


def _autoregression(p: Any) -> Any:
    h, rho, sd = p["h"], p["rho"], p["sd"]
    first = stats.norm.logpdf(h[0], 0, sd / jnp.sqrt(1 - rho**2))
    return first + stats.norm.logpdf(h[1:], rho * h[:-1], sd).sum()


def _states_in_noise(p: Any, y: Any) -> Any:
    return _autoregression(p) + stats.norm.logpdf(y, p["mean"] + p["h"], p["noise"]).sum()


def _states_under_counts(p: Any, y: Any) -> Any:
    return _autoregression(p) + stats.poisson.logpmf(y, jnp.exp(p["mean"] + p["h"])).sum()


def _with_states(model: str, name: str) -> Callable[[Rng, int], Outcome]:
    """The interval of a parameter, or of the mean plus the state at a random step."""

    def outcome(rng: Rng, seed: int) -> Outcome:
        shocks = STATES["sd"] * rng.normal(size=ROWS)
        shocks[0] /= np.sqrt(1 - STATES["rho"] ** 2)
        eta = STATES["mean"] + signal.lfilter([1], [1, -STATES["rho"]], shocks)
        init = {"mean": 0.0, "rho": mle.bounded(0.5, -1, 1), "sd": mle.positive(1.0)}
        init |= {"h": mle.latent(np.zeros(ROWS))}
        if model == "linear":
            density, y = _states_in_noise, rng.normal(eta, 0.5)
            init |= {"noise": mle.positive(1.0)}
        else:
            density, y = _states_under_counts, rng.poisson(np.exp(eta))
        fit = mle.fit(mle.whole(density, n=ROWS), y, init)
        if name in STATES:
            return _interval(partial(fit.confint, name), STATES[name])
        step = rng.integers(ROWS)
        return _interval(fit.derive(lambda p: p["mean"] + p["h"][step]).confint, eta[step])

    return outcome


def _with_a_smooth(rng: Rng, model: str, height: float) -> tuple[Any, np.ndarray, np.ndarray]:
    """The fit to one period of a sine, with x and the true mean of each row."""
    x = rng.random(ROWS)
    eta = SLOPE + height * np.sin(2 * np.pi * x)
    if model == "linear":
        mean, y = eta, rng.normal(eta)
    elif model == "poisson":
        mean, y = np.exp(eta), rng.poisson(np.exp(eta))
    else:
        mean, y = special.expit(eta), eta + rng.logistic(size=ROWS) > 0
    return getattr(mle.models, model)("y ~ s(x)", {"x": x, "y": y}), x, mean


def _band(rng: Rng, model: str) -> Outcome:
    """The first row's x is random, so the rate is the average along the curve."""
    fit, x, mean = _with_a_smooth(rng, model, 1.0)
    return _in_frame(partial(fit.predict, {"x": x[:1]}), mean[0])


def _no_curve(rng: Rng, model: str) -> Outcome:
    pvalue = _with_a_smooth(rng, model, 0.0)[0].anova()["pvalue"].item()
    return lambda level: not pvalue > 1 - level


_UNEQUAL = 5, 8, 10, 14, 18, 24, 32, 44, 60, 85
FEW_CLUSTERS = {
    "linear_10_clusters": ("linear", [25] * 10),
    "linear_10_unequal_clusters": ("linear", _UNEQUAL),
    "poisson_10_clusters": ("poisson", [25] * 10),
    "poisson_10_unequal_clusters": ("poisson", _UNEQUAL),
    "poisson_40_clusters": ("poisson", [10] * 40),
}
# These may cover more often than they say, so only their misses are bounded.
CONSERVATIVE = {*FEW_CLUSTERS, "limit_on_a_weak_signal"}
_RESAMPLED = {"method": "bootstrap", "replicates": RESAMPLES}

METHODS: dict[str, Callable[[Rng, int], Outcome]] = {
    "wald": lambda rng, seed: _slope(_poisson(rng)[0]),
    "opg": lambda rng, seed: _slope(_poisson(rng, cov_type="opg")[0]),
    "robust": lambda rng, seed: _slope(_unequal_variances(rng, cov_type="robust")),
    "sampling_weights": lambda rng, seed: _slope(_survey(rng)),
    "cluster": lambda rng, seed: _slope(_clustered(rng)),
    "linear": lambda rng, seed: _interval(partial(_eight_rows(rng).confint, "coef[x]"), SLOPE),
    "profile": lambda rng, seed: _slope(_poisson(rng)[0], method="profile"),
    "robust_profile": lambda rng, seed: _slope(_overdispersed(rng), method="profile"),
    "weighted_profile": lambda rng, seed: _slope(_survey(rng), method="profile"),
    "cluster_profile": lambda rng, seed: _slope(_clustered(rng), method="profile"),
    "delta_method": lambda rng, seed: _mean(rng, "wald"),
    "profile_of_a_function": lambda rng, seed: _mean(rng, "profile"),
    "row_bootstrap": lambda rng, seed: _slope(_unequal_variances(rng), seed=seed, **_RESAMPLED),
    "cluster_bootstrap": lambda rng, seed: _slope(_clustered(rng), seed=seed, **_RESAMPLED),
    "parametric_bootstrap": lambda rng, seed: _slope(
        _poisson(rng)[0], sample=_draw_count, seed=seed, **_RESAMPLED
    ),
    "wald_test": lambda rng, seed: _test(_poisson(rng)[0].wald_test({"level": 1, "slope": SLOPE})),
    "lr_test": lambda rng, seed: _likelihood_ratio(rng),
    "lr_test_on_an_edge": lambda rng, seed: _null_on_the_edge(rng),
    "lr_test_for_extra_zeros": lambda rng, seed: _no_extra_zeros(rng),
    "information_matrix_test": lambda rng, seed: _test(
        _poisson(rng)[0].information_matrix_test(_draw_count, 99, seed)
    ),
    "extended_with_constraint": lambda rng, seed: _extended(rng),
    "simulated_test_for_a_peak": _searched_peak,
    "limit_on_a_strong_signal": lambda rng, seed: _limit(rng, 30),
    "limit_on_a_weak_signal": lambda rng, seed: _limit(rng, 15),
    "newey_west": lambda rng, seed: _slope(_in_time(rng)),
    "two_way": lambda rng, seed: _slope(_two_way(rng)),
    "strata": lambda rng, seed: _slope(_stratified(rng)),
    **{name: lambda rng, seed, a=own: _few_clusters(rng, *a) for name, own in FEW_CLUSTERS.items()},
    "firth_profile": lambda rng, seed: _firth(rng),
    "marginal_effect": lambda rng, seed: _marginal_effect(rng),
    "hazard_ratio": lambda rng, seed: _in_frame(_times(rng).ratios, np.exp(-2 * SLOPE)),
    "survival": lambda rng, seed: _at_zero(rng, np.exp(-0.25), times=[0.5]),
    "quantile": lambda rng, seed: _at_zero(rng, np.log(2) ** 0.5, quantiles=[0.5]),
    **{
        f"mixed_{model}_{groups}_{role}": _mixed(model, groups, name)
        for model in ("linear", "logistic")
        for groups in (10, 50)
        for role, name in {"between": "coef[w]", "within": "coef[x]", "sd": SD}.items()
    },
    "reml_10_between": _mixed("linear", 10, "coef[w]", reml=True),
    "reml_10_sd": _mixed("linear", 10, SD, reml=True),
    "mixed_10_profile": _mixed("linear", 10, "coef[w]", "profile"),
    "mixed_10_profile_of_sd": _mixed("linear", 10, SD, "profile"),
    "lr_test_for_a_variance": lambda rng, seed: _no_random_effects(rng),
    **{
        f"latent_{model}_{name}": _with_states(model, name)
        for model in ("linear", "poisson")
        for name in (*STATES, "state")
    },
    **{
        f"smooth_{model}_{name}": lambda rng, seed, of=of, model=model: of(rng, model)
        for name, of in {"band": _band, "test": _no_curve}.items()
        for model in ("linear", "poisson", "logistic")
    },
}
# These take the number of replicates, and fit them all at once.
BATCHED: dict[str, Callable[[Rng, int], Iterator[Outcome]]] = {"robust_garch": _heavy_tailed_garch}
NAMES = [*METHODS, *BATCHED]


def misses(
    method: str, replicates: int, levels: Sequence[float] = (0.95,), seed: int = 0
) -> np.ndarray:
    """At each level, the number of misses or rejections."""
    rng = np.random.default_rng([zlib.crc32(method.encode()), seed])
    with warnings.catch_warnings():
        # Where the null is on an edge, half of the full fits end there.
        warnings.filterwarnings("ignore", "boundary|no_maximum|few_clusters", mle.FitWarning)
        if method in BATCHED:
            outcomes = BATCHED[method](rng, replicates)
        else:
            outcomes = (METHODS[method](rng, each) for each in range(replicates))
        return np.sum([[outcome(level) for level in levels] for outcome in outcomes], axis=0)


REPLICATES = 2000
COLUMNS = "Method", "Misses or rejects"


def legend(replicates: int) -> str:
    return (
        f"Each method has {replicates:,} data sets of {ROWS} rows, or series of {STEPS:,} steps. "
        "A rate fails, in bold, unless it is 3 to 7%, or for a conservative method at most 7%."
    )


def judged(method: str, replicates: int, seed: int) -> tuple[list[str], bool]:
    """The method's entries in the table, and whether it holds its level."""
    rate = misses(method, replicates, seed=seed)[0] / replicates
    holds = 0.03 * (method not in CONSERVATIVE) <= rate <= 0.07
    return [method, f"{rate:.1%}" if holds else f"**{rate:.1%}**"], holds
