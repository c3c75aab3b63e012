import datetime
import itertools
from decimal import Decimal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import statsmodels.api as sm

import mle_jax as mle
from mle_jax.data import Source
from tests.common import sample

Y = sample(120)
K = np.arange(60) % 30
EPOCH = 1_700_000_000_000_000_000


def write(folder, *tables):
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{number}.parquet" for number in range(len(tables))]
    for table, path in zip(tables, paths, strict=True):
        pq.write_table(pa.table(table), path)
    return paths


def both_orders(folder, *tables):
    paths = write(folder, *tables)
    return [mle.stream(list(order)) for order in (paths, paths[::-1])]


def fit_mean(data, value=lambda row: row["x"], **options):
    return mle.fit(lambda p, row: -0.5 * (value(row) - p) ** 2, data, 0.0, **options)


def assert_mean(fit, expected):
    assert fit.n == len(expected)
    np.testing.assert_allclose(fit.values[0], np.mean(expected, dtype=float), rtol=1e-11)


def assert_clusters(fit, y, groups):
    expected = sm.OLS(y, np.ones(len(y))).fit(cov_type="cluster", cov_kwds={"groups": groups})
    assert fit.n_clusters == len(set(groups))
    np.testing.assert_allclose(fit.errors, expected.bse, rtol=1e-6)


def chunks_of(data, name):
    return [table.columns[(name,)].values() for table in Source(data, {}).tables([name])]


NUMBERS = {
    "bool": pa.array([True, False]),
    "int8": pa.array([-128, 127], pa.int8()),
    "uint8": pa.array([255, 0], pa.uint8()),
    "int32": pa.array([2**24 + 1, -7], pa.int32()),
    "int64": pa.array([2**40 + 1, -1]),
    "uint64": pa.array([2**41 + 1, 3], pa.uint64()),
    "float16": pa.array(np.float16([0.5, 3])),
    "float32": pa.array([0.1, 2], pa.float32()),
    "float64": pa.array([0.123456789012345, -1e-300]),
    "decimal": pa.array([Decimal("0.1234567"), Decimal("-1234567.7")]),
    "whole decimal": pa.array([Decimal(12), Decimal(-5)], pa.decimal256(50, 0)),
    "dictionary": pa.array([2.5, 2.5]).dictionary_encode(),
    "null": pa.nulls(2),
    "null text": pa.nulls(2, pa.string()),
}


def test_any_two_kinds_of_number_join_without_loss(tmp_path):
    paths = write(tmp_path, *({"x": array} for array in NUMBERS.values()))
    for pair in itertools.permutations(zip(paths, NUMBERS.values(), strict=True), 2):
        expected = [None if v is None else float(v) for _, array in pair for v in array.to_pylist()]
        joined = np.ma.concatenate(chunks_of(mle.stream([path for path, _ in pair]), "x"))
        assert joined.tolist() == expected


@pytest.mark.parametrize("parts", [(K > 3, K), (K, K + 0.5), (np.float32(K), K + 0.123456789)])
@pytest.mark.parametrize("source", [str, ds.dataset])
def test_a_fit_sees_the_values_of_each_file(tmp_path, parts, source):
    write(tmp_path, *({"x": x} for x in parts))
    assert_mean(fit_mean(mle.stream(source(tmp_path))), np.concatenate(parts))


def test_floats_keep_the_type_of_their_file(tmp_path):
    write(tmp_path, {"x": K}, {"x": np.float32(Y)}, {"x": Y})
    dtypes = [chunk.dtype for chunk in chunks_of(mle.stream(tmp_path), "x")]
    assert dtypes == [np.int64, np.float32, np.float64]


@pytest.mark.parametrize(
    ("long", "other"),
    [
        (pa.array([2**53 + 1]), pa.array([-3], pa.int32())),
        (pa.array([-(2**53) - 1]), pa.array([3], pa.uint64())),
        (pa.array([2**53 + 1]), pa.array([3.0, None])),
        (pa.array([2**53 + 1]), pa.nulls(1)),
        (pa.array([2**64 - 1], pa.uint64()), pa.array([3])),
        (pa.array([Decimal(2**53 + 1)], pa.decimal128(38, 0)), pa.array([3])),
        (pa.array([[2**53 + 1]]), pa.array([[3.0]])),
    ],
)
def test_long_integers_are_not_rounded(tmp_path, long, other):
    expected = [long.to_pylist() + other.to_pylist(), other.to_pylist() + long.to_pylist()]
    streams = both_orders(tmp_path, {"x": long}, {"x": other})
    assert [np.ma.concatenate(chunks_of(data, "x")).tolist() for data in streams] == expected


