"""What a bulk user asks of a language model, on the engine in the worker."""

import json

import pytest
import torch
from openai.types.chat import ChatCompletion
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from harness.models import CHAT, LONDON, fetched
from harness.processes import until
from shardmill.client import Generate, JobCancelled, Qa, Summarize, Translate, UsageError

WEATHER = {
    "name": "weather",
    "parameters": {"properties": {"city": {"enum": ["Rome", "Oslo"]}}, "required": ["city"]},
}


def line(name, prompt="Name a colour.", **body):
    messages = [{"role": "user", "content": prompt}]
    return {"custom_id": name, "body": {"model": CHAT, "messages": messages, **body}}


def greedy(network, prompt, tokens):
    tokenizer = AutoTokenizer.from_pretrained(CHAT)
    given = tokenizer(prompt, return_tensors="pt")
    options = {"max_new_tokens": tokens, "output_logits": True, "return_dict_in_generate": True}
    output = network.generate(**given, **options)
    written = output.sequences[0, given.input_ids.shape[1] :]
    logprobs = torch.cat(output.logits).log_softmax(1).gather(1, written[:, None])
    return tokenizer.decode(written), logprobs[:, 0].tolist()


def test_tokens_and_logprobs_are_the_models_own(gpu_mill):
    spec = Generate(model=CHAT, raw=True, max_new_tokens=4, logprobs=True)
    [row] = gpu_mill.run(spec, ["One, two, three,"])
    network = AutoModelForCausalLM.from_pretrained(CHAT, dtype="float32")
    text, logprobs = greedy(network, "One, two, three,", 4)
    assert "".join(each.token for each in row.logprobs) == row.completion == text
    assert [each.logprob for each in row.logprobs] == pytest.approx(logprobs, abs=1e-3)
    assert (row.prompt_tokens, row.completion_tokens) == (6, 4)


def test_several_samples_differ_and_the_first_is_the_only_one_of_a_plain_job(gpu_mill):
    options = {"model": CHAT, "raw": True, "temperature": 1, "seed": 1, "max_new_tokens": 6}
    [one], [three] = (gpu_mill.run(Generate(**options, n=n), ["Once"]) for n in (1, 3))
    assert one.completion == three.completion == three.samples[0].completion
    assert len({sample.completion for sample in three.samples}) == 3
    assert (one.samples, three.prompt_tokens, three.completion_tokens) == (None, 1, 18)


def test_a_batch_file_names_its_model_and_each_line_its_parameters(gpu_mill, out):
    shape = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    [token] = AutoTokenizer.from_pretrained(CHAT).encode(" rain")
    lines = [
        line("short", max_tokens=2, logprobs=True, top_logprobs=3),
        line("two", max_completion_tokens=3, n=2),
        line("biased", max_tokens=2, logit_bias={str(token): 100}),
        line("json", response_format={"type": "json_schema", "json_schema": {"schema": shape}}),
        line("tool", "Weather in Rome?", tools=[WEATHER], tool_choice="required"),
        line("effort", reasoning_effort="low"),
        line("other", model="gpt-4o"),
    ]
    job = gpu_mill.submit(Generate(format="openai"), lines, output=out)
    errors = {each.id: each.error for each in job.errors()}
    assert errors.keys() == {"effort", "other"}
    assert '"reasoning_effort" needs a server' in errors["effort"]
    assert "It asks for the model gpt-4o" in errors["other"]
    written = map(json.loads, (out / "part-00000000.jsonl").read_text().splitlines())
    short, two, biased, fitted, tool = (
        ChatCompletion.model_validate(each["response"]["body"]) for each in written
    )
    assert (short.model, short.choices[0].finish_reason) == (CHAT, "length")
    assert [len(each.top_logprobs) for each in short.choices[0].logprobs.content] == [3, 3]
    assert (len(two.choices), two.usage.completion_tokens) == (2, 6)
    assert biased.choices[0].message.content == " rain rain"
    assert json.loads(fitted.choices[0].message.content).keys() == {"ok"}
    [call] = tool.choices[0].message.tool_calls
    assert (call.function.name, tool.choices[0].finish_reason) == ("weather", "tool_calls")
    assert json.loads(call.function.arguments)["city"] in ("Rome", "Oslo")
    [replaced] = gpu_mill.run(Generate(model=CHAT, max_new_tokens=1), lines[-1:])
    assert replaced.id == "other"


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    """A model that scores all tokens alike, so that a logit bias scripts what it writes."""
    folder = tmp_path_factory.mktemp("thinker")
    template = (
        "{{ messages[-1].content }}{% if enable_thinking is false %}<think></think>"
        "{% elif begun %}<think>\n{% endif %}"
    )
    tokenizer = AutoTokenizer.from_pretrained(CHAT, chat_template=template)
    tokenizer.add_tokens(["<think>", "</think>"], special_tokens=True)
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = LlamaConfig(vocab_size=len(tokenizer), num_attention_heads=1, **sizes)
    network = AutoModelForCausalLM.from_config(config)
    network.lm_head.weight.data.zero_()
    network.save_pretrained(folder)
    return folder, tokenizer


