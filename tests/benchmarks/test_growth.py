import numpy as np
import pytest

from benchmarks import growth
from benchmarks.records import Cell
from benchmarks.workload import OURS


@pytest.mark.slow
@pytest.mark.parametrize("name", growth.CALLS)
def test_every_call_gives_a_result(name):
    data = growth.simulate(growth.QUICK, np.random.default_rng(0), None)
    assert growth.CALLS[name](growth.Counts(data))() is not None
    assert OURS in growth.workload(growth.QUICK, name).contenders


def test_a_cost_that_outgrows_the_job_is_in_bold():
    def cell(seconds, megabytes):
        return Cell("unchecked", seconds=(9.0, seconds), peak_bytes=megabytes * 2**20)

    assert growth.ratios(cell(0.1, 32), cell(0.5, 64)) == "0.5 s: 5×, 2×"
    assert growth.ratios(cell(0.1, 1), cell(2.0, 2)) == "**2 s: 20×, 1×**"
    assert growth.ratios(cell(0.1, 1), Cell("timed out", "after 60 s")).startswith("timed out")
