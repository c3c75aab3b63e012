import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st

import mle_jax as mle
from mle_jax.data import Data, Field, Schema, Source
from tests.common import (
    NORMAL_START,
    assert_is_normal_fit,
    logistic,
    normal,
    regression,
    sample,
    zeros,
)

Y = sample(120_000)


@given(st.lists(st.integers(0, 30), min_size=1, max_size=8).filter(sum), st.integers(1, 40))
def test_blocks_do_not_depend_on_the_chunks(sizes, size):
    y = np.arange(float(sum(sizes)))
    source = Source(mle.stream(lambda: np.split(y, np.cumsum(sizes))), {})
    recipe = Schema((Field((), "data", np.dtype(float), ()),), False)
    batches = list(Data.read(source, recipe, np.random.default_rng(0)).batches(size))
    assert all(len(rows) == size for rows in batches[:-1])
    np.testing.assert_array_equal(np.concatenate([rows.columns[0] for rows in batches]), y)
    np.testing.assert_array_equal(np.concatenate([rows.positions for rows in batches]), y)


def test_a_sorted_stream_takes_at_most_six_passes():
    data, calls = regression(logistic, 200_000, 6), []
    order = np.argsort(data["y"])

    def chunks():
        calls.append(None)
        return ({k: v[rows] for k, v in data.items()} for rows in np.array_split(order, 7))

    fit = mle.fit(logistic, mle.stream(chunks), zeros(6))
    expected = sm.Logit(data["y"], data["x"]).fit(disp=0)
    assert len(calls) <= 6
    np.testing.assert_allclose(fit.values, expected.params, atol=1e-5 * expected.bse.min())
    np.testing.assert_allclose(fit.errors, expected.bse, rtol=1e-4)


def test_a_source_may_refill_one_buffer():
    def chunks():
        buffer = np.empty(10_000)
        for part in np.split(Y, 12):
            buffer[:] = part
            yield buffer

    assert_is_normal_fit(mle.fit(normal, mle.stream(chunks), NORMAL_START), Y)


def test_a_memory_map(tmp_path):
    np.save(tmp_path / "y.npy", Y.astype(np.float32))
    mapped = np.load(tmp_path / "y.npy", mmap_mode="r")
    weights = np.arange(len(Y)) % 3
    fit = mle.fit(normal, mapped, NORMAL_START, freq_weights=weights)
    assert_is_normal_fit(fit, np.repeat(np.array(mapped, float), weights))


def test_parquet_with_gaps_and_clusters(tmp_path):
    y, site = np.where(np.arange(len(Y)) % 1000, Y, np.nan), (np.arange(len(Y)) % 50).astype(str)
    table = pa.table({"y": y, "site": site, "unused": site})
    for part in range(2):
        pq.write_table(table.slice(part * 60_000, 60_000), tmp_path / f"{part}.parquet")
    data, kept = mle.stream(tmp_path), ~np.isnan(y)
    fit = mle.fit(
        lambda p, r: normal(p, r["y"]), data, NORMAL_START, missing="drop", clusters="site"
    )
    sums = [(y - np.nanmean(y))[kept & (site == label)].sum() for label in set(site)]
    assert (fit.n_dropped, fit.n_clusters) == (120, 50)
    assert np.isclose(fit.params["mean"], np.nanmean(y))
    assert np.isclose(
        fit.stderr["mean"], np.linalg.norm(sums) / fit.n * (50 / 49) ** 0.5, rtol=1e-4
    )


def test_a_missing_value_is_numbered_across_chunks():
    with pytest.raises(mle.InputError, match="row 101"):
        mle.fit(normal, mle.stream(lambda: [Y[:100], np.array([1, np.nan])]), NORMAL_START)


def test_a_source_that_changes_or_runs_dry_is_refused():
    rng, once = np.random.default_rng(0), iter(np.split(Y[:300], 3))
    for source in (lambda: [rng.normal(size=99)], lambda: [rng.permutation(Y[:99])], lambda: once):
        with pytest.raises(
            mle.InputError, match="changed between passes, or can be read only once"
        ):
            mle.fit(normal, mle.stream(source), NORMAL_START)
    with pytest.raises(mle.InputError, match="more than once"):
        mle.stream(once)
