import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import mle_jax as mle
from tests.common import NORMAL_START, assert_is_normal_fit, compilations, normal, sample, unwarned

Y = sample(300)


def descended(steps, rate):
    """Gradient descent on the mean negative log-likelihood in (mean, log sd), restated."""
    mean = log_sd = 0.0
    for _ in range(steps):
        z = (Y - mean) / np.exp(log_sd)
        mean, log_sd = mean + rate * z.mean() / np.exp(log_sd), log_sd + rate * (z**2 - 1).mean()
    return [mean, np.exp(log_sd)]


@pytest.mark.parametrize("data", [Y, mle.stream(lambda: np.split(Y, 3))], ids=["memory", "stream"])
def test_without_polish_the_result_is_the_optimizers_own(data):
    with pytest.warns(mle.FitWarning, match="not_converged"):
        fit = mle.fit(
            normal, data, NORMAL_START, optimizer=optax.sgd(0.05), max_steps=37, polish=False
        )
    np.testing.assert_allclose(fit.values, descended(37, 0.05), rtol=1e-10)
    assert not fit.converged
    assert len(fit.history) == 37


@pytest.mark.parametrize(
    "optimizer", [optax.lbfgs(), optax.sgd(0.2), optax.chain(mle.newton(), optax.scale(1.0))]
)
def test_an_optimizer_that_gets_there_has_converged(optimizer):
    fit = mle.fit(normal, Y, NORMAL_START, optimizer=optimizer, polish=False)
    assert_is_normal_fit(fit, Y, rtol=1e-6)


@pytest.mark.parametrize("data", [Y, mle.stream(lambda: np.split(Y, 3))], ids=["memory", "stream"])
def test_minibatches_come_close_and_polish_finishes(data):
    def fit(**options):
        optimizer = optax.chain(optax.clip(1.0), optax.adam(optax.cosine_decay_schedule(0.1, 1000)))
        return mle.fit(normal, data, NORMAL_START, optimizer=optimizer, batch_size=32, **options)

    assert_is_normal_fit(fit(), Y)
    with unwarned(), compilations() as compiled:
        first, again, other = (fit(polish=False, seed=seed).values for seed in (0, 0, 1))
    assert len(compiled) <= 1
    np.testing.assert_allclose(first, [Y.mean(), Y.std()], atol=0.05)
    assert (first == again).all()
    assert (first != other).all()


def test_the_optimizer_sees_a_tree_like_init():
    rules = {"move": optax.sgd(0.1), "hold": optax.set_to_zero()}
    optimizer = optax.multi_transform(rules, {"sd": "hold", "mean": "move"})
    init = {"sd": mle.positive(1.0), "mean": 0.0}
    with unwarned():
        fit = mle.fit(normal, Y, init, optimizer=optimizer, polish=False)
    np.testing.assert_allclose(fit.values, [1, Y.mean()])
    assert not fit.converged


def test_polish_recovers_from_an_optimizer_that_blows_up():
    assert_is_normal_fit(mle.fit(normal, Y, NORMAL_START, optimizer=optax.sgd(1e6)), Y)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"optimizer": optax.lbfgs(), "batch_size": 10}, "line search"),
        ({"batch_size": 10}, "needs an optimizer"),
        ({"optimizer": optax.adam}, "optax optimizer"),
        ({"optimizer": optax.sgd(0.1), "batch_size": 0}, "batch_size"),
    ],
)
def test_bad_choices(options, words):
    with pytest.raises(mle.InputError, match=words):
        mle.fit(normal, Y, NORMAL_START, **options)


