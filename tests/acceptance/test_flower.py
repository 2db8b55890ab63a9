import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import corpora, english
from harness.processes import shardmill, started, until
from harness.web import fetch
from shardmill.client import Ner, Tag

LOGIN = "open-sesame"


@contextmanager
def flower(cluster, **env):
    with started("flower", "--port", 0, env=cluster.env | env, stderr=subprocess.PIPE) as process:
        yield process.stderr.readline().split()[-1]


@pytest.fixture(scope="module")
def url(cluster):
    with flower(cluster, SHARDMILL_FLOWER_PASSWORD=LOGIN) as url:
        yield url


@pytest.fixture
def job(mill, tmp_path, out):
    corpus = corpora.write_jsonl(tmp_path / "<b>a.jsonl", english.texts(500) * 80)
    corpus.write_bytes(b"{broken\n" + corpus.read_bytes())
    job = mill.submit(Tag(shard_size="150kB"), corpus, output=out)
    yield job
    job.cancel()


def metric(url, name):
    return float(
        re.search(
            f'shardmill_{name}{{queue="annotate"}} (.*)', fetch(f"{url}/metrics", password=LOGIN)[1]
        )[1]
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="It needs Chromium.")
def test_a_browser_sees_progress_and_cancels_the_job(url, job):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), chromium_sandbox=os.getuid() != 0
        )
        page = browser.new_page(http_credentials={"username": "shardmill", "password": LOGIN})
        expect.set_options(timeout=60_000)
        page.goto(url)
        page.get_by_role("link", name="Jobs").click()
        card = page.locator(f"#job-{job.id}")
        bar = card.get_by_role("progressbar", name="tag")
        expect(card).to_contain_text("left")
        expect(bar).not_to_have_attribute("aria-valuenow", bar.get_attribute("aria-valuenow"))
        expect(card).to_contain_text("<b>a.jsonl:1: Invalid JSON")
        page.on("dialog", lambda dialog: dialog.accept())
        card.get_by_role("button", name="Cancel").click()
        expect(card.locator(".badge")).to_have_text("cancelled")
    assert job.status().state == "cancelled"


def test_tasks_show_their_progress_and_no_text_and_metrics_count(url, mill, job):
    query = "draw=1&start=0&length=999&search[value]=&order[0][column]=0&order[0][dir]=asc"

    def tasks():
        return fetch(f"{url}/tasks/datatable?{query}&columns[0][data]=name", password=LOGIN)[1]

    mill.run(Ner(), ["Ada Lovelace"])
    until(lambda: re.search(r'"result": "\d+%"', tasks()))
    until(lambda: job.status().records.failed)
    assert "tag.tag" in tasks()
    assert "Lovelace" not in tasks()
    assert metric(url, "queue_depth") > 16
    assert (
        min(metric(url, name) for name in ("records_done_total", "records_failed_total", "slots"))
        > 0
    )
    job.cancel()
    assert metric(url, "queue_depth") == 0


def test_everything_needs_the_login_and_no_other_site_can_cancel(url, job):
    cancel, ours = f"{url}/jobs/{job.id}/cancel", {"X_Requested_With": "shardmill"}
    for path in ("/", "/jobs", "/jobs/cards", "/metrics", "/api/tasks"):
        assert fetch(url + path)[0] == fetch(url + path, password="wrong")[0] == 401
    assert fetch(cancel, {}, **ours)[0] == 401
    assert fetch(cancel, {}, LOGIN)[0] == 403
    assert fetch(cancel, {}, LOGIN, Origin="http://other.invalid", **ours)[0] == 403
    assert fetch(f"{url}/api/worker/shutdown/any", {}, LOGIN)[0] == 403
    assert job.status().state == "running"
    assert fetch(cancel, {}, LOGIN, **ours) == (200, '{"state": "cancelled"}')


def test_without_a_login_it_only_shows_and_only_on_loopback(cluster, job):
    with flower(cluster) as url:
        assert job.id in fetch(f"{url}/jobs/cards")[1]
        assert fetch(f"{url}/jobs/cards", Host="other.invalid")[0] == 403
        assert fetch(f"{url}/jobs/{job.id}/cancel", {}, X_Requested_With="shardmill")[0] == 403
    refused = shardmill("flower", "--host", "0.0.0.0", env=cluster.env)
    assert (refused.returncode, "needs a login" in refused.stderr) == (2, True)
