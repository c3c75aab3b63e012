import datetime
from decimal import Decimal

import jax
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


X = np.array([1.0, 2.0, 6.0, 3.0])
GROUP = np.array([0, 0, 1, 1])
RAGGED = [[1], [2, 3], [], None]
OBJECTS = {
    "ragged": RAGGED,
    "ragged inside": [[[1], [2]], [[1], [2, 3]], [[1], [2]], [[1], [2]]],
    "arrays": [np.ones(size) for size in range(4)],
    "equal arrays": [np.ones(2)] * 4,
    "tuples": [(1, (2, 3)), (), (1,), None],
    "words": [["a"], ["b"], ["c"], ["d"]],
    "words later": [[1], ["b"], ["c"], ["d"]],
    "number first": [1, [2, 3], "a", None],
    "list first": [[1], 2, "a", {}],
    "dicts": [{"a": 1}, {}, None, {"b": [2]}],
    "sets": [{1}, set(), {2, 3}, None],
    "objects": [object()] * 4,
    "bytes": [b"\xff", b"", None, b"a"],
    "complex": [1j, 2, 3, 4],
    "long": [2**100, 1, 2, 3],
    "null": [None] * 4,
    "interval": pd.interval_range(0, 4),
    "period": pd.period_range("2020", periods=4),
    "bins": pd.cut(X, 2),
    "no categories": pd.Categorical([None] * 4),
    "sparse": pd.arrays.SparseArray([0.0, 1.0, 0.0, 0.0]),
    "zoned": pd.date_range("2020", periods=4, tz="UTC"),
}
ARROW = {
    "ragged": pa.array(RAGGED),
    "words": pa.array([["a"], ["b", "c"], [], None]),
    "empty": pa.array([[]] * 4),
    "struct": pa.array([{"a": [1], "b": "c"}] * 4),
    "map": pa.array([[("a", 1)], [], None, []], pa.map_(pa.string(), pa.int8())),
    "binary": pa.array([b"\xff", b"", None, b"a"]),
    "decimal": pa.array([Decimal("1.5"), None, None, Decimal(2)]),
    "category": pa.array(["a", None, "b", "a"]).dictionary_encode(),
    "time": pa.array([datetime.time(1)] * 4),
    "null": pa.nulls(4),
    "null lists": pa.nulls(4, pa.list_(pa.int8())),
}
ONLY_ARROW = {
    "view": pa.array(RAGGED, pa.list_view(pa.int8())),
    "interval": pa.array([(1, 2, 3)] * 4, pa.month_day_nano_interval()),
    "period": pa.array(pd.period_range("2020", periods=4).array),
    "union": pa.UnionArray.from_sparse(pa.array([0] * 4, pa.int8()), [pa.array(X)]),
    "runs": pa.RunEndEncodedArray.from_arrays([4], ["a"]),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((4, 2, 2))),
}
CLUTTERED = {
    "dict": lambda: {"x": X, **OBJECTS, **{f"arrow {k}": v for k, v in ARROW.items()}},
    "pandas": lambda: pd.DataFrame({"x": X, **OBJECTS}),
    "arrow-backed": lambda: pa.table({"x": X, **ARROW}).to_pandas(types_mapper=pd.ArrowDtype),
    "pyarrow": lambda: pa.table({"x": X, **ARROW, **ONLY_ARROW}),
    "polars": lambda: pl.from_arrow(pa.table({"x": X, **ARROW})).with_columns(
        pl.Series("objects", OBJECTS["sets"], pl.Object),
        pl.Series("long", OBJECTS["long"], pl.Int128),
    ),
}


def mean_of_x(p, row):
    return -0.5 * (row["x"] - p) ** 2


@pytest.mark.parametrize("name", CLUTTERED)
def test_unused_columns_of_any_type_do_no_harm(name):
    data = CLUTTERED[name]()
    for source in (data, mle.stream(lambda: [data])):
        fit = mle.fit(mean_of_x, source, 0.0)
        assert np.isclose(fit.values[0], 3)
        np.testing.assert_allclose(fit.log_density(source), -0.5 * (X - 3) ** 2, atol=1e-12)
    for init in (0.0, lambda group: group["x"].mean()):
        fits = mle.fit_many(mean_of_x, data, init, by=GROUP)
        np.testing.assert_allclose(fits.params, [1.5, 4.5])


