"""Each kind of error, crossed with hard designs and with 6 to 500 units."""

import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

import mle_jax as mle
from benchmarks.calibration.designs import DESIGNS, TRUTH, Dependence, Design, Frame, draw, mean

REPLICATES = 1000
# No cell may miss more often than this without a problem, and no balanced one less often at all.
MOST, LEAST = 0.08, 0.025
# A rate may pass either bound by this many of its Monte Carlo errors.
ALLOWANCE = 2
COLUMNS = "Errors", "Design", "Units", "Interval", "Joint test", "Others", "Fits with a problem"

_SLOPES = {f"coef[{name}]": value for name, value in TRUTH.items() if name != "Intercept"}
_TREATED = {"w": np.ones(1), "a": np.zeros(1), "b": np.zeros(1)}

# It gives the fit of each data set, with the Wald interval of w.
Fitter = Callable[[Design, Iterable[Frame]], Iterator[tuple[Any, Any]]]


def _formula(terms: str = "", **options: Any) -> Fitter:
    def fitter(design: Design, frames: Iterable[Frame]) -> Iterator[tuple[Any, Any]]:
        model = mle.models.poisson if design.is_skewed else mle.models.linear
        for frame in frames:
            fit = model(f"y ~ w + a + b{terms}", frame, **options)
            yield fit, fit.confint("coef[w]")

    return fitter


def _predictor(p: Any, row: Any) -> Any:
    return sum(p["coef"][place] * row.get(name, 1.0) for place, name in enumerate(TRUTH))


def _normal(p: Any, row: Any) -> Any:
    return stats.norm.logpdf(row["y"], _predictor(p, row), p["sigma"])


def _poisson(p: Any, row: Any) -> Any:
    return stats.poisson.logpmf(row["y"], jnp.exp(_predictor(p, row)))


def _by_hand(design: Design) -> tuple[Callable[[Any, Any], Any], dict[str, Any]]:
    """A row's log-density, and the keywords that fit it with robust errors."""
    init = {"coef": np.zeros(4)} | ({} if design.is_skewed else {"sigma": mle.positive(1.0)})
    options = {"init": init, "labels": {"coef": list(TRUTH)}, "cov_type": "robust"}
    return _poisson if design.is_skewed else _normal, options


def _grouped(design: Design, frames: Iterable[Frame]) -> Iterator[tuple[Any, Any]]:
    of_row, options = _by_hand(design)
    density = mle.grouped(lambda p, rows, mask: jnp.sum(of_row(p, rows), where=mask), by="unit")
    for frame in frames:
        fit = mle.fit(density, frame, **options)
        yield fit, fit.confint("coef[w]")


def _many(design: Design, frames: Iterable[Frame]) -> Iterator[tuple[Any, Any]]:
    (density, options), frames = _by_hand(design), list(frames)
    stacked = {name: np.stack([frame[name] for frame in frames]) for name in "ywab"}
    fits = mle.fit_many(density, stacked, **options)
    intervals = np.array(fits.wald())[:, :, fits.names.index("coef[w]")].T
    return zip(fits.values(), intervals, strict=True)


@dataclass(frozen=True)
class Kind:
    """A kind of error, with the counts of units at which it meets each of the `DESIGNS`."""

    fitter: Fitter
    dependence: Dependence
    units: tuple[tuple[int, ...], ...]
    is_mixed: bool = False


_WEIGHTED = {"sampling_weights": "weight"}
_CLUSTERED = {"clusters": "unit"}
_RANDOM = " + (1 | unit)"
# The counts are for the designs: balanced, few treated, unequal sizes, long-tailed and skewed.
KINDS = {
    "robust": Kind(
        _formula(cov_type="robust"),
        "rows",
        ((6, 30, 500), (30, 500), (), (30, 100, 500), (30, 500)),
    ),
    "weights": Kind(_formula(**_WEIGHTED), "rows", ((30,), (100,), (30, 500), (100,), (100,))),
    "cluster": Kind(
        _formula(**_CLUSTERED),
        "clusters",
        ((6, 30, 100), (30, 500), (6, 30, 100), (30, 500), (6, 30, 100, 500)),
    ),
    "two_way": Kind(
        _formula(clusters=["unit", "period"]), "two_way", ((6, 30), (30,), (30,), (100,), (30,))
    ),
    "survey": Kind(
        _formula(strata="stratum", **_CLUSTERED, **_WEIGHTED),
        "clusters",
        ((6, 30, 100), (30,), (30,), (100,), (100,)),
    ),
    "hac": Kind(_formula(cov_type="hac"), "series", ((30, 100, 500), (100,), (), (100,), (500,))),
    "absorbed": Kind(
        _formula(absorb=["unit", "period"], **_CLUSTERED),
        "panel",
        ((6, 30), (30, 100), (30,), (100,), (30,)),
    ),
    "random": Kind(_formula(_RANDOM), "clusters", ((6, 30), (30,), (6,), (30,), (30,)), True),
    "random_clustered": Kind(
        _formula(_RANDOM, **_CLUSTERED), "clusters", ((6, 30), (30,), (30,), (30,), ())
    ),
    "grouped": Kind(_grouped, "clusters", ((6, 30), (30,), (30,), (100,), (100,))),
    "fit_many": Kind(_many, "rows", ((30, 500), (30, 500), (), (30, 500), (30, 500))),
}
NAMES = [
    f"{name}/{design}/{units}"
    for name, kind in KINDS.items()
    for design, counts in zip(DESIGNS, kind.units, strict=True)
    for units in counts
]
# These cells also have the outcomes that take longer than the fit.
_OTHERS = {
    "robust/long_tailed/100": ("profile", "prediction"),
    "cluster/few_treated/30": ("profile", "prediction"),
    "cluster/skewed/30": ("profile", "prediction", "effect"),
    "survey/balanced/30": ("prediction", "effect"),
}


