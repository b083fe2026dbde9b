"""Entries for tests that write to a ledger without a model."""

import numpy as np

from app.storage.ledger.new_entries import NewEntries


def blank_entries(count, time=0):
    return NewEntries(1, 0.95, False, time, *np.zeros((3, count)), np.zeros(count, bool))
