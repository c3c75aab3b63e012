import numpy as np

from mle_jax.diagnostics import classify
from mle_jax.solvers import Status


def test_a_fading_entry_is_on_its_edge_or_runs_away_whether_or_not_it_is_flat():
    cases = {
        (False, False, True): Status.REGULAR,
        (True, False, True): Status.FLAT,
        (True, True, False): Status.RUNAWAY,
        (True, True, True): Status.EDGE,
    }
    assert classify(*np.array(list(cases)).T).tolist() == list(cases.values())
