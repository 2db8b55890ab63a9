import json
import shutil
from datetime import datetime

import pytest
from pydantic import ValidationError
from transformers import AutoModelForCausalLM, AutoTokenizer

from harness import corpora, english
from harness.models import CHAT, T5, fetched, without_ids
from shardmill.client import Generate, JobFailed, Ner, Qa, Summarize, UsageError

GPT2 = "openai-community/gpt2-medium"


def test_gpt2_medium(gpu_mill):
    [bright] = gpu_mill.run(Generate(model=GPT2, max_new_tokens=1), ["It is a bright"])
    assert (bright.completion, bright.finish_reason) == (" day", "length")
    spec = Generate(model=GPT2, max_new_tokens=30)
    sunny, overlong = gpu_mill.run(spec, ["It is a sunny", " a" * 1500], return_errors=True)
    assert sunny.completion == (
        " day in the city of San Francisco, and the sun is shining. The city is filled with "
        "people, and the people are enjoying themselves. The sun"
    )
    assert overlong.error == "Its prompt has 1,500 tokens, and the model's limit is 1,023."
    [stopped] = gpu_mill.run(Generate(model=GPT2, stop=["never", "n Fran"]), ["It is a sunny"])
    assert (stopped.completion, stopped.finish_reason) == (" day in the city of Sa", "stop")
    with pytest.raises(UsageError, match="--system needs a chat template"):
        gpu_mill.run(Generate(model=GPT2, system="Be brief."), ["a"])


def test_chats_give_what_transformers_gives_one_at_a_time(gpu_mill):
    def turn(role, content):
        return {"role": role, "content": content}

    chats = [
        [turn("user", "What is the capital of France?")],
        [turn("user", "I am Ada."), turn("assistant", "Hello!"), turn("user", "Who am I?")],
        [turn("user", "Count to twenty.")],
    ]
    records = [chats[0][0]["content"], {"messages": chats[1]}, {"prompt": "Count to twenty."}]
    rows = gpu_mill.run(Generate(model=CHAT, system="Be brief.", max_new_tokens=12), records)
    tokenizer = AutoTokenizer.from_pretrained(CHAT)
    network = AutoModelForCausalLM.from_pretrained(CHAT, dtype="float32")
    for row, chat in zip(rows, chats, strict=True):
        given = tokenizer.apply_chat_template(
            [turn("system", "Be brief."), *chat], add_generation_prompt=True, return_tensors="pt"
        )
        written = network.generate(**given, max_new_tokens=12)[0, given.input_ids.shape[1] :]
        assert row.completion == tokenizer.decode(written, skip_special_tokens=True)
    assert {row.finish_reason for row in rows} == {"stop", "length"}


def test_a_sample_depends_on_the_seed_and_the_record_alone(gpu_mill):
    def sample(records, seed=1):
        spec = Generate(
            model=CHAT, raw=True, temperature=1, top_p=0.95, seed=seed, max_new_tokens=8
        )
        return {row.id: row.completion for row in gpu_mill.run(spec, records)}

    records = [
        {"id": n, "text": text} for n, text in enumerate(["Once", "Once", *english.sentences(4)])
    ]
    together = sample(records)
    assert together == sample(records[:1]) | sample(records[:0:-1])
    assert together[0] != together[1]
    assert together[0] != sample(records[:1], seed=2)[0]


def test_a_prompt_is_filled_in_from_a_table(gpu_mill, tmp_path, out):
    (tmp_path / "a.csv").write_text(
        "Language,Words\nGerman,Thank you.\nFrench,The {house} is small.\n"
    )
    spec = Generate(model=T5, prompt="translate English to {language}: {words}", max_new_tokens=20)
    rows = without_ids(gpu_mill.submit(spec, tmp_path / "a.csv", output=out).results())
    texts = [
        "translate English to German: Thank you.",
        "translate English to French: The {house} is small.",
    ]
    assert rows == without_ids(
        gpu_mill.run(Generate(model=T5, max_new_tokens=20), [t])[0] for t in texts
    )
    assert "Dank" in rows[0]["completion"]
    with pytest.raises(UsageError, match=r'no column "body".* --prompt'):
        gpu_mill.submit(
            Generate(model=T5, prompt="{words} {body}"), tmp_path / "a.csv", output=out / "b"
        ).wait()


