"""Let a user's code print, log and warn in a worker's process as it would in a script."""

import logging
import os
import sys

#: Set for a local worker, whose stdout is its user's terminal and whose stderr is a private log.
IS_LOCAL = "SHARDMILL_LOCAL_WORKER"

_OUR_LOGGERS = ("billiard", "celery", "kombu", "multiprocessing", "shardmill")


def hand_over_streams() -> None:
    """Give up the root logger, which Celery has taken, and send stderr where it is seen."""
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    root = logging.getLogger()
    handlers, root.handlers = root.handlers or [logging.StreamHandler()], []
    for logger in map(logging.getLogger, _OUR_LOGGERS):
        logger.handlers, logger.propagate = logger.handlers or handlers, False
    logging.captureWarnings(False)
    if IS_LOCAL in os.environ:
        sys.stderr = sys.stdout
