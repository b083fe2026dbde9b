"""The end of a large write on SQLite: its reply is stored in steps too, and one short commit makes both count."""

from app.services.idempotency import IdempotencyKey, Reply, write_batch_once
from app.storage import idempotency
from app.storage.idempotency import StoredReply
from app.storage.ledger.staging import StagedWrite


def publish(staged: StagedWrite) -> None:
    with staged.last_step() as tx:
        staged.publish(tx)


def publish_once(staged: StagedWrite, key: IdempotencyKey, reply: Reply) -> Reply:
    """Gives this reply, or that of a rival with the same key who came first."""
    reservation, head = staged.reservation, reply._replace(body=b"")
    idempotency.sweep_pieces(reservation.database)  # An earlier try may have left some under this key.
    for start in range(0, len(reply.body), idempotency.PIECE_BYTES):
        piece = reply.body[start : start + idempotency.PIECE_BYTES]
        with reservation.step() as tx:
            idempotency.save_piece(tx, key.owner, key.key, reservation.token, start, piece)

    def write() -> list[Reply]:
        staged.publish(tx)
        return [head]

    with staged.last_step() as tx:
        (first,) = write_batch_once(tx, [key], write)
        if first is not head:
            return first
        idempotency.save(tx, key.owner, key.key, StoredReply(b"", *head[1:], pieces=reservation.token))
    return reply
