"""Both ways of batching, against transformers' own `generate` on one prompt at a time."""

import random
from collections import Counter

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from shardmill.tasks.jobs.neural.engines.in_worker import generate
from shardmill.tasks.jobs.neural.generation import scheduler
from shardmill.tasks.jobs.neural.generation.sampler import Sampler
from shardmill.tasks.jobs.neural.generation.sequence import Sequence
from shardmill.tasks.jobs.neural.llm.requests import Sampling
from shardmill.tasks.jobs.neural.models.architectures import DECODERS
from shardmill.tasks.jobs.neural.models.model import Model

TINY = {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
TINY |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.3}
WHERE_KNOWN = {"num_key_value_heads": 2, "intermediate_size": 48, "moe_intermediate_size": 16}
WHERE_KNOWN |= {"head_dim": 8, "sliding_window": 5, "use_sliding_window": True}
WHERE_KNOWN |= {"max_window_layers": 1, "max_position_embeddings": 40}


@pytest.mark.parametrize("name", [*sorted(DECODERS), "bloom", "gemma2", "opt"])
def test_an_architecture_writes_what_generate_does(device, monkeypatch, name):
    monkeypatch.setitem(scheduler._MOST_ROWS, "cpu", 5)
    monkeypatch.setattr(scheduler, "_SPARE_ROWS", 0)
    torch.manual_seed(0)
    usual = AutoConfig.for_model(name)
    known = {key: value for key, value in WHERE_KNOWN.items() if hasattr(usual, key)}
    network = AutoModelForCausalLM.from_config(AutoConfig.for_model(name, **TINY, **known)).eval()
    penalized = Sampling(repetition_penalty=1.3)
    rng = random.Random(0)
    sizes = [(1, 3), (38, 2), *((rng.randint(1, 20), rng.choice([1, 6, 12])) for _ in range(14))]
    sequences = [
        Sequence(rng.choices(range(3, 99), k=length), max_new_tokens, sampling=penalized)
        for length, max_new_tokens in sizes
    ]
    for sequence, other in zip(sequences[2::2], sequences[5:], strict=False):  # Shared starts.
        sequence.prompt[: len(other.prompt) - 1] = other.prompt[:-1]
    expected = [
        network.generate(
            torch.tensor([d.prompt]), max_new_tokens=d.max_new_tokens, repetition_penalty=1.3
        )
        for d in sequences
    ]
    with torch.inference_mode():
        (model := Model(network, None, device)).speed_up("float32")
        generate(model, sequences, Sampler({2}))
    written = [
        sequence.prompt + sequence.tokens + [2] * (sequence.end == "stop") for sequence in sequences
    ]
    assert written == [each[0].tolist() for each in expected]


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({"temperature": 1}, [0.5, 0.3, 0.2]),
        ({"temperature": 0.5}, [25 / 38, 9 / 38, 4 / 38]),
        ({"temperature": 1, "top_k": 2}, [5 / 8, 3 / 8, 0]),
        ({"temperature": 1, "top_p": 0.7}, [5 / 8, 3 / 8, 0]),
        ({"temperature": 0}, [1, 0, 0]),
    ],
)
def test_samples_follow_the_probabilities(options, shares):
    sequences = [Sequence([0], 1, seed, Sampling(**options)) for seed in range(4000)]
    logits = torch.tensor([0.5, 0.3, 0.2]).log().expand(len(sequences), 3)
    drawn = Counter(Sampler(set()).advance(sequences, logits))
    assert [drawn[token] / len(sequences) for token in range(3)] == pytest.approx(shares, abs=0.025)


def tiny(name, **options):
    torch.manual_seed(0)
    config = AutoConfig.for_model(name, **TINY, intermediate_size=48, **options)
    return AutoModelForCausalLM.from_config(config).eval()


def written(network, device, prompts):
    sequences = [Sequence(prompt, 4) for prompt in prompts]
    with torch.inference_mode():
        generate(Model(network, None, device), sequences, Sampler(set()))
    return [
        sequence.end if isinstance(sequence.end, Exception) else sequence.tokens
        for sequence in sequences
    ]


def test_a_long_prompt_does_not_change_how_others_positions_are_coded(device):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [9.0] * 4}
    limits = {"max_position_embeddings": 64, "original_max_position_embeddings": 16}
    network = tiny("phi3", rope_parameters=rope, **limits)
    prompts = [list(range(3, 3 + length)) for length in (11, 12, 14, 15, 17, 20)]
    assert written(network, device, prompts) == [written(network, device, [p])[0] for p in prompts]


def test_a_sequence_that_overflows_spoils_no_other(device, monkeypatch):
    monkeypatch.setitem(scheduler._MOST_ROWS, "cpu", 2)
    monkeypatch.setattr(scheduler, "_SPARE_ROWS", 0)
    network = tiny("llama")
    network.get_input_embeddings().weight.data[9] = torch.nan
    prompts = [[9] * 12, [3] * 11, [4] * 2, [5] * 2]
    spoilt, *others = written(network, device, prompts)
    assert "overflowed" in str(spoilt)
    assert others == written(network, device, prompts[1:])


def test_a_shared_start_is_read_once(device):
    network, read = tiny("llama"), []
    network.get_input_embeddings().register_forward_pre_hook(
        lambda _, given: read.append(given[0].numel())
    )
    prompts = [[*range(3, 33), own, 40] for own in range(50, 58)]
    together = written(network, device, prompts)
    assert read[0] == 30 + len(prompts)
    assert together == [written(network, device, [prompt])[0] for prompt in prompts]


def test_a_call_that_comes_while_memory_is_short_is_not_blamed(device):
    def limit(module, given):
        if given[0].numel() > 10:
            raise MemoryError

    network, ended = tiny("llama"), []
    network.get_input_embeddings().register_forward_pre_hook(limit)
    large, call = Sequence([3] * 20, 2), Sequence([4, 5], 2)
    own = scheduler.Scheduler(Model(network, None, device))
    with torch.inference_mode():
        own.add([large], ended, is_awaited=False)
        own.step(Sampler(set()))
        own.add([call], ended, is_awaited=True)
        while len(ended) < 2:
            own.step(Sampler(set()))
    assert (call.end, "even alone" in str(large.end)) == ("length", True)
