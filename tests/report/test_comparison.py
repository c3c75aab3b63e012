import html
import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mle_jax.report import markup, table
from mle_jax.results import InputError

AWKWARD = r"<b>_%$|\&#{}~^*"


@pytest.mark.parametrize(
    ("method", "suffix"), [("to_text", "txt"), ("to_markdown", "md"), ("to_latex", "tex")]
)
def test_formats_match_their_snapshots(method, suffix, healthy, failed, stored):
    assert getattr(table([healthy, failed]), method)() == stored(f"table.{suffix}")


def test_it_shows_itself_in_a_terminal_and_a_notebook(healthy):
    made = table(healthy)
    assert str(made) == repr(made) == made.to_text()
    assert made._repr_html_() == made.to_html()


def test_rows_are_matched_by_name(make):
    small, large = make({"b": 2.0}, [0.2]), make({"a": 1.0, "b": 3.0}, [0.1, 0.3], loglik=-90.0)
    page = ElementTree.fromstring(table({"small": small, "large": large}).to_html())
    assert [[(cell.text or "").strip() for cell in row] for row in page.iter("tr")] == [
        ["", "small", "large"],
        ["b", "2.000", "3.000"],
        ["", "(0.200)", "(0.300)"],
        ["a", "", "1.000"],
        ["", "", "(0.100)"],
        ["n", "50", "50"],
        ["loglik", "-100.00", "-90.00"],
        ["AIC", "202.00", "184.00"],
        ["errors", "observed", "observed"],
    ]


def test_a_fit_that_did_not_converge_is_marked(make):
    made = table([make({"a": 1.0}, [1]), make({"a": 1.0}, [1], converged=False)], ["good", "bad"])
    assert made.grid[0] == [["", "good", "bad [!]"]]
    assert made.notes[1:] == ("[!] bad: NOT CONVERGED.",)


def test_parameters_chooses_rows_and_a_long_table_says_that_it_is_cut(healthy, failed, network):
    rows = table([healthy, failed], parameters=["share", "coef"]).grid[1]
    assert [row[0] for row in rows[::2]] == ["share", "coef[Intercept]", "coef[age]", "coef[0]"]
    assert "Not shown: 99,800 more" in str(table(network))


def test_awkward_names_stay_text(make):
    made = table({AWKWARD: make({AWKWARD: 1.0}, [1], converged=False)})
    assert made.to_text().count(AWKWARD) == 3
    assert "".join(ElementTree.fromstring(made.to_html()).itertext()).count(AWKWARD) == 3
    assert made.to_markdown().count(r"&lt;b&gt;\_%\$\|\\&amp;#{}\~^\*") == 3
    latex = (
        r"\textless{}b\textgreater{}\_\%\$\textbar{}\textbackslash{}\&\#\{\}"
        r"\textasciitilde{}\textasciicircum{}*"
    )
    assert made.to_latex().count(latex) == 3


@given(st.text(AWKWARD + "[]()`;a"))
def test_markdown_escapes_undo_to_the_name(name):
    escaped = markup.escape_markdown(name)
    assert html.unescape(re.sub(r"\\(.)", r"\1", escaped)) == name
    assert not re.search(r"[`*_|$~<\\]|\]\(", re.sub(r"\\.", " ", escaped))


def test_latex_guards_the_start_of_a_row_and_sets_powers_of_ten(make):
    latex = table(make({"[a--b]": -6.674e-11}, [1.5e-12])).to_latex()
    assert r"{}[a-{}-b] & $-6.674\times10^{-11}$ \\" in latex


def test_bad_input(healthy):
    with pytest.raises(InputError, match="at least one fit"):
        table([])
    with pytest.raises(InputError, match="item 1 is of type float"):
        table([healthy, 1.0])
    with pytest.raises(InputError, match="1 heading for 2 fits"):
        table([healthy, healthy], "ab")
    with pytest.raises(InputError, match=r"'slope'.*scale"):
        table(healthy, parameters="slope")