def test_records_that_are_no_prompt_fail_alone(gpu_mill):
    records = [
        {"messages": []},
        {"messages": [{"role": "user"}]},
        {"text": 5},
        {"other": "a"},
        "Hi",
    ]
    *failed, row = gpu_mill.run(Generate(model=CHAT, max_new_tokens=1), records, return_errors=True)
    assert [each.error[:12] for each in failed] == ["Its messages"] * 2 + [
        'The field "t',
        "There is no ",
    ]
    assert row.completion


@pytest.mark.parametrize(
    ("kind", "options", "named"),
    [
        (Generate, {"temperature": 0, "top_k": 5}, "--top-k"),
        (Generate, {"seed": 0}, "--seed"),
        (Generate, {"raw": True, "system": "a"}, "--system"),
        (Generate, {"prompt": "No field."}, "--prompt"),
        (Generate, {"prompt": "{a}", "text_field": "b"}, "--text-field"),
        (Qa, {"question": "Why?", "question_field": "q"}, "--question-field"),
        (Ner, {"precision": "float32"}, "--precision"),
        (Ner, {"engine": "transformers", "patterns": "a.jsonl"}, "--patterns"),
        (Summarize, {"method": "abstractive", "sentences": 4}, "--sentences"),
        (Summarize, {"max_new_tokens": 50}, "--max-new-tokens"),
    ],
)
def test_no_option_is_accepted_and_then_ignored(kind, options, named):
    with pytest.raises(ValidationError, match=named):
        kind(**options)


def test_equal_prompts_get_their_own_samples_whatever_the_shards(gpu_mill, tmp_path):
    options = {"model": CHAT, "raw": True, "temperature": 1, "max_new_tokens": 8}
    line = corpora.line("Once", padding="x" * 600)
    for name in "ab":
        (tmp_path / f"{name}.jsonl").write_bytes(line * 3)

    def of_a_job(shard_size):
        spec = Generate(**options, shard_size=shard_size)
        job = gpu_mill.submit(spec, tmp_path / "*.jsonl", output=tmp_path / shard_size)
        return [row.completion for row in job.results()]

    def of_a_run(**seed):
        return [row.completion for row in gpu_mill.run(Generate(**options, **seed), ["Once"] * 2)]

    assert len(set(samples := of_a_job("1kB"))) == 6
    assert of_a_job("1MB") == samples
    assert len(set(seeded := of_a_run(seed=0))) == 2
    assert of_a_run(seed=0) == seeded
    assert of_a_run() != of_a_run()


def test_an_end_that_a_model_forces_at_the_limit_is_no_stop(gpu_mill, tmp_path):
    folder = shutil.copytree(fetched(T5), tmp_path / "model")
    settings = json.loads((folder / "generation_config.json").read_bytes())
    (folder / "generation_config.json").write_text(
        json.dumps(settings | {"forced_eos_token_id": 1})
    )
    texts = ["translate English to German: The house at the end of the street is small."]
    [row] = gpu_mill.run(Generate(model=T5, max_new_tokens=4), texts)
    assert row.finish_reason == "length"
    assert gpu_mill.run(Generate(model=folder, max_new_tokens=4), texts) == [row]


def test_a_chat_template_gets_the_date_of_the_plan(gpu_mill, tmp_path, out):
    folder = shutil.copytree(fetched(CHAT), tmp_path / "model")
    (folder / "chat_template.jinja").write_text(
        "{{ raise_exception(strftime_now('%d %b %Y')) if 'When' in messages[0].content else 'Hi' }}"
    )
    corpus = corpora.write_jsonl(tmp_path / "a.jsonl", ["Hello", "When?"])
    spec = Generate(model=folder, max_new_tokens=1, max_errors=0)
    with pytest.raises(JobFailed):
        gpu_mill.submit(spec, corpus, output=out).wait(60)
    plan = json.loads((out / "_work/plan.json").read_bytes())
    assert datetime.fromisoformat(plan["settings"]["date"]).year >= 2026
    plan["settings"]["date"] = "2001-02-03T23:59:59+01:00"  # The job is resumed on a later day.
    (out / "_work/plan.json").write_text(json.dumps(plan))
    (out / "_work/generate-0.done").unlink()
    job = gpu_mill.submit(spec.model_copy(update={"max_errors": 1}), corpus, output=out)
    assert "03 Feb 2001" in next(job.errors()).error
    assert "03 Feb 2001" in next(job.retry().errors()).error
