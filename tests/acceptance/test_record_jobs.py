import json
import re
import signal

import pytest

from harness import corpora
from harness.corpora import contents, result_of, rows
from harness.formats import write
from harness.processes import family_of, kill, shardmill, slots_of, until
from shardmill.client import Client, Encode

RECORDS = [{"id": n, "text": text} for n, text in enumerate(corpora.texts(9000))]


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return write(tmp_path_factory.mktemp("archive") / "a.jsonl.gz", RECORDS)


@pytest.fixture(scope="module")
def spec(tokenizer):
    return Encode(tokenizer=tokenizer, shard_size="60kB")


def test_text_and_stdin_print_rows_without_files(cluster, tokenizer, tmp_path):
    def printed(*arguments, **options):
        run = shardmill("encode", "--tokenizer", tokenizer, *arguments, cwd=tmp_path, **options)
        return run.returncode, [json.loads(row) for row in run.stdout.splitlines()]

    status, [row] = printed("--text", "é 中")
    assert status == 0
    assert printed("-", input="é 中\n", env=cluster.env) == (0, [row])
    piped = '{"text": "é 中"}\nbroken\n'
    assert printed("-", "--input-format", "jsonl", input=piped, env=cluster.env) == (3, [row])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv.gz"])
def test_an_estimate_is_near_the_real_records_and_size(
    cluster, mill, tokenizer, tmp_path, out, name
):
    source = write(tmp_path / name, RECORDS * 3)
    arguments = ["encode", source, "-o", out, "--tokenizer", tokenizer, "--estimate"]
    run = shardmill(*arguments, env=cluster.env)
    assert re.search(r"records +2\d,\d{3}\n +time .*\n +output .*MB", run.stdout), run.stderr
    assert list(tmp_path.iterdir()) == [source]

    estimate = mill.estimate(Encode(tokenizer=tokenizer), source)
    mill.submit(Encode(tokenizer=tokenizer), source, output=out).wait(120)
    assert estimate.sampled < 0.6 * 27_000
    assert estimate.records == pytest.approx(27_000, rel=0.1)
    assert estimate.output_bytes == pytest.approx(sum(map(len, contents(out).values())), rel=0.1)


@pytest.mark.parametrize("limit", [10, 5000])
def test_an_estimate_keeps_to_the_limit(mill, tokenizer, tmp_path, limit):
    estimate = mill.estimate(
        Encode(tokenizer=tokenizer, limit=limit), write(tmp_path / "a.jsonl", RECORDS)
    )
    assert 0.9 * limit <= estimate.records <= limit


def test_rows_stream_while_the_job_runs(broker, spec, archive, out):
    with broker.worker("--concurrency", 1) as worker, Client(broker.address.url) as mill:
        job = mill.submit(spec, archive, output=out)
        until(lambda: len(list(out.glob("part-*"))) >= 2)
        [bulk_pool] = [pool for pool in worker.children() if len(pool.children()) == 1]
        [slot] = bulk_pool.children()
        slot.send_signal(signal.SIGSTOP)
        results = job.results()
        assert next(results).id == 0
        assert job.status().state == "running"
        slot.send_signal(signal.SIGCONT)
        assert [row.id for row in results] == list(range(1, len(RECORDS)))


def test_an_archives_reader_stays_a_bounded_way_ahead_even_with_one_slot(tokenizer, archive, out):
    spec = Encode(tokenizer=tokenizer, shard_size="13kB")
    with Client.local(workers=1) as mill:
        job, spools = mill.submit(spec, archive, output=out), []
        job.wait(200, progress=lambda _: spools.append(len(list(out.glob("_work/*.spool")))))
        assert 0 < max(spools) <= 258 < job.status().stages[1].units - 50


@pytest.mark.parametrize("victims", [slots_of, family_of])
def test_an_archive_loses_no_record_when_its_reader_is_killed(
    broker, mill, spec, archive, out, tmp_path, victims
):
    mill.submit(spec, archive, output=tmp_path / "undisturbed").wait(120)
    with Client(broker.address.url) as client, broker.worker() as worker:
        job = client.submit(spec, archive, output=out)
        until(lambda: len(list(out.glob("_work/*.done"))) >= 3)
        kill(victims(worker))
        assert len(list(out.glob("_work/*.cut"))) < job.status().stages[1].units
        if victims is family_of:
            broker.redis.flushall()
        with broker.worker():
            client.submit(spec, archive, output=out).wait(120)
    assert result_of(out) == result_of(tmp_path / "undisturbed")
    ids = [row["id"] for part in sorted(out.glob("part-*")) for row in rows(part)]
    assert ids == list(range(len(RECORDS)))
