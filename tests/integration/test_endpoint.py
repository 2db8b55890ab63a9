"""Jobs on an endpoint whose replies are scripted: what is sent, and what each reply means."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest
from aiohttp import web
from openai.types import Completion
from openai.types.chat import ChatCompletion

from harness.processes import Broker, until
from harness.scripted import KEY, ScriptedServer, completion, error, prompt_of
from shardmill.client import Client, Generate, Qa, Summarize, Translate, UsageError

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


@pytest.fixture(scope="module")
def stand(tmp_path_factory):
    with ScriptedServer() as server, Broker(tmp_path_factory.mktemp("endpoint")) as broker:
        broker.env |= {"SHARDMILL_ENDPOINT_KEY": KEY, "SHARDMILL_REPLY_SECONDS": "4"}
        arguments = "--queues", "endpoint", "--endpoint", f"{server.url}/"
        with broker.worker(*arguments), Client(broker.address.url) as mill:
            yield server, broker, mill


@pytest.fixture
def server(stand):
    stand[0].reset()
    return stand[0]


@pytest.fixture
def mill(stand):
    return stand[2]


@pytest.fixture
def submit(server, mill, tmp_path):
    def submit(records, spec=Generate, retry=False, **options):
        records = [each if isinstance(each, dict) else {"text": each} for each in records]
        if not (corpus := tmp_path / "a.jsonl").exists():
            corpus.write_text("".join(json.dumps(each) + "\n" for each in records))
        spec = spec(**{"endpoint": server.url, **options})
        return mill.submit(spec, corpus, output=tmp_path / "out", retry=retry)

    return submit


def numbered(count):
    return [f"record {number}" for number in range(count)]


def batch_line(name, prompt="Hi", **body):
    body = {"model": "m", "messages": [{"role": "user", "content": prompt}], **body}
    return {"custom_id": name, "method": "POST", "url": "/v1/chat/completions", "body": body}


def test_rows_keep_their_order_and_tokens_add_up(server, submit, stand, out):
    texts = ["b", "a c", "b", "a b", "b"]
    job = submit(texts)
    assert (
        job.wait(60).result == job.status().totals == {"prompt_tokens": 50, "completion_tokens": 25}
    )
    rows = [(row.completion, row.prompt_tokens, row.completion_tokens) for row in job.results()]
    assert rows == [(text.upper(), 10, 5) for text in texts]
    assert server.tries == {"a b": 1, "a c": 1, "b": 1}
    assert server.bodies[0] | {"messages": 0} == {
        "model": "m",
        "messages": 0,
        "temperature": 0,
        "top_p": 1,
        "max_tokens": 256,
    }
    assert sorted(path.name for path in out.iterdir()) == [
        "errors.jsonl",
        "manifest.json",
        "part-00000000.jsonl",
    ]
    redis = stand[1].redis
    stored = [redis.hgetall(name) for name in redis.scan_iter() if redis.type(name) == "hash"]
    assert KEY not in f"{stored}{(out / 'manifest.json').read_text()}"


def test_each_kind_of_fault_is_tried_again(server, submit):
    async def script(prompt, tries, request):
        if tries > 1 or prompt in ("fine", "Hi"):
            return completion(prompt.upper())
        if prompt == "hang":
            await asyncio.sleep(60)
        if prompt in ("cut", "broken"):
            head = b'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"choices": ['
            request.transport.write(head if prompt == "cut" else b"")
            request.transport.close()
        return {
            "429": error(429, "Slow down", Retry_After="2"),
            "500": error(500, "Oops"),
            "503": web.Response(status=503, text="<html>Away</html>"),
            "empty": web.json_response({"choices": []}),
            "garbled": web.Response(text='{"choices": [{"mess'),
            "aborted": completion("half", "abort"),
        }.get(prompt, web.Response())

    server.script = script
    faults = ["429", "500", "503", "hang", "cut", "broken", "empty", "garbled", "aborted"]
    rows = submit([*faults, "fine"]).results()
    assert [row.completion for row in rows] == [text.upper() for text in [*faults, "fine"]]
    assert server.tries == dict.fromkeys(faults, 2) | {"fine": 1, "Hi": 1}  # A test after the hang.
    first, second = (
        t for t, body in zip(server.times, server.bodies, strict=True) if prompt_of(body) == "429"
    )
    assert second - first >= 2


def test_a_bad_record_fails_alone_and_a_retry_asks_only_for_it(server, submit):
    def script(prompt, tries, request):
        return {
            "refused": error(400, f"Too rude for {KEY}."),
            "poison": error(500, "Oops"),
            "filtered": completion(None, "content_filter"),
            "misfit": completion('{"city": 1}'),
        }.get(prompt, completion('{"city": "Rome"}'))

    server.script = script
    texts = ["a", "refused", "poison", "filtered", "misfit", "b"]
    job = submit(texts, schema=CITY)
    assert [row.output for row in job.results()] == [{"city": "Rome"}] * 2
    refused, poison, filtered, misfit = (each.error for each in job.errors())
    assert refused == "The server refused it (400: Too rude for [key])."
    assert "again and again (500: Oops)" in poison
    assert "content filter" in filtered
    assert misfit.endswith('It is: {"city": 1}')
    assert server.bodies[0]["response_format"]["json_schema"]["strict"]

    server.reset(lambda *given: completion('{"city": "Ur"}'))
    rows = submit(texts, schema=CITY, retry=True).results()
    assert [row.output["city"] for row in rows] == ["Rome", "Ur", "Ur", "Ur", "Ur", "Rome"]
    assert server.tries.keys() == {"refused", "poison", "filtered", "misfit"}


@pytest.mark.parametrize("how", ["gone", "503"])
def test_a_server_that_is_down_pauses_the_job(server, submit, how):
    async def slowly(prompt, tries, request):
        await asyncio.sleep(0.3)
        return completion(prompt.upper())

    server.script = slowly
    job = submit(numbered(600))
    until(lambda: len(server.bodies) > 100)
    if how == "gone":
        server.stop()
    else:
        server.script = lambda *given: error(503, "Loading")
    until(lambda: any("The job waits" in notice for notice in job.status().notices))
    server.script = slowly
    if how == "gone":
        server.start()
    assert [row.completion for row in job.results()] == [text.upper() for text in numbered(600)]


def test_a_wrong_model_or_key_stops_the_job_at_once(server, submit, mill, out):
    with pytest.raises(UsageError, match=r"`other` does not exist.*Its models: m"):
        submit(["a"], model="other").wait(30)
    assert not out.exists()
    server.models = ("m", "n")
    with pytest.raises(UsageError, match=r"Give --model.*It has: m, n"):
        mill.run(Generate(endpoint=server.url), ["a"])
    server.script = lambda *given: error(401, f"Revoked: {KEY}")
    with pytest.raises(UsageError, match=r"401: Revoked: \[key\].*SHARDMILL_ENDPOINT_KEY"):
        submit(["a"], model="m").wait(30)
    assert server.tries == {"a": 1}


def test_a_refusal_that_only_sounds_like_a_wrong_key_fails_its_record(server, submit):
    server.script = lambda prompt, *rest: error(400, prompt) if "key" in prompt else completion("")
    job = submit(["Where is my API key?", "b"])
    assert [each.error for each in job.errors()] == [
        "The server refused it (400: Where is my API key?)."
    ]
    assert job.wait().records.succeeded == 1


def test_a_retry_with_a_higher_limit_asks_only_for_what_was_cut_off(server, submit):
    server.script = lambda prompt, *rest: completion("yes", "length" if prompt == "b" else "stop")
    assert submit(["a", "b"], choices="yes,no").wait(30).records.failed == 1
    server.reset(lambda *given: completion("no"))
    with pytest.raises(UsageError, match=r"--max-new-tokens has changed.*--retry keeps"):
        submit([], choices="yes,no", max_new_tokens=999).wait(30)
    rows = submit([], choices="yes,no", max_new_tokens=999, retry=True).results()
    assert [row.output for row in rows] == ["yes", "no"]
    assert server.tries == {"b": 1}


def test_a_server_that_wants_the_limit_by_its_newer_name_gets_it(server, mill):
    def script(prompt, tries, request):
        if "max_tokens" in server.bodies[-1]:
            return error(400, "Unsupported parameter. Use 'max_completion_tokens' instead.")
        return error(429, "Request too large for m") if prompt == "huge" else completion("ok")

    server.script = script
    spec = Generate(endpoint=server.url, requests_per_minute=9000)
    assert mill.run(spec, ["a"])[0].completion == "ok"
    assert "Request too large" in mill.run(spec, ["huge"], return_errors=True)[0].error


def test_a_refused_request_uses_up_no_tokens(server, submit):
    server.script = lambda prompt, *rest: error(400, "Long") if len(prompt) > 9 else completion("")
    assert submit(["a" * 900_000, "b"], tokens_per_minute=30_000).wait(20).records.succeeded == 1


def test_an_endpoint_that_is_down_holds_up_no_other(server, stand, mill, tmp_path):
    with ScriptedServer() as down, ScriptedServer() as other:
        down.script = lambda *given: error(503, "Away")
        with stand[1].worker(
            "--queues", "endpoint", "--endpoint", down.url, "--endpoint", other.url
        ):
            records = [{"text": text} for text in numbered(500)]
            stuck = mill.submit(Generate(endpoint=down.url), records, output=tmp_path / "a")
            until(lambda: down.bodies)
            mill.submit(Generate(endpoint=other.url), records, output=tmp_path / "b").wait(30)
            assert stuck.cancel().records.read == 0


def test_a_key_goes_to_no_url_that_only_a_job_or_a_server_names(server, mill):
    with ScriptedServer(key=None) as other:
        with pytest.raises(UsageError, match="No worker of this cluster may call"):
            mill.run(Generate(endpoint=other.url, model="m"), ["a"])
        server.script = lambda *given: web.Response(
            status=307, headers={"Location": f"{other.url}/chat/completions"}
        )
        with pytest.raises(UsageError, match="307"):
            mill.run(Generate(endpoint=server.url, model="m"), ["a"])
        assert not other.keys


def test_a_slow_request_holds_back_neither_other_shards_nor_run(server, submit, mill):
    async def script(prompt, tries, request):
        while prompt == "record 0" and len(server.tries) < 301:
            await asyncio.sleep(0.01)
        return completion(prompt.upper())

    server.script = script
    job = submit(numbered(300), shard_size="1kB")
    until(lambda: len(server.tries) == 300)
    assert mill.run(Generate(endpoint=server.url), ["now"])[0].completion == "NOW"
    assert [row.completion for row in job.results()] == [text.upper() for text in numbered(300)]
    assert server.tries["record 0"] == 1


def test_calls_of_run_with_other_options_are_in_flight_together(server, mill):
    async def script(prompt, tries, request):
        while len(server.bodies) < 20:
            await asyncio.sleep(0.01)
        return completion(prompt)

    def call(number):
        spec = Generate(endpoint=server.url, model="m", max_new_tokens=number + 1)
        return mill.run(spec, [str(number)])[0].completion

    server.script = script
    with ThreadPoolExecutor(20) as threads:
        assert list(threads.map(call, range(20))) == list(map(str, range(20)))
    assert server.most_in_flight == len(server.bodies) == 20


def test_a_cancelled_job_withdraws_its_requests(server, submit):
    server.script = lambda *given: asyncio.sleep(60)
    job = submit(numbered(500))
    until(lambda: server.in_flight)
    job.cancel()
    until(lambda: not server.in_flight, seconds=3.5)
    assert len(server.tries) < 500


@pytest.mark.parametrize("limit", [{"requests_per_minute": 1200}, {"tokens_per_minute": 18_000}])
def test_a_rate_limit_holds_over_all_workers(server, submit, stand, limit):
    """Either limit allows 20 requests a second. Each takes 15 tokens, and may have taken 35."""
    with stand[1].worker("--queues", "endpoint", "--endpoint", server.url):
        until(
            lambda: (
                sum(f.startswith("endpoint.") for f in stand[1].redis.hkeys("shardmill:heard")) > 1
            )
        )
        records = [{"text": text, "pad": "x" * 100} for text in numbered(120)]
        submit(records, shard_size="1kB", max_new_tokens=32, **limit).wait(90)
    assert len(server.times) == 120
    assert server.times[-1] - server.times[0] >= 5.7
    assert all(b - a >= 1.5 for a, b in zip(server.times, server.times[40:], strict=False))


def test_each_server_gets_every_parameter_in_its_own_words(server, mill):
    def sent(owner, limit, **options):
        server.reset(owner=owner)
        # Another limit has another connection, which finds the dialect anew.
        spec = Generate(endpoint=server.url, model="m", requests_per_minute=limit, **options)
        mill.run(spec, ["a"])
        return server.bodies[0]

    assert sent("system", 9001).keys() == {
        "model",
        "messages",
        "temperature",
        "top_p",
        "max_completion_tokens",
    }
    neutral = {"temperature": 0, "top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1}
    assert sent("vllm", 9002).items() >= neutral.items()
    body = sent("llamacpp", 9003, repetition_penalty=1.2, no_thinking=True, top_k=5, stop="x")
    assert (body["repeat_penalty"], body["top_k"], body["temperature"], body["stop"]) == (
        1.2,
        5,
        1,
        ["x"],
    )
    assert body["chat_template_kwargs"] == {"enable_thinking": False}


def test_samples_thoughts_and_logprobs_are_typed_in_parquet(server, submit, out):
    def script(prompt, tries, request):
        tokens = ['{"answer":', ' "', "yes", '"}']
        logprobs = {"content": [{"token": token, "logprob": -tries} for token in tokens]}
        if tries == 1:  # This server ignores "n".
            return completion("".join(tokens), logprobs=logprobs, reasoning_content="Hm.")
        return completion(
            "<think>Well.</think>\nno", logprobs={"content": [{"token": "no", "logprob": -2}]}
        )

    server.script = script
    options = {"n": 2, "temperature": 1, "logprobs": True, "choices": "yes,no", "format": "parquet"}
    submit(["a"], **options).wait(60)
    [row] = pq.read_table(out / "part-00000000.parquet").to_pylist()
    assert [(each["output"], each["reasoning"]) for each in row["samples"]] == [
        ("yes", "Hm."),
        ("no", "Well."),
    ]
    assert row["logprobs"] == [{"token": "yes", "logprob": -1, "top_logprobs": None}]
    assert (row["completion"], row["completion_tokens"]) == ("yes", 10)
    first, second = server.bodies
    assert (first["n"], "n" in second) == (2, False)
    assert first["seed"] != second["seed"]


def test_a_batch_file_runs_with_each_lines_own_parameters(server, submit, out):
    call = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    logprobs = {"tokens": ["B"], "token_logprobs": [-1], "top_logprobs": [{"B": -1, "C": -2}]}

    def script(prompt, tries, request):
        if prompt == "b":
            choice = {"text": "B", "finish_reason": "length", "logprobs": logprobs}
            return web.json_response({"choices": [choice]})
        return (
            completion(None, "tool_calls", tool_calls=[call]) if prompt == "t" else completion("A")
        )

    server.script = script
    own = {"max_tokens": 7, "temperature": 0.5, "seed": 3, "user": "ada", "presence_penalty": 1}
    lines = [
        batch_line("a", "a", **own),
        {"custom_id": "b", "url": "/v1/completions", "body": {"prompt": "b", "logprobs": 2}},
        batch_line("t", "t", tools=[{"type": "function", "function": {"name": "f"}}]),
        batch_line("stream", stream=True),
        batch_line("wrong", temperature="hot"),
        batch_line("model", model="gone"),
        batch_line("route") | {"url": "/v1/embeddings", "id": "mine"},
        {"custom_id": "input", "url": "/v1/responses", "body": {"input": "Hi"}},
    ]
    job = submit(lines, format="openai")
    errors = {each.id: each.error for each in job.errors()}
    assert '"stream" cannot be honoured' in errors.pop("stream")
    assert "temperature" in errors.pop("wrong")
    assert "`gone` does not exist" in errors.pop("model")
    assert "/v1/embeddings" in errors.pop("route")
    assert "neither /v1/chat/completions" in errors.pop("input")
    assert not errors
    assert next(body for body in server.bodies if prompt_of(body) == "a").items() >= own.items()
    written = list(map(json.loads, (out / "part-00000000.jsonl").read_text().splitlines()))
    assert [(line["custom_id"], line["error"]) for line in written] == [
        ("a", None),
        ("b", None),
        ("t", None),
    ]
    a, b, t = (line["response"]["body"] for line in written)
    assert ChatCompletion.model_validate(a).usage.total_tokens == 15
    assert Completion.model_validate(b).choices[0].logprobs.top_logprobs == [{"B": -1, "C": -2}]
    assert ChatCompletion.model_validate(t).choices[0].message.tool_calls[0].model_dump() == call


def test_an_estimate_gives_tokens_from_few_requests(server, mill, tmp_path):
    (tmp_path / "a.jsonl").write_text(
        "".join(json.dumps({"text": t}) + "\n" for t in numbered(5000))
    )
    estimate = mill.estimate(Generate(endpoint=server.url), tmp_path / "a.jsonl")
    assert estimate.totals == {"prompt_tokens": 50_000, "completion_tokens": 25_000}
    assert len(server.bodies) <= 256


def test_a_long_text_is_summed_up_in_pieces_that_the_server_takes(server, mill):
    def script(prompt, tries, request):
        if len(prompt) > 3000:
            return error(400, "This model's maximum context length is 1000 tokens.")
        read.append(prompt)
        return completion("All of it." if "Part." in prompt else "Part.")

    read, server.script = [], script
    sentences = [f"This is sentence {number} of the text." for number in range(800)]
    spec = Summarize(method="abstractive", endpoint=server.url)
    long, short = mill.run(spec, [" ".join(sentences), "Too short."])
    assert (long.summary, short.summary) == ("All of it.", "Too short.")
    assert all(sum(sentence in prompt for prompt in read) == 1 for sentence in sentences)
    assert long.completion_tokens == 5 * len(read)


def test_an_answer_is_a_span_of_its_context_or_null(server, mill):
    def script(prompt, tries, request):
        answer = prompt.rpartition("Question: ")[2]
        return completion(json.dumps({"answer": None if answer == "none" else answer}))

    server.script = script
    context = "Rain fell on the fields. " * 900 + "Ada lives in New\nLondon now."
    questions = ["new london.", "Paris", "Lond", "none"]
    rows = mill.run(
        Qa(endpoint=server.url), [{"context": context, "question": q} for q in questions]
    )
    assert [row.answer for row in rows] == ["New\nLondon", None, None, None]
    assert context[rows[0].start : rows[0].end] == "New\nLondon"


def test_a_translation_is_checked_and_asked_for_again(server, mill):
    def script(prompt, tries, request):
        if "Good morning" in prompt:
            return completion("Guten Morgen.")
        is_first_try = prompt.startswith("Translate from English into German")
        if "order" in prompt:
            return completion(
                "My order never came." if is_first_try else "Meine Bestellung kam nie."
            )
        return completion("Nein.")

    server.script = script
    spec = Translate(source="en", target="de", endpoint=server.url)
    texts = [
        "- Good morning.\n\nMy order never came.",
        "This long sentence gets a reply that is far too short.",
    ]
    good, bad = mill.run(spec, texts, return_errors=True)
    assert good.translation == "- Guten Morgen.\n\nMeine Bestellung kam nie."
    assert "left out much" in bad.error
