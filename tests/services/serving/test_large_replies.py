"""A large JSON reply is written a few rows at a time, and says of each row what a small one would."""

import numpy as np
import pytest

from tests.support.server import ok

ROWS = 9000


def comparable(entry, number=lambda value: value):
    """Without what depends on the size of the request."""
    if "error" in entry:
        return entry["error"] | {"row": None}
    return {key: value if key == "outside" else number(value) for key, value in entry.items() if key != "id"}


def test_each_entry_of_a_large_reply_is_that_of_its_row_alone(api):
    random = np.random.default_rng(0)
    data = [{"y": random.normal(), "x": 1 + random.random(), "z": row % 7, "g": "abc"[row % 3]} for row in range(60)]
    name = api.fit(data, "y ~ log(x) + z + g")["name"]
    kinds = [
        {"x": x, "z": z, "g": g}
        for x in (1.5, 90, None, -1, "text")
        for z in (1, None)
        for g in ("a", "new", "odd", None)
    ]
    options = {"on_error": "skip", "include": "confidence,contributions"}
    alone = [api.predict(name, [row], **options)[0] for row in kinds]
    assert len({entry["error"]["detail"] for entry in alone if "error" in entry}) >= 5
    order = random.integers(len(kinds), size=ROWS).tolist()
    entries = api.predict(name, [kinds[kind] for kind in order], **options)
    expected = [comparable(entry, pytest.approx) for entry in alone]
    assert list(map(comparable, entries)) == [expected[kind] for kind in order]
    assert all(entry["error"]["row"] == row for row, entry in enumerate(entries) if "error" in entry)


def test_a_large_retry_gets_the_same_entries_and_a_mixed_one_marks_its_replays(api):
    name, rows = api.line(), [{"id": row, "x": row / 7} for row in range(ROWS)]
    first, again = (ok(api.ask(name, rows)) for _ in range(2))
    assert again == first | {"replayed": True}
    assert [entry["prediction"] for entry in first["predictions"]] == [2 * row["x"] for row in rows]
    api.line(3, name, live=True)
    mixed = ok(api.ask(name, [{"id": "new", "x": 1}, *reversed(rows)]))
    new, *old = mixed["predictions"]
    assert (mixed["version"], new["prediction"], "replayed" in mixed) == (2, 3, False)
    assert old == [entry | {"replayed": True, "version": 1} for entry in reversed(first["predictions"])]
