"""`shardmill up`, and what a cluster keeps to itself."""

import asyncio
import shlex
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import trustme

from harness import corpora, english
from harness.processes import (
    Broker,
    family_of,
    free_port,
    is_alive,
    is_listening,
    shardmill,
    started,
    until,
)
from harness.web import fetch
from shardmill.client import (
    AsyncClient,
    BrokerError,
    Client,
    Encode,
    Ner,
    Parse,
    Sentiment,
    Tag,
    UsageError,
)
from shardmill.tasks.storage.confinement import confine


@pytest.fixture
def home():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
        yield Path(folder)


@contextmanager
def up(home, *options, variables=1):
    arguments = ["--dir", home, "--queues", "annotate", "--concurrency", 1, *options]
    with started("up", *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        exports = [shlex.split(process.stdout.readline())[1] for _ in range(variables)]
        yield process, dict(each.split("=", 1) for each in exports)


def listening(process):
    found = (c for each in family_of(process) for c in each.net_connections())
    return {tuple(c.laddr) for c in found if c.status == psutil.CONN_LISTEN}


def test_it_drains_on_sigterm_and_keeps_its_jobs_over_a_restart(home, tmp_path, out):
    corpus, port = corpora.write_jsonl(tmp_path / "a.jsonl", english.texts(800)), free_port()
    with up(home, "--flower-port", port) as (process, env):
        mill = Client(env["SHARDMILL_BROKER_URL"])
        job = mill.submit(Tag(shard_size="50kB"), corpus, output=out)
        until(lambda: is_listening(port))
        password = (home / "flower-password").read_text().strip()
        assert fetch(f"http://127.0.0.1:{port}/broker", password=password)[0] == 200
        assert listening(process) == {("127.0.0.1", port)}
        until(lambda: job.status().is_reading and job.status().stage.units_running)
        begun, family = job.status().stage.units_done + 1, family_of(process)
        process.terminate()
        assert process.wait(60) == 0
        assert not any(map(is_alive, family))
    assert begun <= len(list(out.glob("part-*")))
    with up(home, "--flower-port", port) as (process, _):
        assert job.wait(60).records.succeeded == 800
        family = family_of(process)
        process.kill()
        until(lambda: not any(map(is_alive, family)), seconds=30)


def test_a_port_has_a_password_that_shows_nowhere(home, corpus, out):
    port, flower = free_port(), free_port()
    with up(home, "--port", port, "--flower-port", flower, variables=2) as (process, env):
        secrets = [(home / f"{name}-password").read_text().strip() for name in ("broker", "flower")]
        with pytest.raises(BrokerError, match="refused the login"):
            Client(env["SHARDMILL_BROKER_URL"]).jobs()
        job = shardmill("ner", corpus, "-o", out, "--limit", 5, env=env)
        assert job.returncode == 0
        until(lambda: is_listening(flower))
        assert listening(process) == {("127.0.0.1", port), ("127.0.0.1", flower)}
        seen = [" ".join(each.cmdline()) for each in family_of(process)]
        seen += [fetch(f"http://127.0.0.1:{flower}/broker", password=secrets[1])[1], job.stderr]
        process.terminate()
        seen += [
            *process.communicate(),
            (out / "manifest.json").read_text(),
            (home / "broker.log").read_text(),
        ]
    assert not [secret for secret in secrets if secret in "".join(seen)]
    assert {(home / name).stat().st_mode & 0o77 for name in ("broker-password", "broker.conf")} == {
        0
    }


@pytest.mark.parametrize(
    "arguments",
    [
        ["a.jsonl", "--broker", "redis://:hunter2@127.0.0.1:1"],
        ["s3://key:hun/ter2@bucket/a.jsonl"],
        ["http://hunter2@127.0.0.1:1/a.jsonl"],
        ["http://127.0.0.1:1/a.jsonl?X-Amz-Signature=hunter2"],
    ],
)
def test_a_credential_in_an_argument_is_refused(cluster, arguments, out):
    result = shardmill("ner", *arguments, "-o", out, env=cluster.env)
    assert (result.returncode, "password" in result.stderr, "ter2" in result.stderr) == (
        2,
        True,
        False,
    )


def test_rediss_and_preload(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "own.pem"
    )
    port = free_port()
    tls = {"tls-port": port, "tls-auth-clients": "no"}
    tls |= dict.fromkeys(("tls-cert-file", "tls-key-file"), tmp_path / "own.pem")
    with Broker(tmp_path, tls) as broker:
        untrusted = broker.address.url.replace("redis:", "rediss:").replace(
            str(broker.port), str(port)
        )
        broker.env = {
            "SHARDMILL_BROKER_URL": (url := f"{untrusted}?ssl_ca_certs={tmp_path}/ca.pem")
        }
        with pytest.raises(BrokerError, match="certificate"):
            Client(untrusted).jobs()
        arguments = [
            "--queues",
            "annotate,classify",
            "--preload",
            "en_core_web_sm",
            "--preload",
            Sentiment().model,
        ]
        with broker.worker(*arguments) as worker, Client(url) as mill:
            until(
                lambda: any(
                    "safetensors" in r.path or "blobs" in r.path
                    for p in family_of(worker)
                    for r in p.memory_maps()
                )
            )
            assert (
                mill.submit(Ner(), [{"text": "a"}], output=tmp_path / "out").wait(60).records.read
                == 1
            )
            [row] = asyncio.run(AsyncClient(url).run(Sentiment(), ["Great!"]))
            assert row.label == "POSITIVE"
        refused = shardmill("worker", "--preload", "dslim/bert-base-NER", env=broker.env)
        assert (refused.returncode, "--queues gpu" in refused.stderr) == (2, True)


def test_root_confines_what_jobs_read_and_write(broker, tmp_path, tokenizer):
    root, outside = tmp_path / "root", tmp_path / "root-not"
    inside = corpora.write_jsonl(root / "in/a.jsonl", ["a"])
    secret = corpora.write_jsonl(outside / "a.jsonl", ["secret"])
    for name, target in {"door": outside, "mixed/b.jsonl": secret, "trap/_work": outside}.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).symlink_to(target)
    (root / "own").mkdir()
    (root / "own/tokenizer.json").symlink_to(tokenizer / "tokenizer.json")
    (root / "inner").symlink_to(inside.parent)
    attempts = [
        *(
            (Ner(), each, root / "out")
            for each in (secret, root / "door", root / "mixed", root / "*/*.jsonl")
        ),
        *(
            (Ner(), each, root / "out")
            for each in (f"local://{root}/../root-not", "memory://a", "nltk:a")
        ),
        *((Ner(), inside, each) for each in (outside / "out", root / "door/out", root / "trap")),
        (Ner(), [{"text": "a"}], outside / "out"),
        (Ner(model=english.model_folder()), inside, root / "out"),
        (Ner(patterns=secret), inside, root / "out"),
        (Parse(grammar=secret), inside, root / "out"),
        (Encode(tokenizer=root / "own"), inside, root / "out"),
    ]
    with broker.worker("--root", root, "--concurrency", 1), Client(broker.address.url) as mill:
        for spec, inputs, output in attempts:
            with pytest.raises(UsageError, match="outside what the workers may use"):
                mill.submit(spec, inputs, output=output).wait(60)
        with pytest.raises(UsageError, match="outside"):
            mill.run(Encode(tokenizer=tokenizer), ["a"])
        assert mill.submit(Ner(), root / "inner", output=root / "out").wait(60).records.read == 1
    assert list(outside.iterdir()) == [secret]


@pytest.mark.parametrize(
    "url",
    [
        "s3://b/rootx/a",
        "s3://b/root/../a",
        "s3://b/root/%2e%2e/a",
        "s3://b/root/a::/etc",
        "file:/etc",
        "~/a",
    ],
)
def test_other_ways_to_name_a_place_outside(monkeypatch, url):
    monkeypatch.setenv("SHARDMILL_ROOT", f"{Path.cwd()}\ns3://b/root")
    confine("s3://b/root/a..b")
    with pytest.raises(UsageError):
        confine(url)
