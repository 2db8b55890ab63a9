"""The faster layers for a CPU, against transformers' own, and the choice of a runtime."""

import numpy as np
import pytest
import torch
import transformers

from shardmill.client import Embed, Ner, Qa, Sentiment, UsageError
from shardmill.tasks.jobs.neural.models.architectures import BERT_LIKE, DECODERS, WITH_PLAIN_LINEARS
from shardmill.tasks.jobs.neural.models.linear import linear_of
from shardmill.tasks.jobs.neural.models.model import Model
from shardmill.tasks.jobs.neural.models.runtime import Runtime, choose_runtime, emulation_notice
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


@pytest.mark.parametrize("shift", [-300.0, 0.0, 300.0])
def test_attention_takes_scores_whose_powers_would_overflow(device, shift):
    """Equal biases in queries and keys move all scores alike, which changes no softmax."""
    torch.manual_seed(0)
    network = transformers.BertForTokenClassification(transformers.BertConfig(**TINY)).eval()
    with torch.inference_mode():
        attention = network.bert.encoder.layer[0].attention.self
        attention.query.bias.fill_(1.0)
        attention.key.bias.fill_(shift / 4)
        model, inputs = Model(network, None, device), [Input(list(range(3, 12)))]
        [expected] = model.scores(inputs)
        model.speed_up("float32")
        assert model.scores(inputs)[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("capabilities", [torch.cpu.get_capabilities(), {}], ids=["own", "none"])
def test_int8_keeps_small_numbers_beside_a_huge_one_in_any_batch(monkeypatch, capabilities):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    torch.manual_seed(0)
    layer, rows = torch.nn.Linear(256, 64), torch.randn(50, 256)
    with torch.inference_mode():
        rows[:, 7], layer.weight[:, 7] = 60, 0
        rounded = linear_of([layer], "int8")
        assert (rounded(rows) - layer(rows)).std() < 0.05  # Without the rotation it is 0.08.
        assert rounded(rows[:1])[0] == pytest.approx(rounded(rows)[0], abs=1e-6)


@pytest.mark.parametrize(
    ("model", "cpu", "precision"),
    [
        (Sentiment().model, {"has_int8": True}, "int8"),
        (Ner(engine="transformers").model, {"has_int8": True}, "int8"),
        (Qa().model, {"has_int8": True}, "int8"),
        (Embed().model, {"has_int8": True}, "bfloat16"),
        ("/models/own", {"has_int8": True}, "bfloat16"),
        (Qa().model, {}, "bfloat16"),
        (Qa().model, {"has_int8": True, "has_amx": True}, "bfloat16"),
    ],
)
def test_int8_is_an_encoders_default_only_where_it_was_scored_and_is_faster(
    device, monkeypatch, model, cpu, precision
):
    monkeypatch.delenv("SHARDMILL_PRECISION")
    cpu = device._replace(**{"has_bfloat16": True, "has_int8": False, "has_amx": False} | cpu)
    runtime = choose_runtime(model, "bert", None, cpu, converts=False, likes_int8=False)
    assert runtime == ("transformers", precision)
    assert (emulation_notice(Runtime("transformers", "int8"), cpu) is None) == cpu.has_int8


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
    assert choose_runtime("a", "t5", asked, cpu, converts=converts, likes_int8=likes_int8) == chosen
    assert (emulation_notice(Runtime("transformers", "bfloat16"), cpu) is None) == has_bfloat16


def test_a_precision_that_no_runtime_has_is_refused(device):
    with pytest.raises(UsageError, match="no int8 for a bloom model"):
        choose_runtime("a", "bloom", "int8", device, converts=False, likes_int8=False)
