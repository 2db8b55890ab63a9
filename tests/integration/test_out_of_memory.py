"""Real models, when their device's memory runs out."""

import weakref

import pytest
import torch
import transformers

from harness import english, models
from shardmill.client import Generate, JobFailed, Sentiment
from shardmill.tasks.jobs.neural.models.cache import ModelCache
from shardmill.tasks.jobs.neural.models.memory import loaded_models


def exhaust_memory():
    torch.empty(1 << 60, dtype=torch.uint8)


@pytest.mark.parametrize(
    "spec", [Sentiment(), Generate(model=models.CHAT, raw=True, max_new_tokens=4)]
)
def test_a_real_model_goes_on_when_memory_runs_out(device, spec):
    texts = english.sentences(12)
    expected, refusals = models.rows_here(spec, texts), []
    loaded_models().drop_unused()  # Else the prompts would be in its KV cache.
    texts[5] = "word " * 100

    def limit(module, inputs):
        if isinstance(module, torch.nn.Embedding) and inputs[0].numel() > 40:
            refusals.append(inputs[0].shape)
            exhaust_memory()

    with torch.nn.modules.module.register_module_forward_pre_hook(limit):
        rows = models.rows_here(spec, texts)
    assert "even alone" in str(rows.pop(5))
    assert rows == [pytest.approx(row, abs=2e-4) for row in expected[:5] + expected[6:]]
    assert len(set(refusals)) > 1


def test_a_model_that_ran_out_of_memory_is_gone_before_the_next_try(device, monkeypatch):
    alive, held = weakref.WeakSet(), []

    def move(network, kind):
        held.append(len(alive))
        alive.add(network)
        exhaust_memory()

    monkeypatch.setattr(transformers.PreTrainedModel, "to", move)
    monkeypatch.setattr(ModelCache, "drop_unused", lambda cache: len(held) < 2)
    with pytest.raises(JobFailed, match="does not fit into the memory that is free"):
        models.rows_here(Sentiment(precision="float16"), ["a"])
    assert held == [0, 0]
