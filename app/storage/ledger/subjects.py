"""Subjects: things, such as a flight, that are predicted several times and have one outcome.

A subject's row lists its predictions, for actuals to find them, and keeps its last report for those still to come.
Readers go the other way, by pages of positions. A page has each prediction's subject and its role among that subject's
predictions, so that a partition can be summarised without reading any other.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from sqlalchemy import bindparam, delete, func, select

from app.columns import Floats, Ints, sorted_parts
from app.errors import Invalid, quoted
from app.storage.db.sql import Among, as_json, as_keys, given, upsert
from app.storage.db.tables import models, subject_pages, subjects
from app.storage.db.transaction import Transaction
from app.storage.ledger import actuals
from app.storage.ledger.actuals import PAGE_ROWS, REPORT, SUBJECT
from app.storage.ledger.blocks import PARTITION_ROWS, Entries, by_partition
from app.storage.ledger.new_entries import NewEntries
from app.storage.ledger.subject_roles import ALONE, roles_of
from app.storage.models import ModelRow

MAX_PREDICTIONS = 10_000
# A write to a subject takes this long for each of its predictions.
_MEMBER_SECONDS = 1e-6
# So many subjects are read without asking their size, and one with so many predictions is not counted.
_FEW_SUBJECTS, _FEW_MEMBERS = 2, 4
# A write of more rows or predictions than any that `Admit` allows is worked out in parts, to bound its memory.
_MAX_WHOLE_ROWS, _PART_ROWS, _PART_MEMBERS = 20_000, 4000, 100_000

# Unlike any roles, so that a new prediction's link is always stored.
_UNLINKED = 255

# `key` and `since` are the position and the time of the prediction that made the subject known, and never change.
_LINK_FIELDS = [("position", "<i8"), ("key", "<i8"), ("since", "<i8"), ("roles", "u1")]
LINK = np.dtype(_LINK_FIELDS)
_MEMBER = np.dtype([*_LINK_FIELDS, ("time", "<i8"), ("version", "<i4"), ("prediction", "<f8")])
Links = NDArray[np.void]
# Is told the seconds that some work will take, before any of it is stored, and may refuse it.
Admit = Callable[[float], None]

_THESE = Among(subjects.c.model_id == given("model"), subjects.c.subject, "names")
_GET = select(*subjects.c["subject", "report", "members"]).where(_THESE)
_BYTES = func.length(subjects.c.members)
_SIZES = select(subjects.c.subject, _BYTES).where(_THESE, _FEW_MEMBERS * _MEMBER.itemsize < _BYTES)
_PUT = upsert(subjects)
_DROP = delete(subjects).where(_THESE)

_MY_PAGES = subject_pages.c.model_id == given("model")
_THESE_PAGES = Among(_MY_PAGES, subject_pages.c.page, "pages")
_IN_RANGE = _MY_PAGES & subject_pages.c.page.between(given("first"), given("last"))
_GET_PAGES = select(*subject_pages.c["page", "links", "names"]).where(_THESE_PAGES)
_LINKS_BETWEEN = select(subject_pages.c.links).where(_IN_RANGE).order_by(subject_pages.c.page)
_ANY = select(subject_pages.c.page).where(_MY_PAGES).limit(1)
_FIRST_PAGE = select(func.min(subject_pages.c.page)).where(subject_pages.c.model_id == models.c.id).scalar_subquery()
_WITH_ANY = select(models.c.id).where(models.c.id.in_(bindparam("ids", expanding=True)), _FIRST_PAGE.is_not(None))
_PUT_PAGE = upsert(subject_pages)
_DROP_PAGES = delete(subject_pages).where(_THESE_PAGES)


class _Subjects(NamedTuple):
    """Distinct `names` with their last reports, and their predictions. `owners` are those ones' places in `names`."""

    names: list[str]
    reports: list[bytes]
    members: Links
    owners: Ints


def any_recorded(tx: Transaction, model_id: int) -> bool:
    return tx.raw.value(_ANY, model=model_id) is not None


def models_with_any(tx: Transaction, model_ids: Sequence[int]) -> set[int]:
    return {model_id for (model_id,) in tx.rows(_WITH_ANY, ids=model_ids)}


