"""Pin an hf:// URL to a commit, and turn the hub library's errors into ours."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import huggingface_hub as hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import disable_progress_bars

from shardmill.broker.errors import JobFailed, UsageError
from shardmill.broker.wording import gist_of
from shardmill.tasks.storage.faults import StorageError, passing_fault_behind

disable_progress_bars()


def commit_of_url(url: str) -> str:
    """Return the commit that an hf:// URL stands for now. A bucket has none."""
    uri = hub.parse_hf_uri(url)
    if uri.is_bucket:
        return ""
    with translating_hub_errors(url):
        return hub.repo_info(uri.id, repo_type=uri.type, revision=uri.revision).sha or ""


def url_at(url: str, commit: str) -> str:
    return replace(hub.parse_hf_uri(url), revision=commit).to_uri()


@contextmanager
def translating_hub_errors(name: str, file: str = "files") -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError as error:
        raise JobFailed(
            f"{name} is gated. Accept its terms on the Hugging Face Hub, and give the workers that "
            "account's HF_TOKEN."
        ) from error
    except Exception as error:
        fault = None if hub.is_offline_mode() else passing_fault_behind(error)
        if fault:
            cause = gist_of(fault) or type(fault).__name__
            raise StorageError(f"cannot fetch {name} from the Hub now: {cause}") from error
        is_of_the_disk = getattr(error, "errno", None)
        if is_of_the_disk or not isinstance(
            error, OSError | ValueError | errors.EntryNotFoundError
        ):
            raise
        raise UsageError(
            f"{name} is no file or folder, and the Hub gave no {file} for it ({gist_of(error)}). "
            "Check the name, and any --revision. A private one needs HF_TOKEN on the workers."
        ) from error
