from types import SimpleNamespace

import numpy as np
import pytest

from mle_jax.solvers import Forecast, Monitor, minimize_by_descent

START = np.ones(3)


def descent(curvatures, floor=0.0, steps=100, **limits):
    """On `floor + sum(curvatures * x²) / 2`, whose minimum is at 0."""

    def value_and_grad(points, bases):
        return floor + (curvatures * points**2).sum(axis=1) / 2, curvatures * points

    bowl = SimpleNamespace(value_and_grad=value_and_grad, logarithmic=np.zeros(3, bool))
    return minimize_by_descent(bowl, START, np.ones(3), steps=steps, **limits)


def test_a_descent_ends_at_the_first_iterate_within_its_tolerance():
    end = descent(np.array([1.0, 3, 9]), tolerance=1e-8)
    assert end.has_converged
    assert end.decrements[-1] < 1e-8 <= min(end.decrements[:-1])
    np.testing.assert_allclose(end.point, 0, atol=1e-3)


def test_a_forecast_takes_one_step_that_is_not_evaluated():
    curvatures = np.array([0.99, 1, 1.01])
    end = descent(curvatures, forecast=Forecast(1e-6))
    assert end.has_converged and len(end.values) == 2
    assert curvatures @ end.point**2 < 1e-6 < end.value
    for wary in (Forecast(1e-6, decrement=1e-6), Forecast(1e-6, ratio=1e-12)):
        assert len(descent(curvatures, forecast=wary).values) > 2


def test_a_descent_far_behind_its_rival_ends_at_once():
    assert len(descent(np.ones(3), floor=1000.0, tolerance=1e-3, rival=0.0).values) == 1


@pytest.mark.parametrize(("steps", "budget"), [(2, None), (100, 1)])
def test_a_descent_that_runs_out_of_steps_has_not_converged(steps, budget):
    monitor = Monitor(START)
    monitor.begin(START, budget)
    end = descent(np.array([1.0, 3, 9]), steps=steps, tolerance=1e-8, monitor=monitor)
    assert not end.has_converged
    assert monitor.history == end.values and len(end.values) == 2
    assert end.earlier is START


def test_a_start_that_cannot_be_evaluated_is_the_end():
    end = descent(np.ones(3), floor=np.nan)
    assert end.point is START and end.value == np.inf and not end.has_converged
