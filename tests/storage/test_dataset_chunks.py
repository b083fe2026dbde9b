"""A dataset's columns take the room of what they hold."""

from tests.faults.rig import sql


def stored_bytes(server):
    return sql(server.database, "SELECT coalesce(sum(length(data)), 0) FROM chunks")[0][0]


def test_rare_keys_are_stored_sparsely_and_read_back(server, api):
    values = [1.5, "text", True, "2026-01-01T00:00:00Z"]
    rows = [{"x": row, "none": None, f"k{row % 100}": values[row % 4]} for row in range(1000)]
    before = stored_bytes(server)
    name = api.upload(rows)
    assert stored_bytes(server) - before < 30 * len(rows)
    absent = dict.fromkeys(f"k{key}" for key in range(100))
    assert api.read_all(f"datasets/{name}/rows", limit=1000) == [absent | row for row in rows]


def test_decimals_times_and_labels_are_packed_and_read_back(server, api):
    rows = [
        {
            "price": None if row % 9 == 0 else (row - 700) / 100,
            "at": f"2026-01-01T00:{row // 60:02}:{row % 60:02}Z",
            "sold": row % 3 == 0,
            "shop": None if row % 5 == 0 else f"shop {row % 200}",
        }
        for row in range(2001)
    ]
    before = stored_bytes(server)
    name = api.upload(rows)
    assert stored_bytes(server) - before < 9 * len(rows)
    assert api.read_all(f"datasets/{name}/rows", limit=1000) == rows
