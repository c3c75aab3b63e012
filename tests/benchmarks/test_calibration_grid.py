import numpy as np
import pytest

from benchmarks.calibration import designs, grid


# With 1,000 draws, two Monte Carlo errors move the bounds to 9.72 % and 1.51 %.
@pytest.mark.parametrize(
    ("missed", "flagged", "is_balanced", "holds"),
    [
        (97, 0, False, True),
        (98, 0, False, False),
        (300, 250, False, True),
        (0, 0, False, True),
        (15, 0, True, False),
        (16, 0, True, True),
        (50, 1000, True, True),
    ],
)
def test_the_verdict_bounds_silent_misses_and_wide_intervals(missed, flagged, is_balanced, holds):
    draws = np.arange(1000)
    assert grid.verdict(1.0 * (draws < missed), draws < flagged, is_balanced)[1] == holds


def test_no_interval_and_no_problem_is_a_silent_miss():
    assert grid.verdict(np.full(100, np.nan), np.zeros(100, bool), False) == ("**100.0%**", False)


@pytest.mark.parametrize("dependence", ["rows", "series", "clusters", "two_way", "panel"])
@pytest.mark.parametrize("name", designs.DESIGNS)
def test_the_outcome_has_the_stated_mean(name, dependence):
    rng, design = np.random.default_rng(0), designs.DESIGNS[name]
    frames = [designs.draw(rng, design, dependence, 12, False) for _ in range(200)]
    gaps = [np.mean(frame["y"] - designs.mean(design, frame)) for frame in frames]
    assert len({len(frame["y"]) for frame in frames}) == 1
    assert abs(np.mean(gaps)) < 4 * np.std(gaps) / np.sqrt(len(gaps))


@pytest.mark.slow
@pytest.mark.parametrize("kind", grid.KINDS)
def test_each_kind_of_error_gives_intervals_and_tests(kind):
    outcomes, _ = grid.simulate(f"{kind}/balanced/30", replicates=3, seed=0)
    assert np.isfinite(list(outcomes.values())).all()