def links_of(tx: Transaction, model_id: int, entries: Entries) -> Links:
    """For each of these entries, in order of position. One with no subject is a subject of its own."""
    positions, links = entries["position"], np.empty(len(entries), LINK)
    links["position"], links["key"], links["since"], links["roles"] = positions, positions, entries["time"], ALONE
    if len(positions):
        first, last = int(positions[0]) // PAGE_ROWS, int(positions[-1]) // PAGE_ROWS
        pages = tx.raw.rows(_LINKS_BETWEEN, model=model_id, first=first, last=last)
        stored = np.frombuffer(b"".join([data for (data,) in pages]), LINK)
        stored = stored[np.isin(stored["position"], positions)]
        links[np.searchsorted(positions, stored["position"])] = stored
    return links


def names_of(tx: Transaction, model_id: int, positions: Ints) -> list[str | None]:
    links, names = _read_pages(tx, model_id, positions)
    by_position = dict(zip(links["position"].tolist(), names, strict=True))
    return [by_position.get(position) for position in positions.tolist()]


def keys_of(tx: Transaction, model_id: int, positions: Ints) -> Ints:
    """The distinct keys of the subjects that these predictions have."""
    links, _ = _read_pages(tx, model_id, positions)
    return np.unique(links["key"][np.isin(links["position"], positions)])


def link(
    tx: Transaction, model_row: ModelRow, names: Sequence[str], entries: NewEntries, admit: Admit | None
) -> actuals.Reports:
    """Adds new entries to their subjects, and gives the reports that they inherit."""
    if not (parts := _parts(tx, model_row.id, names, admit)):
        inherited, links, linked = _join(tx, model_row, names, entries, np.arange(len(names)))
        _write_pages(tx, model_row, links, linked)
        return inherited
    reports = []
    changes: dict[int, list[tuple[Links, list[str]]]] = {}
    with tx.savepoint(Invalid):
        for rows in parts:
            inherited, links, linked = _join(tx, model_row, [names[row] for row in rows.data], entries, rows)
            reports.append(inherited)
            for partition, own in by_partition(links["position"]).items():
                changes.setdefault(partition, []).append((links.take(own), [linked[row] for row in own.data]))
    # Each page is written once, as a large write does not see its own changes.
    for pieces in map(changes.pop, sorted(changes)):
        linked = [name for _, some in pieces for name in some]
        _write_pages(tx, model_row, np.concatenate([links for links, _ in pieces]), linked)
    return np.concatenate(reports)


def _join(
    tx: Transaction, model_row: ModelRow, names: Sequence[str], entries: NewEntries, rows: Ints
) -> tuple[actuals.Reports, Links, list[str]]:
    """Stores these rows' subjects. It gives the inherited reports, and the changed links with their subjects."""
    places: dict[str, int] = {}
    owners = np.array([places.setdefault(name, len(places)) for name in names])
    known = _read(tx, model_row.id, list(places))
    members = np.concatenate([known.members, np.zeros(len(rows), _MEMBER)])
    everyone, new = np.concatenate([known.owners, owners]), members[len(known.members) :]
    new["position"] = positions = model_row.next_position + rows
    new["time"] = entries.time if entries.times is None else entries.times[rows]
    new["version"], new["prediction"] = entries.version, entries.prediction[rows]
    new["key"], new["since"], new["roles"] = new["position"], new["time"], _UNLINKED
    founders = np.unique(everyone, return_index=True)[1][owners]
    new["key"], new["since"] = members["key"][founders], members["since"][founders]
    if len(members) > MAX_PREDICTIONS and (sizes := np.bincount(everyone)).max() > MAX_PREDICTIONS:
        raise Invalid(
            "subject_too_large",
            f"The subject {quoted(known.names[int(sizes.argmax())])} would have more than {MAX_PREDICTIONS:,} "
            "predictions. A subject is one thing with one outcome, such as a flight on one day, and not a segment.",
        )
    early = actuals.take_pending(tx, model_row, [SUBJECT + name for name in places]) if model_row.pending else {}
    histories = [early.get(SUBJECT + name, last) for name, last in zip(known.names, known.reports, strict=True)]
    reports = [history[-REPORT.itemsize :] for history in histories]
    links, linked = _write(tx, model_row, _Subjects(known.names, reports, members, everyone))
    return actuals.placed([histories[owner] for owner in owners.tolist()], positions), links, linked


