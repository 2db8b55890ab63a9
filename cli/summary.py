"""The closing summary of a job."""

from shardmill.cli.progress import duration
from shardmill.client import Summary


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
        },
        "output": f"{summary.output} ({', '.join(summary.files)})",
    }
    warnings = list(summary.warnings)
    if records.failed:
        warnings.append(f"The failed records are listed in {summary.output}/errors.jsonl.")
    width = max(map(len, rows))
    table = [f"  {name:<{width}}  {value}" for name, value in rows.items()]
    return "\n".join([headline, *table, *warnings])
