"""A model's chat template: whether it can serve a job's options, and the date that it prints."""

import json
from datetime import datetime
from functools import lru_cache

from jinja2 import Environment

from shardmill.broker.specs import Generate
from shardmill.tasks.api import UsageError
from shardmill.tasks.jobs.neural.models.resolve import ModelFiles

#: The variables that the job fills in itself.
_TAKEN = {"messages", "tools", "documents", "add_generation_prompt"}
#: transformers lets no function into a template, so this macro stands in for its `strftime_now`.
_DATE_MACRO = """{%- macro strftime_now(format) -%}
{%- set date = namespace(text=format) -%}
{%- for code, value in TABLE -%}{%- set date.text = date.text.replace(code, value) -%}{%- endfor -%}
{{ date.text }}
{%- endmacro %}
"""
_DATE_CODES = [*(f"%{code}" for code in "aAbBcdDeFHIjmMpSTuwxXyYzZ"), "%-d", "%-m", "%-H", "%-I"]


def check_template(spec: Generate, files: ModelFiles) -> None:
    """Refuse the options that the model's chat template would ignore."""
    template = files.chat_template
    if spec.system is not None and not template:
        raise UsageError(
            f"--system needs a chat template, which {spec.model} does not have. "
            "Put the text into --prompt."
        )
    for name in spec.template_variables:
        if name not in variables_of(template):
            option = "--template-option" if name in spec.template_options else "--no-thinking"
            raise UsageError(
                f"{option} has no effect: {spec.model} has no chat template with the "
                f"variable {name}."
            )


@lru_cache(maxsize=8)
def variables_of(template: str) -> set[str]:
    """Return the names in a chat template that a job may give a value."""
    return {token for _, kind, token in Environment().lex(template) if kind == "name"} - _TAKEN


def at_date(template: str, date: datetime) -> str:
    """Return a chat template in which `strftime_now` gives this date."""
    if "strftime_now" not in template:
        return template
    table = json.dumps([[code, date.strftime(code)] for code in _DATE_CODES])
    return _DATE_MACRO.replace("TABLE", table) + template
