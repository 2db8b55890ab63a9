"""A constraint as a grammar of llguidance."""

import json
import re
from functools import lru_cache
from typing import Any

from llguidance import LLMatcher

from shardmill.tasks.api import UsageError
from shardmill.tasks.jobs.neural.llm.constraints import Choices, Constraint, Regex

#: A small model that may choose its white space can write nothing else until its limit.
_ONE_LINE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
#: A keyword that cannot guide the decoding, such as uniqueItems, is left to the check.
_LENIENT = {"lenient": True, "coerce_one_of": True}


@lru_cache(maxsize=256)
def grammar_of(constraint: Constraint) -> str:
    """Return a constraint's grammar. Raise `ValueError` if it cannot guide a model."""
    if isinstance(constraint, Choices):
        literals = " | ".join(json.dumps(each, ensure_ascii=False) for each in constraint.choices)
        grammar = LLMatcher.grammar_from_lark(f"start: CHOICE\nCHOICE: {literals}")
    elif isinstance(constraint, Regex):
        grammar = LLMatcher.grammar_from_regex(constraint.pattern)
    else:
        options: Any = _ONE_LINE | _LENIENT
        grammar = LLMatcher.grammar_from_json_schema(constraint.schema, options)
    if problem := LLMatcher.validate_grammar(grammar):
        in_a_regex = re.search(r"regex parse error:\s+(.+)[\s^]+error: (.+)", problem)
        cause = f"{in_a_regex[2]} in {in_a_regex[1]}" if in_a_regex else problem.splitlines()[0]
        raise ValueError(f"{constraint.option} cannot be used: {cause}")
    return grammar


def check_grammar(constraint: Constraint) -> None:
    """Refuse a job whose constraint cannot guide a model."""
    try:
        grammar_of(constraint)
    except ValueError as error:
        raise UsageError(str(error)) from None
