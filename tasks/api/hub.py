"""Download a model's files from the Hugging Face Hub, at a fixed commit."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors

from shardmill.tasks.storage.hub import translating_hub_errors

#: The hub's own account that converts weights to safetensors, and offers them in a pull request.
_CONVERTER = "SFconvertbot"


def commit_of(name: str, revision: str | None, file: str) -> str:
    """Return the commit that a revision stands for.

    The repository must have `file`, which is fetched.
    """
    with translating_hub_errors(name, file):
        # The cache keeps each commit's files in a folder of its name.
        return Path(hub.hf_hub_download(name, file, revision=revision)).parent.name


def read_if_there(name: str, commit: str, file: str) -> bytes | None:
    cached = hub.try_to_load_from_cache(name, file, revision=commit)
    if isinstance(cached, str):
        return Path(cached).read_bytes()
    is_known_to_be_missing = cached is not None
    if is_known_to_be_missing or hub.is_offline_mode():
        return None
    with translating_hub_errors(name, file):
        try:
            return Path(hub.hf_hub_download(name, file, revision=commit)).read_bytes()
        except errors.EntryNotFoundError as error:
            # A mirror's 404 lacks the hub's header for a missing file, and is then only the cause.
            answers = (getattr(each, "response", None) for each in (error, error.__cause__))
            if any(answer is not None and answer.status_code == 404 for answer in answers):
                return None
            raise


def fetch_files(name: str, commit: str, patterns: Sequence[str]) -> Path:
    """Fetch the top-level files that match, and return the folder in the cache that has them."""

    def fetch() -> str:
        return hub.snapshot_download(
            name, revision=commit, allow_patterns=[*patterns], ignore_patterns="*/*"
        )

    with translating_hub_errors(name):
        folder = fetch()
        if not hub.is_offline_mode() and _cached_listing(name, commit) is None:
            # The hub gave no list of files, and the library settled for those that it had.
            # Ask again, to hear why.
            hub.list_repo_files(name, revision=commit)
            folder = fetch()
    return Path(folder)


def commit_with_safetensors(name: str, commit: str, sources: Sequence[str]) -> str:
    """Return this commit, or else the one in which the hub's converter has added safetensors to it.

    A conversion counts only if the files that match `sources` are the same in both.
    """

    def essence(listing: dict[str, str]) -> dict[str, str]:
        return {
            file: blob
            for file, blob in listing.items()
            if ".safetensors" not in file and any(fnmatchcase(file, each) for each in sources)
        }

    own = _cached_listing(name, commit)
    if own is None or hub.is_offline_mode() or any(map(_is_safetensors, own)):
        return commit
    with translating_hub_errors(name):
        requests = hub.get_repo_discussions(name, author=_CONVERTER, discussion_type="pull_request")
        for request in requests:
            if request.author == _CONVERTER and request.status == "open":
                converted = commit_of(name, request.git_reference, "config.json")
                tree = hub.list_repo_tree(name, revision=converted, recursive=True)
                other = {each.path: each.blob_id for each in tree if isinstance(each, hub.RepoFile)}
                if any(map(_is_safetensors, other)) and essence(other) == essence(own):
                    return converted
    return commit


def _is_safetensors(file: str) -> bool:
    return "/" not in file and file.endswith(".safetensors")


def _cached_listing(name: str, commit: str) -> dict[str, str] | None:
    """Return the hash of each of a commit's files, as `fetch_files` has found them."""
    try:
        return {file.path: file.blob_id for file in hub.get_cached_repo_tree(name, revision=commit)}
    except errors.CachedRepoTreeNotFoundError:
        return None