def settle(
    tx: Transaction, model_row: ModelRow, names: list[str], values: Floats, admit: Admit | None
) -> tuple[Ints, Ints]:
    """Keeps each known subject's value for its later predictions. NaN withdraws it. Names are distinct.

    It gives the positions of their predictions so far, and for each the place of its subject in `names`.
    """
    if not (parts := _parts(tx, model_row.id, names, admit)):
        return _settle(tx, model_row, names, values)
    found = []
    for part in parts:
        own, owners = _settle(tx, model_row, [names[row] for row in part.data], values[part])
        found.append((own, part[owners]))
    return np.concatenate([own for own, _ in found]), np.concatenate([at for _, at in found])


def _settle(tx: Transaction, model_row: ModelRow, names: list[str], values: Floats) -> tuple[Ints, Ints]:
    stored = _stored(tx, model_row.id, names)
    reports, size = actuals.new_reports(np.zeros(len(names), np.int64), values).tobytes(), REPORT.itemsize
    rows = []
    for place, name in enumerate(names):
        if name in stored:
            before, members = stored[name]
            if not before or np.frombuffer(before, REPORT)["actual"][0] != values[place]:
                report = b"" if np.isnan(values[place]) else reports[place * size : (place + 1) * size]
                rows.append((model_row.id, name, report, members))
    tx.raw.many(_PUT[tx.dialect], sorted(rows))
    found, owners = _unpacked([stored[name][1] if name in stored else b"" for name in names])
    return found["position"].copy(), owners


def erase(tx: Transaction, model_row: ModelRow, positions: Ints) -> None:
    """Takes these predictions out of their subjects. A subject that has none left is forgotten, with its outcome."""
    if names := sorted(set(filter(None, names_of(tx, model_row.id, positions)))):
        known = _read(tx, model_row.id, names)
        left = ~np.isin(known.members["position"], positions)
        links, linked = _write(tx, model_row, known._replace(members=known.members[left], owners=known.owners[left]))
        _write_pages(tx, model_row, links, linked, positions)


