"""What the jobs on spaCy share."""

from shardmill.tasks.api import JobType, SpecT
from shardmill.tasks.jobs.annotate import loading


class SpacyJobType(JobType[SpecT]):
    libraries = ("spacy", "nltk")

    def preload(self) -> None:
        loading.preload()
