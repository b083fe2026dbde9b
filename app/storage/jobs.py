"""Work that is done for each model in the background: when it is due, who has it, and what it remembers.

A job is due when its model has been written to since it last ran, or at a time that it names. Any process may claim
it. The lease only saves doing it twice: each claim has a number, and just the latest may write.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from sqlalchemy import Text, case, func, select, update

from app.storage.db.automation_tables import jobs, policies
from app.storage.db.sql import DatabaseTime, given, insert_or_skip, now
from app.storage.db.tables import models
from app.storage.db.transaction import Transaction
from app.storage.models import ModelRow

Kind = Literal["monitor", "policy", "merge", "summaries"]

LEASE_SECONDS = 5
# The process that last did a job has the ledger's summaries in its cache, so others let it go first.
HEAD_START = 1_000_000
# Merging blocks is due only once the ledger has grown by so many predictions.
MERGE_EVERY = 32
# A shorter ledger is summed as quickly as stored summaries are read, and so has none.
MIN_SUMMARISED_ROWS = 2_000


class Job(NamedTuple):
    """`state` is JSON, and `seen` the model's write_counter when the job last ran, or for `merge` its length."""

    model_id: int
    kind: Kind
    claim: int
    seen: int
    due_at: int | None
    state: str


_LEASE_END = DatabaseTime() + LEASE_SECONDS * 1_000_000
_HELD_UNTIL = func.coalesce(jobs.c.held_until, 0)
_FREE = _HELD_UNTIL + case((jobs.c.holder == given("process"), 0), else_=HEAD_START) <= DatabaseTime()
_OF_KIND = jobs.c.kind == given("which", Text)
_WRITTEN = jobs.c.seen.is_distinct_from(models.c.write_counter)
_GROWN = jobs.c.due_at.is_(None) & (models.c.next_position >= func.coalesce(jobs.c.seen, 0) + MERGE_EVERY)
_DUE = {
    kind: select(models.c.id, models.c.next_position)
    .select_from(among.outerjoin(jobs, (jobs.c.model_id == models.c.id) & _OF_KIND))
    .where(
        changed | (jobs.c.due_at <= given("now")),
        models.c.name.is_not(None),
        models.c.live_version.is_not(None),
        _FREE,
    )
    .order_by(_HELD_UNTIL, models.c.id)
    for kind, among, changed in (
        ("monitor", models, _WRITTEN),
        ("policy", models.join(policies), _WRITTEN),
        ("merge", models, _GROWN),
        ("summaries", models, _WRITTEN & (models.c.next_position >= MIN_SUMMARISED_ROWS)),
    )
}
_THIS = (jobs.c.model_id == given("model")) & _OF_KIND
_MODEL = select(models).where(models.c.id == given("model"), models.c.name.is_not(None))
_ADD = insert_or_skip(jobs, claim=0, holder=0, held_until=0, seen=-1, state="{}")
_CLAIM = (
    update(jobs)
    .where(_THIS, _FREE)
    .values(claim=jobs.c.claim + 1, holder=given("process"), held_until=_LEASE_END)
    .returning(*jobs.c[Job._fields])
)
_CHANGE = update(jobs).where(_THIS, jobs.c.claim == given("number"))
_RENEW = _CHANGE.values(held_until=_LEASE_END)
# The next number ends this claim, so that a renewal which comes late does nothing.
_RELEASE = _CHANGE.values(claim=jobs.c.claim + 1, held_until=DatabaseTime() + given("rest"))
_POSTPONE = _CHANGE.values(claim=jobs.c.claim + 1, held_until=0)
_STATE = select(jobs.c.state).where(_THIS)
_STATES = select(jobs.c.model_id, jobs.c.state).where(_OF_KIND)
_MAKE_DUE = update(jobs).where(_THIS).values(due_at=0)


def due(tx: Transaction, kind: Kind, process: int) -> list[tuple[int, int]]:
    """Each model's id and the length of its ledger. The one that ran longest ago comes first."""
    return tx.raw.rows(_DUE[kind], which=kind, process=process, now=now())


def model_of(tx: Transaction, model_id: int) -> ModelRow | None:
    """None once it has been deleted."""
    return next(map(ModelRow._make, tx.raw.rows(_MODEL, model=model_id)), None)


def claim(tx: Transaction, kind: Kind, model_id: int, process: int) -> Job | None:
    if model_of(tx, model_id) is None:
        return None
    tx.raw.run(_ADD[tx.dialect], model_id=model_id, kind=kind)
    return next(map(Job._make, tx.raw.rows(_CLAIM, model=model_id, which=kind, process=process)), None)


def renew(tx: Transaction, job: Job) -> None:
    tx.run(_RENEW, **_naming(job))


def save(tx: Transaction, job: Job, state: str) -> bool:
    """False where the job has been claimed again since. Nothing that goes with this state may then commit."""
    return bool(tx.run(_CHANGE, state=state, **_naming(job)))


def release(tx: Transaction, job: Job, rest_seconds: float) -> None:
    """Stores the job's `seen` and `due_at`. Whatever is written meanwhile, it then rests for a while."""
    tx.raw.run(_RELEASE, seen=job.seen, due_at=job.due_at, rest=int(rest_seconds * 1e6), **_naming(job))


def postpone(tx: Transaction, job: Job) -> None:
    """Gives back a job that has not run, to the front of the queue."""
    tx.raw.run(_POSTPONE, **_naming(job))


def state_of(tx: Transaction, kind: Kind, model_id: int) -> str:
    return str(tx.value(_STATE, model=model_id, which=kind) or "{}")


def states(tx: Transaction, kind: Kind) -> list[tuple[int, str]]:
    """With each model's id."""
    return tx.raw.rows(_STATES, which=kind)


def make_due(tx: Transaction, kind: Kind, model_ids: Iterable[int]) -> None:
    for model_id in sorted(model_ids):
        tx.raw.run(_MAKE_DUE, model=model_id, which=kind)


def _naming(job: Job) -> dict[str, int | str]:
    return {"model": job.model_id, "which": job.kind, "number": job.claim}
