"""One file of a corpus, at the version that its job was planned with."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Annotated, Any, BinaryIO

from pydantic import ConfigDict, Field, with_config

from shardmill.broker.errors import JobFailed
from shardmill.broker.folder_names import is_upload
from shardmill.broker.wording import this_worker
from shardmill.tasks.storage.faults import raise_if_passing
from shardmill.tasks.storage.filesystems import locate, open_input

#: What storages call the value that changes with a file's content, the most telling first.
_VERSIONS = (
    *("ETag", "etag", "generation", "blob_id", "xet_hash", "sha"),
    *("mtime", "LastModified", "Last-Modified", "last_modified", "modify", "created"),
    *("Content-MD5", "Digest"),
)
#: Starts the version of a file whose storage tells none, so that its content had to be hashed.
HASHED = "sha256:"

Info = dict[str, Any]


@with_config(ConfigDict(serialize_by_alias=True))
@dataclass(frozen=True, slots=True)
class File:
    path: str
    size: int
    #: Changes when the file is written to.
    version: str
    #: The job reads the file by itself, and it counts as one record. The alias is the stored name.
    is_side_input: Annotated[bool, Field(alias="is_counts")] = False
    #: The commit at which a file on the hub is read. Another commit may hold the same file.
    commit: str = field(default="", compare=False)

    def open(self) -> AbstractContextManager[BinaryIO]:
        return open_input(self._url, is_pinned=bool(self.commit))

    def check_unchanged(self) -> None:
        fs, path = locate(self._url, is_pinned=bool(self.commit))
        try:
            info = fs.info(path)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise_if_passing(error)
            raise JobFailed(
                f"{self.path} is gone, or {this_worker()} cannot see it. "
                "Once all workers can, run the job again to resume it."
            ) from None
        # A hash is not worth a second reading of the whole file by each of its units.
        version = "" if self.version.startswith(HASHED) else self.version
        if (info["size"], version_in(info, self.path)) != (self.size, version):
            raise JobFailed(
                f"{self.path} changed while the job ran, or {this_worker()} sees another file "
                "there. Go on with --retry, which reads it anew, or start over with --overwrite."
            )

    @property
    def _url(self) -> str:
        if not self.commit:
            return self.path
        from shardmill.tasks.storage.hub import url_at

        return url_at(self.path, self.commit)


def version_in(info: Info, url: str) -> str:
    if is_upload(url):  # Its name tells its content, whenever it was written.
        return ""
    return next((str(info[key]) for key in _VERSIONS if info.get(key) is not None), "")
