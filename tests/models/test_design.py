"""Formulas over messy frames. Nothing here compiles, apart from one custom fit."""

from decimal import Decimal

import numpy as np
import pandas as pd
import patsy
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.scipy import stats
from numpy.testing import assert_allclose, assert_array_equal

import mle_jax as mle


def refused(formula, frame, message, **options):
    with pytest.raises(mle.InputError, match=message):
        mle.design(formula, frame, **options)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ group + x + x:group",
        "np.log(dose) ~ 0 + group + I(x ** 2)",
        "y ~ C(group, Treatment('c')) + center(x)",
        "y ~ C(group, Sum) + bs(dose, df=4)",
        "y ~ C(group, levels=['c', 'b', 'a']) + Q('dose')",
    ],
)
def test_columns_equal_patsys(frame, formula):
    design, (y, x) = mle.design(formula, frame), patsy.dmatrices(formula, frame)
    assert_allclose(design.x, x, atol=1e-12)
    assert_allclose(design.y, y[:, 0])
    assert_allclose(design.matrix(frame[7:9]), x[7:9], atol=1e-12)


@pytest.mark.parametrize(
    "convert",
    [
        lambda f: f.convert_dtypes(),
        lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
        lambda f: f.astype(object),
        lambda f: f.astype({"group": pd.CategoricalDtype(["unused", "a", "b", "c"])}),
        lambda f: f.set_axis([7] * len(f)),
        lambda f: f.set_axis(pd.MultiIndex.from_product([range(20), list("zyx")])),
        lambda f: f.assign(x=[None if np.isnan(x) else Decimal(x) for x in f.x]),
        lambda f: f.assign(group=f.group.fillna(" ")),
        lambda f: f.to_dict("list"),
        pl.from_pandas,
        lambda f: pl.from_pandas(f).cast({"group": pl.Categorical, "count": pl.UInt8}),
        lambda f: pl.from_pandas(f).cast({"group": pl.Enum(["unused", "a", "b", "c"])}),
        pa.Table.from_pandas,
        lambda f: pa.table(f.astype({"group": "category"})).to_pandas(types_mapper=pd.ArrowDtype),
        lambda f: pa.Table.from_pandas(f.astype({"group": "category", "count": "Int8"})),
    ],
)
def test_every_kind_of_table_gives_the_same_columns(frame, convert):
    frame = frame.assign(flag=(frame.won == 1).astype("boolean"), other=np.nan)
    frame = frame.astype({"count": float})
    for row, name in enumerate(["x", "group", "count", "flag"]):
        frame.loc[row, name] = None
    formula, kept = "y ~ x + group + I(count ** 9) + flag", frame[4:]
    design = mle.design(formula, convert(frame), missing="drop")

    columns = [np.ones(56), kept.x, kept.group == "b", kept.group == "c", kept["count"] ** 9]
    assert design.names == ("Intercept", "x", "group[T.b]", "group[T.c]", "I(count ** 9)", "flag")
    assert_allclose(design.x[4:], np.column_stack([*columns, kept.won]))
    assert np.isnan(design.x[:4]).all()
    refused(formula, convert(frame), r"x \(row 0\), group \(row 1\), count \(row 2\) and flag")


@given(st.sets(st.integers(0, 19), max_size=12))
def test_transforms_learn_from_the_kept_rows_alone(gaps):
    x, kept = np.arange(20.0) ** 2, np.setdiff1d(np.arange(20), list(gaps))
    frame = pd.DataFrame({"x": x, "y": pd.Series(1.0, kept)}, range(20))
    design = mle.design("y ~ 0 + center(x)", frame, missing="drop")
    assert_allclose(design.x[kept, 0], x[kept] - x[kept].mean())
    assert_allclose(design.matrix({"x": [0.0]}), [[-x[kept].mean()]])


