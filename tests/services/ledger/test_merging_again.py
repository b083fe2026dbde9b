"""Blocks that are merged a second time: after an erasure, or by two replicas at once."""

import numpy as np
import pytest

from app.services.erasure.erasure import erase_one
from app.storage.ledger import merging
from tests.services.ledger.test_merging import context, ledger  # noqa: F401


@pytest.mark.parametrize("erased", [{f"rare{key}": 1 for key in range(200)}, {"note": "a long text " * 9}])
def test_rows_keep_their_own_inputs_when_a_block_is_merged_again_after_an_erasure(ledger, erased):  # noqa: F811
    """Without the erased row, the second request's columns are stored as the others' are."""
    sent = [{"x": row, "note": f"text number {row} " * 9} for row in range(43)]
    sent[1] |= erased
    sent[2] |= {"note": sent[1]["note"]} if "note" in erased else {}
    for rows in (sent[:1], sent[1:41], sent[41:42]):
        ledger.predict(rows)
    assert merging.merge(ledger.database, ledger.id, 0, 42)
    erase_one(ledger.context, ledger.name, ledger.items()[1]["id"])
    ledger.predict(sent[42:])
    assert merging.merge(ledger.database, ledger.id, 0, 43)
    assert [item["inputs"] for item in ledger.items()] == sent[:1] + sent[2:]


@pytest.mark.parametrize("theirs", [(0, 6), (0, 3), (2, 4), (4, 8), (0, 8)])
def test_of_two_replicas_that_merge_the_same_blocks_one_gives_way(ledger, monkeypatch, theirs):  # noqa: F811
    ledger.trickle(8, lambda row: {"x": np.array([float(row)])})
    before, merge_inputs = repr(ledger.items()), merging.merge_inputs

    def overtaken(stored):
        monkeypatch.setattr(merging, "merge_inputs", merge_inputs)
        assert merging.merge(ledger.database, ledger.id, *theirs)
        return merge_inputs(stored)

    monkeypatch.setattr(merging, "merge_inputs", overtaken)
    assert not merging.merge(ledger.database, ledger.id, 1, 5)
    assert repr(ledger.items()) == before
    assert merging.merge(ledger.database, ledger.id, 1, 5) and repr(ledger.items()) == before
