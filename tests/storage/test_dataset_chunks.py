"""A dataset's mostly missing columns take the room of what they hold."""

from tests.faults.rig import sql


def test_rare_keys_are_stored_sparsely_and_read_back(server, api):
    def stored_bytes():
        return sql(server.database, "SELECT coalesce(sum(length(data)), 0) FROM chunks")[0][0]

    values = [1.5, "text", True, "2026-01-01T00:00:00Z"]
    rows = [{"x": row, "none": None, f"k{row % 100}": values[row % 4]} for row in range(1000)]
    before = stored_bytes()
    name = api.upload(rows)
    assert stored_bytes() - before < 30 * len(rows)
    absent = dict.fromkeys(f"k{key}" for key in range(100))
    assert api.read_all(f"datasets/{name}/rows", limit=1000) == [absent | row for row in rows]
