"""Whole programs in NumPy against XLA, and the counts that choose between the two."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from jax import lax
from jax.scipy import stats
from numpy.testing import assert_allclose

import mle_jax as mle
from mle_jax.runtime import Kernel
from mle_jax.tracing import precision
from tests.common import compilations
from tests.optional import given, st

pytestmark = pytest.mark.usefixtures("compiles_by_count")

HOST = jax.devices("cpu")[0]
MATRIX = np.arange(9.0).reshape(3, 3) / 10 + 2 * np.eye(3)
GAMMA = {"shape": mle.positive(1.0), "scale": mle.positive(1.0)}


def halvings(x):
    return lax.while_loop(lambda s: abs(s[0]) > 0.1, lambda s: (s[0] / 2, s[1] + x), (x, 0.0))


def filtered(x):
    def step(state, row):
        return (jnp.tanh(state[0] * x[0] + row), state[1] + 1), state[0] * x

    return lax.scan(step, (x[1], 0), x, reverse=True), lax.scan(step, (x[1], 0), x[:0])


PROGRAMS = {
    "scan": filtered,
    "its Hessian": jax.hessian(lambda x: filtered(x)[0][1].sum()),
    "a loop of its own for each entry": jax.vmap(halvings),
    "branches": lambda x: lax.switch(x[0].astype(int), [jnp.sin, lambda x: 0 * x + 1, jnp.exp], x),
    "a linear solve": jax.jacfwd(lambda x: jnp.linalg.solve(MATRIX + jnp.diag(x**2), x)),
    "broadcasts": lambda x: (
        jnp.ones((4, 3)) * x,
        (x[:, None] + jnp.zeros((2, 3, 1))).sum(axis=0),
        jnp.full((2, 2), x[0]).T,
        jnp.zeros((0, 3)) + x,
    ),
    "equal equations but for a parameter": lambda x: (x**2, x**3, x.astype(int), x.astype(bool)),
    "zeros of both signs": lambda x: (1 / (abs(x) * 0.0), 1 / (abs(x) * -0.0)),
    "constants and arguments as results": lambda x: (x, x, 1.5, MATRIX, jnp.arange(3)),
    "rules and checkpoints": jax.grad(lambda x: jax.checkpoint(jax.nn.softplus)(x).prod()),
}
KERNELS = {name: Kernel(f, [np.zeros(3)], HOST) for name, f in PROGRAMS.items()}
COMPILED = {name: Kernel(f, [np.zeros(3)], HOST) for name, f in PROGRAMS.items()}


@pytest.mark.parametrize("name", PROGRAMS)
@given(x=st.lists(st.integers(-40, 40), min_size=3, max_size=3))
def test_a_program_gives_the_same_in_both(name, x):
    x = np.array(x) / 8
    with precision():
        expected = COMPILED[name].for_pass(compiles=True)(x)
        with compilations() as compiled:
            found = KERNELS[name].for_pass()(x)
    assert not compiled
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert_allclose(ours, np.asarray(theirs), rtol=1e-11, atol=1e-11, strict=True)


def test_a_kernel_is_compiled_once_its_work_would_have_paid():
    x = np.linspace(0, 1, 2**16)
    kernel = Kernel(lambda x: jnp.sin(x).sum(), [x], HOST)
    with precision():
        with compilations() as soon:
            first = kernel.for_pass()(x)
        with compilations() as later:
            runs = [kernel.for_pass(calls=10) for _ in range(1000)]
        assert (len(soon), len(later)) == (0, 1)
        assert_allclose([first, runs[0](x), runs[-1](x)], np.sin(x).sum())


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: jnp.fft.fft(x).real[0], 6.0),
        (lambda x: lax.fori_loop(0, x[2].astype(int) * 10**7, lambda _, s: s + 1, 0.0), 3e7),
        (lambda x: lax.fori_loop(0, 10**7, lambda _, s: s + x[0], 0.0), 1e7),
    ],
    ids=["a missing primitive", "an open loop", "a long loop"],
)
def test_what_numpy_cannot_do_soon_is_compiled(function, expected):
    x = np.arange(1.0, 4)
    with precision(), compilations() as compiled:
        assert float(Kernel(function, [x], HOST).for_pass()(x)) == expected
    assert len(compiled) == 1


def gamma(p, x):
    return stats.gamma.logpdf(x, p["shape"], scale=p["scale"])


def test_nothing_compiles_for_a_small_fit_and_what_follows_it():
    x = np.random.default_rng(0).gamma(3, 2, 700)
    with compilations() as compiled:
        for _ in range(3):
            fit = mle.fit(lambda p, x: gamma(p, x + 0), x, GAMMA, cov_type="robust")
        fit.confint(method="profile"), fit.scores(), str(fit)
        mean = fit.derive(lambda p: p["shape"] * p["scale"])
        mean.confint(method="profile")
        tail = mle.dist.weibull.logsf(x[:11], 2.0, 3.0)
        bound = mle.efficiency.cramer_rao(
            gamma, None, fit.as_start(GAMMA), 700, support=(0, np.inf)
        )
    assert not compiled
    shape, _, scale = scipy.stats.gamma.fit(x, floc=0)
    assert_allclose([*fit.values, mean.value], [shape, scale, x.mean()], rtol=1e-7)
    assert_allclose(tail, -((x[:11] / 3) ** 2))
    information = [[scipy.special.polygamma(1, shape), 1 / scale], [1 / scale, shape / scale**2]]
    assert_allclose(bound.cov, np.linalg.inv(information) / 700, rtol=1e-6)


def test_nothing_compiles_for_small_formulas():
    # Formulas share their kernels, so this process may have compiled them already.
    script = """
