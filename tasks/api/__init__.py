"""All that the author of a job or of an input format imports. docs/plugins.md describes each name.

The built-in jobs use this module and nothing behind it. Its one submodule, `hub`, is imported by
name, since it needs huggingface_hub.
"""

from shardmill.broker.endpoints import key_for
from shardmill.broker.errors import JobFailed, Overloaded, RecordFailed, ShardmillError, UsageError
from shardmill.broker.folder_names import MANIFEST, MODEL, OWNER, work_file
from shardmill.broker.guard import GUARD
from shardmill.broker.install import conda
from shardmill.broker.ledger.status import Capacity
from shardmill.broker.ledger.team import SlotsTaken, TeamLost
from shardmill.broker.messages import Stage
from shardmill.broker.settings import Settings
from shardmill.broker.specs import RecordSpec, Row, RowSpec, Spec, Value
from shardmill.broker.wording import gist_of, some_of, this_worker
from shardmill.tasks.api.checkpoints import checkpoint, listening, share_device, step_of
from shardmill.tasks.api.context import JobContext
from shardmill.tasks.api.device import Device, current_device
from shardmill.tasks.api.draining import free_slot
from shardmill.tasks.api.job_type import JobType, Notify, Preparation, reading_stage, reduce_stage
from shardmill.tasks.api.journal import Journal, current_journal
from shardmill.tasks.api.messages import (
    Message,
    chat_in,
    check_only_text,
    from_json_text,
    guarded,
    messages_in,
)
from shardmill.tasks.api.observer import is_awaited
from shardmill.tasks.api.rate_limits import RateLimits
from shardmill.tasks.api.record_job import RecordJobType
from shardmill.tasks.api.runner import (
    Batch,
    Function,
    Outcome,
    Rows,
    batches,
    failure_of,
    or_failure,
    outcomes,
    rows_in,
    write_rows,
)
from shardmill.tasks.api.sentences import LIST_ITEM, sentence_starts, sentences_of
from shardmill.tasks.api.shard_reader import ShardReader
from shardmill.tasks.api.teams import Team
from shardmill.tasks.api.templates import render
from shardmill.tasks.api.unit import SpecT, Unit
from shardmill.tasks.corpus.compression import Decompressed
from shardmill.tasks.corpus.files import File
from shardmill.tasks.corpus.formats import Reader, format_name_of, format_of
from shardmill.tasks.corpus.listing import files_at
from shardmill.tasks.corpus.records import (
    MAX_DEPTH,
    MISSING,
    BadFile,
    Failure,
    Frame,
    Record,
    field_of,
    size_of,
)
from shardmill.tasks.corpus.shards import Shard
from shardmill.tasks.corpus.source import Source
from shardmill.tasks.output.columns import ColumnType, declared_columns
from shardmill.tasks.output.folder import OutputFolder
from shardmill.tasks.output.formats import part_type_of
from shardmill.tasks.output.formats.jsonl import JsonlPart
from shardmill.tasks.output.guessing import ANY_OTHER, column_types, copied_columns, table_type
from shardmill.tasks.output.kept_fields import KeptFields
from shardmill.tasks.output.manifest import Facts, Manifest, Plan, Receipt
from shardmill.tasks.output.parts import ARRAY_SLICE, DoesNotFit, Part, Table, as_json, part_name
from shardmill.tasks.storage.confinement import confine, confine_folder
from shardmill.tasks.storage.digests import digest_of
from shardmill.tasks.storage.faults import StorageError, raise_if_passing, storage_errors
from shardmill.tasks.storage.filesystems import exists, locate, read_text
from shardmill.tasks.storage.inputs import open_input
from shardmill.tasks.storage.overlapping import overlapped

__all__ = [
    "ANY_OTHER",
    "ARRAY_SLICE",
    "GUARD",
    "LIST_ITEM",
    "MANIFEST",
    "MAX_DEPTH",
    "MISSING",
    "MODEL",
    "OWNER",
    "BadFile",
    "Batch",
    "Capacity",
    "ColumnType",
    "Decompressed",
    "Device",
    "DoesNotFit",
    "Facts",
    "Failure",
    "File",
    "Frame",
    "Function",
    "JobContext",
    "JobFailed",
    "JobType",
    "Journal",
    "JsonlPart",
    "KeptFields",
    "Manifest",
    "Message",
    "Notify",
    "Outcome",
    "OutputFolder",
    "Overloaded",
    "Part",
    "Plan",
    "Preparation",
    "RateLimits",
    "Reader",
    "Receipt",
    "Record",
    "RecordFailed",
    "RecordJobType",
    "RecordSpec",
    "Row",
    "RowSpec",
    "Rows",
    "Settings",
    "Shard",
    "ShardReader",
    "ShardmillError",
    "SlotsTaken",
    "Source",
    "Spec",
    "SpecT",
    "Stage",
    "StorageError",
    "Table",
    "Team",
    "TeamLost",
    "Unit",
    "UsageError",
    "Value",
    "as_json",
    "batches",
    "chat_in",
    "check_only_text",
    "checkpoint",
    "column_types",
    "conda",
    "confine",
    "confine_folder",
    "copied_columns",
    "current_device",
    "current_journal",
    "declared_columns",
    "digest_of",
    "exists",
    "failure_of",
    "field_of",
    "files_at",
    "format_name_of",
    "format_of",
    "free_slot",
    "from_json_text",
    "gist_of",
    "guarded",
    "is_awaited",
    "key_for",
    "listening",
    "locate",
    "messages_in",
    "open_input",
    "or_failure",
    "outcomes",
    "overlapped",
    "part_name",
    "part_type_of",
    "raise_if_passing",
    "read_text",
    "reading_stage",
    "reduce_stage",
    "render",
    "rows_in",
    "sentence_starts",
    "sentences_of",
    "share_device",
    "size_of",
    "some_of",
    "step_of",
    "storage_errors",
    "table_type",
    "this_worker",
    "work_file",
    "write_rows",
]
