"""The command, with made-up cells in place of its processes."""

import json

import numpy as np
import pytest

from benchmarks import accelerator, processes
from benchmarks.__main__ import main
from benchmarks.records import Cell
from benchmarks.workload import OURS, RECIPE, Answer, Size

MACHINE = {"cpu": "A processor", "cores": 2, "device": "the CPU", "versions": {"jax": "1"}}


def cell(*seconds, value=0.0):
    return Cell("unchecked", seconds=seconds, answer=Answer(np.array([value]), np.ones(1)))


CELLS = {
    OURS: cell(4.0, 0.6, 0.5),
    "iminuit": cell(3.0, 1.0),
    "scipy": cell(2.0, 1.5),
    RECIPE: cell(6.0, 5.0),
}


@pytest.fixture
def run(monkeypatch, tmp_path):
    def run(cells, *flags):
        jobs = []
        monkeypatch.setattr(processes, "describe_machine", lambda device: MACHINE)
        monkeypatch.setattr(
            processes, "run_cell", lambda job, *_: jobs.append(job) or cells[job.contender]
        )
        status = main(["--only", "student_t", "--output", str(tmp_path), *flags])
        return status, next(tmp_path.glob("*.md")).read_text("utf-8"), jobs

    return run


def test_each_call_is_compared_with_its_own_fastest_peer_and_a_loss_is_plain(run, tmp_path):
    status, text, _ = run(CELLS)
    assert status == 0
    assert "| 0.5 s | 2× faster (iminuit, 1 s) | 10× faster (plain-jax, 5 s) |" in text
    assert "| 4 s | **2× slower** (scipy, 2 s) | 1.5× faster (plain-jax, 6 s) |" in text
    record = json.loads((tmp_path / "speed-cpu.json").read_text())
    assert record["machine"] == MACHINE
    assert record["rows"]["student_t"]["cells"][OURS]["warm"] == 0.5
    assert (tmp_path / "speed-cpu.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("ours", [cell(0.2, 0.1, value=1), Cell("failed"), Cell("timed out")])
def test_our_wrong_or_missing_answer_fails_the_run_and_claims_no_speed(run, ours):
    status, text, _ = run(CELLS | {OURS: ours})
    assert status == 1
    assert f"**{ours.status if ours.answer is None else 'mismatch'}**" in text
    assert "faster" not in text


def test_a_peer_that_is_wrong_or_missing_is_shown_and_fails_nothing(run):
    peers = {"iminuit": Cell("skipped", "numba is not installed"), "scipy": cell(2, 1, value=1)}
    status, text, _ = run(CELLS | peers)
    assert status == 0
    assert "skipped: numba is not installed" in text
    assert "2× faster (scipy, 1 s, mismatch)" in text


def test_flags_choose_the_jobs(run):
    _, text, (job,) = run(CELLS, "--skip-peers", "--sorted", "--rows", "1e4")
    assert (job.contender, job.size, job.is_sorted) == (OURS, Size(10_000), True)
    assert "Student-t, 10,000 rows, sorted" in text


def test_a_series_is_never_sorted(run):
    _, text, (job,) = run(CELLS, "--only", "garch", "--skip-peers", "--sorted")
    assert not job.is_sorted
    assert "sorted" not in text


def test_a_peer_with_time_for_one_call_is_still_checked_and_compared(run):
    status, text, _ = run(CELLS | {"statsmodels": cell(400.0)}, "--only", "conditional_logit")
    assert status == 0
    assert "| 4 s | 100× faster (statsmodels, 400 s) | – |" in text
    assert "| statsmodels | 400 s | – | – | – | ok: the reference |" in text


@pytest.mark.parametrize("flags", [["--rows", "0"], ["--contenders", "glum"], ["--only", "x"]])
def test_a_request_that_cannot_be_met_is_refused(run, flags):
    with pytest.raises(SystemExit, match="2"):
        run(CELLS, *flags)


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("failed", 1)])
def test_the_accelerator_report_has_the_card_the_tests_and_the_rows(
    ending, status, monkeypatch, tmp_path
):
    output = "tests/a.py::one PASSED [ 50%]\ntests/a.py::two[x y] SKIPPED (absent) [100%]\n"
    monkeypatch.setattr(accelerator, "_run_share", lambda *_: (output, ending))
    monkeypatch.setattr(processes, "default_device", lambda: "gpu")
    monkeypatch.setattr(processes, "describe_machine", lambda _: MACHINE | {"device": "1 × A card"})
    monkeypatch.setattr(
        processes,
        "run_cell",
        lambda job, device, _: cell(9, 8) if device == "cpu" else CELLS[job.contender],
    )
    parts = ["tests", "student_t_large", "bootstrap"]
    assert accelerator.main(["--only", *parts, "--output", str(tmp_path)]) == status
    text = (tmp_path / "accelerator.md").read_text("utf-8")
    assert "JAX on 1 × A card" in text
    assert "2 passed, 2 skipped." in text
    assert "100,000,000 rows, already on the device | 0.5 s | – | 10× faster" in text
    assert "16× faster (mle_jax on the CPU, 8 s)" in text


def test_the_accelerator_report_names_what_its_time_left_out(monkeypatch, tmp_path):
    clock, limits = [0.0], []

    def slow_cell(job, device, limit):
        limits.append(limit)
        clock[0] += min(limit, 50)
        return CELLS[OURS] if limit >= 50 else Cell("timed out")

    monkeypatch.setattr(accelerator.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(processes, "default_device", lambda: "cpu")
    monkeypatch.setattr(processes, "describe_machine", lambda _: MACHINE)
    monkeypatch.setattr(processes, "run_cell", slow_cell)
    parts = ["student_t_large", "logistic_large", "bootstrap"]
    assert accelerator.main(["--only", *parts, "--minutes", "2.5", "--output", str(tmp_path)]) == 0
    text = (tmp_path / "accelerator.md").read_text("utf-8")
    assert limits == [90, 90, 40] and "2,000,000 rows" in text
    assert "no time was left" in text and "Not run, for lack of time: bootstrap." in text