def test_signed_and_unsigned_times_subtract_exactly(tmp_path):
    for data in both_orders(tmp_path, {"x": EPOCH + K}, {"x": np.uint64(EPOCH + 2 * K)}):
        assert_mean(fit_mean(data, lambda row: row["x"] - EPOCH), np.r_[K, 2 * K])


@pytest.mark.parametrize("other", [K > 3, np.float64(K % 3), np.uint8(K % 3)])
def test_codes_of_any_type_index(tmp_path, other):
    levels = np.array([1.0, 10.0, 100.0])
    for data in both_orders(tmp_path, {"x": K % 3}, {"x": other}):
        fit = fit_mean(data, lambda row: jnp.asarray(levels)[row["x"]])
        assert_mean(fit, levels[np.r_[K % 3, other].astype(int)])


def test_a_flag_that_one_file_stores_as_integers_negates(tmp_path):
    for data in both_orders(tmp_path, {"x": K > 3}, {"x": 1 * (K > 9)}):
        assert_mean(fit_mean(data, lambda row: 1.0 * ~row["x"]), np.r_[K <= 3, K <= 9])


def test_lists_of_any_layout_join(tmp_path):
    pairs = np.c_[K, K % 2]
    tables = (
        {"x": pa.nulls(3)},
        {"x": pa.array([None, *pairs.tolist()])},
        {"x": pa.array((pairs + 0.5).tolist(), pa.list_(pa.float64(), 2))},
        {"x": pa.array(pairs.tolist(), pa.large_list(pa.int8()))},
        {"x": pa.nulls(3, pa.list_(pa.int64()))},
    )
    for data in both_orders(tmp_path, *tables):
        fit = fit_mean(data, lambda row: row["x"] @ jnp.array([1.0, 2.0]), missing="drop")
        assert_mean(fit, np.r_[pairs, pairs + 0.5, pairs] @ [1, 2])
        assert fit.n_dropped == 7


def test_columns_pair_by_name(tmp_path):
    for data in both_orders(tmp_path, {"x": K, "z": -K}, {"new": K, "z": Y[:60], "x": Y[60:]}):
        assert_mean(fit_mean(data), np.r_[K, Y[60:]])


def test_weights_widen(tmp_path):
    tables = ({"x": Y[:60], "w": K > 3}, {"x": Y[60:], "w": K + 0.5})
    for data in both_orders(tmp_path, *tables):
        fit = fit_mean(data, sampling_weights="w")
        assert np.isclose(fit.values[0], np.average(Y, weights=np.r_[K > 3, K + 0.5]))


NAMES = pa.array([f"site {k}" for k in K])
DAYS = K.astype("M8[D]")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (K, np.float64(K)),
        (np.uint8(K), np.float32(K)),
        (EPOCH + K, np.uint64(EPOCH + K)),
        (NAMES, NAMES.dictionary_encode()),
        (NAMES, NAMES.cast(pa.large_string())),
        (NAMES, pa.array(NAMES.to_pylist(), pa.string_view())),
        (DAYS, DAYS.astype("M8[ns]")),
    ],
)
def test_equal_labels_are_one_cluster(tmp_path, first, second):
    blank = {"x": [1.0], "g": pa.nulls(1, pa.float64())}
    tables = (blank, {"x": Y[:60], "g": first}, {"x": Y[60:], "g": second})
    for data in both_orders(tmp_path, *tables):
        assert_clusters(fit_mean(data, clusters="g", missing="drop"), Y, np.r_[K, K])


def by_polars(table, folder, keys):
    pl.from_arrow(table).write_parquet(folder, partition_by=keys)


def by_pandas(table, folder, keys):
    table.to_pandas(types_mapper=pd.ArrowDtype).to_parquet(folder, partition_cols=keys)


def by_pyarrow(table, folder, keys):
    ds.write_dataset(table, folder, format="parquet", partitioning=keys, partitioning_flavor="hive")


WRITERS = [by_polars, by_pandas, by_pyarrow]


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize(
    "levels",
    [
        [-1, 2, 2**53 + 1, None],
        [1.0, 2.5, 1e20, None],
        [True, False, None],
        ["a/b", "é =%20+", "_c", "", None],
        ["01", "1", "1.1", "1.10"],
        [None],
    ],
)
def test_partition_keys_come_back_as_written(tmp_path, writer, levels):
    keys = pa.array(levels, pa.int64() if levels == [None] else None)
    writer(pa.table({"x": range(len(levels)), "k": keys}), tmp_path, ["k"])
    for source in (tmp_path, list(tmp_path.glob("*/*"))):
        x, k = (np.ma.concatenate(chunks_of(mle.stream(source), name)) for name in "xk")
        assert k[np.argsort(x)].tolist() == levels


