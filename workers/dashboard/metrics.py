"""/metrics: Flower's own, and those to scale workers by."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from contextlib import closing

from prometheus_client import generate_latest
from tornado.web import HTTPError

from shardmill.broker.address import Address
from shardmill.broker.errors import BrokerError
from shardmill.broker.ledger.status import read_overview
from shardmill.broker.link import BlockingLink
from shardmill.broker.queues import BULK_QUEUES, KEY_PREFIX, run_list_of, served_with
from shardmill.workers.dashboard.views import View

_MEANINGS = {
    "queue_depth": "Units of running jobs' open stages that no worker has begun.",
    "units_running": "Units that workers are on.",
    "requests_waiting": "Requests of Client.run that no worker has taken.",
    "slots": "Units that the live workers can run at once.",
    "records_done_total": "Records of jobs that have succeeded.",
    "records_failed_total": "Records of jobs that have failed.",
}


class Metrics(View):
    async def get(self) -> None:
        try:
            ours = await asyncio.to_thread(_measure, self.settings["address"])
        except BrokerError as error:
            raise HTTPError(503, "%s", error) from error
        self.application.purge_offline_worker_metrics()
        self.set_header("Content-Type", "text/plain; version=0.0.4")
        self.write(generate_latest())
        for name, meaning in _MEANINGS.items():
            kind = "counter" if name.endswith("_total") else "gauge"
            self.write(f"# HELP shardmill_{name} {meaning}\n# TYPE shardmill_{name} {kind}\n")
            for queue in BULK_QUEUES:
                self.write(f'shardmill_{name}{{queue="{queue}"}} {ours[name][queue]}\n')


def _measure(address: Address) -> dict[str, Mapping[str, int]]:
    """A job's window hides most of its units from Celery's queue, so the ledger counts them."""
    link = BlockingLink(address)
    with closing(link.redis) as redis, address.translating_errors(), redis.pipeline() as pipeline:
        _, slots, jobs = read_overview(link.run("ledger/read", latest=0))
        for queue in BULK_QUEUES:
            pipeline.llen(run_list_of(queue))
        pipeline.hgetall(f"{KEY_PREFIX}totals")
        *requests, totals = pipeline.execute()
    waiting, running = Counter[str](), Counter[str]()
    for stage in (job.stage for job in jobs):
        waiting[served_with(stage.queue)] += stage.units - stage.units_done - stage.units_running
        running[served_with(stage.queue)] += stage.units_running
    return {
        "queue_depth": waiting,
        "units_running": running,
        "requests_waiting": dict(zip(BULK_QUEUES, requests, strict=True)),
        "slots": slots,
        "records_done_total": {q: int(totals.get(f"succeeded {q}", 0)) for q in BULK_QUEUES},
        "records_failed_total": {q: int(totals.get(f"failed {q}", 0)) for q in BULK_QUEUES},
    }
