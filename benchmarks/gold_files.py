"""Read the records and sentences of the gold sets."""

import json
from pathlib import Path
from typing import Any


def read_jsonl(path: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, path.read_bytes().splitlines()))


def sentences_in(conllu: Path) -> list[str]:
    lines = conllu.read_text("utf-8").splitlines()
    return [line.partition(" = ")[2] for line in lines if line.startswith("# text =")]
