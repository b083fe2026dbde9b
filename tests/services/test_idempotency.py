"""Idempotency records in the released format: a MessagePack array of body, status, media type and headers."""

from contextlib import closing

import msgspec
from sqlalchemy import insert

from app.services.idempotency import IdempotencyKey, Reply, stored_reply, write_once
from app.storage.db.database import Database
from app.storage.db.migrate import migrate
from app.storage.db.sql import now
from app.storage.db.tables import replies


def test_a_released_record_replays_as_a_reply_and_as_a_typed_result(database):
    body, key = b'{"name":"houses","version":3}', IdempotencyKey("local", "k", "hash")
    record = msgspec.msgpack.encode([body, 201, "application/json", [["location", "/v1/models/houses:3"]]])
    with closing(Database(database)) as opened:
        migrate(opened)
        with opened.write() as tx:
            tx.run(insert(replies), **key._asdict(), created_at=now(), reply=record)
            assert stored_reply(tx, key) == Reply(body, 201, "application/json", (("location", "/v1/models/houses:3"),))
            assert write_once(tx, key, lambda: {"name": "houses", "version": 4}) == {"name": "houses", "version": 3}
