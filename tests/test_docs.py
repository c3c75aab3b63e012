"""Every example in the README, the manual and examples/ runs."""

import re
import runpy
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
MANUAL = [
    pytest.param(page, marks=pytest.mark.slow)
    for page in sorted(ROOT.glob("docs/*.md"))
    if EXAMPLE.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", [ROOT / "README.md", *MANUAL], ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in EXAMPLE.findall(page.read_text("utf-8")):
        exec(compile(example, page.name, "exec"), namespace)
    plt.close("all")


def test_the_quickstart_prints_the_published_estimates(capsys):
    fit = runpy.run_path(str(ROOT / "examples" / "quickstart.py"))["fit"]
    # Lawless (1982) gives shape 2.102 and scale 81.88.
    assert (round(fit.params["shape"], 3), round(fit.params["scale"], 2)) == (2.102, 81.88)
    assert str(fit) in capsys.readouterr().out
