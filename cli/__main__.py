"""The `shardmill` program."""

import gc
import os
import signal
import sys
from contextlib import suppress

from shardmill.broker import plugins
from shardmill.workers.process_group import ProcessGroup


def main() -> None:
    gc.disable()  # Imports make little garbage, so collecting it only delays the start.
    try:
        if _looks_like_local_job(sys.argv[1:]):  # Its worker then loads while this process does.
            with suppress(OSError):  # The job will meet this again, and report it.
                ProcessGroup.start_early()
        from shardmill.cli import main as commands
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    gc.freeze()
    gc.enable()
    commands.main()


def _looks_like_local_job(arguments: list[str]) -> bool:
    """Guess, before the parser is loaded. A wrong guess only costs a little time."""
    if os.environ.get("SHARDMILL_BROKER_URL") or {"--broker", "--help", "-h"} & set(arguments):
        return False
    return len(arguments) > 1 and arguments[0] in plugins.names_in(plugins.JOBS)


if __name__ == "__main__":
    main()
