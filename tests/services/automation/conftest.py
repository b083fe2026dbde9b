import pytest

from benchmarks.simulation import simulation


@pytest.fixture
def world(migrated_database):
    with simulation(migrated_database) as found:
        yield found
