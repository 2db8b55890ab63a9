import heapq
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from shardmill.broker import endpoints
from shardmill.client import Generate, Overloaded, Summarize, UsageError
from shardmill.tasks.api import Device
from shardmill.tasks.jobs.neural.engines.concurrency import Concurrency
from shardmill.tasks.jobs.neural.engines.vllm_command import arguments_for, groups_of
from shardmill.tasks.jobs.neural.llm.pieces import pieces_of
from shardmill.tasks.jobs.neural.llm.tools import read_tools, split_calls
from shardmill.tasks.jobs.neural.models import tenancy
from shardmill.tasks.jobs.neural.models.resolve import find_model


def simulate(slots, requests, *, refuses=False, slower_after=None):
    """Return how full a server's slots were, the most in flight, and the share it refused."""
    rng, now, events = random.Random(0), 0.0, []
    concurrency = Concurrency(lambda: now)
    left, held, busy, queued, busy_seconds, most, refused = requests, 0, 0, 0, 0.0, 0, 0
    while left or held:
        while left and held < int(concurrency.limit):
            left, held, queued = left - 1, held + 1, queued + 1
            concurrency.sent()
        while queued and (busy < slots or refuses):
            queued -= 1
            if is_refused := busy == slots:
                concurrency.ended()
                concurrency.refused()
            busy += not is_refused
            factor = 10 if slower_after and requests - left > slower_after else 1
            heapq.heappush(
                events, (now + (1 if is_refused else factor * rng.uniform(0.1, 5)), is_refused)
            )
        then, (now, is_refused) = now, heapq.heappop(events)
        busy_seconds, most, held = busy_seconds + busy * (now - then), max(most, held), held - 1
        if is_refused:
            concurrency.give_up_place()
            left, refused = left + 1, refused + 1
        else:
            busy -= 1
            concurrency.ended()
            concurrency.answered(10)
    return busy_seconds / now / slots, most, refused / requests


@pytest.mark.parametrize(
    ("slots", "options", "most_allowed"),
    [
        (4, {}, 512),
        (256, {}, 1536),
        (8, {"refuses": True}, 64),
        (256, {"refuses": True}, 300),
        (256, {"slower_after": 5000}, 2048),
    ],
)
def test_the_limit_fills_a_server_without_flooding_it(slots, options, most_allowed):
    fullness, most, refused = simulate(slots, 20_000, **options)
    assert fullness > 0.95
    assert most <= most_allowed
    assert refused < 0.15


@pytest.mark.parametrize(
    "url", ["http://ada:s3cret@host/v1", "https://host/v1?key=s3cret", "host:8000/s3cret"]
)
def test_a_url_that_may_hold_a_key_is_refused_without_repeating_it(url):
    with pytest.raises(ValueError, match="--endpoint") as refusal:
        endpoints.base_url(url)
    assert "s3cret" not in str(refusal.value)


def test_each_endpoint_of_a_worker_may_have_its_own_key(monkeypatch):
    monkeypatch.setenv("SHARDMILL_WORKER_ENDPOINTS", "http://a/v1 http://b/v1")
    monkeypatch.setenv("SHARDMILL_ENDPOINT_KEY", "http://A/v1/ one\r\n\r\nhttp://c/v1 three\r\n")
    assert list(map(endpoints.key_for, ["http://a/v1", "http://b/v1"])) == ["one", None]
    with pytest.raises(UsageError, match="is no endpoint of"):
        endpoints.key_for("http://c/v1")


@pytest.mark.parametrize(
    ("spec", "options"),
    [
        (Generate, {"requests_per_minute": 5}),
        (Generate, {"gpus_per_model": 2}),
        (Generate, {"n": 2}),
        (Generate, {"endpoint": "http://a/v1", "engine": "vllm"}),
        (Generate, {"endpoint": "http://a/v1", "precision": "float32"}),
        (Summarize, {"endpoint": "http://a/v1"}),
    ],
)
def test_an_option_of_another_engine_is_refused(spec, options):
    with pytest.raises(ValidationError):
        spec(**options)


def test_vllm_gets_an_adapter_and_the_parsers_that_a_template_calls_for(tmp_path):
    base, adapter = tmp_path / "base", tmp_path / "adapter"
    files = {
        base / "config.json": "{}",
        base / "chat_template.jinja": "<tool_call> enable_thinking <think>",
        adapter / "adapter_model.safetensors": "",
        adapter / "adapter_config.json": json.dumps(
            {"peft_type": "LORA", "r": 24, "base_model_name_or_path": str(base)}
        ),
    }
    for path, text in files.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    command = " ".join(arguments_for(find_model(str(adapter), None), "own", "auto", 2))
    assert command.startswith(f"{base} ")
    for part in [
        f"--lora-modules own={adapter}",
        "--max-lora-rank 32",
        "--tensor-parallel-size 2",
        "--reasoning-parser qwen3",
        "--tool-call-parser hermes",
    ]:
        assert part in command
    assert groups_of("0,1,4,5,7", 2) == ["0,1", "4,5"]


def test_vllm_and_the_workers_models_take_turns_on_a_gpu(monkeypatch, tmp_path):
    monkeypatch.setenv("SHARDMILL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tenancy, "IDLE_SECONDS", 0.1)
    monkeypatch.setattr(tenancy, "_LOOK_SECONDS", 0.01)
    monkeypatch.setattr(tenancy, "_PATIENCE_SECONDS", 1)
    left = []

    def tenant(pin):
        return tenancy.Tenancy(
            Device("cuda", "", 0, 0, pin=pin), lambda: left.append(pin), is_vllm="," in pin
        )

    first, second, vllm = map(tenant, ["0", "1", "0,1"])
    with first.using(), second.using(), pytest.raises(Overloaded), vllm.using():
        pass
    assert not left
    with vllm.using():
        assert sorted(left) == ["0", "1"]
    with second.using():
        assert left[2:] == ["0,1"]


@given(st.text("ab .\né語", max_size=400), st.integers(20, 100), st.sampled_from([0, 0.1]))
def test_pieces_cover_a_text(text, size, overlap):
    pieces = pieces_of(text, size, overlap)
    assert (pieces[0].start, pieces[-1].stop) == (0, len(text))
    assert all(len(piece) <= size for piece in pieces)
    for before, after in zip(pieces, pieces[1:], strict=False):  # noqa: RUF007
        assert before.start < after.start <= before.stop
        assert overlap or after.start == before.stop


@pytest.mark.parametrize(
    ("text", "rest", "arguments"),
    [
        (
            'Sure. <tool_call>\n{"name": "f", "arguments": {"a": 1}}\n</tool_call>',
            "Sure.",
            ['{"a": 1}'],
        ),
        ('{"name": "f", "parameters": {}}', "", ["{}"]),
        ('[{"name": "f", "arguments": {}}, {"name": "f", "arguments": {}}]', "", ["{}", "{}"]),
        ('{"name": "other", "arguments": {}}', None, []),
        ("<tool_call>{</tool_call>", None, []),
        ("[]", None, []),
    ],
)
def test_only_a_sound_call_of_an_offered_tool_is_one(text, rest, arguments):
    found, calls = split_calls(text, read_tools([{"name": "f"}]))
    assert found == (text if rest is None else rest)
    assert [call["function"]["arguments"] for call in calls or []] == arguments
    assert len({call["id"] for call in calls or []}) == len(arguments)
