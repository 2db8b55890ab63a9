"""Word an exception from a user's code, with the file and the line at which it arose."""

from traceback import walk_tb

from shardmill.tasks.jobs.map.source import UserSource

_LONGEST_MESSAGE = 500  # It may quote a whole record.


def describe(error: BaseException, source: UserSource) -> str:
    """Return "KeyError: 'body' (cleaning.py:4, in clean)", with the user's innermost line."""
    message = " ".join(str(error)[:_LONGEST_MESSAGE].split())
    what = f"{type(error).__name__}: {message}" if message else type(error).__name__
    for frame, line in reversed(list(walk_tb(error.__traceback__))):
        if name := source.short_name_of(frame.f_code.co_filename):
            return f"{what} ({name}:{line}, in {frame.f_code.co_name})"
    return what