def grouped(
    tx: Transaction, model_id: int, names: Sequence[str | None], limit: int, admit: Admit | None = None
) -> list[Ints]:
    """The places of the names, in groups whose subjects have about `limit` predictions. Equal names stay together."""
    sizes = dict(_sizes(tx, model_id, sorted(set(filter(None, names))), admit))
    if sum(sizes.values()) <= limit:
        return [np.arange(len(names))]
    group_of = dict(zip(sizes, (np.cumsum(list(sizes.values())) // limit).tolist(), strict=True))
    groups = np.array([group_of.get(name or "", 0) for name in names])
    return [np.flatnonzero(groups == group) for group in np.unique(groups)]


def _parts(tx: Transaction, model_id: int, names: Sequence[str], admit: Admit | None) -> list[Ints]:
    """The rows of a write, in the parts in which it is worked out. None are needed for one that is small."""
    if len(names) <= _FEW_SUBJECTS:
        return []
    if len(names) <= _MAX_WHOLE_ROWS:
        groups = grouped(tx, model_id, names, _PART_MEMBERS, admit)
        return groups if len(groups) > 1 else []
    return [
        rows[group]
        for rows in sorted_parts(names, _PART_ROWS)
        for group in grouped(tx, model_id, [names[row] for row in rows.data], _PART_MEMBERS, admit)
    ]


def _sizes(tx: Transaction, model_id: int, names: list[str], admit: Admit | None) -> Iterator[tuple[str, int]]:
    """Of the known subjects that are not small. SQLite reads a subject whole to find it, so `admit` is asked early."""
    start, stop, total = 0, 8 if admit else len(names), 0
    while some := names[start:stop]:
        for name, size in tx.raw.rows(_SIZES, model=model_id, names=as_keys(some)):
            total += (count := size // _MEMBER.itemsize)
            yield name, count
        if admit:
            admit(total * _MEMBER_SECONDS)
        start, stop = stop, 9 * stop


def _stored(tx: Transaction, model_id: int, names: list[str]) -> dict[str, tuple[bytes, bytes]]:
    """The last report and the members of those that are known."""
    rows = tx.raw.rows(_GET, model=model_id, names=as_keys(names))
    return {name: (report, members) for name, report, members in rows}


def _read(tx: Transaction, model_id: int, names: list[str]) -> _Subjects:
    stored = _stored(tx, model_id, names)
    reports, members = zip(*(stored.get(name, (b"", b"")) for name in names), strict=True)
    return _Subjects(names, list(reports), *_unpacked(members))


def _unpacked(members: Sequence[bytes]) -> tuple[Links, Ints]:
    owners = np.repeat(np.arange(len(members)), [len(data) // _MEMBER.itemsize for data in members])
    return np.frombuffer(b"".join(members), _MEMBER), owners


def _write(tx: Transaction, model_row: ModelRow, changed: _Subjects) -> tuple[Links, list[str]]:
    """Gives the members their roles, and stores the subjects. It gives the links that differ, with their subjects."""
    order = np.argsort(changed.owners, kind="stable")
    members, owners = changed.members[order], changed.owners[order]
    roles = roles_of(members, owners)
    differs = np.flatnonzero(roles != members["roles"])
    members["roles"] = roles
    data, bounds = members.tobytes(), np.searchsorted(owners, np.arange(len(changed.names) + 1)) * _MEMBER.itemsize
    rows = [
        (model_row.id, name, report, data[start:stop])
        for name, report, (start, stop) in zip(changed.names, changed.reports, pairwise(bounds.tolist()), strict=True)
    ]
    tx.raw.many(_PUT[tx.dialect], sorted(row for row in rows if row[3]))
    if emptied := [name for _, name, _, left in rows if not left]:
        tx.raw.run(_DROP, model=model_row.id, names=as_keys(emptied))
    links = np.empty(len(differs), LINK)
    for field, _ in _LINK_FIELDS:
        links[field] = members[field][differs]
    return links, [changed.names[owner] for owner in owners[differs].tolist()]


def _read_pages(tx: Transaction, model_id: int, positions: Ints) -> tuple[Links, list[str]]:
    """All that is on the pages of these positions."""
    pages = tx.raw.rows(_GET_PAGES, model=model_id, pages=as_json(np.unique(positions // PAGE_ROWS).tolist()))
    names = [name for _, _, data in pages for name in msgspec.msgpack.decode(data)]
    return np.frombuffer(b"".join([links for _, links, _ in pages]), LINK), names


def _write_pages(
    tx: Transaction, model_row: ModelRow, links: Links, names: list[str], erased: Ints | None = None
) -> None:
    touched = links["position"] if erased is None else np.concatenate([links["position"], erased])
    stored, stored_names = _read_pages(tx, model_row.id, touched)
    kept = np.flatnonzero(~np.isin(stored["position"], touched, assume_unique=True, kind="sort"))
    links = np.frombuffer(stored[kept].tobytes() + links.tobytes(), LINK)
    names, order = [stored_names[row] for row in kept.tolist()] + names, np.argsort(links["position"])
    links, names = links[order], [names[row] for row in order.tolist()]
    pages, starts = np.unique(links["position"] // PAGE_ROWS, return_index=True)
    if erased is not None:
        tx.raw.run(_DROP_PAGES, model=model_row.id, pages=as_json(np.setdiff1d(erased // PAGE_ROWS, pages).tolist()))
    rows = [
        (model_row.id, page, links[start:stop].tobytes(), msgspec.msgpack.encode(names[start:stop]))
        for page, (start, stop) in zip(pages.tolist(), pairwise([*starts.tolist(), len(links)]), strict=True)
    ]
    tx.raw.many(_PUT_PAGE[tx.dialect], rows)
    actuals.touch(tx, model_row, set((pages * PAGE_ROWS // PARTITION_ROWS).tolist()))
