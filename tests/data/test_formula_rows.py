"""A formula's rows are read and refused by the same rules as those of `mle.fit`."""

from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import mle_jax as mle
from mle_jax.data import FormulaRows, Frame, absent
from tests.common import NORMAL_START, normal

Y = np.arange(6.0)
LONG = 2**60 + 1


def refusal(call, *arguments, **options):
    with pytest.raises(mle.InputError) as error:
        call(*arguments, **options)
    return str(error.value)


@pytest.mark.parametrize(
    ("y", "options"),
    [
        ([0, np.nan, 2, 3, None, 5], {}),
        (Y, {"missing": "omit"}),
        (Y, {"missing": None}),
        (Y, {"freq_weights": [1, 1, 0.5, 1, 1, 1]}),
        (Y, {"sampling_weights": [1, 0, -1, 1, 1, 1]}),
        (Y, {"sampling_weights": [1, np.nan, 1, 1, 1, 1]}),
        (Y, {"clusters": ["a", "a", "b", "A", "b", "A"]}),
        ((1.7e9 + 100 * Y).astype(np.float32), {}),
    ],
)
def test_both_routes_refuse_in_the_same_words(y, options):
    plain = refusal(mle.fit, lambda p, row: normal(p, row["y"]), {"y": y}, NORMAL_START, **options)
    assert refusal(mle.models.linear, "y ~ 1", {"y": y}, **options) == plain


@pytest.mark.parametrize(("weight", "fault"), [(-1, "negative"), (np.inf, "infinite")])
def test_a_wrong_weight_is_named_by_its_row_in_the_frame(weight, fault):
    frame = Frame({"y": [None, 1, 2, 3], "w": [1, 0, 1, weight]})
    rows = FormulaRows.of(frame, ["y"], {"sampling_weights": "w"}, "drop")
    assert f"sampling_weights is {fault} in row 3" in refusal(rows.numbers, "sampling_weights")


@pytest.mark.parametrize(
    ("column", "first"),
    [
        ([LONG, None], LONG),
        (pl.Series([LONG, None]), LONG),
        (pa.array([LONG, None]), LONG),
        (pl.Series([2**70 + 1, None], dtype=pl.Int128), 2**70 + 1),
        (pl.Series([Decimal("0.1"), None]), Decimal("0.1")),
        (pa.array([datetime(2020, 1, 1, tzinfo=UTC), None]), datetime(2020, 1, 1, tzinfo=UTC)),
        (pd.array([1.5, None]), 1.5),
        (["a", " "], "a"),
    ],
)
def test_a_column_keeps_its_values_and_its_gap(column, first):
    series = Frame({"y": [0, 1]}).beside("x", column)
    assert series.tolist()[0] == first
    assert absent("x", series).tolist() == [False, True]


DICTIONARY = pa.DictionaryArray.from_arrays([1, 0], ["low", "high"], ordered=True)


@pytest.mark.parametrize(
    "column",
    [
        pl.Series(["high", "low"], dtype=pl.Enum(["low", "high"])),
        DICTIONARY,
        pd.Series(pd.arrays.ArrowExtensionArray(DICTIONARY)),
    ],
)
def test_categories_keep_their_order(column):
    series = Frame({"y": [0, 1]}).beside("x", column)
    assert series.dtype == pd.CategoricalDtype(["low", "high"], ordered=True)
    assert series.tolist() == ["high", "low"]


def test_a_keyword_does_not_hide_the_gaps_of_a_column_of_its_name():
    def density(mean, row):
        return -((row["freq_weights"] - mean) ** 2)

    data, options = {"freq_weights": [1, None, 3, 5]}, {"freq_weights": np.ones(4)}
    assert "freq_weights (row 1)" in refusal(mle.fit, density, data, 0.0, **options)
    assert mle.fit(density, data, 0.0, missing="drop", **options).params == pytest.approx(3)
    rows = FormulaRows.of(Frame(data), ["freq_weights"], options, "drop")
    assert rows.positions.tolist() == [0, 2, 3]


def arrow_backed(columns):
    return pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype)


@pytest.mark.parametrize("library", [dict, pd.DataFrame, pl.DataFrame, pa.table, arrow_backed])
@pytest.mark.parametrize("value", [{"a": 1.0, "b": 2.0}, [1.0, 2.0]])
@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ tags", {}), ("y ~ (1 | tags)", {}), ("y ~ 1", {"clusters": "tags"})],
)
def test_a_column_of_lists_or_records_is_named(library, value, formula, options):
    frame = library({"y": Y, "tags": [value] * len(Y)})
    assert "tags holds lists, records" in refusal(mle.models.linear, formula, frame, **options)
