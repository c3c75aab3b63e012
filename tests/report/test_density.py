import numpy as np
import pytest
from scipy import stats

from mle_jax.report import plot_density
from mle_jax.results import InputError


def heights(ax):
    return np.array([bar.get_height() for bar in ax.patches])


def widths(ax):
    return np.array([bar.get_width() for bar in ax.patches])


def quantiles(law):
    """A sample without noise."""
    return law.ppf((np.arange(2000) + 0.5) / 2000)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_counts_get_bars_and_points(dtype, ax):
    def log_density(x):
        assert x.dtype == dtype
        return stats.poisson.logpmf(x.astype(int), 2)

    sample = np.array([0, 1, 1, 3, 200], dtype=dtype)
    assert plot_density(sample, log_density, [1, 2, 3, 4, 0], label="$n$", ax=ax) is ax
    np.testing.assert_allclose(heights(ax), [0.1, 0.5, 0, 0.4])
    np.testing.assert_allclose(ax.lines[0].get_xdata(), [0, 1, 2, 3])
    np.testing.assert_allclose(ax.lines[0].get_ydata(), stats.poisson.pmf([0, 1, 2, 3], 2))
    assert ax.get_xlabel() == r"\$n\$"


def test_booleans_are_counts(ax):
    plot_density(np.array([True, False, True, True]), lambda x: np.log(0.3 + 0.4 * x), ax=ax)
    np.testing.assert_allclose(heights(ax), [0.25, 0.75])
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [0.3, 0.7])


def test_measurements_get_a_histogram_and_a_curve(ax):
    law = stats.norm(1e9, 3)
    plot_density(quantiles(law), law.logpdf, ax=ax)
    x, y = ax.lines[0].get_data()
    np.testing.assert_allclose(y, law.pdf(x))
    assert heights(ax) @ widths(ax) == pytest.approx(1)


def test_outliers_are_left_out_but_still_counted(ax):
    plot_density(quantiles(stats.cauchy), stats.cauchy.logpdf, ax=ax)
    low, high = ax.lines[0].get_xdata()[[0, -1]]
    inside = stats.cauchy.cdf(high) - stats.cauchy.cdf(low)
    assert high - low < 50
    assert heights(ax) @ widths(ax) == pytest.approx(inside, abs=1e-3)
    assert "3.4% out" in ax.get_legend().get_texts()[-1].get_text()


def test_a_heavy_positive_tail_gets_logarithmic_axes(ax):
    law = stats.pareto(0.7)
    plot_density(quantiles(law), law.logpdf, ax=ax)
    assert ax.get_xscale() == ax.get_yscale() == "log"
    assert heights(ax) @ widths(ax) == pytest.approx(1)


def test_huge_counts_with_a_spike_at_zero_are_averaged_over_each_bar(ax):
    law = stats.geom(1e-9, loc=-1)

    def log_density(x):
        assert len(x) < 5000
        return np.log(0.5 * (x == 0) + 0.5 * law.pmf(x))

    sample = np.append(quantiles(law), np.zeros(2000)).astype(np.int64)
    plot_density(sample, log_density, ax=ax)
    x, y = (values[:-1] for values in ax.lines[0].get_data())
    width = x[1] - x[0]
    expected = 0.5 * (law.cdf(x + width / 2) - law.cdf(x - width / 2))
    expected[0] += 0.5
    np.testing.assert_allclose(y * width, expected, rtol=1e-4)
    np.testing.assert_allclose(heights(ax)[:-1] * width, expected, atol=1e-3)


def test_a_constant_sample_and_whole_measurements_can_be_drawn(ax):
    plot_density(np.full(5, 3.0), stats.norm(3).logpdf, discrete=False, ax=ax)
    assert heights(ax) @ widths(ax) == pytest.approx(1)
    assert ax.get_ylabel() == "density"


@pytest.mark.parametrize(
    ("sample", "options", "message"),
    [
        (np.ones((3, 2)), {}, "one number for each example"),
        ([], {}, "one number for each example"),
        (["a"], {}, "one number for each example"),
        ([1, np.nan], {}, "Row 1 is nan"),
        ([1, 2], {"weights": [1]}, "2 examples"),
        ([1, 2], {"weights": [1, -1]}, "more than 0"),
        ([1.5], {"discrete": True}, "whole numbers"),
    ],
)
def test_bad_input(sample, options, message):
    with pytest.raises(InputError, match=message):
        plot_density(sample, stats.norm.logpdf, **options)
