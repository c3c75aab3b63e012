import numpy as np
import pytest

from benchmarks.checking import check
from benchmarks.records import Cell
from benchmarks.workload import OURS, RECIPE, Answer

VALUES, ERRORS = np.array([1e6, -3.0]), np.array([100.0, 1e-4])


def cell(shift=0.0, stretch=1.0, replicates=None):
    answer = Answer(VALUES + ERRORS * [0, shift], ERRORS * [1, stretch], replicates=replicates)
    return Cell("unchecked", seconds=(2.0, 1.0), answer=answer)


def statuses(cells):
    return [found.status for found in check(cells).values()]


def test_answers_a_hundredth_of_a_standard_error_apart_agree():
    assert statuses({OURS: cell(0.01, 1.005), "peer": cell()}) == ["ok", "ok"]


@pytest.mark.parametrize(
    "wrong", [cell(shift=0.1), cell(stretch=1.05), cell(stretch=0.95), cell(np.nan), cell(0, 0)]
)
def test_the_odd_one_out_is_the_mismatch(wrong):
    assert statuses({OURS: wrong, "a": cell(), "b": cell()}) == ["mismatch", "ok", "ok"]
    assert statuses({OURS: cell(), "a": wrong, "b": cell()}) == ["ok", "mismatch", "ok"]


def test_a_tie_goes_against_us():
    assert statuses({OURS: cell(1), "peer": cell()}) == ["mismatch", "ok"]
    cells = {OURS: cell(1), RECIPE: cell(1), "a": cell(), "b": cell()}
    assert statuses(cells) == ["mismatch", "mismatch", "ok", "ok"]


def test_an_answer_of_another_shape_is_not_broadcast():
    one, two = (Cell("unchecked", answer=Answer(np.ones(n), np.ones(n))) for n in (1, 2))
    assert statuses({OURS: one, "peer": two}) == ["mismatch", "ok"]


def test_a_lone_answer_is_unchecked_unless_it_is_no_answer():
    assert statuses({OURS: cell(), "peer": Cell("skipped")}) == ["unchecked", "skipped"]
    assert statuses({OURS: cell(stretch=np.nan)}) == ["mismatch"]


@pytest.mark.parametrize(("replicates", "status"), [(1000, "ok"), (100_000, "mismatch")])
def test_random_answers_are_allowed_their_monte_carlo_error(replicates, status):
    cells = {OURS: cell(0.1, 1.05, replicates), "peer": cell(replicates=replicates)}
    assert statuses(cells) == [status, "ok"]
