"""The wide benchmark's command, with its cells measured in this process."""

import json
from dataclasses import replace

import pytest

from benchmarks import processes
from benchmarks.records import Cell
from benchmarks.timing import measure
from benchmarks.wide import forks
from benchmarks.wide.__main__ import main
from benchmarks.wide.cases import CASES
from benchmarks.workload import OURS

MACHINE = {"cpu": "A processor", "cores": 2, "device": "the CPU", "versions": {}}


@pytest.mark.slow
def test_answers_are_checked_and_the_worst_row_comes_first(monkeypatch, tmp_path, capsys):
    made_up_seconds = {"models.weibull": 0.6, "dist.weibull": 0.4, "dist.lognormal": 0.1}

    def run_cell(job, limit):
        if job.contender == "iminuit":
            return Cell("skipped", "iminuit is not installed")
        is_ours = job.contender == OURS
        has_other_data = is_ours and job.workload == "dist.lognormal"
        (cell,) = measure(CASES[job.workload], job._replace(repeats=0, seed=int(has_other_data)))
        return replace(cell, seconds=(2, made_up_seconds[job.workload] if is_ours else 1))

    monkeypatch.setattr(processes, "describe_machine", lambda device: MACHINE)
    monkeypatch.setattr(forks, "run_cell", run_cell)
    flags = ["--quick", "--output", str(tmp_path), "--only"]
    assert main([*flags, *made_up_seconds]) == 1
    wrong, behind, ahead = capsys.readouterr().out.strip().splitlines()[-3:]
    assert "| – | – | **missed** | **mismatch**" in wrong
    assert "| 0.6 s | scipy, 1 s | 1.67× faster | 1× faster | **missed** | ok" in behind
    assert "| 2.5× faster | 1× faster | met | ok; iminuit skipped" in ahead
    rows = json.loads((tmp_path / "wide-quick.json").read_text())["rows"]
    assert rows["dist.weibull/quick"]["warm_ratio"] == pytest.approx(2.5)
    assert main([*flags, "dist.weibull"]) == 0
