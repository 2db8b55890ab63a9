"""Write OUT/report.html: one file, with no script and nothing to fetch."""

from collections.abc import Sequence
from importlib.resources import files

from jinja2 import Environment, FunctionLoader, StrictUndefined
from pydantic import ValidationError

from shardmill.broker.errors import UsageError
from shardmill.broker.folder_names import MANIFEST, REPORT
from shardmill.broker.install import extras
from shardmill.broker.specs import Spec
from shardmill.tasks.output.folder import REPORT_MARK, OutputFolder
from shardmill.tasks.output.manifest import Manifest
from shardmill.tasks.report import drawings
from shardmill.tasks.report.findings import look_over

_PAGES = {"page.html": __package__, "report.html": "shardmill.tasks.jobs.bpe"}


def write_report(output: str, compare: Sequence[str] = (), evaluate: Sequence[str] = ()) -> str:
    """Return where it was written."""
    folder = OutputFolder(output, run="")
    try:
        manifest = folder.load(MANIFEST, Manifest)
    except (FileNotFoundError, NotADirectoryError, ValidationError):
        raise UsageError(f"{output} holds no finished job. Give a job's output folder.") from None
    if folder.has(REPORT) and not folder.has_our_report():
        raise UsageError(f"Shardmill did not write {output}/{REPORT}. Move it away first.")
    tokenizer = None
    if manifest.job == "train-bpe":
        extras.require("bpe")
        from shardmill.tasks.jobs.bpe.report import examine

        tokenizer = examine(folder, manifest, compare, evaluate)
    elif compare or evaluate:
        raise UsageError("--compare and --eval are for the output of train-bpe.")
    elif manifest.job in ("tag", "ner"):  # spaCy draws their entities and trees.
        extras.require("annotate")
    pages = FunctionLoader(lambda name: (files(_PAGES[name]) / name).read_text("utf-8"))
    templates = Environment(
        loader=pages, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters["number"] = "{:,}".format
    page = templates.get_template("page.html").render(
        mark=REPORT_MARK,
        output=output,
        manifest=manifest,
        options=_options_of(manifest.parsed_spec),
        findings=look_over(folder, manifest),
        drawings=drawings,
        tokenizer=tokenizer,
        is_evaluation=bool(evaluate),
    )
    folder.store_report(page.encode())
    return f"{output}/{REPORT}"


def _options_of(spec: Spec) -> dict[str, object]:
    given = spec.model_dump(mode="json", exclude_defaults=True, exclude=set(spec.inapplicable))
    return {name: "" if value is True else value for name, value in given.items() if value != []}
