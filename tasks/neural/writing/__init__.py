"""Let a language model write: many drafts at once, each as it would come out alone."""

from collections.abc import Sequence

from shardmill.tasks.neural.model import Model
from shardmill.tasks.neural.writing import continuous, lockstep
from shardmill.tasks.neural.writing.drafts import Draft, Rules


def write(model: Model, drafts: Sequence[Draft], rules: Rules) -> None:
    engine = continuous if continuous.can_run(model) else lockstep
    engine.write(model, drafts, rules)
