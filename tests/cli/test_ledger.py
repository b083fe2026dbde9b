"""Filtering, pruning and erasing from the command line."""

import json
import time

from tests.support.server import aftercast, table


def test_the_ledger_is_filtered_erased_and_pruned(server):
    api, name = server.api, server.api.line()
    api.settle(name, table(id=["a", "b/1", "c", "d"], x=[0] * 4, customer=["acme", "x", "x", "x"]), [1, 2, -9, 3])

    def run(*arguments):
        return aftercast(*arguments, "--url", server.url).stdout

    worst = run("ledger", name, "--order", "worst", "--where", "customer:x", "--changed-since", "2020-01-01")
    assert [json.loads(line)["id"] for line in worst.splitlines()] == ["c", "d", "b/1"]
    for choice in (["--where", "customer:acme"], ["--id", "b/1"]):
        assert json.loads(run("delete", "predictions", name, *choice, "--reason", "asked", "--json")) == {"deleted": 1}
    run("delete", "predictions", name, "--until", "2100-01-01", "--keep-totals")
    assert [api.performance(name)[key] for key in ("predictions", "rows_pruned")] == [2, 2]
    assert [each["reason"] for each in api.read("events", model=name, type="ledger.erased")["items"]] == ["asked"] * 2


def test_a_sync_says_where_the_next_one_starts(server):
    api, name = server.api, server.api.line()
    api.settle(name, table(id=["a"], x=[0]), [1])
    if server.database.startswith("postgres"):
        time.sleep(5)  # There the syncs overlap by so long, for the replicas' clocks.
    first = aftercast("ledger", name, "--changed-since", "1970-01-01", "--url", server.url)
    api.settle(name, table(id=["b"], x=[0]), [2])
    second = aftercast("ledger", name, "--changed-since", first.stderr.split()[-1], "--json", "--url", server.url)
    assert [json.loads(line)["id"] for line in second.stdout.splitlines()] == ["b"]
