from decimal import Decimal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import mle_jax as mle
from tests.common import NORMAL_START, assert_is_normal_fit, normal, sample

Y = np.round(10 * sample()).clip(0)
TEXT = ["a", "b"] * 50


def fit_column(data, **options):
    return mle.fit(lambda p, row: normal(p, row["y"]), data, NORMAL_START, **options)


TABLES = {
    "dict": lambda: {"y": Y, "text": TEXT, "unused": Y * np.nan},
    "lists": lambda: {"y": Y.tolist()},
    "uint8": lambda: {"y": Y.astype(np.uint8)},
    "float32": lambda: {"y": Y.astype(np.float32)},
    "big-endian": lambda: {"y": Y.astype(">f8")},
    "strided": lambda: {"y": np.c_[Y, Y][::-1, 0]},
    "column vector": lambda: {"y": Y[:, None]},
    "jax": lambda: {"y": jnp.asarray(Y)},
    "structured": lambda: np.rec.fromarrays([Y, TEXT], names="y,text"),
    "pandas": lambda: pd.DataFrame(
        {"y": Y, "text": TEXT, 3: None, "day": pd.Timestamp("2020-01-01")}, index=TEXT
    ),
    "nullable": lambda: pd.DataFrame({"y": Y, "text": TEXT}).convert_dtypes(),
    "arrow-backed": lambda: pd.DataFrame({"y": Y}).convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda: pd.DataFrame({"y": [Decimal(y) for y in Y]}),
    "categorical": lambda: pd.DataFrame({"y": pd.Categorical(Y)}),
    "series": lambda: {"y": pd.Series(Y, index=np.arange(100)[::-1])},
    "polars": lambda: pl.DataFrame({"y": Y.astype(np.int16), "text": TEXT, "none": [None] * 100}),
    "pyarrow": lambda: pa.table({"y": pa.chunked_array([Y[:30], Y[30:]]), "text": TEXT}),
}


@pytest.mark.parametrize("name", TABLES)
def test_every_ordinary_table_gives_the_same_fit(name):
    assert_is_normal_fit(fit_column(TABLES[name]()), Y)


def test_a_column_of_vectors():
    table = pl.DataFrame({"pair": [[y, 0.0] for y in Y]})
    assert_is_normal_fit(mle.fit(lambda p, r: normal(p, r["pair"].sum()), table, NORMAL_START), Y)


WITH_GAP = [None, *Y[1:].astype(int).tolist()]


@pytest.mark.parametrize(
    "data",
    [
        {"y": np.array(WITH_GAP, float)},
        {"y": np.ma.masked_array(Y, np.arange(100) == 0)},
        pd.DataFrame({"y": pd.array(WITH_GAP, "Int64")}),
        pd.DataFrame({"y": pd.array(WITH_GAP, "Float64")}),
        pd.DataFrame({"y": pd.array(WITH_GAP, object)}),
        pl.DataFrame({"y": WITH_GAP}),
        pa.table({"y": WITH_GAP}),
    ],
)
def test_missing_values_are_named_or_dropped(data):
    with pytest.raises(mle.InputError, match=r"y \(row 0\).*drop"):
        fit_column(data)
    fit = fit_column(data, missing="drop")
    assert_is_normal_fit(fit, Y[1:])
    assert fit.n_dropped == 1
    assert np.isnan(fit.log_density(data)).tolist() == [True] + [False] * 99


def test_missing_weights_and_clusters_are_dropped_too():
    site = [None, *map(str, range(99))]
    frame = pd.DataFrame({"y": Y, "w": [1, None] + [1] * 98, "site": site})
    fit = fit_column(frame, freq_weights="w", clusters="site", missing="drop")
    assert (fit.n, fit.n_dropped, fit.n_clusters) == (98, 2, 98)


def test_frequency_weights_repeat_rows_and_zero_hides_them():
    weights = np.arange(100) % 4
    data = {"y": np.where(weights == 0, np.nan, Y), "w": weights}
    before = data["y"].copy()
    assert_is_normal_fit(fit_column(data, freq_weights="w"), np.repeat(Y, weights))
    np.testing.assert_array_equal(data["y"], before)


def test_integers_neither_wrap_nor_lose_digits():
    large = (Y * 1e8).astype(np.int64)
    fit = mle.fit(lambda p, y: normal(p, y**2 / 1e16), large, NORMAL_START)
    assert_is_normal_fit(fit, Y**2)
    epoch = 1_700_000_000_000_000_000
    fit = mle.fit(lambda p, t: normal(p, t - epoch), epoch + Y.astype(np.int64), NORMAL_START)
    assert_is_normal_fit(fit, Y)


def test_booleans_add_as_numbers_and_still_negate():
    a, b, c = Y > 20, Y > 40, Y > 30
    fit = mle.fit(lambda p, r: normal(p, r[0] + r[1] + 2 * ~r[2]), (a, b, c), NORMAL_START)
    assert_is_normal_fit(fit, 1.0 * a + b + 2 * ~c)


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        ({"y": Y, "x": Y[:-1]}, {}, "y has 100 rows but x has 99"),
        ({"y": Y[:0]}, {}, "no rows"),
        ({"y": Y * np.nan}, {"missing": "drop"}, "no rows"),
        ({"y": Y, "k": 3}, {}, "k is one value"),
        ({"y": TEXT}, {}, "uses y, which holds text"),
        (pd.DataFrame({"y": pd.date_range("2020", periods=9)}), {}, "uses y.*dates"),
        ({"x": Y}, {}, "KeyError: 'y'.*holding x"),
        ([Y, Y], {}, "columns or rows"),
        (iter([Y]), {}, "only once"),
        (pl.LazyFrame({"y": Y}), {}, "lazy"),
        (pd.DataFrame(np.c_[Y, Y], columns=["y", "y"]), {}, "name of its own"),
        ({"y": pd.Series(Y), "x": pd.Series(Y)[::-1]}, {}, "different orders"),
        ({"y": Y}, {"freq_weights": -np.ones(100)}, "negative"),
        ({"y": Y}, {"freq_weights": np.full(100, 0.5)}, "sampling_weights"),
        ({"y": Y}, {"freq_weights": np.zeros(100)}, "no rows"),
        ({"y": Y}, {"freq_weights": np.ones(3)}, "freq_weights has 3"),
        ({"y": Y}, {"clusters": "site"}, "'site' names no column"),
        ({"y": Y}, {"missing": "ignore"}, "missing must be"),
    ],
)
def test_bad_data_is_named(data, options, words):
    with pytest.raises(mle.InputError, match=words):
        fit_column(data, **options)


def test_comparing_with_text_is_refused_not_false():
    with pytest.raises(mle.InputError, match="uses text"):
        mle.fit(
            lambda p, row: normal(p, row["y"] + (row["text"] == "a")),
            {"y": Y, "text": TEXT},
            NORMAL_START,
        )