NETWORK = """
import resource, warnings
import jax.numpy as jnp, numpy as np, optax
from jax.scipy import stats
import mle_jax as mle

rng = np.random.default_rng(0)
x = rng.normal(size=(5000, 30))
y = np.sin(x[:, 0]) + 0.1 * rng.normal(size=5000)
layers = [rng.normal(size=shape) / shape[0] ** 0.5 for shape in [(30, 300), (300, 303), (303,)]]

def log_density(p, row):
    first, second, last = p["layers"]
    return stats.norm.logpdf(row[1], jnp.tanh(jnp.tanh(row[0] @ first) @ second) @ last, p["sd"])

warnings.simplefilter("ignore")
init = {"layers": layers, "sd": mle.positive(1.0)}
fit = mle.fit(log_density, (x, y), init, optimizer=optax.adam(3e-3), batch_size=64, max_steps=400)
print(fit.n_free, fit.cross_entropy((x, y)), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss has other units elsewhere")
def test_a_network_of_100000_parameters_fits_in_under_2_gb():
    output = subprocess.run([sys.executable, "-c", NETWORK], capture_output=True, check=True).stdout
    size, cross_entropy, kilobytes = map(float, output.split())
    assert size >= 100_000
    # Predicting the mean alone would score 1.0.
    assert cross_entropy < 0.7
    assert kilobytes < 2e6


def own_loop(optimizer, steps, params, fast=lambda params: params):
    """The plain optax loop for a normal mean."""

    def step(carry, _):
        updates, state = optimizer.update(fast(carry[0]) - Y.mean(), carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), None

    with jax.enable_x64(True):
        state = optimizer.init(params := jax.tree.map(jnp.float64, params))
        return jax.device_get(jax.lax.scan(step, (params, state), length=steps)[0])


def mean_of(optimizer, **options):
    return mle.fit(lambda m, y: -((y - m) ** 2) / 2, Y, 1.0, optimizer=optimizer, **options)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.adamw(0.05, weight_decay=0.3),
        optax.lion(0.01),
        optax.chain(
            optax.add_decayed_weights(0.5), optax.sgd(optax.linear_schedule(0, 0.1, 9, 150))
        ),
        optax.chain(optax.sgd(0.1), optax.keep_params_nonnegative(), optax.scale(-1.0)),
        optax.set_to_zero(),
        optax.chain(optax.sgd(0.1), optax.stateless(lambda u, p: jnp.clip(p + u, -2, 2) - p)),
        optax.contrib.prodigy(0.1, weight_decay=0.3),
    ],
    ids=["adamw", "lion", "decay that starts late", "a projection", "frozen", "a box", "prodigy"],
)
def test_an_optimizer_that_seeks_something_else_keeps_its_result(optimizer):
    fit = mean_of(optimizer, max_steps=300)
    assert np.isclose(fit.params, own_loop(optimizer, 300, 1.0)[0])
    assert (fit.converged, fit.problems, np.isnan(fit.stderr)) == (False, (), True)
    assert str(fit).startswith("Trained")


@pytest.mark.parametrize(
    "name",
    ["adabelief", "adafactor", "adagrad", "lamb", "lars", "noisy_sgd", "polyak_sgd", "rprop"],
)
def test_other_optimizers_are_polished(name):
    options = {"key": 0} if name == "noisy_sgd" else {}
    assert np.isclose(mean_of(getattr(optax, name)(0.01, **options), max_steps=20).params, Y.mean())


def test_optimizers_that_wait_or_average_give_their_own_answer():
    waiting, averaging = optax.MultiSteps(optax.sgd(0.1), 50), optax.contrib.schedule_free_sgd(0.1)
    ahead, (stepped, state) = optax.lookahead(optax.sgd(0.1), 5, 0.5), own_loop(averaging, 12, 1.0)
    slow = own_loop(ahead, 12, optax.LookaheadParams(1.0, 1.0), lambda pair: pair.fast)[0].slow
    with unwarned():
        found = [mean_of(each, polish=False, max_steps=12).params for each in (ahead, averaging)]
        waited = mean_of(waiting, polish=False).params
    averaged = (stepped - (1 - state.b1) * state.z) / state.b1
    np.testing.assert_allclose(found, [slow, averaged], rtol=1e-6)
    assert np.isclose(waited, Y.mean() + 0.9**20 * (1 - Y.mean()))


def test_a_network_is_trained_without_alarm_unless_it_blows_up():
    x = sample((300, 6)) - 3
    init = sample((6, 8), seed=1) / 10, np.ones(8)

    def fit(optimizer):
        return mle.fit(
            lambda p, x: -((jax.nn.relu(x @ p[0]) @ p[1] - abs(x[0])) ** 2),
            x,
            init,
            optimizer=optimizer,
        )

    trained = fit(optax.adam(0.02))
    assert (trained.problems, trained.converged) == ((), False)
    assert trained.cross_entropy(x) < 0.01
    with pytest.warns(mle.FitWarning, match="learning rate"):
        fit(optax.sgd(1e3))


def test_an_optimizer_that_needs_more_than_gradients_is_refused():
    needy = optax.GradientTransformationExtraArgs(lambda p: (), lambda g, s, p, *, extra: (g, s))
    with pytest.raises(mle.InputError, match="cannot be driven"):
        mean_of(needy)