@pytest.mark.parametrize("name", CLUTTERED)
def test_unused_covariates_of_any_type_do_no_harm(name):
    bound = mle.efficiency.cramer_rao(
        lambda p, row: -0.5 * (row["y"] - p * row["x"]) ** 2,
        lambda key, p, row: {"y": p * row["x"] + jax.random.normal(key)},
        1.0,
        covariates=CLUTTERED[name](),
        n=4,
    )
    np.testing.assert_allclose(bound.cov, 1 / np.sum(X**2), rtol=0.05)


def test_stacked_data_sets_may_have_unused_columns():
    frame = pd.DataFrame({"x": [[1.0, 2.0], [6.0, 3.0]], "tags": [[1], []], "name": ["a", "b"]})
    fits = mle.fit_many(mean_of_x, frame, lambda group: group["x"].mean())
    np.testing.assert_allclose(fits.params, [1.5, 4.5])


def test_an_empty_column_leaves_init_its_complete_rows():
    frame = pd.DataFrame({"x": [1.0, np.nan, 6.0, np.nan], "unused": None})
    fits = mle.fit_many(mean_of_x, frame, lambda g: g["x"].max(), by=GROUP, missing="drop")
    np.testing.assert_allclose(fits.params, [1, 6])


def test_unused_objects_are_not_converted():
    touched = []

    class Row(list):
        def __iter__(self):
            touched.append(self)
            return super().__iter__()

    class Price(Decimal):
        def __float__(self):
            touched.append(self)
            return 0.0

    columns = {
        "x": Y,
        "ragged": [Row(range(size)) for size in range(1, 101)],
        "equal": [Row([1, 2])] * 100,
        "price": [Price(1)] * 100,
    }
    frame = pd.DataFrame(columns)
    touched.clear()
    for data in (columns, frame):
        assert np.isclose(mle.fit(mean_of_x, data, 0.0).values[0], Y.mean())
    assert len(touched) <= 4


LIBRARIES = [dict, pd.DataFrame, pl.DataFrame, pa.table]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    "use",
    [
        len,
        sum,
        jnp.sum,
        lambda tags: tags[0],
        lambda tags: tags.T @ jnp.ones(2),
        lambda tags: jnp.ones(2) @ tags,
        lambda tags: jnp.dot(tags, jnp.ones(2)),
        lambda tags: (tags * 2)[1],
    ],
)
def test_a_ragged_column_in_use_is_named(library, use):
    data = library({"x": X, "tags": [[1, 2], [3, 4], [5, 6], [7]]})
    with pytest.raises(mle.InputError, match=r"uses tags.*different lengths.*Pad"):
        mle.fit(lambda p, row: mean_of_x(p + use(row["tags"]), row), data, 0.0)


@pytest.mark.parametrize(
    ("column", "words"),
    [
        ("ragged inside", "rows of y have different lengths"),
        ("words later", "rows of y .* other things than numbers"),
        ("equal arrays", "y is a list of ndarrays.*np.stack"),
    ],
)
def test_rows_that_form_no_array_are_refused_on_use(column, words):
    with pytest.raises(mle.InputError, match=words):
        mle.fit(lambda p, row: normal(p, row["y"].sum()), {"y": OBJECTS[column]}, NORMAL_START)


def test_ragged_labels_are_refused():
    with pytest.raises(mle.InputError, match="rows of tags have different lengths"):
        mle.fit_many(mean_of_x, {"x": X, "tags": RAGGED}, 0.0, by="tags")


@pytest.mark.parametrize("library", LIBRARIES)
def test_lists_of_one_shape_are_arrays_with_their_gaps(library):
    rows = [None, [[1, 2], [3, 4]], [[1, None], [3, 4]], [[1, 2], None], [[5, 6], [7, 9]]]
    data = library({"m": rows if library in (pl.DataFrame, pa.table) else rows[:3] + rows[4:]})
    fit = mle.fit(lambda p, row: -((row["m"][1, 1] - p) ** 2), data, 0.0, missing="drop")
    assert fit.n == 2
    assert np.isclose(fit.values[0], 6.5)


@pytest.mark.parametrize("library", LIBRARIES)
def test_decimals_round_as_python_rounds_them(library):
    prices = [Decimal(k) / 10**9 for k in range(123456789012345678, 123456789012345778)]
    read = mle.data.InputTable.read(library({"x": prices}), {}).arrays(np.arange(100))["x"]
    assert read.tolist() == list(map(float, prices))


def test_categories_that_differ_between_chunks_keep_their_values():
    parts = ([1.0, None, 2.0], [6.0, 1.0])
    data = pa.table({"x": pa.chunked_array([pa.array(p).dictionary_encode() for p in parts])})
    assert np.isclose(mle.fit(mean_of_x, data, 0.0, missing="drop").values[0], 2.5)
