"""Languages by their codes."""

from functools import cache

import langcodes

from shardmill.tasks.api import UsageError


def language_of(code: str) -> str:
    """Return "de" for "deu" and for "de-AT"."""
    return standard_code(code).partition("-")[0]


def standard_code(code: str) -> str:
    """Return "de" for "deu", and "zh-hans" for "cmn_Hans". A name such as "ROMANCE" stays."""
    try:
        return langcodes.standardize_tag(code, macro=True).lower()
    except ValueError:
        return code.lower()


@cache
def name_of(code: str) -> str:
    """Return a language as a prompt names it: "German" for "de", and "German (de-at)"."""
    from iso639 import Lang, is_language  # It reads large tables.

    language, full = language_of(code), standard_code(code)
    if not is_language(language):
        raise UsageError(f"{code} is no language's code. Give one such as de or pt-BR.")
    name = Lang(language).name.partition(" (")[0]
    return name if full == language else f"{name} ({full})"
