"""A broker, `shardmill worker` and `shardmill flower`, each started on its own."""

import json
import signal
import subprocess
from urllib.request import ProxyHandler, build_opener

import psutil

from harness.processes import PASSWORD, family_of, is_alive, shardmill, started, until
from shardmill.client import TrainBpe


def test_a_job_waits_for_a_worker_and_goes_on_without_its_client(broker, corpus, out):
    arguments = ["train-bpe", corpus, "-o", out]
    job_id = shardmill(*arguments, "--detach", env=broker.env).stdout.strip()
    with started(*arguments, env=broker.env, stderr=subprocess.PIPE) as attached:
        assert "shardmill worker" in attached.stderr.readline()
        attached.send_signal(signal.SIGINT)
        assert f"job {job_id} goes on" in attached.communicate()[1]
    with broker.worker() as worker:
        until((out / "manifest.json").exists)
        family = family_of(worker)
        worker.terminate()
        assert worker.wait(30) == 0
        assert not any(map(is_alive, family))


def test_a_killed_supervisors_pools_end_too(broker, corpus, out):
    with broker.worker() as worker:
        assert shardmill("train-bpe", corpus, "-o", out, env=broker.env).returncode == 0
        family = family_of(worker)
        worker.kill()
        until(lambda: not any(map(is_alive, family)), seconds=30)


def test_flower_shows_workers_and_tasks_on_loopback_alone(cluster, mill, corpus, out):
    with started("flower", "--port", 0, env=cluster.env, stderr=subprocess.PIPE) as flower:
        url = flower.stderr.readline().split()[-1]

        def get(path):
            return build_opener(ProxyHandler({})).open(url + path, timeout=30).read().decode()

        def workers():
            names = [worker["hostname"] for worker in json.loads(get("/workers?json=1"))["data"]]
            return len(names) == 2 and sorted(names)

        def tasks():
            query = "draw=1&start=0&length=99&search[value]=&order[0][column]=0&order[0][dir]=asc"
            table = json.loads(get(f"/tasks/datatable?{query}&columns[0][data]=name"))
            return {task["name"] for task in table["data"] if task["state"] == "SUCCESS"}

        control, cpu = until(workers)
        assert (control.split("-")[0], cpu.split("-")[0]) == ("control", "cpu")
        mill.submit(TrainBpe(), corpus, output=out).wait(120)
        until(lambda: {"train-bpe.count", "train-bpe.merge", "train-bpe.finish"} <= tasks())
        assert PASSWORD[:6] not in get(f"/worker/{cpu}") + get("/broker")
        listening = [c.laddr.ip for c in flower.net_connections() if c.status == psutil.CONN_LISTEN]
        assert listening == ["127.0.0.1"]
