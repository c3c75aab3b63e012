"""Two real processes on loopback, with unequal shares of the rows."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.common import logistic, regression
from tests.optional import sm


@pytest.fixture(scope="module")
def runs():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.likelihood.process", str(rank), port],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"JAX_PLATFORMS": "cpu"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        outputs = [process.communicate(timeout=240)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    reports = [
        dict(json.loads(line) for line in out.splitlines() if line[:2] == '["') for out in outputs
    ]
    return reports, [process.returncode for process in processes]


@pytest.mark.parametrize("scenario", ["plain", "clustered", "one has no rows"])
def test_all_get_the_answer_of_one_process(runs, scenario):
    first, second = (report[scenario] for report in runs[0])
    data, options = regression(logistic, 90_000), {}
    if scenario == "clustered":
        groups = {"groups": np.arange(90_000) % 40, "use_correction": False}
        options = {"cov_type": "cluster", "cov_kwds": groups}
    expected = sm.Logit(data["y"], data["x"]).fit(disp=0, **options)
    assert first == second
    assert first["n"] == 90_000
    np.testing.assert_allclose(
        first["values"], expected.params, atol=1e-5 * expected.bse.min(), rtol=0
    )
    correction = (40 / 39) ** 0.5 if options else 1
    np.testing.assert_allclose(first["errors"], expected.bse * correction, rtol=1e-4)


def test_all_report_the_same_wrong_family(runs):
    first, second = (report["too much spread"]["problems"] for report in runs[0])
    assert first == second and first[0].startswith("misspecified")
    assert not runs[0][0]["plain"]["problems"]


def test_a_fit_of_one_process_predicts_on_every_rank(runs):
    y = regression(logistic, 90_000)["y"]
    found = [report["predicted"] for report in runs[0]]
    np.testing.assert_allclose(found, [y[:70_000].mean(), y[70_000:].mean()])


def test_bad_input_in_one_is_an_error_in_all(runs):
    assert all("missing" in report["bad input"]["error"] for report in runs[0])
    assert "Process 1" in runs[0][0]["bad input"]["error"]
    assert all("same init" in report["different starts"]["error"] for report in runs[0])


def test_a_dead_process_ends_the_other_without_an_answer(runs):
    reports, statuses = runs
    assert all("different starts" in report and "dead" not in report for report in reports)
    assert all(statuses)
