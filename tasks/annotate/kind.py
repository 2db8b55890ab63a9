"""What the jobs on spaCy share."""

from shardmill.tasks.annotate import loading
from shardmill.tasks.kinds import Kind
from shardmill.tasks.unit import SpecT


class SpacyKind(Kind[SpecT]):
    libraries = ("spacy", "nltk")

    def preload(self) -> None:
        loading.preload()
