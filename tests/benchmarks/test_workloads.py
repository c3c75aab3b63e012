"""The rows for groups, series, joint fits and random effects, at a tiny size."""

import numpy as np
import pytest

from benchmarks.checking import check
from benchmarks.timing import Job, measure
from benchmarks.workload import OURS, Size
from benchmarks.workloads import WORKLOADS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "peer", "rows"),
    [
        ("conditional_logit", "statsmodels", 200),
        ("garch", "arch", 1000),
        ("two_channels", "iminuit-serial", 2000),
        ("gaussian_process", "scipy", 300),
        ("mixed_linear", "lmer", 1000),
    ],
)
def test_we_and_the_peer_find_the_same_answer(name, peer, rows):
    cells = {}
    for contender in (peer, OURS):
        (cells[contender],) = measure(WORKLOADS[name], Job(name, contender, Size(rows), repeats=0))
        if cells[contender].status == "skipped":
            pytest.skip(cells[contender].note)
    assert [cell.status for cell in check(cells).values()] == ["ok", "ok"]


def test_each_set_has_two_to_eight_rows_and_one_choice():
    data = WORKLOADS["conditional_logit"].data(Size(200), is_sorted=False)
    assert set(np.bincount(data["set"])) == set(range(2, 9))
    np.testing.assert_array_equal(np.bincount(data["set"], data["y"]), np.ones(200))
