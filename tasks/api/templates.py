"""Fill in the HTML of a report, or of a job's own section in it."""

from importlib.resources.abc import Traversable

from markupsafe import Markup


def render(template: Traversable, **values: object) -> Markup:
    """Render a Jinja template. Values are escaped, and the filter `number` groups digits."""
    from jinja2 import (  # Workers import this module, and never call it.
        Environment,
        StrictUndefined,
    )

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["number"] = "{:,}".format
    return Markup(environment.from_string(template.read_text("utf-8")).render(values))
