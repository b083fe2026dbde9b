import pytest

from benchmarks.simulation import simulation


@pytest.fixture
def world(database):
    with simulation(database) as found:
        yield found
