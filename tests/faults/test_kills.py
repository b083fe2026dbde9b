import random
import signal
import time

from tests.faults.callers import Callers
from tests.faults.rig import LONG, SEED, eventually, failures, loose_segments, outwait_leases, sized, sql, sqlite_file
from tests.support.server import serving


def test_kill_9_at_random_moments_loses_nothing_and_doubles_nothing(database):
    chance = random.Random(SEED)
    with serving(database) as server:
        callers = Callers(server, heavy=LONG)
        with callers.calling():
            for kill in range(sized(2, 200)):
                warm = callers.counts["acknowledged"] + 20
                eventually(lambda warm=warm: callers.counts["acknowledged"] >= warm)
                # Now and then it lives long enough for a large upload to reach its own process.
                time.sleep(chance.uniform(2, 6) if kill % 20 == 19 else chance.uniform(0, 0.6))
                server.stop(signal.SIGKILL)
                server.start()
        outwait_leases(database)
        callers.audit(server.api)
        assert callers.counts["cut off"]
        eventually(lambda: not loose_segments(database))
        assert not failures(server)
    if sqlite_file(database):
        assert sql(database, "PRAGMA integrity_check") == [("ok",)]
        assert sql(database, "PRAGMA foreign_key_check") == []
