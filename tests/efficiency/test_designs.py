"""Optimal designs against known optima, and plans from a formula fit."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy import stats
from numpy.polynomial import legendre
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats as sp

import mle_jax as mle
from mle_jax import models
from mle_jax.efficiency import cramer_rao, integers, optimal_design, study
from tests.optional import figure

NORMAL = {"support": (-np.inf, np.inf), "outcome": "y"}
GRID = np.linspace(-1, 1, 201)


def polynomial(coef, row):
    return stats.norm.logpdf(row["y"], jnp.polyval(coef, row["x"]))


def assert_design(design, x, points, weights):
    """Neighbours on the grid may share a point's weight."""
    nearest = abs(x[:, None] - points).argmin(axis=1)
    assert_allclose(np.bincount(nearest, design.weights), weights, atol=1e-3)
    centres = np.bincount(nearest, design.weights * x) / weights
    assert_allclose(centres, points, atol=x[1] - x[0])
    assert design.efficiency > 0.99999


def test_the_logistic_curve():
    def logistic(p, row):
        return jax.nn.log_sigmoid((2 * row["y"] - 1) * p[0] * (row["x"] - p[1]))

    x = np.linspace(-5, 10, 1501)
    design = optimal_design(logistic, (2.0, 3.0), {"x": x}, support=integers(0, 1), outcome="y")
    assert_design(design, x, 3 + np.array([-1, 1]) * 1.5434 / 2, [0.5, 0.5])


def test_michaelis_menten():
    def rate(p, row):
        return stats.norm.logpdf(row["y"], p["top"] * row["x"] / (p["half"] + row["x"]), 0.1)

    x = np.linspace(0, 20, 401)
    design = optimal_design(rate, {"top": 5.0, "half": mle.positive(2.0)}, {"x": x}, **NORMAL)
    assert_design(design, x, np.array([2 * 20 / (2 * 2 + 20), 20]), [0.5, 0.5])


@pytest.mark.parametrize("degree", [2, 5])
def test_a_polynomial_takes_the_extremes_of_legendres(degree):
    points = np.r_[-1, legendre.Legendre.basis(degree).deriv().roots(), 1]
    design = optimal_design(polynomial, np.ones(degree + 1), {"x": GRID}, **NORMAL)
    assert_design(design, GRID, points, np.full(degree + 1, 1 / (degree + 1)))


def test_a_quadratic_by_other_criteria():
    def best(**options):
        return optimal_design(polynomial, np.ones(3), {"x": GRID}, **NORMAL, **options)

    ends = np.array([-1, 0, 1])
    assert_design(best(criterion="A"), GRID, ends, [0.25, 0.5, 0.25])
    # Hoel and Levine's weights for extrapolation are the sizes of Lagrange's polynomials.
    assert_design(best(function=lambda c: jnp.polyval(c, 2.0)), GRID, ends, np.array([1, 3, 3]) / 7)
    # The slope needs no middle point, so its design is singular.
    slope = best(function=lambda c: c[1])
    assert_design(slope, GRID, ends[::2], [0.5, 0.5])
    assert_allclose(slope.gain(), 1 / np.mean(GRID**2), rtol=1e-5)
    assert slope.gain({"x": [0.0, 1.0]}) == np.inf


def test_rounding_the_gain_and_the_plot():
    design = optimal_design(polynomial, np.ones(3), pd.DataFrame({"x": GRID}), **NORMAL)
    assert sorted(design.runs(10)[[0, 100, 200]]) == [3, 3, 4]
    assert_allclose(design.gain(design.runs(10)), (1 / 27 / (0.3 * 0.3 * 0.4)) ** (1 / 3))
    assert_allclose(design.gain({"x": [-0.5, 0, 0.5]}), 4)
    assert_array_equal(design.to_frame(9)[["x", "runs"]], [[-1, 3], [0, 3], [1, 3]])
    with pytest.raises(mle.InputError, match="So few runs"):
        design.runs(2)
    with pytest.raises(mle.InputError, match="do not determine"):
        optimal_design(polynomial, np.ones(3), {"x": [0.0, 1.0]}, **NORMAL)
    assert design.plot(ax=figure.Figure().subplots()).get_xlabel() == "x"


