"""Factors of many levels: in a formula, absorbed, and as an index in the user's own density."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special

import mle_jax as mle
from mle_jax.data import SparseDesign
from tests.common import compilations, unwarned
from tests.optional import given, st

sm = pytest.importorskip("statsmodels.api")
smf = pytest.importorskip("statsmodels.formula.api")


def panel(rows=3000, levels=(40, 20), seed=0):
    rng = np.random.default_rng(seed)
    g, h = (rng.permutation(np.arange(rows) % count) for count in levels)
    frame = pd.DataFrame({"g": g, "h": h, "x": rng.normal(size=rows) + np.cos(g)})
    eta = 0.3 * frame.x + 0.4 * np.sin(g) + 0.3 * np.cos(h)
    return frame.assign(
        cluster=rng.integers(30, size=rows),
        times=rng.integers(3, size=rows),
        number=eta + rng.normal(size=rows),
        count=rng.poisson(np.exp(eta) * rng.gamma(4, 1 / 4, rows)) * (rng.random(rows) > 0.2),
        flag=1 * (rng.logistic(size=rows) < eta),
        size=rng.gamma(3, np.exp(eta)),
        grade=np.digitize(eta + rng.logistic(size=rows), [-0.5, 0.5]),
    )


FRAME = panel()


def problems(fit):
    """The counts are overdispersed on purpose."""
    return {p.kind: set(p.parameters) for p in fit.problems if p.kind != "misspecified"}


@pytest.mark.parametrize(
    "terms",
    [
        "C(g) + x",
        "0 + C(g) + C(h):x",
        "C(g, Treatment(7)) * x + C(h, Sum)",
        "C(g):C(times) + 2:x",
        "C(h):bs(x, df=4) + cr(number, df=4):C(g)",
    ],
)
def test_codes_give_the_columns_and_names_of_formulaic(terms):
    import formulaic

    from mle_jax.data import FormulaRows, Frame
    from mle_jax.formula.matrices import Formula, Matrix

    terms = terms.replace("df=4):C", "df=4, constraints='center'):C")
    formula = Formula.parse(terms, table := Frame(FRAME))
    rows = FormulaRows.of(table, formula.columns(), {}, "raise")
    matrix, design = Matrix.learn(formula, 0, rows, as_dummies=False)
    expected = formulaic.model_matrix(terms, FRAME)
    assert isinstance(design, SparseDesign)
    assert matrix.names == tuple(expected.columns)
    assert_allclose(np.asarray(design), expected, atol=1e-12)
    vector = np.cos(np.arange(design.width))
    assert_allclose(design @ vector, expected @ vector, atol=1e-11)
    assert_allclose(FRAME.x.to_numpy() @ design, FRAME.x @ expected, atol=1e-9)


def test_a_formula_with_factors_matches_statsmodels():
    formula = "count ~ C(g) + C(h) + C(h):x"
    fit = mle.models.poisson(formula, FRAME, clusters="cluster")
    groups = {"groups": FRAME.cluster, "use_correction": False}
    peer = smf.poisson(formula, FRAME).fit(disp=False, cov_type="cluster", cov_kwds=groups)
    assert_allclose(fit.values, peer.params, atol=1e-7)
    assert_allclose(fit.errors, peer.bse * np.sqrt(30 / 29), rtol=1e-5)
    assert_allclose(fit.predict(FRAME), peer.predict(FRAME), rtol=1e-6)
    null = mle.models.poisson("count ~ C(g) + x", FRAME)
    assert mle.lr_test(null, mle.models.poisson(formula, FRAME)).df == 38


@pytest.mark.parametrize(
    ("model", "response", "keywords"),
    [
        ("linear", "number", {"freq_weights": "times"}),
        ("logistic", "flag", {"cov_type": "robust"}),
        ("probit", "flag", {}),
        ("negative_binomial", "count", {"clusters": "cluster"}),
        ("zero_inflated", "count", {}),
        ("gamma", "size", {"sampling_weights": "size"}),
        ("weibull", "size", {"event": "flag"}),
        ("tobit", "np.maximum(number, 0)", {}),
        ("ordinal", "grade", {}),
        ("multinomial", "grade", {}),
    ],
)
def test_absorbing_equals_dummies(model, response, keywords, monkeypatch):
    regress = getattr(mle.models, model)
    with unwarned():
        fit = regress(f"{response} ~ x", FRAME, absorb=["g", "h"], **keywords)
    monkeypatch.setattr("mle_jax.formula.encoding.term_columns.FEWEST_CODED", 1000)
    with unwarned():
        whole = regress(f"{response} ~ x + C(g) + C(h)", FRAME, **keywords)
    assert problems(fit) == problems(whole)
    names = [name for name in fit.names if not name.startswith("cuts")]
    ours, theirs = (each.to_frame().loc[names, ["estimate", "stderr"]] for each in (fit, whole))
    assert_allclose(ours, theirs, rtol=1e-4)
    assert_allclose([fit.loglik, fit.aic], [whole.loglik, whole.aic])
    assert_allclose(fit.predict(FRAME), whole.predict(FRAME), atol=1e-6)
    assert_allclose(fit.cross_entropy(FRAME), whole.cross_entropy(FRAME))


def test_absorbed_least_squares_matches_statsmodels(tmp_path):
    fit = mle.models.linear("number ~ x", FRAME, absorb="g")
    peer = smf.ols("number ~ 0 + C(g) + x", FRAME).fit()
    assert fit.names == ("coef[x]", "sigma") and fit.df_resid == peer.df_resid
    assert_allclose(fit.effects("g"), peer.params[:-1], atol=1e-8)
    for method in ("wald", "profile"):
        assert_allclose(fit.confint("coef[x]", method=method), peer.conf_int().loc["x"], rtol=1e-5)
    fit.save(tmp_path / "fit.json")
    larger = mle.models.linear("number ~ x", FRAME, absorb=["g", "h"])
    expected = smf.ols("number ~ C(g) + C(h) + x", FRAME).fit().compare_f_test(peer)[1]
    assert_allclose(mle.lr_test(mle.load(tmp_path / "fit.json"), larger).pvalue, expected, 1e-6)
    with pytest.raises(mle.InputError, match="does not absorb g"):
        mle.lr_test(fit, mle.models.linear("number ~ x + C(cluster) + C(h)", FRAME))

    # A factor within the clusters costs their errors no degrees of freedom.
    within = FRAME[["number", "x"]] - FRAME.groupby("g")[["number", "x"]].transform("mean")
    peer = smf.ols("number ~ x", within).fit(cov_type="cluster", cov_kwds={"groups": FRAME.g})
    clustered = mle.models.linear("number ~ x", FRAME, absorb="g", clusters="g")
    assert_allclose(clustered.errors[0], peer.bse["x"], rtol=1e-6)


def test_levels_without_information_are_set_aside():
    frame = FRAME.assign(flag=np.where(FRAME.g < 3, FRAME.g == 1, FRAME.flag))
    frame.loc[5, "x"] = np.nan
    fit = mle.models.logistic("flag ~ x", frame, absorb="g", missing="drop")
    peer = smf.logit("flag ~ C(g) + x", frame[frame.g >= 3]).fit(disp=False)
    assert not fit.problems and (fit.n, fit.n_dropped) == (peer.nobs, 1)
    assert_allclose([*fit.values, *fit.errors], [peer.params["x"], peer.bse["x"]], rtol=1e-6)
    assert "3 of g" in repr(fit)
    assert fit.predict({"x": [0, 0], "g": [0, 3]}).isna().tolist() == [True, False]


def test_a_short_logistic_panel_is_a_problem():
    frame = panel(levels=(750, 2))
    with pytest.warns(mle.FitWarning, match="conditional_logit"):
        fit = mle.models.logistic("flag ~ x", frame, absorb="g")
    assert problems(fit) == {"few_rows": set()}
    assert not problems(mle.models.poisson("count ~ x", frame, absorb="g"))


def test_what_the_factors_explain_or_separate_is_named():
    frame = FRAME.assign(trait=np.cos(FRAME.g), rare=(FRAME["count"] == 0) & (FRAME.times == 0))
    with unwarned():
        fit = mle.models.poisson("count ~ x + trait + rare", frame, absorb=["g", "h"])
        whole = mle.models.poisson("count ~ x + trait + rare + C(g) + C(h)", frame)
    assert problems(fit) == {"unidentified": {"coef[trait]"}, "no_maximum": {"coef[rare]"}}
    assert problems(whole)["no_maximum"] == {"coef[rare]"}
    flat = {name for name in whole.names if "C(g)" in name} | {"coef[trait]", "coef[Intercept]"}
    assert problems(whole)["unidentified"] == flat
    peer = smf.poisson("count ~ x + C(g) + C(h)", frame[~frame.rare]).fit(disp=False)
    for each in (fit, whole):
        assert_allclose(each.to_frame().stderr["coef[x]"], peer.bse["x"], rtol=1e-4)


def test_factors_too_large_to_factor_and_apart_in_two_groups():
    rng, rows = np.random.default_rng(0), 40_000
    half = np.arange(rows) % 2
    g, h = (2 * rng.integers(count, size=rows) + half for count in (1500, 1100))
    x = rng.normal(size=rows) + np.cos(h)
    frame = pd.DataFrame({"g": g, "h": h, "x": x, "y": x + np.sin(g) + rng.normal(size=rows)})
    fit = mle.models.linear("y ~ x", frame, absorb=["g", "h"])
    dummies = sparse.hstack([sparse.csr_array((np.ones(rows), (range(rows), c))) for c in (g, h)])
    x, y = (v - dummies @ sparse.linalg.lsqr(dummies, v, 0, 1e-12, 1e-12)[0] for v in (x, frame.y))
    df = rows - 1 - (len({*g}) + len({*h}) - 2)
    slope = x @ y / (x @ x)
    error = np.sqrt(np.sum((y - slope * x) ** 2) / df / (x @ x))
    assert fit.df_resid == df
    assert_allclose([fit.values[0], fit.errors[0]], [slope, error], rtol=1e-6)
    assert fit.predict({"x": 0, "g": [0, 0], "h": [0, 1]}).isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"absorb": "nowhere"}, "no column 'nowhere'"),
        ({"absorb": FRAME.g.to_numpy()}, "must name a column"),
        ({"absorb": "g", "max_steps": 3}, "Leave out max_steps"),
        ({"absorb": "g", "cov_type": "opg"}, "no opg errors"),
        ({"absorb": "flag"}, "never varies"),
    ],
)
def test_refusals(keywords, message):
    with pytest.raises(mle.InputError, match=message):
        mle.models.logistic("flag ~ x", FRAME, **keywords)


def test_what_absorbed_levels_cannot_give_is_refused():
    fit = mle.models.poisson("count ~ x", FRAME, absorb="g")
    with pytest.raises(mle.InputError, match="works without sample="):
        fit.bootstrap(sample=lambda key, params, row: row)
    with pytest.raises(mle.InputError, match="g is 99 in row 0"):
        fit.predict({"x": [0], "g": [99]})


def test_thousands_of_levels_get_errors_and_a_diagnosis(tmp_path):
    frame = panel(12_000, (3000, 2))

    def density(p, row):
        mean = p["rate"][row["g"]] * jnp.exp(p["slope"] * row["x"])
        return jax.scipy.special.xlogy(row["count"], mean) - mean

    with unwarned():
        fit = mle.fit(density, frame, {"slope": 0.0, "rate": mle.positive(np.ones(3001))})
    totals = frame.groupby("g")["count"].sum().to_numpy()
    empty = {f"rate[{level}]" for level in np.flatnonzero(totals == 0)}
    assert problems(fit) == {"boundary": empty, "unidentified": {"rate[3000]"}}

    # Each rate is its total over its exposure, and the slope is that of a multinomial.
    weights = np.exp(fit.params["slope"] * frame.x)
    exposure, first, second = (np.bincount(frame.g, weights * frame.x**k) for k in range(3))
    mean = first / exposure
    assert abs(frame["count"] @ (frame.x - mean[frame.g])) < 1e-4
    variance = 1 / (totals @ (second / exposure - mean**2))
    some = np.flatnonzero(totals)
    errors = (totals / exposure)[some] * np.sqrt(1 / totals[some] + mean[some] ** 2 * variance)
    fit.save(tmp_path / "fit.json")
    for each in (fit, mle.load(tmp_path / "fit.json")):
        assert_allclose(each.stderr["slope"], variance**0.5, rtol=1e-5)
        assert_allclose(each.stderr["rate"][some], errors, rtol=1e-4)
    assert_allclose(fit.derive(lambda p: 2 * p["rate"][some[0]]).stderr, 2 * errors[0], rtol=1e-4)


def test_paired_comparisons_index_one_parameter_twice():
    rng = np.random.default_rng(0)
    home, away = rng.integers(40, size=(2, 3000))
    won = 1 * (rng.random(3000) < special.expit(np.cos(home) - np.cos(away)))

    def density(strength, row):
        strength = jnp.append(0.0, strength)
        return jax.nn.log_sigmoid((2 * row[2] - 1) * (strength[row[0]] - strength[row[1]]))

    fit = mle.fit(density, (home, away, won), np.zeros(39))
    design = (np.eye(40)[home] - np.eye(40)[away])[:, 1:]
    peer = pytest.importorskip("statsmodels.api").Logit(won, design).fit(disp=False)
    assert fit._handle.likelihood.term.density.program.predictors.lookups
    assert_allclose([fit.values, fit.errors], [peer.params, peer.bse], atol=1e-6)


@given(st.integers(0, 1000))
def test_the_order_of_rows_levels_and_factors_makes_no_difference(seed):
    rng = np.random.default_rng(seed)
    frame = FRAME.sample(frac=1, random_state=seed)
    frame = frame.assign(g=rng.permutation(40)[frame.g].astype(str), x=frame.x + seed * 1e3)
    fit = mle.models.poisson("count ~ x", frame, absorb=["h", "g"])
    first = mle.models.poisson("count ~ x", FRAME, absorb=["g", "h"])
    assert_allclose([fit.values, fit.errors], [first.values, first.errors], rtol=1e-6)


def test_conditional_logit_absorbs_products():
    rng, sets = np.random.default_rng(0), np.sort(np.arange(3500) % 1000)
    frame = pd.DataFrame(
        {"set": sets, "item": rng.integers(30, size=3500), "x": rng.normal(size=3500)}
    )
    utility = frame.x + np.cos(frame.item) + rng.gumbel(size=3500) - 99 * (frame.item == 7)
    frame["y"] = utility == utility.groupby(sets).transform("max")
    fit = mle.models.conditional_logit("y ~ x", frame, by="set", absorb="item", clusters="set")
    frame = frame[frame.item != 7]
    whole = mle.models.conditional_logit("y ~ x + C(item)", frame, by="set", clusters="set")
    assert "1 of item" in repr(fit) and fit.n_free == whole.n_free
    ours, theirs = ([each.values[0], each.errors[0], each.loglik] for each in (fit, whole))
    assert_allclose(ours, theirs, rtol=1e-6)
    assert_allclose(fit.predict(frame), whole.predict(frame), atol=1e-6)
    assert_allclose(fit.log_density(frame), whole.log_density(frame), atol=1e-6)


@pytest.mark.parametrize(("model", "response"), [("logistic", "flag"), ("gamma", "size")])
def test_a_new_formula_compiles_nothing(model, response):
    regress = getattr(mle.models, model)
    regress(f"{response} ~ x", FRAME, cov_type="robust")
    with compilations() as compiled, unwarned():
        for terms in ("1", "x * number + C(times)", "x + C(g) + C(h)"):
            regress(f"{response} ~ {terms}", FRAME, clusters="cluster").predict(FRAME, 0.9)
    assert not compiled


def test_nearly_collinear_levels_are_not_taken_for_flat():
    frame = FRAME.assign(t=100 * np.cos(np.arange(len(FRAME))))
    fit = mle.models.linear("number ~ x + C(g) + C(g):I(t + 1.7e9)", frame)
    peer = smf.ols("number ~ x + C(g) + C(g):t", frame).fit()
    assert_allclose([fit.loglik, fit.errors[1]], [peer.llf, peer.bse["x"]], rtol=1e-6)


def test_an_exact_fit_or_complete_separation_has_no_maximum():
    frame = FRAME.assign(exact=2 * FRAME.x + FRAME.g, flag=FRAME.x > np.cos(FRAME.g))
    with unwarned():
        exact = mle.models.linear("exact ~ x", frame, absorb="g")
        separated = mle.models.logistic("flag ~ x", frame, absorb="g")
    assert problems(exact) == {"no_maximum": {"coef[x]", "sigma"}}
    assert problems(separated) == {"no_maximum": {"coef[x]"}}
    assert max(exact.passes, separated.passes) < 200


def test_effects_that_run_away_are_counted():
    frame = FRAME.assign(grade=np.where(FRAME.g == 5, FRAME.grade.clip(0, 1), FRAME.grade))
    assert "1 of the effects run off" in repr(
        mle.models.multinomial("grade ~ x", frame, absorb="g")
    )


def test_another_factor_of_the_same_name_is_not_nested():
    null = mle.models.linear("number ~ x", FRAME.assign(g=FRAME.cluster), absorb="g")
    with pytest.raises(mle.InputError, match="does not absorb g"):
        mle.lr_test(null, mle.models.linear("number ~ x", FRAME, absorb=["g", "h"]))


def test_each_level_reaches_its_highest_peak():
    rng = np.random.default_rng(1)
    y = rng.normal(0, 5, (200, 1)) + rng.standard_cauchy((200, 6))
    data = np.arange(200).repeat(6), y.ravel()
    fit = mle.fit(lambda a, row: -jnp.log1p((row[1] - a[row[0]]) ** 2), data, np.zeros(200))
    grid = np.linspace(-30, 30, 3001)[:, None, None]
    assert fit.loglik >= -np.log1p((y - grid) ** 2).sum(axis=2).min(axis=0).sum()


def test_levels_start_near_their_means():
    rng = np.random.default_rng(8)
    frame = FRAME.assign(count=rng.poisson(np.exp(0.3 * FRAME.x + 9 + 6 * np.cos(FRAME.g))))
    peer = smf.glm("count ~ x + C(g) + C(h)", frame, family=sm.families.Poisson()).fit()
    for formula, absorb in [("count ~ x + C(g) + C(h)", None), ("count ~ x", ["g", "h"])]:
        fit = mle.models.poisson(formula, frame, absorb=absorb)
        assert_allclose(fit.values[fit.names.index("coef[x]")], peer.params["x"], rtol=1e-7)
        # Passes would also count the health check, which rounding decides with counts this large.
        assert len(fit.history) < 8