def test_the_callers_names_are_seen_as_they_were(frame):
    def half(x):
        return x / 2

    C, scale, knots, extra = 3, 10, [1.0], np.arange(60.0)  # noqa: F841
    frame = frame.rename(columns={"dose": "dose (mg)"})
    formula = "0 + half(`dose (mg)`) + I(x / scale - knots[0]) + extra + scale(x) + C(won)"
    design = mle.design(formula, frame)
    knots[0] = 99.0
    expected = [
        frame["dose (mg)"] / 2,
        frame.x / 10 - 1,
        extra,
        (frame.x - frame.x.mean()) / frame.x.std(),
    ]
    assert_allclose(design.x[:, :4], np.column_stack(expected))
    assert design.names[-2:] == ("C(won)[0]", "C(won)[1]")
    assert_allclose(design.matrix(frame.assign(extra=extra)), design.x)
    with pytest.raises(mle.InputError, match="no column 'extra'"):
        design.matrix(frame)


@pytest.mark.parametrize(
    "term",
    [
        "I(x - x.mean())",
        "I(x > x.median())",
        "C(pd.qcut(x, 3))",
        "I(x.clip(upper=x.quantile(0.9)))",
    ],
)
def test_a_term_that_looks_at_other_rows_is_not_applied_to_new_ones(frame, term):
    design = mle.design(f"y ~ {term}", frame)
    with pytest.raises(mle.InputError, match="depends on the other rows"):
        design.matrix(frame[:30])


@pytest.mark.parametrize(
    "term", ["poly(x, 2)", "cr(x, df=3)", "pd.cut(x, [-9, 0, 9])", "group.str.upper()"]
)
def test_a_term_of_one_row_gives_new_rows_the_same_values(frame, term):
    design = mle.design(f"y ~ {term}", frame)
    assert_allclose(design.matrix(frame[5:6]), design.x[5:6], atol=1e-12)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ np.log(dose)", r"np.log\(dose\) is -inf in row 5"),
        ("y ~ np.sqrt(dose - 0.5)", r"np.sqrt\(dose - 0.5\) is nan in row 5"),
        ("np.log(dose) ~ x", r"np.log\(dose\) is -inf in row 5"),
        ("y ~ bs(dose, df=4, lower_bound=1, extrapolation='na')", r"bs\(dose.* is nan in row 5"),
        ("y ~ pd.cut(dose, [0.5, 2, 9])", "is nan in row 5"),
        ("y ~ C(group, levels=['a', 'b'])", "is 'c' in row 2 "),
        ("y ~ z", "z uses no column of the frame. Its columns are 'y', 'x'"),
        ("y ~ I(x * z)", "name 'z' is not defined"),
        ("y ~ np.log(group)", "Cannot evaluate np.log"),
        ("y ~ I(x.mean())", "one value for each row"),
        ("y ~ C(x > 99)", "is False in every row"),
        ("y ~ x +", "Cannot read"),
        ("y ~ I(x +)", "Cannot read"),
        ("y + x ~ dose", "one response"),
        ("y ~ x | dose", "several parts"),
        (None, "must be text"),
    ],
)
def test_a_bad_term_is_named_with_its_row_in_the_frame(frame, formula, message):
    frame.loc[0, ["x", "y"]], frame.loc[5, "dose"] = np.nan, 0.0
    refused(formula, frame.set_axis(range(100, 160)), message, missing="drop")


@pytest.mark.parametrize(
    "form", ["{},5", "{} 200", "{}\u00a0200,50", "${}.10", "{}%", "<{}", "{} kg"]
)
def test_numbers_that_came_as_text_are_refused(frame, form):
    frame["x"] = [form.format(i % 5) for i in range(60)]
    refused("y ~ x", frame, r"x holds numbers as text.*C\(x\)")
    refused("x ~ y", frame, "x holds numbers as text")
    assert len(mle.design("y ~ C(x)", frame).names) == 5


def test_other_columns_that_are_not_categories_are_refused(frame):
    refused("y ~ x", frame.assign(x=[*frame.x[:59], "n/a"]), "x is 'n/a' in row 59")
    refused("y ~ x", frame.assign(x=["0", "1", "?"] * 20), r"x is '\?' in row 2")
    refused("y ~ x", frame.assign(x=pd.date_range("2020", periods=60)), "x holds datetime")
    refused("x", {"x": [f"id{i}" for i in range(101)]}, "101 different values")
    assert len(mle.design("x", {"x": ["18-24", "25-34", "35+"]}).names) == 3


