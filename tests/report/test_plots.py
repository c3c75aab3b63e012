import io
import sys

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats

from mle_jax.report import get_axes, literal, plot_convergence, plot_estimates
from mle_jax.results import InputError


def labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_convergence_is_drawn_relative_to_the_end(failed, ax):
    assert plot_convergence(failed, ax) is ax
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), [np.nan, np.nan, -30, 0])
    assert ax.get_title().startswith("NOT CONVERGED")


@pytest.mark.parametrize("history", [[], [-1e200, -100.0]])
def test_odd_histories_can_be_drawn(history, make, ax):
    plot_convergence(make({"a": 1.0}, [1], history=np.array(history)), ax)
    ax.figure.draw_without_rendering()
    assert len(ax.lines[0].get_xdata()) == len(history)


def test_intervals_are_drawn_at_the_level_asked_for(healthy, ax):
    assert plot_estimates(healthy, "coef", level=0.5, ax=ax) is ax
    ends = np.array(ax.collections[0].get_segments())[..., 0]
    expected = stats.norm.interval(0.5, [12.3456, -0.04321], [1.5, 0.0312])
    np.testing.assert_allclose(ends.T, expected)
    assert labels(ax) == ["coef[Intercept]", "coef[age]"]


def test_fixed_entries_are_drawn_only_on_request(healthy, ax):
    assert "df" not in "".join(labels(plot_estimates(healthy, ax=ax)))
    assert labels(plot_estimates(healthy, ["df"], ax=ax)) == ["df (fixed)"]


def test_missing_and_open_intervals_are_visible(make, failed, ax):
    assert labels(plot_estimates(failed, ax=ax))[0] == "dose (no interval)"
    assert ax.get_title().startswith("NOT CONVERGED")
    ax.clear()
    plot_estimates(make({"scale": 1e-3}, [5], floor=np.zeros(1)), ax=ax)
    assert [line.get_marker() for line in ax.lines if len(line.get_xdata())] == ["o", ">"]
    assert np.isfinite(ax.collections[0].get_segments()).all()


def test_bad_choices_of_estimates(healthy, network, ax):
    with pytest.raises(InputError, match="not 100,000"):
        plot_estimates(network, ax=ax)
    with pytest.raises(InputError, match="'slope'"):
        plot_estimates(healthy, "slope", ax=ax)
    with pytest.raises(InputError, match="level"):
        plot_estimates(healthy, level=95, ax=ax)


def test_text_is_drawn_as_written(make, ax):
    names = [r"$\nonsense^$", r"a\$b$"]
    plot_estimates(make(dict.fromkeys(names, 1.0), [1, 1]), ax=ax)
    ax.plot([0, 1], label=literal("_private"))
    ax.legend()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(picture := io.StringIO(), format="svg")
    for name in [*names, "_private"]:
        assert f"{name}</text>" in picture.getvalue()


def test_axes_are_made_when_none_are_given(healthy):
    first, second = plot_estimates(healthy), get_axes()
    assert first.figure is not second.figure
    pyplot.close("all")


def test_a_missing_matplotlib_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"pip install matplotlib"):
        get_axes()
