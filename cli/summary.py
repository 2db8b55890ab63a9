"""The closing summary of a job."""

from rich.filesize import decimal

from shardmill.broker.wording import some_of
from shardmill.cli.progress import duration
from shardmill.client import Estimate, Summary


def describe(summary: Summary, seconds: float) -> str:
    records = summary.records
    headline = f"Done in {duration(seconds)}."
    if summary.already_finished:
        headline = "Nothing to do: this job is finished already."
    rows = {
        "records": f"{records.read:,} read, {records.succeeded:,} succeeded, "
        f"{records.failed:,} failed",
        **{
            name.replace("_", " "): f"{value:,}" if isinstance(value, int) else str(value)
            for name, value in summary.result.items()
            if not isinstance(value, dict)
        },
        "output": f"{summary.output} ({some_of(summary.files) or 'no rows'})",
    }
    warnings = list(summary.warnings)
    if records.failed:
        warnings.append(f"The failed records are listed in {summary.output}/errors.jsonl.")
    return "\n".join([headline, *_table(rows), *warnings])


def describe_estimate(estimate: Estimate) -> str:
    rows = {
        "records": f"{estimate.records:,}"
        + f", of which {estimate.failed:,} fail" * (estimate.failed > 0),
        "time": f"{duration(estimate.seconds)}, with {estimate.slots} at once",
        "output": decimal(estimate.output_bytes),
    }
    return "\n".join([f"Expected, from {estimate.sampled:,} of the records:", *_table(rows)])


def _table(rows: dict[str, str]) -> list[str]:
    width = max(map(len, rows))
    return [f"  {name:<{width}}  {value}" for name, value in rows.items()]
