"""Narrows a `where` to the few rows that may match, before each distinct value is compared in Python."""

from contextlib import suppress
from math import nan

import numpy as np

from app.columns import Ints, Mask, canonical_id, match_name
from app.services.ledger.recorded_inputs import StoredCells, inputs_of
from app.storage.ledger.reader import LedgerSlice
from app.tabular.formats.json_cells import JsonCells


def candidates(loaded: LedgerSlice, rows: Ints, column: str, value: str) -> tuple[Ints, set[str]]:
    """Those of the rows whose cell is missing or may be this value, and the columns that the rows were sent with."""
    kept, names = np.ones(len(rows), bool), set[str]()
    for group in inputs_of(loaded, rows, lambda sent: list(filter(None, [match_name(column, sent)]))):
        names.update(group.names)
        for cells in group.cells.values():
            kept[group.rows] = may_hold(cells, value)
    return rows[kept], names


def may_hold(cells: StoredCells, value: str) -> Mask | bool:
    if isinstance(cells, np.ndarray):
        number = nan
        with suppress(ValueError):
            number = float(value)
        found: Mask = (cells == number) | np.isnan(cells)
        return found
    if not isinstance(cells, JsonCells) or cells.texts is None:
        return True
    import pyarrow.compute as pc

    from app.tabular.types.arrow_arrays import mask_of

    # Text is compared trimmed, in one Unicode form and with 1e+05 for 100000. Blank text is missing.
    texts = cells.texts
    plain = pc.and_(pc.string_is_ascii(texts), pc.ascii_is_alnum(pc.binary_replace_slice(texts, 1, 2**30, "")))
    alike = pc.or_(pc.match_substring(texts, canonical_id(value)), pc.match_substring(texts, "e+"))
    return ~mask_of(pc.and_not(plain, alike))
