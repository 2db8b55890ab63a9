"""A web service that finds entities, summarizes and answers questions on a Shardmill cluster.

export SHARDMILL_BROKER_URL=...
uvicorn --app-dir examples service:app
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from shardmill.client import (
    AsyncClient,
    Entity,
    Ner,
    Qa,
    RecordFailed,
    ShardmillError,
    Summarize,
    UsageError,
    WaitTimeout,
)

TIMEOUT = 30
QA = Qa(model=os.environ["QA_MODEL"]) if "QA_MODEL" in os.environ else Qa()

mill = AsyncClient()


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with mill:
        yield


app = FastAPI(lifespan=lifespan)


class Text(BaseModel):
    text: str


class Question(BaseModel):
    question: str
    context: str


@app.post("/entities")
async def entities(body: Text) -> list[Entity]:
    [row] = await mill.run(Ner(), [body.text], timeout=TIMEOUT)
    return row.entities


@app.post("/summary")
async def summary(body: Text) -> str:
    [row] = await mill.run(Summarize(sentences=2), [body.text], timeout=TIMEOUT)
    return row.summary


@app.post("/answer")
async def answer(body: Question) -> str | None:
    [row] = await mill.run(QA, [body.model_dump()], timeout=TIMEOUT)
    return row.answer


@app.exception_handler(ShardmillError)
def explain(request: Request, error: ShardmillError) -> JSONResponse:
    """A caller learns what was wrong with its record, and nothing about the cluster."""
    if isinstance(error, RecordFailed | UsageError):
        return JSONResponse({"detail": str(error)}, 422)
    return JSONResponse(
        {"detail": type(error).__name__}, 504 if isinstance(error, WaitTimeout) else 503
    )
