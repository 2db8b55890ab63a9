"""Build a multilingual benchmark corpus from Debian 12 packages.

usage: make_corpus.py OUT_DIR

Writes OUT_DIR/NAME-NNN.jsonl shards of {"id", "text"} records, and
OUT_DIR/SOURCES.md with the size and package versions of each source.
Needs apt-get (after `apt-get update`) and dpkg-deb; installs nothing.
The same package versions give the same bytes. The text keeps the licences
of its packages: build it where it is needed, do not redistribute it.
"""

import gzip
import hashlib
import html
import json
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

SHARD_BYTES = 32_000_000
MAX_DOC_BYTES = 200_000
GROUP_BYTES = 8_000  # dictionary entries and quotations are grouped up to this

Files = Iterable[tuple[str, IO[bytes]]]
Texts = Iterator[tuple[str, str]]

HIDDEN = re.compile(r"<(head|script|style|header|aside|footer)\b.*?</\1>|<!--.*?-->", re.S)
BLOCK = re.compile(r"</?(?:p|div|h[1-6]|li|dt|dd|tr|td|th|pre|br)\b[^>]*>")
TAG = re.compile(r"<[^>]*>")
COLOUR = re.compile(r"\x1b\[[0-9;]*m")
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")


def members(stream: IO[bytes], pattern: str) -> Files:
    """Yield (path, file object) for the matching regular files of a tar stream."""
    with tarfile.open(fileobj=stream, mode="r|*") as tar:
        for member in tar:
            is_wanted = member.isfile() and re.search(pattern, member.name)
            if is_wanted and (file := tar.extractfile(member)):
                yield member.name.removeprefix("./"), file


def split(text: str, limit: int, separator: str = "\n") -> Iterator[str]:
    """Cut text into pieces of at most limit bytes, at separators where possible."""
    data, start = text.encode(), 0
    while len(data) - start > limit:
        end = data.rfind(separator.encode(), start + 1, start + limit)
        if end < 0:
            end = start + limit
            while data[end] & 0xC0 == 0x80:  # inside a character
                end -= 1
        yield data[start:end].decode()
        start = end
    yield data[start:].decode()


def plain(files: Files) -> Texts:
    for path, file in files:
        data = file.read()
        if path.endswith((".gz", ".dz")):
            data = gzip.decompress(data)
        try:
            yield path, data.decode()
        except UnicodeDecodeError:
            continue


def dictionary(files: Files) -> Texts:
    for path, file in files:
        # GCIDE has a few stray bytes that are not UTF-8.
        text = gzip.decompress(file.read()).decode(errors="ignore")
        for group in split(text, GROUP_BYTES):
            yield path, group


def fortunes(files: Files) -> Texts:
    for path, text in plain(files):
        text = COLOUR.sub("", text).replace("\r", "").replace("\n%\n", "\n\n")
        for group in split(text, GROUP_BYTES, "\n\n"):
            yield path, group


def pages(files: Files) -> Texts:
    """HTML as text. Repeated paragraphs (menus, untranslated text) are kept once."""
    seen: set[str] = set()
    for path, page in plain(files):
        paragraphs = []
        for block in BLOCK.split(HIDDEN.sub("", page)):
            paragraph = " ".join(html.unescape(TAG.sub("", block)).split())
            if paragraph and paragraph not in seen:
                seen.add(paragraph)
                paragraphs.append(paragraph)
        yield path, "\n".join(paragraphs)


def kernel(files: Files) -> Texts:
    for _, archive in files:
        yield from plain(
            members(archive, r"^[^/]+/(block|fs|kernel|lib|mm|net|scripts)/.*\.(c|h|py|pl|sh)$")
        )


def each(prefix: str, suffixes: str) -> list[str]:
    return [prefix + suffix for suffix in suffixes.split()]


OFFICE_LANGUAGES = (
    "en-us ca cs da de dz el es et eu fi fr gl hi hu id it ja km ko nl om pl pt-br ru sl sv tr vi "
    "zh-cn zh-tw"
)

