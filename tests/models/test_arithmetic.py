"""Long integers and booleans inside formulas, against Python's own integers."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import mle_jax as mle

T0 = 1_700_000_000_000_000_001
DAYS = [T0 + k * 86_400 * 10**9 + k for k in range(8)]
NANOSECONDS = [T0 + k for k in (0, 1, 3, 7, 12)]

TABLES = {
    "dict": dict,
    "dict of polars": lambda columns: pl.DataFrame(columns).to_dict(),
    "dict of pyarrow": lambda columns: {k: pa.array(v) for k, v in columns.items()},
    "nullable": lambda columns: pd.DataFrame({k: pd.array(v) for k, v in columns.items()}),
    "arrow dtypes": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "polars": pl.DataFrame,
    "pyarrow": pa.table,
}


def square(t):
    return t * t


def square_of_array(t):
    return np.asarray(t) ** 2


def gap_of_arrays(end, start):
    return np.asarray(end) - np.asarray(start)


def since(t):
    return t - T0


def total(a, b):
    return a + b


def column(term, table):
    """The term's values, which each row must also get alone."""
    design = mle.design(f"0 + {term}", table)
    for row, expected in enumerate(design.x):
        one = {name: values[row : row + 1] for name, values in table.items()}
        assert_allclose(design.matrix(one)[0], expected, rtol=1e-12)
    return design.x[:, -1]


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(t**2 / 1e32)", lambda t: t**2 / 10**32),
        ("I(t**2 / 10**32)", lambda t: t**2 / 10**32),
        ("I(t * t)", lambda t: t * t),
        ("I(t * 1000)", lambda t: t * 1000),
        ("I(-7 * t)", lambda t: -7 * t),
        ("I(t**-1)", lambda t: 1 / t),
        ("I((t - T0)**2)", lambda t: (t - T0) ** 2),
        ("I(t + t + t + t + t + t)", lambda t: 6 * t),
        ("I(sum([t] * 20))", lambda t: 20 * t),
        ("np.sum([t] * 20, axis=0)", lambda t: 20 * t),
        ("np.square(t)", lambda t: t**2),
        ("np.power(t, 3)", lambda t: t**3),
        ("t.pow(2)", lambda t: t**2),
        ("I(t.values**2)", lambda t: t**2),
        ("I(np.where(t > 0, t, 0)**2)", lambda t: t**2),
        ("poly(t, 2, raw=True)", lambda t: t**2),
        ("square(t)", lambda t: t**2),
        ("square_of_array(t)", lambda t: t**2),
        ("np.sqrt(square_of_array(t))", lambda t: t),
        ("I(Q('t') * t)", lambda t: t**2),
    ],
)
def test_long_integers_do_not_wrap_around(term, expected):
    assert_allclose(column(term, {"t": DAYS}), [float(expected(t)) for t in DAYS], rtol=1e-14)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(t - 1700000000000000000)", lambda t: t - T0 + 1),
        ("I(t - 1.7e18)", lambda t: t - T0 + 1),
        ("I(T0 - t)", lambda t: T0 - t),
        ("I((t - start)**2 / 2)", lambda t: (t - T0) ** 2 / 2),
        ("I(t - microseconds * 1000)", lambda t: t - (T0 // 1000 + 1) * 1000),
        ("I(2 * t - start - start)", lambda t: 2 * (t - T0)),
        ("I(t % 5)", lambda t: t % 5),
        ("I(t // 2 - start // 2)", lambda t: t // 2 - T0 // 2),
        ("I(t > start + 2)", lambda t: t > T0 + 2),
        ("I(t > 1.7e18)", lambda t: True),
        ("np.abs(start - t)", lambda t: t - T0),
        ("np.mod(t + 1, 2)", lambda t: (t + 1) % 2),
        ("I(np.maximum(t, start + 2) - start)", lambda t: max(t - T0, 2)),
        ("since(t)", lambda t: t - T0),
        ("gap_of_arrays(t, start)", lambda t: t - T0),
        ("gap_of_arrays(t, T0)", lambda t: t - T0),
        ("center(t)", lambda t: t - Fraction(sum(NANOSECONDS), 5)),
        ("I(pd.to_datetime(t).dt.nanosecond)", lambda t: t % 1000),
    ],
)
def test_differences_of_long_integers_are_exact(term, expected):
    table = {"t": NANOSECONDS, "start": [T0] * 5, "microseconds": [T0 // 1000 + 1] * 5}
    assert_allclose(column(term, table), [float(expected(t)) for t in NANOSECONDS], rtol=1e-14)


@given(st.lists(st.tuples(st.integers(-(2**63), 2**63 - 1), st.integers(-9, 9)), min_size=1))
def test_arithmetic_is_that_of_python_integers(pairs):
    a = [first for first, _ in pairs]
    b = [min(max(first + gap, -(2**63)), 2**63 - 1) for first, gap in pairs]
    design = mle.design("0 + I(a - b) + I(a + b) + I(a * b) + I(-a) + I(a % 7)", {"a": a, "b": b})
    expected = [[p - q, p + q, p * q, -p, p % 7] for p, q in zip(a, b, strict=True)]
    assert_allclose(design.x, np.array(expected, float), rtol=1e-15)


def test_a_difference_is_exact_when_one_side_is_short():
    edge = 2**53
    table = {"end": [edge + 1, edge + 3], "start": [edge - 1, edge - 2]}
    assert_array_equal(column("I(end - start)", table), [2, 5])
    design = mle.design("0 + I(end - 9007199254740993)", table)
    assert_array_equal(design.matrix({"end": [edge - 2]}), [[-3]])


def test_unsigned_integers_have_negative_differences():
    a = np.array([2**64 - 9, 2**63 + 1], np.uint64)
    table = {"a": a, "b": a + np.uint64(3)}
    assert_array_equal(column("I(a - b)", table), [-3, -3])
    assert_array_equal(column("I(a % 10)", table), [(2**64 - 9) % 10, (2**63 + 1) % 10])
    assert_allclose(column("I(-a)", table), [-(2.0**64), -(2.0**63)])


@pytest.mark.parametrize("convert", TABLES.values(), ids=TABLES)
def test_every_kind_of_table_keeps_long_integers_and_booleans(convert):
    flags = [True, True, False, True, False]
    table = convert({"t": [*NANOSECONDS, None], "a": [*flags, None]})
    design = mle.design("I(t - T0) + I(t * t) + I(a + a) + C(t)", table, missing="drop")
    expected = [
        [1, t - T0, float(t * t), 2 * a, *(t == level for level in NANOSECONDS[1:])]
        for t, a in zip(NANOSECONDS, flags, strict=True)
    ]
    assert design.names[-1] == f"C(t)[T.{T0 + 12}]"
    assert_allclose(design.x[:5], expected, rtol=1e-15)
    assert_allclose(design.matrix(table), design.x, rtol=1e-15)


@pytest.mark.parametrize(
    "table",
    [
        {"id": [Decimal(t) for t in NANOSECONDS]},
        {"id": [10**30 + k for k in range(5)]},
        {"id": np.uint64(2**64 - 9) + np.arange(5, dtype=np.uint64)},
        pa.table({"id": pa.array(map(Decimal, NANOSECONDS), pa.decimal128(20, 0))}),
        pl.DataFrame({"id": pl.Series(NANOSECONDS, dtype=pl.Int128)}),
    ],
)
def test_long_labels_stay_apart(table):
    assert_array_equal(mle.design("0 + C(id)", table).x, np.eye(5))


def test_a_model_of_squared_timestamps_equals_polyfit():
    t = np.arange(200) * 86_400 * 10**9
    u = t / 1e16
    y = 2 - u + u**2 + np.random.default_rng(0).normal(0, 0.1, 200)
    fit = mle.models.linear("y ~ I(t / 1e16) + I(t**2 / 1e32)", {"t": t, "y": y})
    line = np.polyfit(u, y, 2)
    assert_allclose(fit.params["coef"], line[::-1], rtol=1e-6)
    assert_allclose(fit.predict({"t": [10**15]}), np.polyval(line, 0.1), rtol=1e-6)


FLAGS = {
    "a": [True, True, False, False],
    "b": [True, False, True, False],
    "x": [1.0, 2.0, -1.0, -2.0],
    "g": ["u", "v", "u", "v"],
}


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(a + b)", [2, 1, 1, 0]),
        ("I(a - b)", [0, 1, -1, 0]),
        ("I(-a)", [-1, -1, 0, 0]),
        ("I(a + True)", [2, 2, 1, 1]),
        ("I(a * b + a * b)", [2, 0, 0, 0]),
        ("I((a + b) / 2)", [1, 0.5, 0.5, 0]),
        ("I((x > 0) + (g == 'u'))", [2, 1, 1, 0]),
        ("I(np.isin(g, ['u']) + np.isin(x, [1, 2]))", [2, 1, 1, 0]),
        ("I(~a + ~b)", [0, 1, 1, 2]),
        ("np.add(a, b)", [2, 1, 1, 0]),
        ("np.subtract(x > 0, b)", [0, 1, -1, 0]),
        ("a.add(b)", [2, 1, 1, 0]),
        ("total(a, g.str.startswith('u'))", [2, 1, 1, 0]),
        ("np.exp(a)", [np.e, np.e, 1, 1]),
        ("center(a)", [0.5, 0.5, -0.5, -0.5]),
        ("center(a + b)", [1, 0, 0, -1]),
        ("I(a & b)", [1, 0, 0, 0]),
        ("I(a | b)", [1, 1, 1, 0]),
        ("I(a ^ b)", [0, 1, 1, 0]),
        ("I(~a)", [0, 0, 1, 1]),
        ("I(~(a * b))", [0, 1, 1, 1]),
        ("np.where(a, x, 0)", [1, 2, 0, 0]),
        ("I(np.array([5, 7])[a * 1])", [7, 7, 5, 5]),
        ("x.map(lambda v: v + 1)", [2, 3, 0, -1]),
        ("I(g + 'w' == 'uw')", [1, 0, 1, 0]),
        ("exp10(x)", [10, 100, 0.1, 0.01]),
    ],
)
def test_booleans_count_in_arithmetic_and_stay_booleans_in_logic(term, expected):
    assert_allclose(column(term, FLAGS), expected, rtol=1e-15)


def test_booleans_keep_their_names():
    names = mle.design("a + C(b) + C(a * b) + I(a & b)", FLAGS).names
    assert names == ("Intercept", "a", "C(b)[T.True]", "C(a * b)[T.True]", "I(a & b)")


def test_a_name_in_backticks_is_not_confused_with_a_similar_one():
    table = {"a b": [1.0, 3.0], "a_b": [10.0, 20.0]}
    assert_array_equal(column("I(center(`a b`) + a_b)", table), [9, 21])


def test_logic_on_a_count_is_refused():
    with pytest.raises(mle.InputError, match="Cannot evaluate"):
        mle.design("I(~(a + b))", FLAGS)


def test_a_function_that_changes_its_argument_changes_no_column():
    def doubled(x):
        x *= 2
        return x

    assert_array_equal(mle.design("0 + doubled(x) + x", FLAGS).x, np.outer(FLAGS["x"], [2, 1]))
