"""The job that merges the small blocks of a model's ledger, as they come and in those that it has not yet seen."""

import time

import msgspec

from app.services.automation.jobs import Overtaken, save
from app.services.runtime.context import Context
from app.storage import jobs
from app.storage.db.sql import now
from app.storage.jobs import Job
from app.storage.ledger import merging

# A run ends after this much processor time, or once the process has spent far less on other work, such as predictions.
RUN_SECONDS, OTHER_WORK_SECONDS = 0.2, 0.003


class MergeState(msgspec.Struct):
    """No block before `position` is left to merge."""

    position: int = 0


def merge_blocks(context: Context, job: Job) -> Job:
    """It takes one group of blocks at least. A busy process does no more than that, and catches up later."""
    database, own_start, all_start = context.database, time.thread_time(), time.process_time()
    with database.read() as tx:
        model_row = jobs.model_of(tx, job.model_id)
    if model_row is None:
        raise Overtaken
    before = msgspec.json.decode(job.state, type=MergeState)
    position, due_at = before.position, None
    for group in merging.groups(database, job.model_id, position):
        own = time.thread_time() - own_start
        others = time.process_time() - all_start - own
        is_late = position > before.position and (own > RUN_SECONDS or others > OTHER_WORK_SECONDS)
        if is_late or (group.worth_merging and not merging.merge(database, job.model_id, group.start, group.stop)):
            due_at = now()
            break
        position = group.stop if group.full else group.start
    if position != before.position:
        with database.write() as tx:
            save(tx, job, MergeState(position))
    return job._replace(seen=model_row.next_position, due_at=due_at)
