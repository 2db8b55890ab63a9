"""Submit jobs to Shardmill and collect their results. All public names are here."""

from shardmill.broker.errors import (
    BrokerError,
    JobFailed,
    JobNotFound,
    ShardmillError,
    UsageError,
    WaitTimeout,
)
from shardmill.broker.jobs import JobStatus, Records, StageStatus, Summary
from shardmill.broker.specs import Spec, TrainBpe
from shardmill.client.client import Client
from shardmill.client.job import Job

__all__ = [
    "BrokerError",
    "Client",
    "Job",
    "JobFailed",
    "JobNotFound",
    "JobStatus",
    "Records",
    "ShardmillError",
    "Spec",
    "StageStatus",
    "Summary",
    "TrainBpe",
    "UsageError",
    "WaitTimeout",
]