def test_a_study_on_part_of_a_sorted_design_has_the_bound_of_the_whole():
    def sample(key, coef, row):
        return {"y": jnp.polyval(coef, row["x"]) + jax.random.normal(key)}

    bound = cramer_rao(polynomial, None, np.ones(2), 60, covariates={"x": GRID}, **NORMAL)
    found = study(polynomial, sample, np.ones(2), 60, 1000, covariates={"x": GRID}).to_frame()
    assert_allclose(found["bound"], bound.variance, rtol=0.01)
    assert (abs(found["mse"] - bound.variance) < 4 * found["mse_se"]).all()


RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": RNG.uniform(-2, 2, 400), "n": RNG.integers(1, 300, 400)}).assign(
    y=lambda f: RNG.normal(f.x),
    clipped=lambda f: f.y.clip(0),
    count=lambda f: RNG.poisson(np.exp(f.x / 2) * RNG.gamma(2, 1, 400)) * (RNG.random(400) < 0.7),
    wins=lambda f: RNG.binomial(f.n, 0.3),
    time=lambda f: RNG.gamma(3, np.exp(f.x / 2)),
    grade=lambda f: np.digitize(f.y, [-1, 1]),
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "response", "options"),
    [
        ("linear", "y", {}),
        ("poisson", "count", {"exposure": "n"}),
        ("logistic", "wins", {"trials": "n"}),
    ],
)
def test_under_a_canonical_link_the_bound_is_the_fits_covariance(model, response, options):
    fit = getattr(models, model)(f"{response} ~ x", FRAME, **options)
    expected = fit.cov * (398 / 400 if model == "linear" else 1)
    for bound in (fit.cramer_rao(), fit.cramer_rao(FRAME.drop(columns=response))):
        assert bound.names == fit.names
        assert_allclose(bound.cov, expected, rtol=1e-5, atol=1e-12)


@pytest.mark.slow
def test_the_bound_of_a_tobit_counts_its_point_mass():
    fit = models.tobit("clipped ~ 1", FRAME, init={"sigma": mle.fixed(1.0)})
    z = fit.params["coef"][0]
    information = sp.norm.cdf(z) - z * sp.norm.pdf(z) + sp.norm.pdf(z) ** 2 / sp.norm.sf(z)
    assert_allclose(fit.cramer_rao(n=1).variance["coef"], 1 / information, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "response"),
    [
        ("probit", "I(y > 0)"),
        ("zero_inflated", "count"),
        ("negative_binomial", "count"),
        ("gamma", "time"),
        ("weibull", "time"),
        ("tobit", "clipped"),
        ("ordinal", "grade"),
        ("multinomial", "grade"),
    ],
)
def test_every_family_draws_from_its_own_density(model, response):
    found = getattr(models, model)(f"{response} ~ x", FRAME).study(replicates=200)
    assert found.applies
    assert found.to_frame()["efficiency"].between(0.6, 1.5).all()


def test_a_formula_plans_on_a_frame():
    fit = models.linear("y ~ x + I(x**2)", FRAME)
    design = fit.optimal_design(pd.DataFrame({"x": GRID}), function=lambda p: p["coef"][2])
    assert_design(design, GRID, np.array([-1, 0, 1]), [0.25, 0.5, 0.25])
    assert_allclose(design.gain({"x": [-1, 0, 1]}), 4.5 / 4)
    with pytest.raises(mle.InputError, match="as censor="):
        models.weibull("time ~ x", FRAME, event=FRAME.n > 50).cramer_rao()


def test_the_gain_counts_the_runs_of_a_table():
    candidates = {"x": GRID, "weight": GRID}
    design = mle.efficiency.optimal_design(polynomial, np.ones(3), candidates, **NORMAL)
    table = {"x": [-1.0, 0, 1], "runs": [8, 1, 1], "weight": [3.0, 2, 1]}
    assert_allclose(design.gain(table), (1 / 3) / (0.8 * 0.1 * 0.1) ** (1 / 3), rtol=1e-4)
    assert design.to_frame(9).columns[-3:].tolist() == ["weight", "design_weight", "runs"]
