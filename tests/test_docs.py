"""Every example in the README, the manual and examples/ runs, and prints what its page shows."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from tests import pages

ROOT = Path(__file__).parents[1]
FIRST_PAGES = [ROOT / "README.md", ROOT / "docs" / "tutorial.md"]
OTHER_PAGES = [
    pytest.param(page, marks=pytest.mark.slow)
    for page in sorted(ROOT.glob("docs/*.md"))
    if page not in FIRST_PAGES and pages.EXAMPLE.search(page.read_text("utf-8"))
]
LARGEST_PICTURE_BYTES = 60_000


@pytest.mark.parametrize("page", FIRST_PAGES + OTHER_PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_print_and_draw_what_it_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in pages.EXAMPLE.finditer(page.read_text("utf-8")):
        printed = pages.run(example, namespace)
        if (shown := example["output"]) is not None:
            assert pages.agrees(shown, printed), (
                f"The page shows\n{shown}\nbut its example prints\n{printed}\n"
                f"If that is right, run: python -m tests.pages {page.relative_to(ROOT)}"
            )
        if example["picture"]:
            assert plt.get_fignums()
            assert (page.parent / example["picture"]).stat().st_size < LARGEST_PICTURE_BYTES
    plt.close("all")


@pytest.mark.parametrize(
    ("shown", "printed", "expected"),
    [
        ("shape  2.102", "shape 2.103", True),
        ("-0.00", "0.00", True),
        ("2.1", "2.099", True),
        ("p = 8.31e-05", "p = 8.32e-05", True),
        ("after 9 passes", "after 1,012 passes", True),
        ("a\n----\nb", "a\n-----\nb", True),
        ("b 24.03 nan no_maximum", "b 25.61 nan no_maximum", True),
        ("b 24.03 nan boundary", "b 25.61 nan boundary", False),
        ("shape 2.102", "shape 2.104", False),
        ("2.1", "2.15", False),
        ("2.102", "-2.102", False),
        ("p = 8.31e-05", "p = 8.31e-06", False),
        ("n = 23", "n = 24", False),
        ("0.329", "nan", False),
        ("Converged", "NOT CONVERGED", False),
        ("Converged", "Converged\nA note", False),
    ],
)
def test_outputs_may_differ_only_in_what_depends_on_the_machine(shown, printed, expected):
    assert pages.agrees(shown, printed) == expected


def test_refreshing_a_page_rewrites_its_output_and_draws_its_picture(tmp_path):
    example = "```python\nimport matplotlib.pyplot as plt\nplt.plot([1])\nprint(6 * 7)\n```\n\n"
    template = example + "```text\n{}\n```\n\n![A point](point.png)\n\nProse.\n\n```text\n1\n```\n"
    page = tmp_path / "page.md"
    page.write_text(template.format(41))
    pages.refresh(page)
    plt.close("all")
    assert page.read_text() == template.format(42)
    assert (tmp_path / "point.png").exists()


@pytest.mark.parametrize("contents", ["README.md", "docs/index.md", "mkdocs.yml"])
def test_each_table_of_contents_lists_every_page(contents):
    listed = set(re.findall(r"\w+\.md", (ROOT / contents).read_text("utf-8")))
    assert {page.name for page in ROOT.glob("docs/*.md")} - listed <= {"index.md"}


def test_the_quickstart_prints_the_published_estimates(capsys):
    fit = runpy.run_path(str(ROOT / "examples" / "quickstart.py"))["fit"]
    # Lawless (1982) gives shape 2.102 and scale 81.88.
    assert (round(fit.params["shape"], 3), round(fit.params["scale"], 2)) == (2.102, 81.88)
    assert str(fit) in capsys.readouterr().out
