import importlib
import sys

import numpy as np
import pytest

from benchmarks.peers import scipy_fit
from benchmarks.processes import environment, run_cell
from benchmarks.timing import Job, measure
from benchmarks.workload import FLOOR, OURS, Size, Workload
from benchmarks.workloads import WORKLOADS

SIZE = Size(100)


def measured(contender, name="peer", **settings):
    workload = Workload("", SIZE, SIZE, lambda rng, size: {}, {name: contender})
    return list(measure(workload, Job("", name, SIZE, **settings)))


def absent(data, size):
    importlib.import_module("an_absent_package")


def test_a_missing_peer_is_a_skipped_cell():
    (cell,) = measured(absent)
    assert (cell.status, cell.note) == ("skipped", "an_absent_package is not installed")


def test_we_are_never_skipped():
    with pytest.raises(ModuleNotFoundError):
        measured(absent, OURS)


@pytest.mark.parametrize(("patience", "calls"), [(1e6, 4), (1e-12, 3)])
def test_a_slow_contender_gets_fewer_warm_calls_but_at_least_two(patience, calls):
    cells = measured(lambda data, size: lambda: np.ones(999), repeats=3, patience=patience)
    assert [len(cell.seconds) for cell in cells] == list(range(1, calls + 1))
    assert cells[0].warm is None


@pytest.mark.skipif(sys.platform != "linux", reason="memory is measured on Linux only")
def test_peak_memory_counts_the_call_and_not_what_came_before():
    def contender(data, size):
        np.ones(20_000_000).sum()
        return lambda: np.ones(8_000_000).sum()

    assert measured(contender, repeats=0)[0].peak_bytes == pytest.approx(64e6, rel=0.2)


def test_sorting_keeps_rows_whole():
    plain, ordered = (WORKLOADS["logistic"].data(SIZE, flag) for flag in (False, True))
    assert (np.diff(ordered["y"]) >= 0).all()
    assert (np.diff(plain["y"]) < 0).any()
    np.testing.assert_allclose(ordered["y"] @ ordered["x"], plain["y"] @ plain["x"])


def test_the_scipy_peer_finds_the_normal_closed_form():
    y = np.random.default_rng(0).normal(3, 2, 400)

    def cost(point, y):
        return len(y) * point[1] + ((y - point[0]) ** 2).sum() / (2 * np.exp(2 * point[1]))

    point, errors, _ = scipy_fit(cost, y, np.zeros(2))
    np.testing.assert_allclose(point, [y.mean(), np.log(y.std())], atol=1e-3)
    np.testing.assert_allclose(errors, [y.std() / 20, 800**-0.5], rtol=1e-3)


def test_cells_get_no_compilation_cache_or_blas_override(monkeypatch):
    unwanted = {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "JAX_COMPILATION_CACHE_DIR"}
    for name in [*unwanted, "JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES"]:
        monkeypatch.setenv(name, "1")
    assert not environment("gpu").keys() & {*unwanted, "JAX_PLATFORMS"}
    assert environment("gpu")["CUDA_VISIBLE_DEVICES"] == "1"
    assert environment("cpu")["JAX_PLATFORMS"] == "cpu"


def test_a_cell_comes_back_from_its_process():
    cell = run_cell(Job("logistic", FLOOR, SIZE, repeats=2), "cpu", limit=300)
    assert (cell.status, len(cell.seconds)) == ("unchecked", 3)


def test_a_crash_is_a_failed_cell_with_its_reason():
    cell = run_cell(Job("gamma", OURS, Size(0)), "cpu", limit=300)
    assert cell.status == "failed"
    assert "InputError" in cell.note


def test_the_time_limit_ends_a_cell():
    assert run_cell(Job("gamma", OURS, SIZE), "cpu", limit=0.01).status == "timed out"
