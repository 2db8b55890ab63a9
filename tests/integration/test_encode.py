import json
import shutil
import struct

import numpy as np
import pyarrow.parquet as pq
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, models, pre_tokenizers

from harness import corpora
from harness.corpora import contents
from shardmill.client import Encode, EncodeRow, JobFailed, RecordFailed, TrainBpe, UsageError
from shardmill.tasks.jobs.bpe import plain

TEXTS = [*corpora.texts(300, seed=1), "", "a<|endoftext|>b"]
GPT2 = "openai-community/gpt2"


def reference(path, texts):
    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.encode_special_tokens = True
    return [each.ids for each in tokenizer.encode_batch(texts, add_special_tokens=False)]


def ids_of(mill, tokenizer, texts):
    return [row.ids for row in mill.run(Encode(tokenizer=tokenizer), texts)]


def read_megatron(index):
    """A part's sequences, found as Megatron's reader finds them."""
    data = index.read_bytes()
    magic, version, code, sequences, documents = struct.unpack_from("<9sQBQQ", data)
    assert (magic, version, len(data)) == (b"MMIDIDX\0\0", 1, 34 + 12 * sequences + 8 * documents)
    lengths = np.frombuffer(data, "<i4", sequences, 34)
    offsets = np.frombuffer(data, "<i8", sequences, 34 + 4 * sequences)
    assert np.frombuffer(data, "<i8", offset=34 + 12 * sequences).tolist() == [
        *range(sequences + 1)
    ]
    tokens, dtype = index.with_suffix(".bin").read_bytes(), {8: "<u2", 4: "<i4"}[code]
    return [
        np.frombuffer(tokens, dtype, *span).tolist() for span in zip(lengths, offsets, strict=True)
    ]


@pytest.fixture
def source(tmp_path):
    return corpora.write_jsonl(tmp_path / "a.jsonl", TEXTS)


@pytest.mark.parametrize("name", [GPT2, "google-bert/bert-base-uncased", "google-t5/t5-small"])
def test_a_hub_tokenizer_gives_tokenizers_ids(mill, name):
    assert ids_of(mill, name, TEXTS) == reference(hf_hub_download(name, "tokenizer.json"), TEXTS)


@pytest.mark.parametrize(
    ("name", "special"), [(GPT2, "<|endoftext|>"), ("google-t5/t5-small", "</s>")]
)
def test_text_that_spells_a_special_token_stays_text(mill, name, special):
    special_id = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")).token_to_id(special)
    for ids in ids_of(mill, name, [special, f"a {special} b"]):
        assert len(ids) > 2
        assert special_id not in ids


def test_stored_truncation_padding_and_dropout_are_not_applied(mill, tokenizer, tmp_path):
    changed = Tokenizer.from_file(str(tokenizer / "tokenizer.json"))
    changed.enable_truncation(5)
    changed.enable_padding(length=900)
    changed.model.dropout = 0.5
    changed.save(str(tmp_path / "changed.json"))
    expected = reference(tokenizer / "tokenizer.json", TEXTS)
    assert ids_of(mill, tmp_path / "changed.json", TEXTS) == expected


