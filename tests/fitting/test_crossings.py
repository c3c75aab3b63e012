"""Every guard with every kind of term, and every feature of a formula with every other."""

from itertools import combinations

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from jax.scipy import special, stats
from numpy.testing import assert_allclose

import mle_jax as mle
from tests.common import unwarned
from tests.optional import sm

RNG, ROWS = np.random.default_rng(0), np.arange(240)
FRAME = pd.DataFrame({"g": ROWS // 6, "x": RNG.normal(size=240), "code": ROWS % 2})
FRAME["y"] = RNG.poisson(np.exp(2 + FRAME["x"] / 3 + RNG.normal(0, 0.3, 40)[FRAME["g"]]))
FRAME["firm"] = [f"firm {row // 12}" for row in ROWS]
FRAME = FRAME.assign(two=2, half=ROWS // 120, counts=1 + ROWS % 3, size=1 + ROWS % 5 / 4)
START = {"a": 2.0, "b": 0.0}


def poisson(effect, p, row, shift=0.0):
    return stats.poisson.logpmf(row["y"], jnp.exp(p["a"] + effect(p["b"], row) + shift))


def slope(b, row):
    return b * row["x"]


def plain(frame, effect=slope, **options):
    return mle.fit(lambda p, row: poisson(effect, p, row), frame, START, **options)


def streamed(frame, effect=slope, **options):
    return plain(mle.stream(lambda: [frame[:100], frame[100:]]), effect, **options)


def joint(frame, effect=slope, **options):
    prior = mle.term(lambda p, value: stats.norm.logpdf(value, p["a"]), np.array([2.0]))
    rows = mle.term(lambda p, row: poisson(effect, p, row), frame, **options)
    return mle.fit_joint({"rows": rows, "prior": prior}, START)


def indexed(frame, effect=slope, **options):
    def log_density(p, row):
        return poisson(effect, p | {"a": p["levels"][row["g"]]}, row)

    return mle.fit(log_density, frame, {"b": 0.0, "levels": np.full(40, 2.0)}, **options)


def grouped(frame, effect=slope, **options):
    def log_density(p, rows, mask):
        return jnp.sum(poisson(effect, p, rows), where=mask)

    return mle.fit(mle.grouped(log_density, by="g"), frame, START, **options)


def series(frame, effect=slope, **options):
    def step(p, last, row):
        return row["x"], poisson(effect, p, row, last / 100)

    return mle.fit(mle.sequential(step, lambda p: 0.0, by="g"), frame, START, **options)


def mixed(frame, effect=slope, **options):
    def log_density(p, effects, row):
        return poisson(effect, p, row, p["sd"] * effects["g"])

    init = START | {"sd": mle.positive(0.5)}
    return mle.fit(mle.mixed(log_density, {"g": ()}), frame, init, **options)


def many(frame, effect=slope, **options):
    return mle.fit_many(lambda p, row: poisson(effect, p, row), frame, START, by="half", **options)[
        0
    ]


def formula(frame, **options):
    return mle.models.poisson("y ~ x", frame, **options)


def absorbed(frame, **options):
    return formula(frame, absorb="g", **options)


def random(frame, **options):
    return mle.models.poisson("y ~ x + (1 | g)", frame, **options)


def firth(frame, **options):
    return formula(frame, penalty="firth", **options)


FUNCTIONS = [plain, streamed, joint, indexed, grouped, series, mixed, many]
KINDS = [*FUNCTIONS, formula, absorbed, random, firth]


@pytest.fixture(autouse=True)
def quiet():
    """Most of these models leave out the groups' effects, and say so."""
    with unwarned():
        yield


def with_entry(name, row, value):
    return FRAME.assign(**{name: FRAME[name].mask(row == ROWS, value)})


@pytest.mark.parametrize("code", [-1, 2])
@pytest.mark.parametrize("kind", FUNCTIONS)
def test_an_index_outside_its_array_is_refused(kind, code):
    def looked_up(b, row):
        return b * jnp.array([-1.0, 1.0])[row["code"]]

    with pytest.raises(mle.InputError, match="past the end of an array"):
        kind(with_entry("code", 7, code), looked_up)


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_a_cast_to_float32_is_refused(kind):
    with pytest.raises(mle.InputError, match="less than float64"):
        kind(FRAME, lambda b, row: slope(b, row).astype("float32"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_misspelt_cluster_is_refused(kind):
    frame = FRAME.assign(firm=FRAME["firm"].mask(ROWS < 6, "Firm 0 "))
    with pytest.raises(mle.InputError, match="'Firm 0 '"):
        kind(frame, clusters="firm")


@pytest.mark.parametrize("kind", KINDS)
def test_a_missing_value_is_refused_or_dropped(kind):
    frame = with_entry("x", 5, np.nan)
    with pytest.raises(mle.InputError, match=r"x\b.*row 5\b"):
        kind(frame)
    kept = FRAME[6:] if kind is grouped else FRAME.drop(5)
    assert_allclose(kind(frame, missing="drop").values, kind(kept).values, rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_weights_count_rows_and_may_not_be_negative(kind):
    with pytest.raises(mle.InputError, match="negative"):
        kind(FRAME.assign(two=np.where(ROWS < 6, -1, 2)), freq_weights="two")
    # A copy of a group or series is another one, and a copy of any other row joins its group.
    copy = FRAME.assign(g=FRAME["g"] + 40) if kind in (grouped, series) else FRAME
    weighted, copied = kind(FRAME, freq_weights="two"), kind(pd.concat([FRAME, copy]))
    assert_allclose([*weighted.values, weighted.loglik], [*copied.values, copied.loglik], rtol=1e-5)
    assert_allclose(weighted.errors, copied.errors, rtol=1e-3)


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_a_faulty_rewrite_changes_no_estimate(kind, monkeypatch):
    def through_gammaln(b, row):
        return (special.gammaln(b + 5) - special.gammaln(b + 4)) * row["x"] - row["x"]

    expected = kind(FRAME, lambda b, row: jnp.log(b + 4) * row["x"] - row["x"])
    monkeypatch.setattr(
        "mle_jax.tracing.rewrites.short_forms.gammaln", lambda x: 1.02 * special.gammaln(x)
    )
    assert_allclose(kind(FRAME, through_gammaln).values, expected.values, rtol=1e-4, atol=1e-5)


FEATURES = {
    "freq_weights": {"freq_weights": "counts"},
    "sampling_weights": {"sampling_weights": "size"},
    "clusters": {"clusters": "firm"},
    "strata": {"strata": "half"},
    "lags": {"lags": 3},
    "offset": {"offset": "size"},
    "absorb": {"absorb": "firm"},
    "random": {},
    "firth": {"penalty": "firth"},
    "starts": {"starts": 3},
    "float32": {"dtype": "float32"},
    "optimizer": {"optimizer": optax.adam(0.05)},
}
# The pairs that are refused, each with a part of the reason that its message gives.
REFUSED = {
    "freq_weights strata": "a row is one example",
    "freq_weights lags": "a row is one example",
    "sampling_weights random": "take no sampling_weights",
    "sampling_weights firth": "does not go with",
    "clusters lags": "order of time",
    "strata lags": "order of time",
    "strata random": "no random effects",
    "lags random": "share random effects",
    "absorb firth": "does not go with",
    "absorb optimizer": "solver of their own",
    "random firth": "does not go with",
    "random optimizer": "solver of their own",
    "firth optimizer": "does not go with",
}


@pytest.mark.parametrize("pair", [" ".join(pair) for pair in combinations(FEATURES, 2)])
def test_two_features_work_together_or_are_refused_with_the_reason(pair, tmp_path):
    names = pair.split()
    options = FEATURES[names[0]] | FEATURES[names[1]]
    kind = random if "random" in names else formula
    if pair in REFUSED:
        with pytest.raises(mle.InputError, match=REFUSED[pair]):
            kind(FRAME, **options)
        return
    fit = kind(FRAME, **options)
    (place,), expected = fit.locate("x").ravel(), slope_of_a_glm(names)
    # Firth's penalty and the shrinking of effects move the slope by a fraction of its error.
    tolerance = 0.7 if "random" in names else 0.05 if "firth" in names else 1e-4
    assert abs(fit.values[place] - expected) < tolerance * fit.errors[place]

    low, high = fit.confint("x")
    assert_allclose(fit.confint("x", method="profile"), [low, high], atol=0.1 * (high - low))
    fit.save(tmp_path / "fit.json")
    loaded = mle.load(tmp_path / "fit.json")
    assert_allclose(loaded.confint("x"), [low, high])
    assert_allclose(loaded.predict(FRAME), fit.predict(FRAME))
    effect, cross_entropy = fit.marginal_effects(), fit.cross_entropy(FRAME[:30])
    assert effect["low"].item() < expected * FRAME["y"].mean() < effect["high"].item()
    assert 1 < cross_entropy < 4
    if "lags" not in names:
        refits = fit.bootstrap(6).values[:, place]
        assert refits.std() > 0 and abs(refits.mean() - expected) < high - low


def slope_of_a_glm(names):
    """statsmodels' slope, with a dummy for each absorbed or random level."""
    levels = FRAME["g"] if "random" in names else FRAME["firm"] if "absorb" in names else 0 * ROWS
    design = np.c_[FRAME["x"], pd.get_dummies(levels, dtype=float)]
    weights = FRAME["counts"] ** ("freq_weights" in names)
    weights = weights * FRAME["size"] ** ("sampling_weights" in names)
    offset = FRAME["size"] * ("offset" in names)
    model = sm.GLM(FRAME["y"], design, sm.families.Poisson(), offset, var_weights=weights)
    return model.fit().params.iloc[0]
