"""Turns the fields that the ledger's scripts keep for a job into its status."""

import json
from collections.abc import Container, Mapping
from typing import Any

from shardmill.broker.jobs import JobStatus, StageStatus, Summary
from shardmill.broker.queues import served_with


def read_status(
    job_id: str, job: Mapping[str, str], served: Container[str], now: float
) -> JobStatus:
    stages = [
        _stage_status(place, stage, job, now)
        for place, stage in enumerate(json.loads(job["stages"]))
    ]
    queue = stages[int(job["stage"])].queue
    is_unserved = job["state"] == "running" and queue not in served
    read, failed = int(job.get("read", 0)), int(job.get("failed", 0))
    notices = sorted((when, field) for field, when in job.items() if field.startswith("notice:"))
    return JobStatus.model_validate(
        {
            "id": job_id,
            "state": job["state"],
            "started": job.get("planned"),
            "stages": stages,
            "is_reading": "reading" in job and int(job["stage"]) >= int(job["reading"]),
            "records": {"read": read, "succeeded": read - failed, "failed": failed},
            "notices": [field.removeprefix("notice:") for _, field in notices],
            "unserved_queue": served_with(queue) if is_unserved else None,
            "error": job.get("error"),
            "refused": job.get("refused") == "1",
            "summary": Summary.model_validate_json(job["summary"]) if "summary" in job else None,
        }
    )


def _stage_status(
    place: int, stage: dict[str, Any], job: Mapping[str, str], now: float
) -> StageStatus:
    def number(field: str) -> int:
        return int(job.get(f"{field}:{place}", 0))

    started, ended = number("started"), number("ended")
    until = ended or int(job.get("ended", 0)) or now * 1000
    seconds = max(until - started, 0) / 1000 if started else 0
    fresh = number("done") - number("reused")
    return StageStatus(
        **stage,
        state="done" if ended else "running" if started else "waiting",
        units_done=number("units_done"),
        units_reused=number("units_reused"),
        done=number("done"),
        seconds=seconds,
        rate=fresh / seconds if fresh and seconds else None,
    )