class TestClassic:
    def test_the_textbook_example(self, mill, tmp_path):
        tokens = [*"elostw", "</w>", "lo", "low", "es", "est"]
        (tmp_path / "vocab.json").write_text(json.dumps({t: n for n, t in enumerate(tokens)}))
        (tmp_path / "merges.txt").write_text("#version: 0.2\nl o\nlo w\ne s\nes t\n")
        [ids] = ids_of(mill, tmp_path, ["lowest"])
        assert [tokens[n] for n in ids] == ["low", "est", "</w>"]

    @pytest.fixture
    def classic(self, mill, tmp_path):
        texts = ["</w> a</w> <\\/w> </w>b #version aaa ab"] * 2
        spec = TrainBpe(pretokenizer="classic", special_tokens=["<s>"])
        source = corpora.write_jsonl(tmp_path / "b.jsonl", texts)
        mill.submit(spec, source, output=tmp_path / "classic").wait(60)
        return tmp_path / "classic", plain.train(texts, spec)

    def test_each_trained_word_is_its_token_whatever_it_spells(self, mill, classic):
        folder, vocabulary = classic
        words = ["</w>", "a</w>", "<\\/w>", "#version", "aaa"]
        expected = [vocabulary.id_of(tuple(vocabulary.alphabet.symbols(word))) for word in words]
        assert ids_of(mill, folder, [" \u3000\n".join(words)]) == [expected]
        assert 0 not in ids_of(mill, folder, ["<s>"])[0]

    def test_a_record_that_raises_fails_alone(self, mill, classic, tmp_path, out):
        spec = Encode(tokenizer=classic[0])
        source = corpora.write_jsonl(tmp_path / "a.jsonl", ["a", "aé", "", "b"])
        job = mill.submit(spec, source, output=out)
        assert [row.id for row in job.results()] == [f"{source}:{n}" for n in (1, 3, 4)]
        assert [(e.line, e.error) for e in job.errors()] == [
            (2, "The tokenizer's alphabet has no 'é'.")
        ]
        items = mill.run(spec, ["é", "a", "é", {"id": 9, "text": "b"}], return_errors=True)
        assert [isinstance(item, EncodeRow) for item in items] == [False, True, False, True]
        with pytest.raises(RecordFailed, match="alphabet"):
            mill.run(spec, ["a", "é"])

    def test_a_job_whose_first_records_all_raise_stops(self, mill, classic, tmp_path, out):
        source = corpora.write_jsonl(tmp_path / "a.jsonl", ["é"] * 200 + ["a"] * 30_000)
        with pytest.raises(JobFailed, match="first 100 records all failed"):
            mill.submit(Encode(tokenizer=classic[0]), source, output=out).wait(60)


def test_parquet_parts_hold_the_rows(mill, tokenizer, source, out):
    spec = Encode(tokenizer=tokenizer, format="parquet", shard_size="30kB")
    parts = mill.submit(spec, source, output=out).wait(60).files
    table = pq.read_table([out / name for name in parts])
    assert table["ids"].to_pylist() == reference(tokenizer / "tokenizer.json", TEXTS)


class TestMegatron:
    @pytest.fixture
    def sequences(self, mill, source, out):
        def sequences(tokenizer, **options):
            spec = Encode(tokenizer=tokenizer, format="megatron", shard_size="30kB", **options)
            mill.submit(spec, source, output=out, overwrite=True).wait(120)
            parts = {index.stem: read_megatron(index) for index in sorted(out.glob("*.idx"))}
            listed = json.loads((out / "manifest.json").read_bytes())["result"]["tokens_by_file"]
            assert listed == {f"{name}.bin": sum(map(len, part)) for name, part in parts.items()}
            return [sequence for part in parts.values() for sequence in part]

        return sequences

    def test_each_record_ends_with_the_tokenizers_own_end_token(self, sequences, tokenizer, out):
        assert sequences(tokenizer) == [
            [*ids, 0] for ids in reference(tokenizer / "tokenizer.json", TEXTS)
        ]
        assert {sequence[-1] for sequence in sequences(GPT2)} == {50256}
        assert len(json.loads((out / "manifest.json").read_bytes())["settings"]["revision"]) == 40

    @pytest.mark.parametrize("bos", [False, True])
    def test_odd_records_among_plain_ones_keep_their_place_and_their_errors(
        self, mill, tmp_path, out, bos
    ):
        lines = [corpora.line(text, meta={"text": [1e-5, {}]}) for text in corpora.texts(900, 20)]
        odd = [
            '{"text": ""}',
            '{"text": 1, "id": "x"}',
            '{"text": "a", "b": [}',
            '{"text": "\\ud83d"}',
        ]
        for place, line in zip((0, 300, 301, 899), odd, strict=True):
            lines[place] = f"{line}\n".encode()
        (source := tmp_path / "odd.jsonl").write_bytes(b"".join(lines))
        spec = Encode(tokenizer=GPT2, shard_size="10kB", bos=bos)
        rows = mill.submit(spec, source, output=tmp_path / "rows")
        arrays = mill.submit(spec.model_copy(update={"format": "megatron"}), source, output=out)
        assert arrays.wait(60).records == rows.wait(60).records
        assert [error.line for error in arrays.errors()] == [301, 302]
        assert list(arrays.errors()) == list(rows.errors())
        found = [ids for index in sorted(out.glob("*.idx")) for ids in read_megatron(index)]
        assert found == [[*row.ids, 50256] for row in rows.results()]

    def test_an_end_token_is_never_guessed_and_large_ids_get_a_wider_type(
        self, sequences, tmp_path
    ):
        vocabulary = {f"w{n}": n for n in range(65_535)} | {"</s>": 65_535, "?": 65_536}
        large = Tokenizer(models.WordLevel(vocabulary, "?"))
        large.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        large.save(str(path := tmp_path / "large.json"))
        with pytest.raises(UsageError, match="--eos-token"):
            sequences(path)
        with pytest.raises(UsageError, match="has no token '<eos>'"):
            sequences(path, eos_token="<eos>")
        assert sequences(path, eos_token="</s>")[-2:] == [[65_535], [65_536, 65_535]]


