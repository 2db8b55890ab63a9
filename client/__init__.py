"""Submit jobs to Shardmill and collect their results. All public names are here."""

from shardmill.broker.errors import (
    BrokerError,
    JobFailed,
    JobNotFound,
    NoWorker,
    RecordFailed,
    ShardmillError,
    UsageError,
    WaitTimeout,
)
from shardmill.broker.jobs import Estimate, FailedRecord, JobStatus, Records, StageStatus, Summary
from shardmill.broker.specs import Encode, EncodeRow, RecordSpec, Row, Spec, TrainBpe
from shardmill.client.client import Client
from shardmill.client.job import Job

__all__ = [
    "BrokerError",
    "Client",
    "Encode",
    "EncodeRow",
    "Estimate",
    "FailedRecord",
    "Job",
    "JobFailed",
    "JobNotFound",
    "JobStatus",
    "NoWorker",
    "RecordFailed",
    "RecordSpec",
    "Records",
    "Row",
    "ShardmillError",
    "Spec",
    "StageStatus",
    "Summary",
    "TrainBpe",
    "UsageError",
    "WaitTimeout",
]
