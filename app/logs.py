"""The service's log, which never holds a key or a row."""

import logging
import traceback

log = logging.getLogger("aftercast")


def log_failure(what: str, error: BaseException) -> None:
    """An exception's message may quote a user's row, so only its type and its place are written."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    remote = "".join(line for line in str(error.__cause__).splitlines(keepends=True) if line.startswith('  File "'))
    log.error("%s: %s\n%s%s", what, type(error).__name__, frames, remote)
