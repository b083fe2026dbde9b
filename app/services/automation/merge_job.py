"""The job that merges the small blocks of a model's ledger, as they come and in those that it has not yet seen."""

import time

import msgspec

from app.services.automation.jobs import Overtaken, save
from app.services.runtime.context import Context
from app.storage import jobs
from app.storage.db.sql import now
from app.storage.jobs import Job
from app.storage.ledger import merging


class MergeState(msgspec.Struct):
    """No block before `position` is left to merge."""

    position: int = 0


def merge_blocks(context: Context, job: Job, seconds: float) -> Job:
    """It takes one group of blocks at least, and goes on for about so much processor time."""
    database, deadline = context.database, time.thread_time() + seconds
    with database.read() as tx:
        model_row = jobs.model_of(tx, job.model_id)
    if model_row is None:
        raise Overtaken
    before = msgspec.json.decode(job.state, type=MergeState)
    position, due_at = before.position, None
    for group in merging.groups(database, job.model_id, position):
        is_late = time.thread_time() > deadline and position > before.position
        if is_late or (group.worth_merging and not merging.merge(database, job.model_id, group.start, group.stop)):
            due_at = now()
            break
        position = group.stop if group.full else group.start
    if position != before.position:
        with database.write() as tx:
            save(tx, job, MergeState(position))
    return job._replace(seen=model_row.next_position, due_at=due_at)
