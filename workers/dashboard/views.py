"""The Jobs page. The server draws its cards, and the page fetches them anew every second."""

from collections.abc import Iterator
from contextlib import contextmanager

from flower.views import BaseHandler
from tornado.web import HTTPError

from shardmill.broker.errors import JobNotFound, ShardmillError
from shardmill.broker.figures import figures_of
from shardmill.broker.queues import how_to_serve
from shardmill.client import AsyncClient


class View(BaseHandler):  # type: ignore[misc]
    def prepare(self) -> None:
        self.get_current_user()  # It asks for the login, if there is one.
        self.set_header("X-Frame-Options", "DENY")  # Else another site could lure a click.
        self.set_header("Cache-Control", "no-store")

    @property
    def has_login(self) -> bool:
        return bool(self.application.options.basic_auth)

    @contextmanager
    def client(self) -> Iterator[AsyncClient]:
        try:
            yield self.settings["mill"]
        except ShardmillError as error:
            raise HTTPError(404 if isinstance(error, JobNotFound) else 503, "%s", error) from error


class JobsPage(View):
    def get(self) -> None:
        self.render("jobs.html")


class JobCards(View):
    async def get(self) -> None:
        with self.client() as mill:
            jobs = sorted(await mill.jobs(latest=20), key=lambda job: job.state != "running")
        self.render("cards.html", jobs=jobs, figures_of=figures_of, how_to_serve=how_to_serve)


class Cancel(View):
    async def post(self, job_id: str) -> None:
        if not self.has_login:
            raise HTTPError(403, "This needs a login. Set SHARDMILL_FLOWER_PASSWORD.")
        if self.request.headers.get("X-Requested-With") != "shardmill":  # No other site can add it.
            raise HTTPError(403, "This needs the header X-Requested-With: shardmill.")
        with self.client() as mill:
            self.write({"state": (await (await mill.job(job_id)).cancel()).state})
