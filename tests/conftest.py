import pytest
from hypothesis import HealthCheck, settings

import survquant as sq

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def lung():
    return sq.datasets.load("lung")
