from collections import namedtuple

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import mle_jax as mle
from mle_jax.parameters import Parameters

EVERY_KIND = {
    "z": 1.5,
    "rate": mle.positive([2.0, 3.0]),
    "mixed": mle.bounded([0.5, 3.0, -1.0, 7.0], [0, 1, -np.inf, -np.inf], [1, np.inf, 0, np.inf]),
    "shares": mle.simplex([[0.2, 0.3, 0.5], [0.1, 0.1, 0.8]]),
    "cuts": mle.ordered([-1.0, 0.0, 4.0]),
    "cov": mle.positive_definite([[2.0, 0.5], [0.5, 1.0]]),
    "held": mle.fixed([7.0, 8.0]),
}
LAYOUT = Parameters(EVERY_KIND)
points = arrays(float, LAYOUT.size, elements=st.floats(-4, 4))


def test_the_start_is_reproduced():
    tree = LAYOUT.tree(LAYOUT.start)
    assert list(tree) == list(EVERY_KIND)
    for name, leaf in EVERY_KIND.items():
        np.testing.assert_allclose(tree[name], getattr(leaf, "value", leaf), atol=1e-14)
    assert LAYOUT.size == 1 + 2 + 4 + 4 + 3 + 3


@given(points)
def test_every_point_is_inside_and_comes_back(point):
    tree, values = LAYOUT.tree(point), LAYOUT.values(point)
    assert ((LAYOUT.floor <= values) & (values <= LAYOUT.ceiling)).all()
    assert (LAYOUT.slack(point) > 0).all()
    np.testing.assert_allclose(tree["shares"].sum(axis=-1), 1)
    assert (np.diff(tree["cuts"]) > 0).all()
    assert np.linalg.eigvalsh(tree["cov"]).min() > 0
    np.testing.assert_allclose(LAYOUT.free(values), point, atol=1e-8)


@given(points)
def test_the_jacobian_matches_differences(point):
    steps = 1e-6 * np.eye(LAYOUT.size)
    differences = (LAYOUT.values(point + steps) - LAYOUT.values(point - steps)).T / 2e-6
    jacobian = LAYOUT.jacobian(point, np.eye(LAYOUT.size))
    np.testing.assert_allclose(jacobian, differences, rtol=1e-5, atol=1e-6)


def test_jax_and_numpy_agree():
    with jax.enable_x64(True):
        traced = jax.jit(LAYOUT.tree)(LAYOUT.start + 0.3)
    for name, value in LAYOUT.tree(LAYOUT.start + 0.3).items():
        np.testing.assert_allclose(traced[name], value, rtol=1e-14)


def test_names_follow_the_written_order():
    layer = namedtuple("Layer", "w b")(np.zeros((1, 2)), 0.0)
    init = {"z": 0.0, "layers": [layer], "a": [0.0, 1.0]}
    assert Parameters(init, {"a": ["age", "dose"]}).names == (
        *("z", "layers[0].w[0,0]", "layers[0].w[0,1]", "layers[0].b", "a[age]", "a[dose]"),
    )
    assert Parameters(1.0).names == ("params",)
    assert Parameters((1.0, np.zeros(1))).names == ("params[0]", "params[1][0]")


@pytest.mark.parametrize(
    ("leaf", "words"),
    [
        (mle.positive(0.0), "above 0"),
        (mle.bounded(1.0, 0, 1), "between 0 and 1"),
        (mle.simplex([0.5, 0.6]), "sum to 1"),
        (mle.ordered([1.0, 1.0]), "increasing"),
        (mle.positive_definite([[1.0, 2.0], [2.0, 1.0]]), "positive definite"),
        (mle.positive_definite([[1.0, 0.9], [0.0, 1.0]]), "symmetric"),
        (np.nan, "finite"),
        ("one", "number"),
    ],
)
def test_a_bad_start_is_named(leaf, words):
    with pytest.raises(mle.InputError, match=f"theta.*{words}"):
        Parameters({"theta": leaf})


@pytest.mark.parametrize(
    "labels", [{"b": ["x", "y"]}, {"a": ["x"]}, {"a": "xy"}, {"a": ["x", "x"]}]
)
def test_bad_labels(labels):
    with pytest.raises(mle.InputError, match="label"):
        Parameters({"a": np.zeros(2)}, labels)
