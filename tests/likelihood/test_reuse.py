"""Fits that differ only in some scalars, or that call the same Python, share one program."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats as jstats
from scipy import stats

import mle_jax as mle
from mle_jax.tracing import Density
from mle_jax.tracing.reuse import lifting
from mle_jax.tracing.reuse import recognition as reuse
from mle_jax.tracing.reuse.caches import recently_made
from mle_jax.tracing.reuse.snapshots import snapshot
from tests.common import NORMAL_START, assert_is_normal_fit, compilations, normal, sample

Y = sample()
CODED = {"g": np.arange(100) % 40, "y": Y}
# After the first two come the values that a compiler or an analysis could treat specially.
VALUES = (1.5, 2.5, 0.0, 1.0, 2.5, -3)


def forget(monkeypatch):
    monkeypatch.setattr(lifting, "_patterns", {})
    monkeypatch.setattr(reuse, "_programs", recently_made(64))


@pytest.fixture(autouse=True)
def as_in_a_fresh_process(monkeypatch):
    forget(monkeypatch)


def programs(fit):
    return [term.density.program for term in fit._handle_for("x").likelihood.terms]


def traced(function, init=0.0, data=Y, dtype=np.float64):
    table, parameters = mle.data.InputTable.read(data, {}), mle.parameters.Parameters(init)
    return Density.trace(function, parameters, table, np.dtype(dtype))


def assert_one_more_program(found):
    first, second, *later = found
    assert first != second
    assert all(each == second for each in later)


def test_a_scan_over_a_fixed_value_and_a_unit_compiles_twice(compiles_by_count):
    y = np.random.default_rng(0).gamma(2, 3, 300)

    def fitted(shape, unit):
        def log_density(p, y):
            return jstats.gamma.logpdf(y * unit, p["shape"], scale=p["scale"])

        init = {"shape": mle.fixed(shape), "scale": mle.positive(1.0)}
        fit = mle.fit(log_density, y, init, devices="cpu")
        scale = y.mean() * unit / shape
        assert np.isclose(fit.params["scale"], scale)
        assert np.isclose(fit.loglik, stats.gamma.logpdf(y * unit, shape, scale=scale).sum())
        return programs(fit)[0]

    assert not fitted(1.7, 1.1).is_repeated
    assert fitted(1.8, 1.2).is_repeated
    with compilations() as later:
        fitted(1.9, 1.3), fitted(2, 2), fitted(1.0, 1.0), fitted(1.7, 1.1)
    assert not later


def in_a_scan(y, c):
    def step(total, weight):
        return total + weight * c, weight * c

    total, parts = jax.lax.scan(step, y, jnp.array([0.25, 0.75]), reverse=True)
    return total + 4 * parts[0] - parts.sum()


def in_a_while_loop(y, c):
    def step(state):
        return state[0] + 1, state[1] + c / 2

    return jax.lax.while_loop(lambda state: state[0] < 2, step, (0, y))[1]


SHIFTS = {
    "a closure": lambda y, c: y + c,
    "a NumPy scalar": lambda y, c: y + np.float64(c),
    "a JAX scalar": lambda y, c: y + jnp.asarray(float(c)),
    "a helper": lambda y, c: jax.jit(lambda y: y + c)(y),
    "a helper's argument": lambda y, c: jax.jit(jnp.add)(y, float(c)),
    "a helper's array": lambda y, c: jax.jit(lambda y: (y + np.array([0, 2.0 * c])).mean())(y),
    "a scan": in_a_scan,
    "a while loop": in_a_while_loop,
    "a nested loop": lambda y, c: jax.lax.fori_loop(0, 2, lambda _, y: in_a_scan(y, c / 2), y),
    "a branch": lambda y, c: jax.lax.cond(y > 3, lambda: y + c, lambda: c + y),
    "piecewise": lambda y, c: jnp.piecewise(y, [y > 3], [lambda y: y + c, lambda y: c + y]),
    "a checkpoint": lambda y, c: jax.checkpoint(lambda y: y + c)(y),
}


@pytest.mark.parametrize("where", SHIFTS)
def test_a_scalar_becomes_an_argument_wherever_it_is(where):
    def program(c):
        fit = mle.fit(
            lambda p, y: normal(p | {"mean": SHIFTS[where](p["mean"], c)}, y), Y, NORMAL_START
        )
        assert_is_normal_fit(fit, Y - c, rtol=1e-6)
        return programs(fit)

    assert_one_more_program(list(map(program, VALUES)))


def test_an_integer_becomes_an_argument():
    def program(cut):
        fit = mle.fit(lambda p, y: normal(p, jnp.where(y > 3, cut, y)), Y, NORMAL_START)
        assert_is_normal_fit(fit, np.where(Y > 3, cut, Y))
        return programs(fit)

    assert_one_more_program(list(map(program, (4, 5, 0, 1))))


def test_a_scalar_may_steer_the_trace():
    def mean(c):
        fit = mle.fit(lambda p, y: normal(p, y + c if c > 1 else y - abs(c)), Y, NORMAL_START)
        return fit.params["mean"]

    np.testing.assert_allclose(list(map(mean, (1.5, 2.5, 0.5))), Y.mean() + np.r_[1.5, 2.5, -0.5])


def test_limits_become_arguments():
    def program(low, high):
        fit = mle.fit(normal, Y, {"mean": 0.0, "sd": mle.bounded(1.5, low, high)})
        assert_is_normal_fit(fit, Y)
        return programs(fit)

    assert_one_more_program([program(0.1, 5), program(0.2, 7), program(0, 4), program(1, 9.5)])


def grouped(c):
    function = mle.grouped(lambda p, rows, mask: normal(p, rows["y"] + c).sum(where=mask), "g")
    return mle.fit(function, {"y": Y, "g": np.arange(100) // 4}, NORMAL_START)


def sequential(c):
    function = mle.sequential(lambda p, state, y: (state, normal(p, y + c)), lambda p: 0.0)
    return mle.fit(function, Y, NORMAL_START)


def penalized(c):
    return mle.fit(
        lambda p, y: jstats.norm.logpdf(y, p["mean"]),
        Y,
        {"mean": 0.0},
        penalty=lambda p: (p["mean"] - Y.mean() - 2 * c) ** 2 * len(Y) / 2,
    )


def mixed(c):
    def log_density(p, effects, row):
        return jstats.norm.logpdf(row["y"] + c, p["mean"] + effects["g"], 2.0)

    data = {"y": Y, "g": np.arange(100) // 4}
    return mle.fit(mle.mixed(log_density, {"g": ()}), data, {"mean": 0.0})


def extended(c):
    return mle.fit(
        lambda p, y: jstats.norm.logpdf(y + c, p["mean"]) + jnp.log(p["rate"]),
        Y,
        {"mean": 0.0, "rate": mle.positive(10.0)},
        expected_count=lambda p: p["rate"] * (c + 4),
    )


def in_float32(c):
    return mle.fit(lambda p, y: normal(p, y + c), Y, NORMAL_START, dtype="float32")


@pytest.mark.parametrize("fitted", [grouped, sequential, mixed, penalized, extended, in_float32])
def test_every_kind_of_term_is_shared(fitted):
    fits = list(map(fitted, VALUES))
    means = [fit.params["mean"] for fit in fits]
    np.testing.assert_allclose(means, Y.mean() + VALUES, atol=1e-6)
    assert_one_more_program(list(map(programs, fits)))


def test_many_fits_compile_nothing_for_a_third_value():
    sets = np.stack([Y, 2 * Y])

    def check(c):
        fits = mle.fit_many(lambda p, y: normal(p, y + c), sets, NORMAL_START, devices="cpu")
        np.testing.assert_allclose(fits.params["mean"], sets.mean(axis=1) + c)

    check(1.5), check(2.5)
    with compilations() as later:
        check(0.0)
    assert not later


def test_a_program_that_has_compiled_code_stays_in_use():
    def fitted(c):
        return programs(mle.fit(lambda p, y: normal(p, y + c), Y, NORMAL_START, devices="cpu"))

    first = fitted(1.5)
    traced(lambda p, y: normal(p, y + 2.5), NORMAL_START)
    assert fitted(1.5) == first


def test_a_reference_level_stays_a_lookup():
    def lookups(reference):
        def log_density(p, row):
            table = jnp.concatenate([jnp.full(1, reference), p])
            return jstats.norm.logpdf(row["y"], table[row["g"]])

        predictors = traced(log_density, np.zeros(39), CODED).program.predictors
        return len(predictors.lookups) if predictors else 0

    assert list(map(lookups, (1.0, 2.0, 0.0, 3.0, 0.0))) == [0, 0, 1, 0, 1]


def outcome(fitted, c):
    try:
        fit = fitted(c)
    except mle.InputError as error:
        return str(error), 0.0
    return [problem.kind for problem in fit.problems], np.r_[fit.values, fit.errors, fit.loglik]


WITH_ZEROS = np.r_[0.0, 0.0, abs(Y)]
AWKWARD = {
    "a kink": lambda c: mle.fit(lambda m, y: -jnp.maximum(c * (y - m), m - y), Y[:99], 0.0),
    "a support": lambda c: mle.fit(
        lambda m, y: jnp.where(y + c >= m, m - y, -jnp.inf), Y, Y.min() - 1
    ),
    "a power of 0": lambda c: mle.fit(
        lambda s, y: -((y / s) ** c) - jnp.log(s), WITH_ZEROS, mle.positive(1.0)
    ),
    "a power of a negative number": lambda c: mle.fit(
        lambda m, y: -((y - m) ** (2.0 * round(c))), Y, 0.0
    ),
    "a quotient that is never negative": lambda c: mle.fit(lambda m, y: (y - m) ** 2 / c, Y, 0.0),
    "a negative code": lambda c: mle.fit(
        lambda p, row: -((row["y"] - p[row["g"] - round(c)]) ** 2), CODED, np.zeros(40)
    ),
    "a shifted code": lambda c: mle.fit(
        lambda p, row: -((row["y"] - p[(row["g"] + round(c)) % 40]) ** 2), CODED, np.zeros(40)
    ),
    "a density": lambda c: mle.fit(lambda m, y: jnp.exp(-c * (y - m) ** 2), Y, 0.0),
    "a weight of 0": lambda c: mle.fit(
        lambda p, y: -((y - p[0] - (c - 1) * p[1]) ** 2) - (c - 1) * p[1] ** 2, Y, np.zeros(2)
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", AWKWARD)
def test_a_fit_does_not_depend_on_those_before_it(case, monkeypatch):
    words, numbers = outcome(AWKWARD[case], 1.0)
    forget(monkeypatch)
    *_, (later_words, later_numbers) = (outcome(AWKWARD[case], c) for c in (2.25, 3.25, 1.0))
    assert later_words == words
    np.testing.assert_allclose(later_numbers, numbers, rtol=1e-6, atol=1e-9)


def test_a_scalar_beside_a_rule_of_the_users_is_lifted():
    def program(c, slope=1.0):
        function = jax.custom_jvp(lambda x: x)
        function.defjvps(lambda change, *_: slope * change)
        return traced(lambda m, y: function(m * c) * y).program

    assert_one_more_program(found := list(map(program, VALUES)))
    assert program(0.5, slope=2.0) not in found


def on_the_host(function, y):
    # The callback runs in a thread of JAX's, which may not have 64-bit types switched on.
    shape = jax.ShapeDtypeStruct((), np.float32)
    return jax.pure_callback(function, shape, y.astype(np.float32), vmap_method="expand_dims")


def calling(function):
    return lambda p, y: normal(p, y + on_the_host(function, y))


def constant(y, value):
    return np.full(y.shape, np.sum(value), np.float32)


def closing_over(value):
    return lambda y: constant(y, value)


@pytest.mark.parametrize(
    "make",
    [
        closing_over,
        lambda value: closing_over((value, 0)),
        lambda value: lambda y, value=value: constant(y, value),
        lambda value: functools.partial(constant, value=value),
        lambda value: lambda y, inner=closing_over(value): inner(y),  # noqa: B008
    ],
)
def test_a_callback_is_known_by_its_code_and_closure(make):
    def program(value):
        return traced(calling(make(value)), NORMAL_START).program

    assert program(1.0) is program(1.0)
    assert program(1.0) is not program(2.0)
    assert program(0.0) is not program(-0.0)


SETTINGS = {"shift": 0.0}


def test_a_callback_never_meets_stale_code(monkeypatch):
    def check(function, shift):
        fit = mle.fit(calling(function), Y, NORMAL_START)
        assert_is_normal_fit(fit, Y + shift)
        return programs(fit)

    found = []
    for shift in (1.0, 2.0):
        monkeypatch.setitem(SETTINGS, "shift", shift)
        found.append(check(lambda y: constant(y, SETTINGS["shift"]), shift))
    assert found[0] == found[1]

    table = np.ones(1)
    check(closing_over(table), 1.0)
    table[0] = 2.0
    check(closing_over(table), 2.0)
    check(closing_over(np.ones(1)), 1.0)

    check(first := closing_over(1.0), 1.0)
    first.__closure__[0].cell_contents = 3.0
    check(closing_over(1.0), 1.0)


def test_the_failures_of_one_fit_stay_out_of_the_next():
    def picky(y):
        if (y > 50).any():
            raise RuntimeError("Too large.")
        return constant(y, 0)

    def fitted(y):
        return mle.fit(lambda p, y: calling(picky)(p, y) + jnp.log(y + 50), y, NORMAL_START)

    with pytest.raises(mle.InputError, match="Too large"):
        fitted(np.r_[Y[1:], 100])
    with pytest.raises(mle.InputError, match="not finite"):
        fitted(np.r_[Y[1:], -100])


def test_a_differential_equation_is_one_program_until_a_global_changes(monkeypatch):
    diffrax = pytest.importorskip("diffrax")
    decay = diffrax.ODETerm(lambda t, y, rate: SETTINGS["shift"] - rate * y)

    def log_density(rate, t):
        return diffrax.diffeqsolve(decay, diffrax.Heun(), 0.0, t, 0.1, 1.0, args=rate).ys[-1]

    first = traced(log_density).program
    with compilations() as again:
        assert traced(log_density).program is first
    assert first.calls_python
    assert not again
    monkeypatch.setitem(SETTINGS, "shift", 1.0)
    assert traced(log_density).program is not first


def value_at_zero(function, init=0.0):
    density = traced(function, init)
    with mle.tracing.precision():
        return float(density.program(density.constants, np.zeros(1), [np.float64(0)]))


def test_a_function_with_a_solver_is_traced_again_if_anything_has_changed():
    eqx = pytest.importorskip("equinox")
    state = {"shift": [1.0], "table": np.zeros(2, np.float32)}
    helper = jax.jit(lambda y: y + state["shift"][0] + (y + state["table"]).sum())

    def log_density(m, y):
        return m + eqx.error_if(helper(y), y > 100, "Too large.")

    assert snapshot(log_density) == snapshot(log_density) is not None
    assert value_at_zero(log_density) == 1
    state["shift"][0] = 2.0
    assert value_at_zero(log_density) == 2
    (old := state["table"])[0] = 4
    assert value_at_zero(log_density) == 6
    state["table"], old[0] = old.copy(), 100
    assert value_at_zero(log_density) == 6
    for held in (1.0, 2.0):
        assert value_at_zero(lambda p, y: log_density(p[1], y), (0.0, mle.fixed(held))) == 6 + held


def reading(path):
    with open(path) as file:
        return float(file.read())


def importing(path):
    import pathlib

    return float(pathlib.Path(path).read_text())


@pytest.mark.parametrize(
    "read", [reading, importing, np.loadtxt, lambda path: np.loadtxt(path), lambda p: sample(1)[0]]
)
def test_a_helper_that_may_read_outside_state_has_no_snapshot(read):
    eqx = pytest.importorskip("equinox")
    assert snapshot(eqx, jax.jit(lambda y: y + 1)) is not None
    assert snapshot(eqx, jax.jit(lambda y: y + read("shift.txt"))) is None


def test_a_method_of_the_parameters_is_never_stale(monkeypatch):
    class Shifted(NamedTuple):
        mean: float

        def of(self, y):
            return self.mean + y + SETTINGS["shift"]

    eqx = pytest.importorskip("equinox")
    for shift in (1.0, 2.0):
        monkeypatch.setitem(SETTINGS, "shift", shift)
        assert value_at_zero(lambda p, y: eqx.filter_jit(p.of)(y), Shifted(0.0)) == shift
