"""Held-out data, modules as starts, and going on from a stored fit."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from jax.scipy import stats as jstats
from scipy import stats

import mle_jax as mle
from mle_jax.likelihood import Likelihood
from tests.common import NORMAL_START, assert_is_normal_fit, normal, sample, unwarned
from tests.optional import eqx, figure

# Descent takes the mean from 0 to 4, and passes that of the held-out rows on the way.
TRAIN, HELD, RATE = np.array([3.0, 5.0]), np.array([1.0, 3.0]), 0.02


def located(mean, y):
    return jstats.norm.logpdf(y, mean)


def stopped(validation=HELD, optimizer=None, **options):
    optimizer = optimizer or optax.sgd(RATE)
    return mle.fit(located, TRAIN, 0.0, optimizer=optimizer, validation=validation, **options)


@pytest.mark.parametrize("options", [{}, {"polish": False}, {"dtype": "float32"}], ids=str)
@pytest.mark.parametrize("held", [HELD, mle.stream(lambda: np.split(HELD, 2))], ids=["", "stream"])
def test_the_result_is_the_best_point_on_held_out_rows(held, options):
    fit = stopped(held, **options)
    steps, losses = fit.validation
    means = 4 * (1 - (1 - RATE) ** steps)
    np.testing.assert_allclose(losses, -stats.norm.logpdf(HELD, means[:, None]).mean(1), rtol=1e-5)
    assert fit.params == pytest.approx(means[abs(means - 2).argmin()], rel=1e-5)
    assert fit.loglik == pytest.approx(stats.norm.logpdf(TRAIN, fit.params).sum())
    assert fit.is_trained
    assert len(steps) == losses.argmin() + 11
    assert len(fit.history) == steps[-1]


def test_without_patience_all_steps_are_taken():
    fit = stopped(patience=None, max_steps=333)
    assert fit.validation.steps[-1] == 333
    assert fit.params == pytest.approx(2, abs=0.1)


def test_waiting_does_not_use_up_the_patience():
    rate = optax.join_schedules([lambda _: 0.0, lambda _: RATE / 10], [200])
    assert stopped(optimizer=optax.sgd(rate)).params == pytest.approx(2, abs=0.15)


def test_held_out_rows_are_weighted_by_the_column_that_the_fit_names():
    train, held = (pd.DataFrame({"y": y, "w": [3, 1]}) for y in (TRAIN, HELD))
    options = {"optimizer": optax.sgd(RATE / 4), "freq_weights": "w", "validation": held}
    fit = mle.fit(lambda mean, row: located(mean, row["y"]), train, 0.0, **options)
    assert fit.params == pytest.approx(1.5, abs=0.06)


def test_the_history_on_held_out_rows_is_saved_printed_and_plotted(tmp_path):
    fit = stopped(batch_size=1)
    fit.save(tmp_path / "fit.json")
    loaded = mle.load(tmp_path / "fit.json")
    np.testing.assert_array_equal(loaded.validation, fit.validation)
    assert f"after step {fit.validation.steps[fit.validation.best]} of" in str(loaded)
    held_out = loaded.plot_convergence(figure.Figure().subplots()).lines[1]
    np.testing.assert_array_equal(held_out.get_data(), fit.validation)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mle.fit(located, TRAIN, 0.0, validation=HELD), "needs one, such as optax"),
        (lambda: stopped(starts=2), "one start"),
        (lambda: stopped(patience=0), "patience must be"),
        (lambda: stopped(np.array([1.0, np.nan])), "In validation.*row 1"),
        (lambda: stopped(np.array([1e200])), "In validation.*never finite"),
        (lambda: mle.compare(stopped(), stopped()), "was trained"),
        (lambda: mle.models.linear("y ~ 1", {"y": TRAIN}, validation={"y": HELD}), "stop early"),
    ],
)
def test_what_cannot_stop_early_is_refused(call, message):
    with pytest.raises(mle.InputError, match=message):
        call()


def network(key=0):
    class Network(eqx.Module):
        layers: list
        dropout: eqx.nn.Dropout
        scale: float

        def __call__(self, x):
            for layer in self.layers:
                x = layer(x)
            return self.dropout(x)

    first, second = jax.random.split(jax.random.key(key))
    layers = [eqx.nn.Linear(2, 3, key=first), jnp.tanh, eqx.nn.MLP(3, "scalar", 4, 1, key=second)]
    return Network(layers, eqx.nn.Dropout(0.5, inference=True), mle.positive(1.0))


def of_network(model, row):
    return jstats.norm.logpdf(row[1], model(row[0]), model.scale)


ROWS = np.random.default_rng(0).normal(size=(50, 2)), np.random.default_rng(1).normal(size=50)


def test_a_module_is_trained_as_equinox_would_train_it():
    optimizer = optax.chain(optax.add_decayed_weights(0.1), optax.sgd(0.1))
    fit = mle.fit(of_network, ROWS, network(), optimizer=optimizer, max_steps=3)
    assert fit.names[0] == "layers[0].weight[0,0]"
    assert (fit.n_free, fit.params.dropout.p) == (9 + 16 + 5 + 1, 0.5)

    def loss(free):
        model = eqx.tree_at(lambda m: m.scale, free, jnp.exp(free.scale))
        return -jax.vmap(of_network, (None, 0))(model, ROWS).mean()

    free = eqx.tree_at(lambda m: m.scale, network(), jnp.zeros(()))
    for _ in range(3):
        gradient, arrays = eqx.filter_grad(loss)(free), eqx.filter(free, eqx.is_array)
        free = eqx.apply_updates(
            free, optimizer.update(gradient, optimizer.init(arrays), arrays)[0]
        )
    np.testing.assert_allclose(fit.params(ROWS[0][0]), free(ROWS[0][0]), atol=1e-5)
    assert fit.params.scale == pytest.approx(np.exp(free.scale), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("route", ["fit", "fit_many", "solve"])
def test_a_module_with_a_maximum_gets_its_errors(route):
    model = eqx.nn.MLP(2, "scalar", 1, 0, key=jax.random.key(0))
    data = jax.tree.map(lambda a: a[None], ROWS) if route == "fit_many" else ROWS
    fit = getattr(mle, route)(lambda m, row: located(m(row[0]), row[1]), data, model)
    x = np.c_[ROWS[0], np.ones(50)]
    expected = np.linalg.lstsq(x, ROWS[1])[0], np.sqrt(np.diag(np.linalg.inv(x.T @ x)))
    for found, wanted in zip((fit.params, fit.stderr), expected, strict=True):
        np.testing.assert_allclose(np.ravel(found.layers[0].weight), wanted[:2], atol=1e-4)


def test_a_loaded_network_goes_on_where_it_ended(tmp_path):
    def trained(init, steps):
        return mle.fit(of_network, ROWS, init, optimizer=optax.adamw(0.01), max_steps=steps)

    first = trained(network(), 20)
    first.save(tmp_path / "fit.json")
    start = mle.load(tmp_path / "fit.json").as_start(network(key=1))
    assert start(ROWS[0][0]) == pytest.approx(first.params(ROWS[0][0]))
    again = trained(start, 1)
    assert again.history[0] == pytest.approx(first.loglik)
    assert again.floor[-1] == 0


def test_a_start_from_a_fit_keeps_what_its_constraints_demand():
    y = sample()
    stored = pickle.loads(pickle.dumps(mle.fit(normal, y, NORMAL_START)))
    assert_is_normal_fit(mle.fit(normal, y, stored.params), y)
    start = stored.as_start({"sd": mle.bounded(1e3, 1e2, 1e4), "mean": mle.fixed(-1.0)})
    assert (start["sd"].value, start["mean"].value) == (1e3, -1.0)
    with pytest.raises(mle.InputError, match=r"sd is \(2,\) in init and \(\) in the fit"):
        stored.as_start({"mean": 0.0, "sd": np.ones(2)})


def test_a_network_is_not_given_a_hessian_but_a_wide_regression_is_polished(monkeypatch):
    rng = np.random.default_rng(0)
    x, y, adam = rng.normal(size=(300, 50)), rng.normal(size=300), optax.adam(0.01)
    wide = mle.fit(lambda b, row: located(row[0] @ b, row[1]), (x, y), 0 * x[0], optimizer=adam)
    np.testing.assert_allclose(wide.errors, np.diag(np.linalg.inv(x.T @ x)) ** 0.5, rtol=1e-6)

    def of_layers(p, row):
        return located(jnp.tanh(row[0] @ p[0]) @ p[1], row[1])

    init = rng.normal(size=(50, 4)), rng.normal(size=4)
    monkeypatch.setattr(Likelihood, "value_grad_hessian", lambda *_: pytest.fail("a Hessian"))
    assert mle.fit(of_layers, (x, y), init, optimizer=adam, max_steps=50).is_trained


def test_masks_integers_and_keys_in_a_module_are_not_parameters():
    class Masked(eqx.Module):
        weight: jax.Array
        mask: jax.Array
        order: list
        divisor: int
        key: jax.Array

        def __call__(self, x):
            return (x * self.mask)[np.array(self.order)] @ self.weight / self.divisor

    model = Masked(jnp.zeros(1), jnp.array([False, True]), [1], 4, jax.random.key(0))
    fit = mle.fit(lambda m, row: located(m(row[0]), row[1]), ROWS, model)
    x, y = ROWS[0][:, 1], ROWS[1]
    assert fit.names == ("weight[0]",)
    assert fit.params.weight == pytest.approx(4 * x @ y / (x @ x))
    assert fit.confint("weight").high == pytest.approx(fit.values + 1.959964 * 4 / (x @ x) ** 0.5)


def test_a_blow_up_after_the_best_point_is_mentioned():
    rate = optax.join_schedules([lambda _: RATE, lambda _: np.nan], [12])
    fit = stopped(optimizer=optax.sgd(rate))
    assert fit.params == pytest.approx(4 * (1 - (1 - RATE) ** 10))
    assert "Lower the learning rate" in str(fit)


@pytest.mark.parametrize("wrapped", [lambda f: f, jax.jit, lambda f: jax.jit(f, inline=True)])
def test_an_optimizer_that_is_used_again_reads_its_globals_anew(wrapped):
    settings = {}
    optimizer = optax.chain(optax.scale_by_adam(), optax.sgd(wrapped(lambda _: settings["rate"])))
    for settings["rate"] in (0.25, 0.5):
        with unwarned():
            fit = mle.fit(located, TRAIN, 0.0, optimizer=optimizer, max_steps=1, polish=False)
        # Adam's first step is as long as the rate.
        assert fit.params == pytest.approx(settings["rate"])
