import numpy as np
import pytest

import mle_jax as mle
from tests.common import kinds, poisson, regression, unwarned, zeros
from tests.optional import sm

DATA = regression(poisson, 9000)
MODEL = sm.GLM(DATA["y"], DATA["x"], sm.families.Poisson())
SITES = np.arange(9000) % 60


def test_observed_outer_product_and_robust():
    expected = MODEL.fit(tol=1e-13)
    scores = MODEL.score_obs(expected.params)
    covariances = {
        "observed": expected.cov_params(),
        "opg": np.linalg.inv(scores.T @ scores),
        "robust": MODEL.fit(cov_type="HC0", tol=1e-13).cov_params(),
    }
    for cov_type, cov in covariances.items():
        fit = mle.fit(poisson, DATA, zeros(), cov_type=cov_type)
        np.testing.assert_allclose(fit.cov, cov, rtol=1e-5)


def test_clusters_with_text_labels():
    fit = mle.fit(poisson, DATA, zeros(), clusters=[f"site {site}" for site in SITES])
    expected = MODEL.fit(cov_type="cluster", cov_kwds={"groups": SITES, "use_correction": False})
    np.testing.assert_allclose(fit.cov, expected.cov_params() * 60 / 59, rtol=1e-5)
    assert (fit.cov_type, fit.n_clusters) == ("cluster", 60)


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
def test_sampling_weights_imply_robust_errors_at_any_scale(scale):
    weights = np.random.default_rng(0).uniform(0.2, 3, 9000)
    fit = mle.fit(poisson, DATA, zeros(), sampling_weights=scale * weights)
    model = sm.GLM(DATA["y"], DATA["x"], sm.families.Poisson(), var_weights=weights)
    expected = model.fit(cov_type="HC0", tol=1e-13)
    np.testing.assert_allclose(fit.values, expected.params, rtol=1e-7)
    np.testing.assert_allclose(fit.cov, expected.cov_params(), rtol=1e-5)
    assert fit.n == 9000


@pytest.mark.parametrize("cov_type", ["opg", "robust", "cluster"])
def test_frequency_weights_equal_repeated_rows(cov_type):
    counts = np.arange(9000) % 3
    weighted = mle.fit(
        poisson, DATA, zeros(), freq_weights=counts, cov_type=cov_type, clusters=SITES // 2
    )
    y, x, sites = (np.repeat(a, counts, axis=0) for a in (DATA["y"], DATA["x"], SITES // 2))
    model = sm.GLM(y, x, sm.families.Poisson())
    expected = model.fit(tol=1e-13)
    scores, bread = model.score_obs(expected.params), expected.cov_params()
    if cov_type == "cluster":
        scores = (
            np.array([scores[sites == site].sum(axis=0) for site in range(30)]) * (30 / 29) ** 0.5
        )
    meat = scores.T @ scores
    cov = np.linalg.inv(meat) if cov_type == "opg" else bread @ meat @ bread
    np.testing.assert_allclose(weighted.cov, cov, rtol=1e-5)


@pytest.mark.parametrize(
    ("is_reference", "named"), [(False, ("coef[2]",)), (True, ("coef[0]", "coef[2]"))]
)
def test_a_level_that_one_cluster_decides(is_reference, named):
    x = np.c_[DATA["x"][:, :2], (SITES == 7) != is_reference]
    with unwarned():
        fit = mle.fit(poisson, DATA | {"x": x}, zeros(), clusters=SITES)
    assert kinds(fit) == {"few_clusters": named}
    assert np.isnan(fit.errors).tolist() == [is_reference, False, True]


def test_a_dummy_for_every_cluster_spares_the_slope():
    x = np.c_[DATA["x"][:, 1], np.eye(20)[SITES % 20]]
    with unwarned():
        fit = mle.fit(poisson, DATA | {"x": x}, zeros(21), clusters=SITES % 20)
    assert kinds(fit) == {"few_clusters": fit.names[1:]}


@pytest.mark.parametrize(
    "options",
    [{"cov_type": "cluster"}, {"cov_type": "HC1"}, {"cov_type": "opg", "sampling_weights": SITES}],
)
def test_bad_choices(options):
    with pytest.raises(mle.InputError, match="cov_type"):
        mle.fit(poisson, DATA, zeros(), **options)


@pytest.mark.parametrize("ratio", [1e6, 1e8])
@pytest.mark.parametrize("clusters", [None, np.arange(9000) // 4])
@pytest.mark.parametrize("is_reference", [False, True])
def test_a_level_of_tiny_weight_has_an_error(ratio, clusters, is_reference):
    """Each level's mean is its own fit, so the weights drop out."""
    is_light, y = SITES < 20, DATA["y"]
    x = np.c_[np.ones(9000), is_light != is_reference]
    weights = np.where(is_light, 1.0, ratio)
    fit = mle.fit(poisson, {"x": x, "y": y}, zeros(2), sampling_weights=weights, clusters=clusters)
    first, second = (
        rows * (y / y[rows].mean() - 1) / rows.sum() for rows in (x[:, 1] == 0, x[:, 1] == 1)
    )
    influence = np.array([first, second - first])
    if clusters is not None:
        influence = influence.reshape(2, -1, 4).sum(axis=-1) * np.sqrt(2250 / 2249)
    np.testing.assert_allclose(fit.errors, np.linalg.norm(influence, axis=1), rtol=1e-3)
    np.testing.assert_allclose(
        fit.confint(method="profile"), fit.confint(), atol=0.1 * fit.errors.min()
    )


def test_a_profile_that_rounding_would_decide_is_nan():
    data = {"x": np.c_[np.ones(9000), SITES < 20], "y": DATA["y"]}
    fit = mle.fit(poisson, data, zeros(2), sampling_weights=np.where(SITES < 20, 1, 1e11))
    with pytest.warns(mle.FitWarning, match="Wald"):
        assert fit.confint(method="profile").isna().all(axis=1).tolist() == [False, True]


@pytest.mark.parametrize("weight", [0.01, 1e8])
def test_a_level_of_one_row_is_named_under_any_weights(weight):
    x = np.c_[DATA["x"][:, :2], np.arange(9000) == DATA["y"].argmax()]
    weights = np.where(x[:, 2], weight, 1 + SITES)
    with unwarned():
        fit = mle.fit(poisson, DATA | {"x": x}, zeros(), sampling_weights=weights)
    assert kinds(fit) == {"few_clusters": ("coef[2]",)}
    assert "observed" not in fit.problems[0].message


def test_weights_that_leave_few_effective_rows_are_a_problem():
    with pytest.warns(mle.FitWarning, match=r"effective sample size is 6\.0"):
        mle.fit(poisson, DATA, zeros(), sampling_weights=np.where(np.arange(9000) < 6, 1e7, 1))
