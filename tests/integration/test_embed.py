"""embed, against sentence-transformers."""

import base64

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from aiohttp import web
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer

from harness import models
from harness.scripted import ScriptedServer, error
from shardmill.client import Client, Embed

TEXTS = [models.LONDON, "  I love Paris❤️ and Ｔｏｋｙｏ.\n", "東京は日本の首都です。", ""]


def cosines(rows, expected):
    ours = np.array([row.embedding for row in rows])
    return (
        (ours * expected).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(expected, axis=1)
    )


@pytest.mark.parametrize(("precision", "least"), [("float32", 0.99999), ("bfloat16", 0.999)])
def test_vectors_are_those_of_sentence_transformers(gpu_mill, precision, least):
    expected = SentenceTransformer(Embed().model).encode(TEXTS)
    rows = gpu_mill.run(Embed(precision=precision), TEXTS)
    assert cosines(rows, expected).min() > least
    assert np.linalg.norm(rows[0].embedding) == pytest.approx(1, abs=1e-4)


def test_a_models_own_pooling_prompt_and_dense_layer_apply(gpu_mill, tmp_path):
    modes = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
    modules = [
        Transformer(str(models.tiny_classifier(tmp_path / "bert"))),
        Pooling(16, modes, include_prompt=False),
        Dense(16 * len(modes), 24),
    ]
    model = SentenceTransformer(modules=modules, prompts={"q": "ask "}, default_prompt_name="q")
    model.save(str(tmp_path / "own"))
    texts = ["Hello there", "A somewhat longer text"]
    for prefix in (None, "find it ", ""):
        rows = gpu_mill.run(Embed(model=tmp_path / "own", prefix=prefix), texts)
        expected = model.encode(texts, prompt=prefix)
        assert np.array([row.embedding for row in rows]) == pytest.approx(expected, abs=1e-4)


def test_a_long_text_is_the_mean_of_its_windows_and_parquet_has_fixed_lists(gpu_mill, out):
    text = f"{models.LONDON} " * 8 + models.FILLER * 9 + "The end."
    job = gpu_mill.submit(
        Embed(per_window=True, prefix="find: ", format="parquet"), [{"text": text}], output=out
    )
    [row] = job.results()
    pieces = [text[window.start : window.end] for window in row.windows]
    assert len(pieces) > 2
    assert " ".join(pieces) == text
    model = SentenceTransformer(Embed().model)
    expected = model.encode(pieces, prompt="find: ")
    assert cosines(row.windows, expected).min() > 0.9999
    weights = [len(model.tokenizer.encode(f"find: {piece}")) for piece in pieces]
    assert cosines([row], np.average(expected, 0, weights)[None]) > 0.9999
    assert pq.read_schema(out / "part-00000000.parquet").field("embedding").type == pa.list_(
        pa.float32(), 384
    )


def test_an_endpoint_embeds_a_long_text_in_pieces_that_it_takes(out):
    def script(text, tries, request):
        if len(text) > 1000:
            return error(400, "This model's maximum context length is 256 tokens.")
        vector = np.array([1, 0] if "rain" in text else [0, 1], np.float32)
        given = base64.b64encode(vector).decode() if len(text) > 20 else vector.tolist()
        return web.json_response({"data": [{"embedding": given}]})

    with ScriptedServer(key=None) as server, Client.local() as mill:
        server.script = script
        spec = Embed(endpoint=server.url, prefix="q: ", per_window=True, format="parquet")
        records = [{"text": "Hi"}, {"text": models.FILLER * 12 + f"{models.LONDON} " * 8}]
        short, long = mill.submit(spec, records, output=out).results()
    assert (short.embedding, server.tries["q: Hi"]) == ([0, 1], 1)
    assert (long.windows[0].start, long.windows[-1].end) == (0, len(records[1]["text"]))
    assert min(long.embedding) > 0.3
    assert np.linalg.norm(long.embedding) == pytest.approx(1)
