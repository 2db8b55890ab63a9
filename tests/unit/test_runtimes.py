"""The faster layers for a CPU, against transformers' own, and the choice of a runtime."""

import numpy as np
import pytest
import torch
import transformers

from shardmill.client import UsageError
from shardmill.tasks.jobs.neural.models.architectures import BERT_LIKE, DECODERS, WITH_PLAIN_LINEARS
from shardmill.tasks.jobs.neural.models.model import Model
from shardmill.tasks.jobs.neural.models.runtime import choose_runtime, emulation_notice
from shardmill.tasks.jobs.neural.text.reader import Input

TINY = {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
TINY |= {"intermediate_size": 64, "pad_token_id": 0, "initializer_range": 0.1, "hidden_dim": 64}


@pytest.mark.parametrize("head", ["Sequence", "Token"])
@pytest.mark.parametrize("name", sorted(WITH_PLAIN_LINEARS - DECODERS))
def test_an_encoder_gives_the_logits_of_transformers(device, name, head):
    inputs = [Input(list(range(3, 3 + length))) for length in (9, 6, 9, 7, 1)]

    def logits(precision):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(name, **TINY)
        network = getattr(transformers, f"AutoModelFor{head}Classification").from_config(config)
        model = Model(network.eval(), None, device)
        with torch.inference_mode():
            if precision:
                model.speed_up(precision)
                assert model.is_packed == (name in BERT_LIKE)
            found = zip(inputs, model.scores(inputs), strict=True)
            return np.concatenate(
                [own[: len(each.ids)] if own.ndim > 1 else own for each, own in found]
            )

    expected = logits(None)
    assert logits("float32") == pytest.approx(expected, abs=1e-4)
    assert logits("int8") == pytest.approx(expected, abs=0.1)
    assert not np.array_equal(logits("int8"), expected)


@pytest.mark.parametrize(
    ("has_bfloat16", "asked", "converts", "likes_int8", "chosen"),
    [
        (True, None, False, False, ("transformers", "bfloat16")),
        (False, None, False, False, ("transformers", "float32")),
        (True, None, True, True, ("ctranslate2", "int8")),
        (True, None, True, False, ("ctranslate2", "float32")),
        (True, "bfloat16", True, True, ("transformers", "bfloat16")),
    ],
)
def test_a_cpu_gets_the_fastest_runtime_with_the_precision(
    device, monkeypatch, has_bfloat16, asked, converts, likes_int8, chosen
):
    monkeypatch.delenv("SHARDMILL_PRECISION")
    cpu = device._replace(has_bfloat16=has_bfloat16)
    assert choose_runtime("t5", asked, cpu, converts=converts, likes_int8=likes_int8) == chosen
    assert (emulation_notice("bfloat16", cpu) is None) == has_bfloat16


def test_a_precision_that_no_runtime_has_is_refused(device):
    with pytest.raises(UsageError, match="no int8 for a bloom model"):
        choose_runtime("bloom", "int8", device, converts=False, likes_int8=False)