import numpy as np, mle_jax as mle
from tests.common import compilations
rng = np.random.default_rng(0)
g, x = np.arange(300) // 15, rng.normal(size=300)
y = rng.negative_binomial(5, 5 / (5 + np.exp(1 + x / 3 + rng.normal(0, 0.5, 20)[g])))
for model, y in {"negative_binomial": y, "gamma": y + 0.5, "logistic": y > 2, "linear": y}.items():
    for formula in ("y ~ x", "y ~ x + (1 | g)"):
        with compilations() as compiled:
            fit = getattr(mle.models, model)(formula, frame := {"x": x, "g": g, "y": y})
            str(fit), fit.predict(frame), fit.marginal_effects(), fit.residuals()
        assert fit.converged and not compiled, (model, formula)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_named_devices_are_obeyed():
    x = np.random.default_rng(1).gamma(3, 2, 100)
    with compilations() as compiled:
        fit = mle.fit(
            lambda p, x: -p * x + jnp.log(p) + 0 * x**5, x, mle.positive(1.0), devices="cpu"
        )
    assert compiled
    assert_allclose(fit.values, 1 / x.mean())


def test_small_data_stays_on_the_host_unless_the_accelerator_is_named(monkeypatch):
    other = jax.devices("cpu")[1]
    monkeypatch.setattr("mle_jax.runtime.placement.is_accelerator", lambda device: device == other)

    def is_accelerated(rows, **keywords):
        with jax.default_device(other):
            fit = mle.fit(
                lambda p, x: -((x - p) ** 2) / 2, np.cos(np.arange(rows)), 0.0, **keywords
            )
        return fit._handle_for("A test").likelihood.placement.accelerated

    assert not is_accelerated(1000)
    assert is_accelerated(1000, devices=[other])
    assert is_accelerated(200_000)


def test_a_script_gives_the_same_bits_each_time():
    script = """
import jax.numpy as jnp, numpy as np, mle_jax as mle
from tests.common import compilations
x = np.random.default_rng(0).gumbel(size=250_000)
def gumbel(p, x):
    return -(z := (x - p[0]) / p[1]) - jnp.exp(-z) - jnp.log(p[1])
for _ in range(8):
    with compilations() as compiled:
        fit = mle.fit(gumbel, x, (0.5, mle.positive(2.0)))
    print(len(compiled), fit.values.tobytes().hex(), fit.cov.tobytes().hex())
"""
    runs = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) for _ in "ab"]
    first, second = (run.communicate()[0].splitlines() for run in runs)
    assert first == second
    counts = [int(line.split()[0]) for line in first]
    assert counts[0] == 0 and sum(counts) > 0


@pytest.mark.parametrize("name", ["erf", "erfc", "lgamma"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_special_functions_without_scipy_agree_with_xla(monkeypatch, name, dtype):
    monkeypatch.delitem(sys.modules, "scipy.special")
    x = np.array([0, -0.0, -3, -2.5, 1e-9, 0.3, 1, 2, 7.5, 1e30, np.inf, -np.inf, np.nan], dtype)

    def function(x):
        return getattr(lax, name)(x), getattr(lax, name)(x[5])

    with precision():
        expected = Kernel(function, [x], HOST).for_pass(compiles=True)(x)
        found = Kernel(function, [x], HOST).for_pass()(x)
    assert "scipy.special" not in sys.modules
    for ours, theirs in zip(found, expected, strict=True):
        tolerance = 100 * np.finfo(dtype).eps
        assert_allclose(ours, np.asarray(theirs), rtol=tolerance, atol=tolerance, strict=True)


TIES = {
    "a floor": lambda t: jnp.floor(t / 0.1),
    "an index": lambda t: jnp.arange(40.0)[(t / 0.1).astype(int)],
    "a product and a sum": lambda t: jnp.floor(t * 10 - 3),
    "a comparison": lambda t: jnp.round(10 * t) / 10 > 0.3,
    "two constants": lambda t: t + 0.1 + 0.2 > 0.6,
    "a loop": lambda t: lax.scan(lambda s, _: (s + jnp.floor(t / 0.1), 0), 0 * t, length=2)[0],
}


@pytest.mark.parametrize("name", TIES)
def test_rows_on_the_edge_of_a_bin_fall_where_jit_puts_them(name):
    t = np.arange(300) % 30 / 10
    y = np.random.default_rng(0).normal(t)
    fit = mle.fit(lambda p, row: -((row[1] - p * TIES[name](row[0])) ** 2) / 2, (t, y), 0.0)
    with precision():
        x = np.asarray(jax.jit(jax.vmap(TIES[name]))(t), float)
    assert_allclose(fit.values, x @ y / (x @ x))


@pytest.mark.parametrize(
    "log_density",
    [
        lambda p, x: stats.beta.logpdf(x, p, 2.0),
        lambda p, x: stats.betabinom.logpmf(jnp.where(x > 0.7, 4.0, 1.0), 4, p, 2.0),
        lambda p, x: stats.gamma.logpdf(x / 3, p, scale=1.5),
        lambda p, x: mle.dist.right_censored(stats.gamma, x, 2.0, scale=p, observed=x < 0.7),
        lambda p, x: jnp.where(jnp.log(3 * x) > -jnp.inf, mle.dist.weibull.logpdf(x, p, 2.0), 0),
        lambda p, x: jnp.where(x - 0.3 > 0, stats.norm.logpdf(x / p) - jnp.log(p), -p),
    ],
)
def test_ordinary_checks_of_the_support_are_no_ties(log_density):
    with compilations() as compiled:
        mle.fit(log_density, np.random.default_rng(0).beta(3, 2, 100), mle.positive(1.0))
    assert not compiled
