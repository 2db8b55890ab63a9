"""Generate many sequences at once, each as it would come out alone."""

from shardmill.tasks.jobs.neural.generation import scheduler, static_batching
from shardmill.tasks.jobs.neural.generation.sampler import Sampler
from shardmill.tasks.jobs.neural.generation.sequence import Sequence
from shardmill.tasks.jobs.neural.models.model import Model


def generate(model: Model, sequences: list[Sequence], sampler: Sampler) -> None:
    engine = scheduler if scheduler.can_run(model) else static_batching
    engine.generate(model, sequences, sampler)
