"""Train a tokenizer on Python's standard library: demo.py FOLDER [SENTENCE]"""

import json
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

from tokenizers import Tokenizer

SENTENCE = "Shardmill tokenizes text, and def __init__(self, *args, **kwargs): too."


def write_corpus(corpus: Path) -> None:
    library = Path(sysconfig.get_path("stdlib"))
    with corpus.open("w", encoding="utf-8") as lines:
        for path in sorted(library.rglob("*.py")):
            if not {"site-packages", "dist-packages"} & set(path.relative_to(library).parts):
                print(json.dumps({"text": path.read_text("utf-8", "replace")}), file=lines)


def main(folder: str, sentence: str = SENTENCE) -> None:
    corpus, out = Path(folder, "stdlib.jsonl"), Path(folder, "tokenizer")
    corpus.parent.mkdir(parents=True, exist_ok=True)
    write_corpus(corpus)

    arguments = ["train-bpe", str(corpus), "-o", str(out), "--vocab-size", "16000", "--overwrite"]
    print("$ shardmill", shlex.join(arguments), flush=True)
    if status := subprocess.call([Path(sys.executable).with_name("shardmill"), *arguments]):
        sys.exit(status)

    tokenizer = Tokenizer.from_file(str(out / "tokenizer.json"))
    ids = tokenizer.encode(sentence).ids
    print(f"\n{sentence}\n{'|'.join(tokenizer.decode([token]) for token in ids)}\n{ids}")


if __name__ == "__main__":
    main(*sys.argv[1:])
