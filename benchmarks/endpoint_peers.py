"""What a user would write instead of generate --endpoint: PEER URL CONCURRENCY INPUT OUTPUT."""

import asyncio
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any


async def with_openai(url: str, concurrency: int, inputs: Path, out: Path, http: str) -> None:
    from openai import AsyncOpenAI, DefaultAioHttpClient

    lines: Iterator[str] = (line for file in sorted(inputs.iterdir()) for line in file.open())
    http_client = DefaultAioHttpClient() if http == "aiohttp" else None
    out.mkdir()
    async with AsyncOpenAI(base_url=url, api_key="none", http_client=http_client) as client:
        with (out / "rows.jsonl").open("w") as rows:

            async def work() -> None:
                for record in map(json.loads, lines):
                    reply = await client.chat.completions.create(
                        model="m", messages=[{"role": "user", "content": record["text"]}]
                    )
                    row = {"id": record["id"], "completion": reply.choices[0].message.content}
                    print(json.dumps(row), file=rows)

            await asyncio.gather(*(work() for _ in range(concurrency)))


def with_datatrove(url: str, concurrency: int, inputs: Path, out: Path) -> None:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.inference.run_inference import InferenceConfig, InferenceRunner
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter

    async def ask(document: Any, generate: Any) -> Any:
        return await generate({"messages": [{"role": "user", "content": document.text}]})

    config = InferenceConfig(
        server_type="endpoint",
        endpoint_url=url.removesuffix("/v1"),
        model_name_or_path="m",
        max_concurrent_generations=concurrency,
    )
    runner = InferenceRunner(ask, config, JsonlWriter(str(out / "rows"), compression=None))
    LocalPipelineExecutor([JsonlReader(str(inputs)), runner], logging_dir=str(out / "logs")).run()


if __name__ == "__main__":
    peer, url, concurrency, inputs, out = sys.argv[1:]
    if peer == "datatrove":
        with_datatrove(url, int(concurrency), Path(inputs), Path(out))
    else:
        asyncio.run(with_openai(url, int(concurrency), Path(inputs), Path(out), peer))
