"""Command-line options made from a spec's fields, and the spec made from their values."""

import re
from collections.abc import Mapping
from typing import Any, get_args

import click
from pydantic import ValidationError

from shardmill.broker.errors import UsageError
from shardmill.broker.settings import DeviceChoice
from shardmill.broker.specs import RecordSpec, Spec


def _without_password(
    context: click.Context, option: click.Parameter, url: str | None
) -> str | None:
    if url and re.search(r"://[^/]*:.*@|[?&]password=", url):
        raise UsageError(
            "--broker holds a password, which shows in the process list. "
            "Set SHARDMILL_BROKER_PASSWORD, or the whole URL as SHARDMILL_BROKER_URL."
        )
    return url


broker_option = click.option(
    "--broker",
    callback=_without_password,
    metavar="URL",
    help="The cluster's broker, such as redis://host:6379/0.  [default: SHARDMILL_BROKER_URL]",
)

device_option = click.option(
    "--device",
    type=click.Choice(get_args(DeviceChoice)),
    help="What transformers run on.  [default: auto, which is every GPU, or else the CPU]",
)

_METAVARS = {"integer": "N", "number": "X", "string": "TEXT", "object": "NAME=VALUE"}


def options_of(spec_type: type[Spec]) -> list[click.Option]:
    """Return the job's own options, then those of all jobs. pydantic parses their values."""
    schema = spec_type.model_json_schema(mode="serialization", by_alias=False)
    shared = [*RecordSpec.model_fields]
    names = sorted(spec_type.model_fields, key=lambda n: (n in Spec.model_fields, n in shared))
    return [_option(spec_type, name, schema) for name in names]


def parameter_for(field: str) -> str:
    """Return the name under which click passes a field's value, apart from the command's own."""
    return f"field_{field}"


def _option(spec_type: type[Spec], name: str, whole: Mapping[str, Any]) -> click.Option:
    schema = whole["properties"][name]
    value = schema.get("anyOf", [schema])[0]
    if "$ref" in value:  # An enum.
        value = whole["$defs"][value["$ref"].rpartition("/")[2]]
    flag, about, default = (
        spec_type.option(name),
        schema.get("description", ""),
        schema.get("default"),
    )
    if isinstance(default, list):
        default = ",".join(map(str, default))
    if value.get("type") == "boolean":
        flags = f"{flag}/--no-{flag[2:]}" if default else flag
        default = bool(default)
        return click.Option([flags, parameter_for(name)], is_flag=True, default=default, help=about)
    return click.Option(
        [flag, parameter_for(name)],
        multiple=value.get("type") in ("array", "object"),
        callback=_as_mapping if value.get("type") == "object" else None,
        metavar=schema.get("metavar")
        or "|".join(map(str, value.get("enum", ())))
        or _METAVARS.get(value.get("items", value).get("type"), "VALUE"),
        help=about if default in (None, "") else f"{about}  [default: {default}]",
    )


def _as_mapping(
    context: click.Context, option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str] | None:
    if wrong := [pair for pair in pairs if "=" not in pair]:
        raise UsageError(f"{option.opts[0]} cannot be {wrong[0]}. Give NAME=VALUE.")
    return dict(pair.split("=", 1) for pair in pairs) or None


def spec_from(spec_type: type[Spec], values: Mapping[str, object]) -> Spec:
    given = {name: value for name, value in values.items() if value not in (None, ())}
    try:
        return spec_type.model_validate(given)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        if error["type"] == "value_error":
            raise UsageError(str(error["ctx"]["error"])) from None
        option = spec_type.option(str(error["loc"][0]))
        if error["type"] == "missing":
            raise click.UsageError(f"Missing option '{option}'.") from None
        raise UsageError(f"{option} cannot be {error['input']!r}. {error['msg']}.") from None
