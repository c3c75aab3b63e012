import pickle

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose

import mle_jax as mle
from tests.optional import nnx

X = np.random.default_rng(0).normal(size=(50, 1))
Y = 3 * X[:, 0] + np.random.default_rng(1).normal(size=50)


def network():
    """In evaluation mode, it is a line in 2 * 3 * 5 * x / sqrt(4)."""
    rngs = nnx.Rngs(0)
    net = nnx.Sequential(
        nnx.BatchNorm(1, use_bias=False, use_scale=False, epsilon=0.0, rngs=rngs),
        nnx.Dropout(0.5, rngs=rngs),
        nnx.Linear(1, 1, rngs=rngs),
    )
    net.layers[0].var[...] = jnp.full(1, 4.0)
    net.variable, net.array, net.numpy = nnx.Variable(2.0), jnp.full(1, 3.0), np.full(1, 5.0)
    net.sd = nnx.Param(mle.positive(1.0))
    return net


def mean(net, x):
    return net(jnp.multiply(x, net.numpy) * net.variable.get_value() * net.array)[..., 0]


def density(net, row):
    return stats.norm.logpdf(row[1], mean(net, row[0]), net.sd[...])


def test_only_the_params_move(tmp_path):
    (net := network()).eval()
    kernel = net.layers[2].kernel[...]
    fit = mle.fit(density, (X, Y), net)
    slope, intercept = line = np.polyfit(X[:, 0], Y, 1)
    expected = np.polyval(line, X[:, 0])
    assert fit.names == ("layers[2].bias.value[0]", "layers[2].kernel.value[0,0]", "sd.value")
    assert_allclose(fit.values, [intercept, slope / 15, np.std(Y - expected)], rtol=1e-6)
    fit.save(tmp_path / "fit.json")
    stored = mle.load(tmp_path / "fit.json").as_start(net), pickle.loads(pickle.dumps(fit)).params
    for module in (fit.params, *stored):
        assert_allclose(mean(module, X), expected, atol=1e-5)
    fit.params.layers[0].var[...], fit.params.numpy[0] = jnp.zeros(1), 0.0
    for module in (net, fit.params):
        assert (module.layers[0].var[0], module.numpy[0]) == (4, 5)
    assert net.layers[2].kernel[...] == kernel


def test_weight_decay_leaves_the_other_variables():
    (net := network()).eval()
    fit = mle.fit(density, (X, Y), net, optimizer=optax.adamw(0.01, weight_decay=1.0), max_steps=3)
    found = fit.params
    assert (found.layers[0].var[0], found.variable.get_value(), found.array[0]) == (4, 2, 3)


def test_training_mode_is_refused():
    series = mle.sequential(lambda net, state, row: (state, density(net, row)), lambda net: 0.0)
    for fit, function in ((mle.fit, density), (mle.fit, series), (mle.solve, density)):
        with pytest.raises(mle.InputError, match=r"layers\[0\] and layers\[1\].*\.eval\(\)"):
            fit(function, (X, Y), net := network())
        assert net.layers[1].rngs.count[...] == 0


def test_a_shared_param_is_refused():
    layer = nnx.Linear(1, 1, rngs=nnx.Rngs(0))
    with pytest.raises(mle.InputError, match=r"layers\[0\].bias and layers\[1\].bias are one"):
        mle.fit(density, (X, Y), nnx.Sequential(layer, layer))