@pytest.mark.parametrize("writer", WRITERS)
def test_partition_keys_are_covariates_weights_and_clusters(tmp_path, writer):
    k = np.r_[K, K]
    days = [datetime.date(2020, 1, 1 + day) for day in k]
    table = pa.table({"x": Y, "day": days, "_dose": k / 4, "w": 1 + k % 3})
    writer(table, tmp_path, ["day", "_dose", "w"])
    (tmp_path / "_temporary").mkdir()
    for name in ("_SUCCESS", "_metadata", ".0.parquet.crc", "_temporary/0.parquet"):
        (tmp_path / name).touch()
    pq.write_table(pa.table({"x": pa.array([], pa.string())}), tmp_path / "0.parquet")
    data = mle.stream(tmp_path)
    assert_mean(fit_mean(data, lambda row: row["x"] * row["_dose"]), Y * k / 4)
    assert_mean(fit_mean(data, freq_weights="w"), np.repeat(Y, 1 + k % 3))
    assert_clusters(fit_mean(data, clusters="day"), Y, k)


@pytest.mark.parametrize(
    ("text", "stored"),
    [
        ("1", pa.array(["1"])),
        ("1", pa.array(["1"]).dictionary_encode()),
        ("1", pa.array(["1"], pa.string_view())),
        ("2020-01-01", pa.array([datetime.date(2020, 1, 1)])),
    ],
)
def test_a_key_has_one_type_whether_or_not_a_file_stores_it(tmp_path, text, stored):
    write(tmp_path / f"k={text}", {"x": [1.0]}, {"x": [2.0], "k": stored})
    assert np.concatenate(chunks_of(mle.stream(tmp_path), "k")).tolist() == 2 * stored.to_pylist()


def test_folders_above_the_data_are_neither_keys_nor_hidden(tmp_path):
    (tmp_path / "_run=1").mkdir()
    write(tmp_path / "_run=1" / ".data", {"x": Y})
    for source in (tmp_path / "_run=1" / ".data", (tmp_path / "_run=1" / ".data").as_uri()):
        assert_mean(fit_mean(mle.stream(source), lambda row: sum(row.values())), Y)


def test_a_null_key_of_a_dataset_is_missing(tmp_path):
    by_pyarrow(pa.table({"x": np.r_[Y[:60], 9], "g": [*NAMES.to_pylist(), None]}), tmp_path, ["g"])
    dataset = ds.dataset(tmp_path, partitioning=ds.HivePartitioning.discover(infer_dictionary=True))
    assert_clusters(fit_mean(mle.stream(dataset), clusters="g", missing="drop"), Y[:60], K)


def test_a_dataset_keeps_its_keys_its_filter_and_its_given_types(tmp_path):
    write(tmp_path / "1", {"x": K, "s": K.astype(str)})
    write(tmp_path / "2", {"x": K + 0.5, "s": K.astype(str)})
    dataset = ds.dataset(tmp_path, partitioning=["k"])
    fit = fit_mean(mle.stream(dataset), lambda row: row["x"] * row["k"])
    assert_mean(fit, np.r_[K, 2 * K + 1])
    some = dataset.filter((ds.field("x") > 9) & (ds.field("k") == 2))
    assert_mean(fit_mean(mle.stream(some)), K[K >= 9] + 0.5)
    with pytest.raises(mle.InputError, match="Check its filter"):
        fit_mean(mle.stream(dataset.filter(ds.field("absent") > 9)))
    parsed = ds.dataset(tmp_path, schema=pa.schema({"s": pa.float64()}))
    assert_mean(fit_mean(mle.stream(parsed), lambda row: row["s"]), np.r_[K, K])
    assert_mean(fit_mean(mle.stream(ds.dataset(pa.table({"x": Y})))), Y)


