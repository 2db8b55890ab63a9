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

_METAVARS = {"integer": "N", "number": "X", "string": "TEXT"}


def options_of(spec_type: type[Spec]) -> list[click.Option]:
    """The job's own options, then those of all jobs. pydantic does the parsing, not click."""
    schemas = spec_type.model_json_schema(mode="serialization")["properties"]
    shared = [*RecordSpec.model_fields]
    names = sorted(
        spec_type.model_fields, key=lambda name: (name in Spec.model_fields, name in shared)
    )
    return [_option(spec_type, name, schemas[name]) for name in names]


def _option(spec_type: type[Spec], name: str, schema: Mapping[str, Any]) -> click.Option:
    value = schema.get("anyOf", [schema])[0]
    default = schema.get("default")
    default = ",".join(default) if isinstance(default, list) else default
    if value["type"] == "boolean":
        return click.Option(
            [spec_type.option(name), name], is_flag=True, help=schema["description"]
        )
    return click.Option(
        [spec_type.option(name), name],
        multiple=value["type"] == "array",
        metavar=schema.get("metavar")
        or "|".join(value.get("enum", ()))
        or _METAVARS[value.get("items", value)["type"]],
        help=schema["description"] + ("" if default in (None, "") else f"  [default: {default}]"),
    )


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
