"""Every test in this directory needs to trace its children."""

import pytest

from onceward_fuzz.tracer.spawning import find_tracing_obstacle


@pytest.fixture(autouse=True)
def require_tracing():
    if obstacle := find_tracing_obstacle():
        pytest.skip(obstacle)
