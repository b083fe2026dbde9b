"""A block's key has room for so many models and positions, and no more are taken."""

import pytest

from app.errors import Conflict
from app.storage import models
from app.storage.ledger.block_keys import MAX_POSITIONS
from tests.services.ledger.test_merging import Ledger, context, ledger  # noqa: F401


def test_a_model_at_its_last_position_refuses_more_and_leaves_the_next_model_alone(ledger):  # noqa: F811
    later = Ledger(ledger.context)
    with ledger.database.write() as tx:
        models.advance(tx, ledger.row(), MAX_POSITIONS - 3)
    ledger.predict([{"x": 1}] * 2)
    with pytest.raises(Conflict) as refusal:
        ledger.predict([{"x": 1}] * 2)
    assert refusal.value.code == "ids_exhausted"
    assert (ledger.firsts(), ledger.row().next_position, later.firsts()) == ([MAX_POSITIONS - 3], MAX_POSITIONS - 1, [])


def test_a_model_past_the_last_id_is_refused_and_not_stored(ledger, monkeypatch):  # noqa: F811
    monkeypatch.setattr(models, "MAX_MODELS", ledger.id + 1)
    with pytest.raises(Conflict) as refusal, ledger.database.write() as tx:
        models.lock_or_create(tx, "one-too-many")
    assert refusal.value.code == "ids_exhausted"
    with ledger.database.write() as tx:
        assert models.find(tx, "one-too-many") is None
        assert models.lock_or_create(tx, ledger.name).id == ledger.id
