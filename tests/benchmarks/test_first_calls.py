import numpy as np
import pytest

from benchmarks.first_calls import __main__ as command
from benchmarks.workload import OURS, Answer


def test_a_density_is_timed_in_fresh_processes_and_agrees_with_scipy(capsys):
    assert command.main(["--only", "Gumbel", "--rows", "200", "--repeats", "1"]) == 0
    assert "agree" in capsys.readouterr().out.splitlines()[-1]


@pytest.mark.parametrize(("estimate", "status"), [(1.0, 0), (1.5, 1)])
def test_another_answer_fails_the_run(monkeypatch, capsys, estimate, status):
    def run(module, contender, *_):
        is_ours = contender == OURS
        return 2.0 if is_ours else 1.0, Answer(np.array([estimate if is_ours else 1.0]), np.ones(1))

    monkeypatch.setattr(command, "run", run)
    assert command.main(["--only", "logistic"]) == status
    assert "slower" in capsys.readouterr().out
