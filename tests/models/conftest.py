import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=60), np.tile(["b", "a", "c"], 20)
    return pd.DataFrame(
        {
            "y": 1 + 2 * x + (group == "c") + rng.normal(size=60),
            "x": x,
            "group": group,
            "dose": rng.uniform(1, 5, 60),
            "count": rng.poisson(np.exp(1 + x / 2)),
            "won": (x + rng.logistic(size=60) > 0).astype(int),
        }
    )
