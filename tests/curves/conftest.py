import numpy as np
import pandas as pd
import pytest

import survquant as sq


@pytest.fixture(scope="session")
def lung():
    return sq.datasets.load("lung")


@pytest.fixture(scope="session")
def mgus():
    return sq.datasets.load("mgus")


@pytest.fixture(params=range(6))
def tied(request):
    """Small cohorts with heavy ties, delayed entry, two causes, weights and clusters."""
    random, n = np.random.default_rng(request.param), 36
    time = np.ceil(random.exponential([3, 12][request.param % 2], n))
    cause = random.integers(0, 3, n)
    return pd.DataFrame(
        {
            "id": np.arange(n),
            "entry": np.floor(time * random.random(n)) * (random.random(n) < 0.3),
            "time": time,
            "cause": cause,
            "event": cause > 0,
            "arm": np.arange(n) % 2,
            "site": random.integers(0, 2, n),
            "family": random.integers(0, 14, n),
            "count": random.integers(1, 4, n),
            "weight": random.uniform(0.3, 3, n),
        }
    )
