"""Runs a batch of background jobs under their leases."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import msgspec

from app.errors import NotFound, Unavailable
from app.logs import log, log_failure
from app.services.runtime.context import Context
from app.storage import jobs
from app.storage.db import leases
from app.storage.db.sql import as_json, now
from app.storage.db.transaction import Transaction
from app.storage.jobs import Job, Kind
from app.storage.ledger import locks
from app.storage.models import ModelRow

SECOND = 1_000_000
DAY = 86_400 * SECOND

# A batch shares the two commits that claim and release it.
BATCH_JOBS = 24
BATCH_SECONDS = 0.1
# After a run, a job rests this many times as long as it took, within these bounds in seconds.
REST_FACTOR, MIN_REST, MAX_REST = 150, 0.8, 2.0
RETRY_AFTER_FAULT = 60 * SECOND
# The `due_at` of a job that has used up its slice of time. It does not rest, as the scheduler paces it.
UNFINISHED = 1

# Does a job, and gives it back with its new `seen` and `due_at`.
Work = Callable[[Context, Job], Job]


class Overtaken(Exception):
    """Another process has claimed the job, or the model has changed under it. It is to start again."""


def run_batch(context: Context, kind: Kind, work: Work, model_ids: Sequence[int], process: int) -> float:
    """Does the first few of these models' jobs, and gives the processor time that this took."""
    started = time.thread_time()
    with context.database.write() as tx:
        claims = {each: jobs.claim(tx, kind, each, process) for each in sorted(model_ids[:BATCH_JOBS])}
    claimed = [job for each in model_ids[:BATCH_JOBS] if (job := claims[each])]

    def renew(tx: Transaction) -> None:
        for job in sorted(claimed):
            jobs.renew(tx, job)

    done: dict[int, tuple[Job, float]] = {}
    with leases.renewing(context.database, renew, jobs.LEASE_SECONDS):
        for job in claimed:
            before = time.thread_time()
            if done and before - started > BATCH_SECONDS:
                break
            after = _run(context, work, job)
            rest = min(max(REST_FACTOR * (time.thread_time() - before), MIN_REST), MAX_REST)
            done[job.model_id] = after, 0 if after.due_at == UNFINISHED else rest
    with context.database.write() as tx:
        for job in sorted(claimed):
            if job.model_id in done:
                jobs.release(tx, *done[job.model_id])
            else:
                jobs.postpone(tx, job)
    return time.thread_time() - started


def _run(context: Context, work: Work, job: Job) -> Job:
    """One model's fault stops no other's job."""
    try:
        return work(context, job)
    except (Overtaken, locks.ModelBusy, NotFound, Unavailable):
        return job._replace(due_at=now())
    except Exception as error:
        log_failure(f"The {job.kind} job of a model failed", error)
        with context.database.read() as tx:
            model_row = jobs.model_of(tx, job.model_id)
        return job._replace(seen=model_row.write_counter if model_row else job.seen, due_at=now() + RETRY_AFTER_FAULT)


def save(tx: Transaction, job: Job, state: msgspec.Struct) -> None:
    """Whatever else the transaction does commits only with the state that says it was done, and so only once."""
    if not jobs.save(tx, job, as_json(state)):
        raise Overtaken


def lock(tx: Transaction, job: Job) -> ModelRow:
    """The model's lock, with no wait for a large write. Taking it makes all of the model's jobs due."""
    model_row = locks.lock(tx, job.model_id, wait=False)
    if model_row is None:
        raise Overtaken
    return model_row


@contextmanager
def logging_failures(what: str) -> Iterator[None]:
    """For work that is tried again shortly. The sweeper tells of an outage, so it is not told again here."""
    try:
        yield
    except Unavailable as outage:
        log.debug(outage.detail)
    except Exception as error:
        log_failure(what, error)