def _misses(interval: Any, truth: float) -> float:
    """1 for a miss, 0 for a hit, and NaN where there is no interval."""
    low, high = interval
    return np.nan if np.isnan([low, high]).any() else float(not low < truth < high)


def _first_row(table: Any) -> Any:
    return table[["low", "high"]].to_numpy()[0]


def _joint(fit: Any, design: Design, frame: Frame) -> float:
    try:
        pvalue = fit.wald_test(_SLOPES).pvalue
    except mle.InputError:
        return np.nan
    return np.nan if np.isnan(pvalue) else float(pvalue < 0.05)


def _profile(fit: Any, design: Design, frame: Frame) -> float:
    return _misses(fit.confint("coef[w]", method="profile"), TRUTH["w"])


def _prediction(fit: Any, design: Design, frame: Frame) -> float:
    return _misses(_first_row(fit.predict(_TREATED, level=0.95)), mean(design, _TREATED)[0])


def _effect(fit: Any, design: Design, frame: Frame) -> float:
    truth = TRUTH["w"] * (mean(design, frame).mean() if design.is_skewed else 1.0)
    return _misses(_first_row(fit.marginal_effects()), truth)


_OUTCOMES = {"joint": _joint, "profile": _profile, "prediction": _prediction, "effect": _effect}


def simulate(name: str, replicates: int, seed: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Whether each fit of a cell misses, by outcome, and whether it has a problem."""
    errors, layout, count = name.split("/")
    kind, design, units = KINDS[errors], DESIGNS[layout], int(count)
    rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
    frames = [draw(rng, design, kind.dependence, units, kind.is_mixed) for _ in range(replicates)]
    # Six units leave too few degrees of freedom for a joint test if they are rows or in strata.
    has_joint = units > 6 or errors not in ("robust", "survey")
    asked = ["joint"] * has_joint + list(_OTHERS.get(name, ()))
    results = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mle.FitWarning)
        for frame, (fit, interval) in zip(frames, kind.fitter(design, frames), strict=True):
            others = [_OUTCOMES[outcome](fit, design, frame) for outcome in asked]
            results.append([bool(fit.problems), _misses(interval, TRUTH["w"]), *others])
    has_problem, *misses = np.transpose(results)
    return dict(zip(["interval", *asked], misses, strict=True)), has_problem > 0


def _allowance(bound: float, replicates: int) -> float:
    return ALLOWANCE * np.sqrt(bound * (1 - bound) / replicates)


def verdict(misses: np.ndarray, has_problem: np.ndarray, is_balanced: bool) -> tuple[str, bool]:
    """An outcome's entry in the table, and whether it is within the bounds."""
    # To give no answer without saying why is a silent miss too.
    silent = np.mean((misses != 0) & ~has_problem)
    given = misses[~np.isnan(misses)]
    holds = silent <= MOST + _allowance(MOST, len(misses))
    if is_balanced:
        holds &= len(given) > 0 and given.mean() >= LEAST - _allowance(LEAST, len(given))
    entry = f"{silent:.1%}"
    if has_problem.any():
        entry += f" ({given.mean():.1%})" if len(given) else " (none given)"
    return entry if holds else f"**{entry}**", bool(holds)


def legend(replicates: int) -> str:
    return (
        f"Each row has {replicates:,} data sets. A rate is the share of them in which a 95% "
        "interval misses, or a 5% test of three true restrictions rejects, and the fit reports no "
        "problem. The rate in brackets includes the fits that report one. A rate fails, in bold, "
        f"if the first is above {MOST:.0%}, or if in a balanced design the second is under "
        f"{LEAST:.1%}. These bounds have an allowance of {ALLOWANCE} Monte Carlo errors: "
        f"{_allowance(MOST, replicates):.1%} and {_allowance(LEAST, replicates):.1%}."
    )


def judged(name: str, replicates: int, seed: int) -> tuple[list[str], bool]:
    """A cell's entries in the table, and whether all its outcomes are within the bounds."""
    outcomes, has_problem = simulate(name, replicates, seed)
    verdicts = {o: verdict(own, has_problem, "/balanced/" in name) for o, own in outcomes.items()}
    entries = {outcome: entry for outcome, (entry, _) in verdicts.items()}
    main = [entries.pop("interval"), entries.pop("joint", "")]
    others = ", ".join(f"{outcome} {entry}" for outcome, entry in entries.items())
    row = [*name.replace("_", " ").split("/"), *main, others, f"{has_problem.mean():.1%}"]
    return row, all(holds for _, holds in verdicts.values())
