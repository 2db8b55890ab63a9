"""What the jobs on spaCy share."""

from shardmill.tasks.api.job_type import JobType
from shardmill.tasks.api.unit import SpecT
from shardmill.tasks.jobs.annotate import loading


class SpacyJobType(JobType[SpecT]):
    libraries = ("spacy", "nltk")

    def preload(self) -> None:
        loading.preload()