def test_resuming_with_a_changed_tokenizer_is_refused(mill, tokenizer, source, tmp_path, out):
    copy = shutil.copytree(tokenizer, tmp_path / "copy")
    with source.open("ab") as file:
        file.write(b"broken")
    with pytest.raises(JobFailed):
        mill.submit(Encode(tokenizer=copy, max_errors=0), source, output=out).wait(60)
    before = contents(out)
    shutil.copy(hf_hub_download(GPT2, "tokenizer.json"), copy / "tokenizer.json")
    with pytest.raises(UsageError, match="unfinished job, but the tokenizer has changed"):
        mill.submit(Encode(tokenizer=copy), source, output=out).wait(60)
    assert contents(out) == before


@pytest.mark.parametrize("harm", ["another model", "a lost part"])
def test_a_resume_does_not_trust_what_happened_meanwhile(mill, tokenizer, source, out, harm):
    with source.open("ab") as file:
        file.write(b"broken")
    with pytest.raises(JobFailed):
        spec = Encode(tokenizer=tokenizer, max_errors=0, shard_size="9kB")
        mill.submit(spec, source, output=out).wait(60)
    if harm == "another model":
        (out / "_work/model").write_text("left by an overwrite that was killed")
        for receipt in out.glob("_work/encode-*.done"):
            receipt.unlink()
        rows = mill.submit(Encode(tokenizer=tokenizer), source, output=out).results()
        assert [row.ids for row in rows] == reference(tokenizer / "tokenizer.json", TEXTS)
    else:
        (out / "part-00000000.jsonl").unlink()
        with pytest.raises(JobFailed, match="has lost part-00000000"):
            mill.submit(Encode(tokenizer=tokenizer), source, output=out).wait(60)


def test_the_rows_of_a_job_that_was_replaced_are_not_anothers(mill, tokenizer, source, out):
    first = mill.submit(Encode(tokenizer=tokenizer), source, output=out)
    assert len(list(first.results())) == len(TEXTS)
    mill.submit(Encode(tokenizer=tokenizer, limit=3), source, output=out, overwrite=True).wait(60)
    with pytest.raises(JobFailed, match="replaced"):
        list(first.results())


@pytest.mark.parametrize("name", ["missing/", "a.jsonl", "no such name"])
def test_what_is_no_tokenizer_is_refused(mill, source, out, monkeypatch, name):
    monkeypatch.chdir(source.parent)
    with pytest.raises(UsageError, match="tokenizer"):
        mill.submit(Encode(tokenizer=name), source, output=out).wait(60)
    assert not out.exists()
