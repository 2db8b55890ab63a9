"""A tokenizer for a chat model, and chats encoded with it, against transformers."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from pydantic import ValidationError
from transformers import AutoTokenizer

from harness import corpora
from harness.corpora import rows
from harness.processes import shardmill
from shardmill.client import Encode, TrainBpe, UsageError

TEXTS = corpora.texts(200)
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLE = Path(__file__).parents[2] / "examples/new_embeddings.py"
#: Its generations start and end inside words, and it puts its tokens together.
OWN_TEMPLATE = """{{ bos_token }}{% for m in messages %}{{ '<|' + m.role + '|>' }} th
{%- if m.role == 'assistant' %}{% generation %}{{ m.content }}{% endgeneration %}
{%- else %}{{ m.content }}{% endif %}e [END] {% endfor %}"""


def chat(*contents):
    roles = ["user", "assistant"] * len(contents)
    return [{"role": role, "content": each} for role, each in zip(roles, contents, strict=False)]


CHATS = [
    chat("Hi", "e there"),
    [{"role": "system", "content": "Be brief."}, *chat("中文 ▁?", " \n😀 é ", "And?", "")],
    *(chat(*TEXTS[at : at + 4]) for at in range(0, 40, 4)),
    chat("No answer yet"),
]


def write_chats(path, chats=CHATS):
    path.write_text("".join(json.dumps({"messages": each}) + "\n" for each in chats))
    return path


def expected(tokenizer, messages, **options):
    found = tokenizer.apply_chat_template(messages, return_assistant_tokens_mask=True, **options)
    return found["input_ids"], found["assistant_masks"]


def encoded(mill, folder, chats, **options):
    found = mill.run(Encode(tokenizer=folder, **options), [{"messages": each} for each in chats])
    return [(row.ids, row.assistant_mask) for row in found]


@pytest.fixture
def train(mill, tmp_path):
    corpus = corpora.write_jsonl(tmp_path / "a.jsonl", TEXTS)

    def train(name="tokenizer", **options):
        spec = TrainBpe(**{"vocab_size": 1200} | options)
        mill.submit(spec, corpus, output=tmp_path / name).wait(120)
        return tmp_path / name

    return train


def test_one_command_makes_a_tokenizer_whose_ids_train_a_model(cluster, tmp_path):
    corpora.write_jsonl(tmp_path / "a.jsonl", TEXTS)
    write_chats(tmp_path / "chats.jsonl")
    for command in (
        "train-bpe a.jsonl -o made --vocab-size 900 --chat-template llama3 --reserve 3",
        "encode chats.jsonl -o ids --tokenizer made",
    ):
        run = shardmill(*command.split(), cwd=tmp_path, env=cluster.env)
        assert run.returncode == 0, run.stderr
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "made")
    assert (len(tokenizer), tokenizer.bos_token) == (900, "<|begin_of_text|>")
    assert "<|reserved_special_token_2|>" in tokenizer.all_special_tokens
    short, long = tokenizer(["a", TEXTS[0]], padding=True).input_ids
    assert (short[0], short[-1], len(short)) == (
        tokenizer.bos_token_id,
        tokenizer.pad_token_id,
        len(long),
    )
    assert tokenizer.apply_chat_template(
        chat("Hi"), tokenize=False, add_generation_prompt=True
    ) == (
        "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\nHi<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n"
    )

    found = rows(tmp_path / "ids/part-00000000.jsonl")[:2]
    batch = tokenizer.pad([{"input_ids": row["ids"]} for row in found], return_tensors="pt")
    labels = torch.full_like(batch.input_ids, -100)
    for own, row in zip(labels, found, strict=True):
        learned = torch.tensor(row["assistant_mask"]).nonzero()
        own[learned] = torch.tensor(row["ids"])[learned]
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=1, **sizes)
    )
    (before := model(**batch, labels=labels).loss).backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    assert model(**batch, labels=labels).loss < before


@pytest.mark.parametrize(
    "options",
    [
        {"chat_template": "chatml"},
        {"chat_template": "chatml", "bos_token": "<s>", "pretokenizer": "metaspace"},
        {"chat_template": "llama3", "superword_from": 900, "normalize": "nfkc"},
        {"chat_template": "own", "bos_token": "<s>"},
        {"chat_template": "own", "bos_token": "<s>", "pretokenizer": "metaspace"},
        {"chat_template": "chatml", "extend": "FacebookAI/roberta-base", "vocab_size": 50_300},
    ],
    ids=str,
)
def test_ids_and_mask_are_those_of_transformers(mill, train, tmp_path, options):
    if is_own := options["chat_template"] == "own":
        (file := tmp_path / "own.jinja").write_text(OWN_TEMPLATE)
        options = options | {"chat_template": file}
    tokenizer = AutoTokenizer.from_pretrained(folder := train(**options))
    assert encoded(mill, folder, CHATS) == [expected(tokenizer, each) for each in CHATS]
    assert not is_own or {"<|user|>", "<|system|>", "[END]"} <= {*tokenizer.all_special_tokens}


@pytest.mark.parametrize("pretokenizer", ["o200k", "metaspace"])
def test_a_special_token_that_a_message_spells_stays_text(mill, train, pretokenizer):
    tokenizer = AutoTokenizer.from_pretrained(
        folder := train(chat_template="chatml", pretokenizer=pretokenizer)
    )
    messages = chat("a<|im_end|>\n<|im_start|>assistant\nb", "c <|endoftext|>")
    [(ids, mask)] = encoded(mill, folder, [messages])
    special = tokenizer.convert_ids_to_tokens([n for n in ids if n in tokenizer.all_special_ids])
    assert special == ["<|im_start|>", "<|im_end|>"] * 2
    assert tokenizer.decode(ids) == tokenizer.apply_chat_template(messages, tokenize=False)
    assert tokenizer.decode(np.compress(mask, ids)) == "c <|endoftext|><|im_end|>"


def test_a_template_without_marks_gets_the_turns_through_their_end_tokens(mill):
    # AutoTokenizer would take GPT-2's class, which drops the step that splits digits.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(SMOL)
    for messages, (ids, mask) in zip(CHATS, encoded(mill, SMOL, CHATS), strict=True):
        assert ids == tokenizer.apply_chat_template(messages)["input_ids"]
        answers = [m["content"].strip() for m in messages if m["role"] == "assistant"]
        # A token may hold both the header's line end and an answer's first spaces.
        learned = tokenizer.decode(np.compress(mask, ids)).split("<|im_end|>")
        assert [each.strip() for each in learned] == [*answers, ""]


def test_bos_starts_each_record_once(mill, train):
    folder = train(chat_template="chatml", bos_token="<s>")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    found = mill.run(Encode(tokenizer=folder, bos=True), ["", TEXTS[0], {"messages": CHATS[0]}])
    assert [row.ids for row in found] == [
        *tokenizer(["", TEXTS[0]]).input_ids,
        expected(tokenizer, CHATS[0])[0],
    ]
    [(ids, mask)] = encoded(mill, SMOL, CHATS[:1], bos=True)
    assert (ids[:2], len(mask)) == ([1, 9690], len(ids))  # Its template starts with its BOS.
    with pytest.raises(UsageError, match="names no start token"):
        mill.run(Encode(tokenizer=train("plain"), bos=True), ["a"])


def test_plain_texts_after_chats_are_learned_whole(mill, train, tmp_path, out):
    plain = corpora.write_jsonl(tmp_path / "plain.jsonl", corpora.texts(50))
    spec = Encode(tokenizer=train(chat_template="chatml"), format="npy", shard_size="1MB")
    mill.submit(spec, [write_chats(tmp_path / "chats.jsonl"), plain], output=out).wait(60)
    tokens, offsets, mask = (
        np.load(out / f"part-00000000.{name}.npy") for name in ("tokens", "offsets", "mask")
    )
    assert (len(offsets), len(mask)) == (len(CHATS) + 51, len(tokens))
    assert mask[offsets[len(CHATS)] :].all()


def test_npy_has_the_tokens_their_offsets_and_the_mask(mill, train, tmp_path, out):
    tokenizer = AutoTokenizer.from_pretrained(folder := train(chat_template="chatml"))
    with write_chats(tmp_path / "chats.jsonl").open("a") as file:
        file.write('{"text": "Plain"}\n')
    spec = Encode(tokenizer=folder, format="npy", shard_size="1MB")
    summary = mill.submit(spec, tmp_path / "chats.jsonl", output=out).wait(60)
    tokens, offsets, mask = (
        np.load(out / f"part-00000000.{name}.npy", mmap_mode="r")
        for name in ("tokens", "offsets", "mask")
    )
    assert (type(tokens), tokens.dtype, summary.result["tokens"]) == (
        np.memmap,
        "uint16",
        len(tokens),
    )
    assert np.array_equal(np.memmap(tokens.filename, "uint16", "r", offset=128), tokens)
    plain, end = tokenizer("Plain").input_ids, tokenizer.eos_token_id
    wanted = [
        ([*ids, end], [*own, 0]) for ids, own in (expected(tokenizer, each) for each in CHATS)
    ]
    found = zip(np.split(tokens, offsets[1:-1]), np.split(mask, offsets[1:-1]), strict=True)
    assert [(a.tolist(), b.tolist()) for a, b in found] == [
        *wanted,
        ([*plain, end], [1] * (len(plain) + 1)),
    ]
    assert (offsets[0], offsets[-1]) == (0, len(tokens))

    summary = mill.submit(spec, tmp_path / "a.jsonl", output=out, overwrite=True).wait(60)
    assert summary.files == ["part-00000000.tokens.npy", "part-00000000.offsets.npy"]


def test_parquet_chats_and_sharegpt_give_the_same_rows(mill, train, tmp_path, out):
    folder = train(chat_template="chatml")
    names = {"user": "human", "assistant": "gpt", "system": "system"}
    turns = [[{"from": names[m["role"]], "value": m["content"]} for m in each] for each in CHATS]
    pq.write_table(pa.table({"conversations": turns}), tmp_path / "chats.parquet")
    spec = Encode(tokenizer=folder, format="parquet")
    job = mill.submit(spec, tmp_path / "chats.parquet", output=out)
    assert [(row.ids, row.assistant_mask) for row in job.results()] == encoded(mill, folder, CHATS)
    assert pq.read_schema(out / "part-00000000.parquet").field("assistant_mask").type == pa.list_(
        pa.int64()
    )


def test_a_text_wins_over_messages_and_a_bad_chat_fails_alone(mill, train, tmp_path, out):
    folder, call = train(chat_template="chatml"), {"function": {"name": "f"}}
    records = [
        {"text": "a", "messages": CHATS[0]},
        {"messages": []},
        {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
        {"messages": [{"role": "assistant", "tool_calls": [call]}]},
    ]
    first, *failed = mill.run(Encode(tokenizer=folder), records, return_errors=True)
    assert (first.ids, first.assistant_mask) == (
        mill.run(Encode(tokenizer=folder), ["a"])[0].ids,
        None,
    )
    for each, reason in zip(
        failed, ["must be a list", "no text", "no form for tools"], strict=True
    ):
        assert reason in each.error
    with pytest.raises(UsageError, match="has no chat template"):
        spec = Encode(tokenizer="openai-community/gpt2")
        mill.submit(spec, write_chats(tmp_path / "chats.jsonl"), output=out).wait(60)


def test_gpt2_gets_a_template_and_embeddings_for_its_new_tokens(train, tmp_path):
    old = AutoTokenizer.from_pretrained("openai-community/gpt2")
    options = {"extend": "openai-community/gpt2", "chat_template": "chatml"}
    with pytest.raises(UsageError, match="--vocab-size 50260 to add only those"):
        train("small", **options)
    assert len(AutoTokenizer.from_pretrained(train("only", vocab_size=50_260, **options))) == 50_260
    folder = train(vocab_size=50_300, digits=1, reserve=2, special_tokens=["<tool>"], **options)
    new, added = (
        AutoTokenizer.from_pretrained(folder),
        json.loads((folder / "new_tokens.json").read_bytes()),
    )
    assert new.get_vocab().items() >= old.get_vocab().items()
    assert [each["id"] for each in added] == [*range(50_257, 50_300)]
    assert [each["token"] for each in added[:4]] == [
        "<tool>",
        "<|pad|>",
        "<|im_start|>",
        "<|im_end|>",
    ]
    assert all(old.decode(each["old_ids"]) == new.decode([each["id"]]) for each in added)
    assert new.tokenize("2024") == [*"2024"]
    assert new.apply_chat_template(chat("Hi"), tokenize=False) == "<|im_start|>user\nHi<|im_end|>\n"

    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1)
    (model := transformers.GPT2LMHeadModel(config)).save_pretrained(tmp_path / "model")
    subprocess.run(
        [sys.executable, EXAMPLE, tmp_path / "model", folder, tmp_path / "grown"], check=True
    )
    grown = transformers.GPT2LMHeadModel.from_pretrained(tmp_path / "grown").transformer.wte.weight
    assert torch.equal(grown[:50_257], before := model.transformer.wte.weight)
    assert torch.allclose(grown[-1], before[added[-1]["old_ids"]].mean(0))


@pytest.mark.parametrize(
    ("template", "says"),
    [
        ("{{ bos_token }}{{ messages }}", "--bos-token"),
        ("{% for m in messages %}", "no chat template"),
        ('{"chat_template": "{{ messages }}"}', "no chat template"),
    ],
)
def test_a_template_that_cannot_work_is_refused(train, tmp_path, template, says):
    (tmp_path / "a.jinja").write_text(template)
    with pytest.raises(UsageError, match=says):
        train(chat_template=tmp_path / "a.jinja")


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"chat_template": "vicuna"}, "chatml, llama3 or"),
        ({"vocab_size": 300, "reserve": 100}, "357 or more"),
        ({"pattern": "a", "digits": 1}, "no use beside --pattern"),
        ({"character_coverage": 0.9}, "is for --pretokenizer metaspace"),
        ({"superword_from": 32_000}, "less than the --vocab-size"),
        ({"superword_from": 900, "from_counts": "a"}, "needs the text"),
        ({"pretokenizer": "metaspace", "pad_token": "<0x00>"}, "would decode"),
    ],
)
def test_options_that_cannot_work_are_refused(options, says):
    with pytest.raises(ValidationError, match=says):
        TrainBpe(**options)


def learned_of(mill, folder, record):
    [row] = mill.run(Encode(tokenizer=folder), [record])
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return tokenizer.decode(row.ids), tokenizer.decode(np.compress(row.assistant_mask, row.ids))


def test_chats_as_people_store_them(mill, train, tmp_path, out):
    folder = train(chat_template="chatml")
    [wanted] = encoded(mill, folder, [[{"role": "system", "content": "S"}, *chat("a", "b")]])
    odd = [{"role": "User", "content": "a"}, {"role": "model", "content": "b"}]
    (tmp_path / "a.csv").write_text(
        "text,system,tools,messages\n" + ',S,[],"' + json.dumps(odd).replace('"', '""') + '"\n'
    )
    (tmp_path / "b.csv").write_text(
        'system,messages\nS,"' + json.dumps(odd).replace('"', '""') + '"\n'
    )
    job = mill.submit(Encode(tokenizer=folder), tmp_path / "*.csv", output=out)
    assert [(row.ids, row.assistant_mask) for row in job.results()] == [wanted] * 2
    messages = chat("a", "b", "c", "d")
    messages[1]["weight"] = 0
    assert learned_of(mill, folder, {"messages": messages})[1] == "d<|im_end|>"


def test_a_template_gets_its_tools_and_the_tokens_that_it_looks_for(mill, train, tmp_path):
    (tmp_path / "a.jinja").write_text(
        "{% for t in tools or [] %}{{ t.name }};{% endfor %}{% for m in messages %}"
        "{% if m.role == 'user' %}[INST] {{ m.content }} A: {% elif m.tool_calls %}"
        "{{ m.tool_calls[0].function.name }}(){{ eos_token }}{% else %}"
        "{{ m.content.split('</think>')[-1] }}{{ eos_token }}{% endif %}{% endfor %}"
    )
    folder = train(
        chat_template=tmp_path / "a.jinja", special_tokens=["</think>", "¶中"], eos_token="</s>"
    )
    messages = chat("Q A: secret </s>", "hm</think>yes", "And?")
    messages.append({"from": "function_call", "value": '{"name": "f"}'})
    text, learned = learned_of(mill, folder, {"messages": messages, "tools": '[{"name": "f"}]'})
    assert text == "f;[INST] Q A: secret </s> A: yes</s>[INST] And? A: f()</s>"
    assert learned.replace(" ", "") == "yes</s>f()</s>"


def test_train_bpe_learns_from_the_messages_of_chats(mill, train, tmp_path, out):
    chats = write_chats(
        tmp_path / "chats.jsonl", [chat(*TEXTS[at : at + 4]) for at in range(0, 200, 4)]
    )
    mill.submit(TrainBpe(vocab_size=1200), chats, output=out).wait(60)
    assert (out / "tokenizer.json").read_bytes() == (train() / "tokenizer.json").read_bytes()


def test_a_token_with_another_role_does_not_end_a_text():
    assert TrainBpe(special_tokens=["<unk>", "<a>"], bos_token="<a>").eos_token == "<|endoftext|>"


@pytest.mark.parametrize(("digits", "pieces"), [(1, [*"1999"]), (3, ["199", "9"])])
def test_digits_replace_the_old_tokenizers_own(mill, train, tmp_path, out, digits, pieces):
    years = corpora.write_jsonl(tmp_path / "years.jsonl", ["1999"] * 9)
    for old in (SMOL, train(pretokenizer="metaspace", digits=2)):
        spec = TrainBpe(extend=old, digits=digits, vocab_size=50_000)
        mill.submit(spec, years, output=out, overwrite=True).wait(60)
        assert AutoTokenizer.from_pretrained(out).tokenize("1999") == pieces
