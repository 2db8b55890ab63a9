"""Where spaCy's models and NLTK's corpora come from."""

import json
import shutil
import subprocess
import sys
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import spacy

from harness import english
from harness.processes import started
from shardmill.client import Client, Freq, Ner, Tag, UsageError
from shardmill.tasks.jobs.annotate.resolve import find_model


@pytest.fixture
def blank(tmp_path):
    """A German model that can only split words."""
    spacy.blank("de").to_disk(tmp_path / "blank")
    return tmp_path / "blank"


def test_a_folder_gives_what_its_components_can(mill, blank):
    [row] = mill.run(Tag(model=blank, fields="sentences,is_stop"), ["Der Hund bellt. Laut."])
    assert ([t.is_stop for t in row.tokens[:2]], len(row.sentences)) == ([True, False], 2)
    with pytest.raises(UsageError, match="no component that gives entities"):
        mill.run(Ner(model=blank), ["a"])


def test_a_component_of_unknown_needs_gets_the_whole_pipeline(mill, tmp_path):
    nlp = spacy.load(english.model_folder())
    nlp.add_pipe("merge_entities")
    nlp.to_disk(tmp_path / "merging")
    [row] = mill.run(Tag(model=tmp_path / "merging", fields="pos"), ["Barack Obama spoke."])
    assert row.tokens[0].text == "Barack Obama"


def test_an_installed_package(blank, tmp_path, monkeypatch):
    shutil.copytree(blank, tmp_path / "site/de_mine/de_mine-1.0")
    (tmp_path / "site/de_mine/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path / "site")
    model = find_model("de_mine", print)
    assert (model.package, model.meta["lang"]) == ("de_mine", "de")


def test_an_official_model_is_fetched_once_from_spacys_releases(blank, tmp_path, monkeypatch):
    release = "de_core_news_sm-3.8.0"
    (tmp_path / "releases" / release).mkdir(parents=True)
    with zipfile.ZipFile(tmp_path / f"releases/{release}/{release}-py3-none-any.whl", "w") as wheel:
        for path in blank.rglob("*"):
            wheel.write(path, f"de_core_news_sm/{release}/{path.relative_to(blank)}")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "releases")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("SHARDMILL_SPACY_RELEASES_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("SHARDMILL_CACHE_DIR", str(tmp_path / "cache"))
        notices = []
        found = [find_model("de_core_news_sm", notices.append) for _ in range(2)]
        server.shutdown()
    assert len(notices) == 1
    assert spacy.load(found[1].folder).lang == "de"


def test_or_else_from_conda_forge(tmp_path, monkeypatch):
    known = find_model("en_core_web_sm", print).name
    monkeypatch.setenv("SHARDMILL_CACHE_DIR", str(tmp_path))
    model = find_model("en_core_web_sm", print)
    assert (model.name, model.folder.is_relative_to(tmp_path)) == (known, True)


@pytest.mark.parametrize("name", ["en_core_web_small", "json", "./missing", "zz_core_news_sm"])
def test_a_wrong_name_fails_the_job_and_no_record(mill, corpus, out, name):
    with pytest.raises(UsageError, match="spaCy"):
        mill.submit(Ner(model=name), corpus, output=out).wait(60)
    assert not out.exists()


def test_resuming_with_a_changed_model_is_refused(mill, corpus, out, tmp_path):
    copy = shutil.copytree(english.model_folder(), tmp_path / "copy")
    mill.submit(Ner(model=copy, limit=1), corpus, output=out).wait(120)
    (copy / "ner/cfg").write_text((copy / "ner/cfg").read_text() + " ")
    with pytest.raises(UsageError, match="the model has changed"):
        mill.submit(Ner(model=copy, limit=1), corpus, output=out).wait(60)


def test_nltk_corpora_are_inputs(broker, tmp_path):
    corpora = tmp_path / "nltk_data/corpora"
    (corpora / "gutenberg").mkdir(parents=True)
    (corpora / "gutenberg/austen-emma.txt").write_bytes("Café au lait\r\n".encode("latin-1"))
    (corpora / "gutenberg/README").write_text("Not a text.")
    (corpora / "brown").mkdir()
    (corpora / "brown/ca01").write_text("The/at jury/nn said/vbd\n")
    with zipfile.ZipFile(corpora / "movie_reviews.zip", "w") as archive:
        for name, text in {
            "": "",
            "pos/1.txt": "good",
            "pos/2.txt": "fine",
            "neg/3.txt": "bad",
        }.items():
            archive.writestr(f"movie_reviews/{name}", text)
    env = broker.env | {"NLTK_DATA": str(corpora.parent)}
    with started("worker", "--queues", "annotate", env=env), Client(broker.address.url) as mill:

        def words(name):
            job = mill.submit(Freq(), name, output=tmp_path / "out", overwrite=True)
            return {row.term for row in job.results()}

        assert (
            words("nltk:gutenberg")
            == words("nltk:gutenberg/austen-emma.txt")
            == {"café", "au", "lait"}
        )
        assert words("nltk:movie_reviews/pos") == {"good", "fine"}
        assert words("nltk:brown") == {"the", "jury", "said"}
        for name, says in [
            ("nltk:inaugural", r"python -m nltk\.downloader inaugural"),
            ("nltk:gutenburg", "no corpus"),
            ("nltk:gutenberg/emma.txt", "No file matches"),
        ]:
            with pytest.raises(UsageError, match=says):
                words(name)


def test_a_model_without_lemmas_runs_with_the_default_fields(mill, tmp_path):
    spacy.load(english.model_folder(), exclude=["lemmatizer"]).to_disk(tmp_path / "model")
    [row] = mill.run(Tag(model=tmp_path / "model"), ["The dogs bark."])
    assert [(token.pos, token.lemma) for token in row.tokens[1:2]] == [("NOUN", None)]
    with pytest.raises(UsageError, match="no component that gives lemma"):
        mill.run(Tag(model=tmp_path / "model", fields="lemma"), ["a"])


def test_a_package_that_a_model_needs_is_named(mill, blank):
    meta = json.loads((blank / "meta.json").read_bytes())
    requirements = ["spacy>=3", "other; python_version < '3'", "made-up-segmenter>=1"]
    (blank / "meta.json").write_text(json.dumps(meta | {"requirements": requirements}))
    with pytest.raises(UsageError, match="pip install 'made-up-segmenter>=1'"):
        mill.run(Tag(model=blank, fields="tokens"), ["a"])


def test_a_worker_that_imports_a_custom_component_loads_its_model(broker, tmp_path):
    (tmp_path / "components.py").write_text(
        "from spacy.language import Language\n"
        "@Language.component('join')\n"
        "def join(doc):\n"
        "    with doc.retokenize() as tokens:\n"
        "        tokens.merge(doc[:])\n"
        "    return doc\n"
    )
    save = "import components, spacy; n = spacy.blank('en'); n.add_pipe('join'); n.to_disk('model')"
    subprocess.run([sys.executable, "-c", save], cwd=tmp_path, check=True)
    spec, records = Tag(model=tmp_path / "model", fields="tokens"), [{"text": "New York"}]
    arguments = "--queues", "annotate", "--concurrency", 1, "--import", "components"
    with broker.worker(*arguments, cwd=tmp_path), Client(broker.address.url) as mill:
        [in_bulk] = mill.submit(spec, records, output=tmp_path / "out").results()
        [inline] = mill.run(spec, records)
    assert in_bulk.tokens[0].text == inline.tokens[0].text == "New York"
