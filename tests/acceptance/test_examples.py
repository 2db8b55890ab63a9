import json
import sqlite3
import subprocess
import sys
from pathlib import Path

from harness.models import LONDON, QA
from harness.processes import free_port, is_listening, started, until
from harness.web import fetch

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_service(cluster):
    port = free_port()
    arguments = ["-m", "uvicorn", "--app-dir", EXAMPLES, "service:app", "--port", port]

    def post(path, **body):
        status, text = fetch(f"http://127.0.0.1:{port}/{path}", body)
        return status, json.loads(text)

    with started(*arguments, program=sys.executable, env=cluster.env | {"QA_MODEL": QA}):
        until(lambda: is_listening(port))
        assert post("entities", text="In Paris.") == (
            200,
            [{"text": "Paris", "label": "GPE", "start": 3, "end": 8}],
        )
        assert post("summary", text=LONDON)[1].count(".") == 2
        with cluster.worker("--queues", "qa") as worker:
            until(
                lambda: any(
                    name.startswith("qa ") for name in cluster.redis.hkeys("shardmill:heard")
                )
            )
            assert "Thames" in post("answer", question="Which river?", context=LONDON)[1]
            assert post("answer", question=" ", context=LONDON)[0] == 422
            worker.terminate()
            assert worker.wait(30) == 0


def test_the_bulk_script(cluster, tmp_path, out):
    with sqlite3.connect(tmp_path / "a.sqlite") as database:
        database.execute("CREATE TABLE news (id, body)")
        database.executemany(
            "INSERT INTO news VALUES (?, ?)", enumerate(["In Paris.", None, "To Paris."])
        )
    arguments = [
        EXAMPLES / "bulk.py",
        tmp_path / "a.sqlite",
        "SELECT id, body AS text FROM news",
        out,
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with started(*arguments, program=sys.executable, env=cluster.env, **pipes) as script:
        printed, said = script.communicate()
    assert (printed, "Record 1: " in said) == ("2 Paris\n", True)