@pytest.mark.parametrize(
    ("first", "second", "remedy"),
    [
        ([1.0], ["2"], "Convert it"),
        ([1], [datetime.date(2020, 1, 1)], "Convert it"),
        ([1.0], [[2.0]], "Convert it"),
        ([[1.0]], [[2.0, 3.0]], "one type and shape"),
        ([[]], [[2.0, 3.0]], "one type and shape|Pad"),
        ([[1.0]], [[2.0], [3.0, 4.0]], "Pad"),
        ([2**53 + 1], [0.5], "one type"),
    ],
)
def test_a_clash_is_named_only_in_a_column_in_use(tmp_path, first, second, remedy):
    tables = [{"x": x, "y": np.arange(len(x)) + 1.0} for x in (first, second)]
    for data in both_orders(tmp_path, *tables):
        with pytest.raises(mle.InputError, match=rf"\bx .*1\.parquet.*({remedy})"):
            fit_mean(data, lambda row: jnp.sum(row["x"]))
        assert_mean(fit_mean(data, lambda row: row["y"]), np.r_[tables[0]["y"], tables[1]["y"]])


def test_a_clash_is_named_in_labels_and_in_new_data(tmp_path):
    for data in both_orders(tmp_path, {"x": K, "y": K}, {"x": NAMES, "y": K}):
        with pytest.raises(mle.InputError, match=r"x holds .*text in .*1\.parquet.* one type"):
            fit_mean(data, lambda row: row["y"], clusters="x")
        with pytest.raises(mle.InputError, match=r"x holds .*text in .*1\.parquet.* one type"):
            fit_mean({"x": Y}).log_density(data)
        with pytest.raises(mle.InputError, match=r"uses x .*text in .*1\.parquet"):
            fit_mean(data, lambda row: row["y"] + (row["x"] == "site 1"))


def test_a_column_that_a_file_lacks_is_missing_there(tmp_path):
    for data in both_orders(tmp_path, {"y": K}, {"x": Y, "y": Y}):
        with pytest.raises(mle.InputError, match=r"x \(no such column in .*0\.parquet.*drop"):
            fit_mean(data)
        assert_mean(fit_mean(data, missing="drop"), Y)
    with pytest.raises(mle.InputError, match="No file has a column z"):
        fit_mean({"z": Y}, lambda row: row["z"]).log_density(data)


@pytest.mark.parametrize("keep", [0, 100, -5])
@pytest.mark.parametrize("number", [0, 1])
def test_a_file_cut_short_is_named(tmp_path, keep, number):
    path = write(tmp_path, {"x": Y}, {"x": Y})[number]
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(mle.InputError, match=rf"Cannot read .*{number}\.parquet(?s:.*)again"):
        fit_mean(mle.stream(tmp_path))


def test_only_the_columns_in_use_are_read(tmp_path):
    wide = pa.array(np.c_[Y, Y].tolist(), pa.list_(pa.float64(), 2))
    (path,) = write(tmp_path, {"x": Y, "y": Y, "text": Y.astype(str), "wide": wide})
    group = pq.read_metadata(path).row_group(0)
    with path.open("r+b") as file:
        for column in map(group.column, (1, 2, 3)):
            file.seek(column.dictionary_page_offset)
            file.write(b"\xff" * column.total_compressed_size)
    assert_mean(fit_mean(mle.stream(path)), Y)
    with pytest.raises(mle.InputError, match=r"Cannot read y in .*0\.parquet"):
        fit_mean(mle.stream(path), lambda row: row["y"])


def test_a_repeated_name_is_refused(tmp_path):
    write(tmp_path, pa.table([Y, -Y], names=["x", "x"]))
    with pytest.raises(mle.InputError, match=r"0\.parquet has several columns called x"):
        fit_mean(mle.stream(tmp_path))


def test_no_data_is_named(tmp_path):
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(mle.InputError, match="not a Parquet file or a folder"):
            mle.stream(path)
    write(tmp_path, {"x": Y[:0]})
    with pytest.raises(mle.InputError, match="no rows"):
        fit_mean(mle.stream(tmp_path))


def test_unused_columns_of_any_type_do_no_harm(tmp_path):
    table = pa.table(
        {
            "x": [1.0, 2.0, 6.0],
            "ragged": [[1], [2, 3], []],
            "words": [["a"], ["b", "c"], None],
            "records": [[{"a": 1}], [], None],
            "struct": [{"a": [1]}, {"a": []}, None],
            "map": pa.array([[("a", 1)], [], None], pa.map_(pa.string(), pa.int8())),
            "binary": [b"\xff", b"", None],
            "time": [datetime.time(1)] * 3,
            "period": pa.array(pd.period_range("2020", periods=3).array),
            "interval": pa.array(pd.interval_range(0, 3).array),
            "null": pa.nulls(3),
            "a.b": pa.array(["a", "b", None]).dictionary_encode(),
        }
    )
    names = table.column_names
    swapped = table.rename_columns(["x", *names[2:], names[1]])
    for data in both_orders(tmp_path, table, swapped):
        assert_mean(fit_mean(data), [1, 2, 6] * 2)