# name, packages, files to read, reader
SOURCES: list[tuple[str, list[str], str, Callable[[Files], Texts]]] = [
    ("dict-en", each("dict-", "gcide wn foldoc"), r"\.dict\.dz$", dictionary),
    (
        "dict-multi",
        each("dict-freedict-", "deu-eng jpn-eng jpn-rus eng-fin"),
        r"\.dict\.dz$",
        dictionary,
    ),
    (
        "fortunes",
        [*each("fortunes-", "min cs de es it pl ru zh"), "fortunes"],
        r"games/fortunes/[^.]+$",
        fortunes,
    ),
    ("handbook", ["debian-handbook"], r"\.html$", pages),
    ("office-help", each("libreoffice-help-", OFFICE_LANGUAGES), r"/text/.*\.html$", pages),
    ("manpages", each("manpages-", "de es fr ja pl ru uk zh"), r"/man/.*\.gz$", plain),
    ("tech-docs", ["linux-doc-6.1", "python3.11-doc"], r"/_sources/.*\.txt$", plain),
    ("code", ["linux-source-6.1"], r"/linux-source-[\d.]+\.tar\.xz$", kernel),
]


def package_files(packages: list[str], pattern: str, versions: list[str]) -> Files:
    """Download each package in turn, yield its matching files, note its version."""
    for package in packages:
        with tempfile.TemporaryDirectory() as folder:
            got = subprocess.run(
                ["apt-get", "download", package], cwd=folder, capture_output=True, text=True
            )
            if got.returncode:
                sys.exit(f"cannot download {package}:\n{got.stderr}")
            (deb,) = Path(folder).glob("*.deb")
            version = subprocess.check_output(["dpkg-deb", "-f", deb, "Version"], text=True)
            versions.append(f"{package}={version.strip()}")
            with subprocess.Popen(
                ["dpkg-deb", "--fsys-tarfile", deb], stdout=subprocess.PIPE
            ) as unpack:
                assert unpack.stdout
                yield from members(unpack.stdout, pattern)
                unpack.stdout.read()
            if unpack.returncode:
                sys.exit(f"cannot unpack {package}")


def write_shards(out: Path, name: str, documents: Texts, seen: set[bytes]) -> tuple[int, int]:
    """Write the documents not seen before; return (documents, text bytes)."""
    count = size = shards = 0
    buffer = bytearray()

    def flush() -> None:
        nonlocal shards
        (out / f"{name}-{shards:03}.jsonl").write_bytes(buffer)
        buffer.clear()
        shards += 1

    for path, whole in documents:
        for text in split(CONTROL.sub("", whole), MAX_DOC_BYTES):
            text = text.strip()
            data = text.encode()
            digest = hashlib.sha1(data).digest()
            if not text or digest in seen:
                continue
            seen.add(digest)
            record = {"id": f"{name}/{count}/{Path(path).name}", "text": text}
            buffer += json.dumps(record, ensure_ascii=False).encode() + b"\n"
            count += 1
            size += len(data)
            if len(buffer) >= SHARD_BYTES:
                flush()
    if buffer:
        flush()
    return count, size


def main() -> None:
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    if any(out.glob("*.jsonl")):
        sys.exit(f"{out} already holds shards")
    seen: set[bytes] = set()
    manifest: list[str] = []
    for name, packages, pattern, reader in SOURCES:
        started = time.monotonic()
        versions: list[str] = []
        count, size = write_shards(
            out, name, reader(package_files(packages, pattern, versions)), seen
        )
        line = f"{name}: {count} documents, {size / 1e6:.1f} MB of text"
        print(f"{line}, {time.monotonic() - started:.0f} s", flush=True)
        manifest += [line, *(f"  {version}" for version in versions)]
    (out / "SOURCES.md").write_text("\n".join(manifest) + "\n")


if __name__ == "__main__":
    main()
