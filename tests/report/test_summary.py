import dataclasses
from xml.etree import ElementTree

import numpy as np
import pytest

from mle_jax.report import summary_html, summary_text
from mle_jax.results import Maximum, Problem


@pytest.mark.parametrize("name", ["healthy", "failed", "network"])
def test_text_matches_its_snapshot(name, request, stored):
    text = summary_text(request.getfixturevalue(name))
    assert text == stored(f"{name}.txt")
    assert text.isascii()


def test_html_matches_its_snapshot(failed, stored):
    assert summary_html(failed) == stored("failed.html")


@pytest.mark.parametrize("name", ["healthy", "failed", "network"])
def test_html_says_what_the_text_says_in_the_colours_of_the_page(name, request):
    estimate = request.getfixturevalue(name)
    page = summary_html(estimate)
    words = " ".join(ElementTree.fromstring(page).itertext()).split()
    assert words == [word for word in summary_text(estimate).split() if word.strip("-")]
    assert "color:" not in page


def test_a_problem_reaches_the_first_line_of_a_converged_fit(healthy):
    doubtful = dataclasses.replace(healthy, problems=(Problem("few_clusters", (), "Only 5."),))
    text = summary_text(doubtful)
    assert text.splitlines()[0] == "Converged, with a problem: few_clusters"
    assert text.endswith("\n\nfew_clusters: Only 5.")


def test_a_problem_names_a_parameter_that_was_cut_from_the_table(network):
    doubtful = dataclasses.replace(network, problems=(Problem("boundary", ("w[500]",), "At 0."),))
    assert "boundary (w[500]): At 0." in summary_text(doubtful)


def test_names_stay_text(make):
    name = '<script>&"$x$'
    estimate = make(
        {name: 1.0, "a\n\x1b[2J": 2.0},
        [1, 1],
        problems=(Problem("boundary", (name,), name),),
        notes=(name,),
    )
    page = ElementTree.fromstring(summary_html(estimate))
    assert page.find(".//script") is None
    assert "".join(page.itertext()).count(name) == 4
    assert r"a\n\x1b[2J" in summary_text(estimate)


def test_wide_characters_keep_the_columns_in_line(make):
    *_, wide, narrow = summary_text(make({"年齢": 1.0, "abcd": 1.0}, [1, 1])).splitlines()
    assert wide.replace("年齢", "abcd") == narrow


def test_maxima_show_the_parameters_that_tell_them_apart(make):
    ends = [Maximum(-100.0 - i, np.append(np.ones(9), i), 1) for i in range(12)]
    estimate = make({"p": ends[0].values}, np.ones(10), maxima=tuple(ends))
    title, header, _, *rows = summary_text(estimate).split("\n\n")[-1].splitlines()
    assert "12 distinct maxima" in title
    assert "p[9]" in header
    assert len(rows) == 8
    assert "maxima" not in summary_text(dataclasses.replace(estimate, maxima=(ends[0],)))
