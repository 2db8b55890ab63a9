"""Train a tokenizer on Python's library, find entities, summarize: demo.py FOLDER [SENTENCE]"""

import json
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

from tokenizers import Tokenizer

SENTENCE = "Shardmill tokenizes text, and def __init__(self, *args, **kwargs): too."
STORY = (
    "Charles Babbage designed a calculating engine in London in 1837. It was never finished. "
    "Ada Lovelace translated a paper on the engine in 1843, and added notes of her own. "
    "They were longer than the paper. Her notes hold a program for the engine."
)


def write_corpus(corpus: Path) -> None:
    library = Path(sysconfig.get_path("stdlib"))
    with corpus.open("w", encoding="utf-8") as lines:
        for path in sorted(library.rglob("*.py")):
            if not {"site-packages", "dist-packages"} & set(path.relative_to(library).parts):
                print(json.dumps({"text": path.read_text("utf-8", "replace")}), file=lines)


def shardmill(*arguments: str) -> str:
    shown = (each if len(each) < 60 else each[:40] + "…" for each in arguments)
    print("\n$ shardmill", shlex.join(shown), flush=True)
    program = Path(sys.executable).with_name("shardmill")
    run = subprocess.run([program, *arguments], stdout=subprocess.PIPE, text=True)
    if run.returncode:
        sys.exit(run.returncode)
    return run.stdout


def main(folder: str, sentence: str = SENTENCE) -> None:
    corpus, out = Path(folder, "stdlib.jsonl"), Path(folder, "tokenizer")
    corpus.parent.mkdir(parents=True, exist_ok=True)
    write_corpus(corpus)

    shardmill("train-bpe", str(corpus), "-o", str(out), "--vocab-size", "16000", "--overwrite")
    tokenizer = Tokenizer.from_file(str(out / "tokenizer.json"))
    ids = tokenizer.encode(sentence).ids
    print(f"\n{sentence}\n{'|'.join(tokenizer.decode([token]) for token in ids)}\n{ids}")

    for entity in json.loads(shardmill("ner", "--text", STORY))["entities"]:
        print(f"{entity['label']:<8} {entity['text']}")
    print(json.loads(shardmill("summarize", "--sentences", "2", "--text", STORY))["summary"])


if __name__ == "__main__":
    main(*sys.argv[1:])
