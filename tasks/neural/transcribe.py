"""Speech to text. Many files advance side by side, each a window at a time."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from shardmill.broker.errors import UsageError
from shardmill.broker.specs import Transcribe
from shardmill.tasks.corpus.records import Record
from shardmill.tasks.neural.batches import in_batches
from shardmill.tasks.neural.finding import ModelFiles
from shardmill.tasks.neural.kind import Head, NeuralKind
from shardmill.tasks.neural.recording import MOST_TOKENS, RATE, Recording
from shardmill.tasks.pulse import step_of
from shardmill.tasks.rows.runner import Outcome, or_failure

if TYPE_CHECKING:
    from shardmill.tasks.neural.model import Model

# In samples: what Whisper hears at once, and a step of its clock.
_WINDOW, _TICK = 30 * RATE, RATE // 50
_HEARD_AGAIN = 5 * RATE
_SIDE_BY_SIDE = {"cpu": 4, "mps": 8, "cuda": 32}


class Segment(NamedTuple):
    #: In samples, from the start of its window.
    start: int
    end: int
    tokens: list[int]


def segments_of(
    tokens: Sequence[int], time_zero: int, length: int, is_last: bool
) -> tuple[list[Segment], int]:
    """The segments that are sure, and where the next window starts.

    Tokens from `time_zero` on are times: <0.0> Hello. <1.2> <1.6> How are. Speech that the window's
    end cuts is left for the next one, which starts where the last whole segment ended.
    """
    segments: list[Segment] = []
    start, said = 0, []
    for token in tokens:
        if token < time_zero:
            said.append(token)
            continue
        time = min((token - time_zero) * _TICK, length)
        segments += [Segment(start, time, said)] if said else []
        start, said = time, []
    if not (segments or said or is_last):  # Speech may have begun too late to be made out.
        return [], length - _HEARD_AGAIN
    is_unfinished = (
        bool(said) or len(tokens) >= MOST_TOKENS or (len(tokens) > 2 and tokens[-2] >= time_zero)
    )
    if (
        not is_last
        and len(segments) > 1
        and segments[-1].end > length - RATE
        and segments[-2].end >= RATE
    ):
        segments.pop()
    whole = segments[-1].end if segments else 0
    if whole >= RATE and (not is_last or (is_unfinished and whole < length - RATE)):
        return segments, whole
    return segments + ([Segment(start, length, said)] if said else []), length


@dataclass
class _Transcript:
    recording: Recording
    language: int | None
    segments: list[dict[str, Any]] = field(default_factory=list)
    text: str = ""
    row: Outcome | None = None


class TranscribeKind(NeuralKind[Transcribe]):
    head = Head(
        "AutoModelForSpeechSeq2Seq", ("WhisperForConditionalGeneration",), "a Whisper model"
    )
    cpu_pace = 100e3
    shard_seconds = 60

    def check(self, spec: Transcribe, files: ModelFiles) -> None:
        known = _languages(files)
        if spec.language and spec.language not in known:
            raise UsageError(
                f"{spec.model} has no language {spec.language}. Its languages: {', '.join(known)}."
            )

    def rows(self, spec: Transcribe, model: "Model", records: Sequence[Record]) -> list[Outcome]:
        language = _languages(model.files)[spec.language] if spec.language else None
        transcripts = [_Transcript(Recording(r.fields["audio"]), language) for r in records]
        waiting, running = deque(transcripts), list[_Transcript]()
        while waiting or running:
            while waiting and len(running) < _SIDE_BY_SIDE[model.device.kind]:
                running.append(waiting.popleft())
            done = len(records) - len(waiting) - len(running)
            with step_of(done / len(records), 0):
                _advance(model, running)
            running = [transcript for transcript in running if transcript.row is None]
        return [transcript.row for transcript in transcripts if transcript.row is not None]


def _advance(model: "Model", transcripts: Sequence[_Transcript]) -> None:
    from shardmill.tasks.neural.whisper import Window, hear

    ready = []
    for transcript in transcripts:
        if isinstance(ahead := or_failure(transcript.recording.next_sound, _WINDOW), Exception):
            transcript.row = ahead
        else:
            ready.append((transcript, *ahead))
    windows = [Window(samples, transcript.language) for transcript, samples, _ in ready]
    outcomes = in_batches(windows, [1] * len(windows), partial(hear, model), len(windows))
    time_zero = model.network.generation_config.no_timestamps_token_id + 1
    for (transcript, samples, is_last), heard in zip(ready, outcomes, strict=True):
        if isinstance(heard, Exception):
            transcript.row = heard
            continue
        segments, done = segments_of(heard.tokens, time_zero, len(samples), is_last)
        for *times, tokens in segments:
            if any(map(str.isalnum, said := model.reader.text_of(tokens))):
                start, end = (round((transcript.recording.position + t) / RATE, 2) for t in times)
                transcript.segments.append({"start": start, "end": end, "text": said.strip()})
                transcript.text += said
        transcript.language = heard.language
        transcript.recording.skip(done)
        if is_last and done == len(samples):
            transcript.row = {"text": transcript.text.strip(), "segments": transcript.segments}


def _languages(files: ModelFiles) -> dict[str, int | None]:
    """Each with its token. A model for English alone has none."""
    tokens = files.read("generation_config.json").get("lang_to_id") or {"en": None}
    return {name.strip("<|>"): token for name, token in tokens.items()}


KIND = TranscribeKind()