@pytest.mark.parametrize(
    ("options", "script", "reasoning"),
    [
        ({}, ["<think>", "Oh", "</think>", "yes"], "Oh"),
        ({"choices": "yes,no"}, ["<think>", "Oh", "</think>", "Well", "yes"], "Oh"),
        (
            {"choices": "yes,no", "template_options": {"begun": True}},
            ["Oh", "</think>", "yes"],
            "Oh",
        ),
        ({"choices": "yes,no", "no_thinking": True}, ["<think>", "Oh", "yes"], None),
    ],
)
def test_thoughts_stand_apart_and_outside_the_constraint(
    gpu_mill, thinker, options, script, reasoning
):
    folder, tokenizer = thinker
    tokens = tokenizer.convert_tokens_to_ids([*script, "<|im_end|>"])
    bias = {str(token): 2 - place / 10 for place, token in enumerate(tokens)}
    record = line("a", logit_bias=bias, presence_penalty=2)
    [row] = gpu_mill.run(Generate(model=folder, **options), [record])
    assert (row.reasoning, row.completion) == (reasoning, "yes")


def test_an_adapter_changes_its_base_as_peft_does(gpu_mill, tmp_path):
    torch.manual_seed(0)
    network = AutoModelForCausalLM.from_pretrained(CHAT, dtype="float32")
    plain, _ = greedy(network, "Once upon", 6)
    adapted = get_peft_model(network, LoraConfig(r=4, lora_alpha=16, init_lora_weights=False))
    adapted.save_pretrained(tmp_path)
    rows = [
        gpu_mill.run(Generate(model=model, raw=True, max_new_tokens=6), ["Once upon"])[0]
        for model in (tmp_path, CHAT)
    ]
    assert [row.completion for row in rows] == [greedy(adapted, "Once upon", 6)[0], plain]
    assert rows[0].completion != plain
    with pytest.raises(UsageError, match="--revision is for a model on the hub"):
        gpu_mill.run(Generate(model=fetched(CHAT), revision="main"), ["a"])


def test_the_other_jobs_prompt_an_instruction_tuned_model(gpu_mill):
    [summary] = gpu_mill.run(
        Summarize(method="abstractive", model=CHAT, max_new_tokens=24), [LONDON]
    )
    assert "London" in summary.summary
    assert 0 < summary.completion_tokens <= 24
    [answer] = gpu_mill.run(Qa(model=CHAT, question="Who founded it?"), [LONDON])
    assert answer.prompt_tokens > 50
    assert answer.answer == (None if answer.start is None else LONDON[answer.start : answer.end])
    spec = Translate(source="en", target="fr", model=CHAT)
    [translation] = gpu_mill.run(spec, ["Hello, my friend."])
    assert translation.translation not in ("", "Hello, my friend.")  # So small a model guesses.
    with pytest.raises(UsageError, match="--beams is for"):
        gpu_mill.run(spec.model_copy(update={"beams": 2}), ["a"])


def test_a_stopped_unit_keeps_its_finished_completions(gpu_mill, tmp_path, out):
    corpus = tmp_path / "a.jsonl"
    lines = [
        line("long", "Count to 99.", max_tokens=150, logit_bias={"2": -100}),
        line("short", max_tokens=1),
    ]
    corpus.write_text("".join(json.dumps(each) + "\n" for each in lines))
    job = gpu_mill.submit(Generate(), corpus, output=out)
    [journal] = until(lambda: list(out.glob(".journal/*")))
    job.cancel()
    with pytest.raises(JobCancelled):
        job.wait()
    # Only a completion that is read from the journal can have this end.
    journal.write_bytes(journal.read_bytes().replace(b'"length"', b'"stored"'))
    assert [row.finish_reason for row in job.retry().results()] == ["length", "stored"]