@pytest.mark.parametrize("twin", ["North", "north ", "north.", "ｎｏｒｔｈ"])
def test_two_spellings_of_a_level_are_refused(twin):
    table = {"site": ["north", "south", twin]}
    refused("site", table, "in row 2. Elsewhere it is 'north'")
    assert len(mle.design("C(site)", table).names) == 3


def test_levels_match_by_value_and_an_unseen_one_is_refused(frame):
    design = mle.design("group + C(won)", frame)
    new = {"group": pd.Categorical(["c"], ["z", "c"]), "won": [1.0]}
    assert_array_equal(design.matrix(new), [[1, 0, 1, 1]])
    with pytest.raises(mle.InputError, match=r"group is 'd' in row 1\..*'a', 'b' and 'c'"):
        design.matrix({"group": ["a", "d"], "won": 0})
    with pytest.raises(mle.InputError, match=r"C\(won\) is 2 in row 0"):
        design.matrix({"group": ["a"], "won": 2})
    with pytest.raises(mle.InputError, match="x held numbers"):
        mle.design("x", frame).matrix({"x": ["1,5"]})
    assert len(mle.design("C(id)", {"id": 2**60 + np.arange(3)}).names) == 3


def test_a_transform_may_declare_categories():
    assert len(mle.design("hashed(x, levels=3)", {"x": list("abcdefghijklmnop")}).names) == 3


def test_a_huge_design_is_refused_before_it_is_built():
    labels = np.arange(300_000)
    refused("C(a):C(b)", {"a": labels % 1000, "b": labels // 300}, "998,001 of them from C")
    refused("C(a)", {"a": labels % 1900}, "500,000,000 cells")


def test_what_is_not_a_table_is_refused(frame):
    for table in (frame.to_numpy(), pl.from_pandas(frame).lazy(), frame[["x", "x"]], "a.csv"):
        refused("x", table, "needs a pandas, polars or pyarrow table")
    refused("x", frame[:0], "no row to use")


def test_a_custom_density_gets_named_columns(frame):
    frame.loc[3, "x"] = np.nan
    design, kept = mle.design("y ~ x", frame, missing="drop"), frame.dropna()

    def log_density(params, row):
        return stats.norm.logpdf(row["y"], row["x"] @ params["coef"])

    init, labels = {"coef": np.zeros(2)}, {"coef": design.names}
    fit = mle.fit(log_density, design.data, init, labels=labels, missing="drop")
    assert (fit.names, fit.n_dropped) == (("coef[Intercept]", "coef[x]"), 1)
    assert_allclose(fit.values, np.polyfit(kept.x, kept.y, 1)[::-1])
    assert mle.design("group ~ dose", frame).levels == ("a", "b", "c")


def test_coarsely_rounded_columns_are_refused(frame):
    times = (1.7e9 + 100 * frame.x).astype(np.float32)
    for column in (times, times.astype("Float32")):
        for make in (mle.models.linear, mle.design):
            with pytest.raises(mle.InputError, match="t is float32"):
                make("y ~ center(t)", frame.assign(t=column))
    with pytest.raises(mle.InputError, match=r"column t is float64.* origin"):
        mle.models.linear("y ~ t", frame.assign(t=17 * 10**17 + 10 * np.arange(60)))
    fit = mle.models.linear("y ~ x", frame.assign(x=np.float32(frame.x), t=times))
    assert np.isclose(fit.values[1], np.polyfit(frame.x, frame.y, 1)[0])


def test_cut_points_stand_in_for_an_intercept_that_is_left_out(frame):
    fits = [mle.models.ordinal(f"count ~ {one} + group + x", frame) for one in (0, 1)]
    assert fits[0].names == fits[1].names
    assert not fits[0].problems


def test_contrasts_that_are_no_matrix_are_refused(frame):
    with pytest.raises(mle.InputError, match="Cannot build the columns"):
        mle.design("C(group, [1, 0, -1])", frame)


def test_a_random_term_is_refused_and_not_dropped():
    with pytest.raises(mle.InputError, match="random term"):
        mle.design("y ~ x + (1 | g)", {"y": [1, 2, 3], "x": [0, 1, 3], "g": ["a", "a", "b"]})
