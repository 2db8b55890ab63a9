"""Turn the tokens that Whisper wrote for a window into timed segments."""

from collections.abc import Sequence
from typing import NamedTuple

from shardmill.tasks.jobs.neural.audio.decoding import RATE

#: What Whisper may write for one window.
MOST_TOKENS = 224

# In samples: a step of Whisper's clock, and the end of a window that is heard again if it was mute.
_TICK, _HEARD_AGAIN = RATE // 50, 5 * RATE
#: Whisper's times are this far off, at most, for words that it did write down.
_SLACK = RATE


class Segment(NamedTuple):
    #: In samples, from the start of its window.
    start: int
    end: int
    tokens: list[int]


def segments_of(
    tokens: Sequence[int], time_zero: int, length: int, ends_in_pause: bool
) -> tuple[list[Segment], int]:
    """Return the segments that are sure, and where the next window starts.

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
        if said:
            segments.append(Segment(start, time, said))
        start, said = time, []
    if not (segments or said or ends_in_pause):  # Speech may have begun too late to be made out.
        return [], max(length - _HEARD_AGAIN, length // 2)
    is_unfinished = (
        bool(said) or len(tokens) >= MOST_TOKENS or (len(tokens) > 2 and tokens[-2] >= time_zero)
    )
    if (
        not ends_in_pause
        and len(segments) > 1
        and segments[-1].end > length - RATE
        and segments[-2].end >= RATE
    ):
        segments.pop()
    whole = segments[-1].end if segments else 0
    if whole >= RATE and (not ends_in_pause or (is_unfinished and whole < length - RATE)):
        return segments, whole
    return segments + ([Segment(start, length, said)] if said else []), length


def fit_to_speech(
    segments: Sequence[Segment], done: int, speech: Sequence[range]
) -> tuple[list[Segment], int]:
    """Hold Whisper's segments against the spans in which the detector found speech.

    Whisper sometimes leaves out a sentence, or stops early. The next window then starts at the
    end of the segment before that speech, and not at `done`. Whisper's times also take in the
    pauses around the words, so each segment is narrowed to its speech.
    """
    kept: list[Segment] = []
    for place, segment in enumerate(segments):
        kept.append(_narrowed(segment, speech))
        next_start = segments[place + 1].start if place + 1 < len(segments) else done
        if segment.end >= RATE // 2 and _has_speech(range(segment.end, next_start), speech):
            return kept, segment.end
    return kept, done


def _has_speech(gap: range, speech: Sequence[range]) -> bool:
    """Tell whether a gap between segments holds more speech than inexact times would explain."""
    if sum(len(_overlap(gap, span)) for span in speech) > _SLACK:
        return True
    return any(gap.start + _SLACK // 2 < span.start and span.stop <= gap.stop for span in speech)


def _narrowed(segment: Segment, speech: Sequence[range]) -> Segment:
    overlaps = [_overlap(range(segment.start, segment.end), span) for span in speech]
    if spoken := [overlap for overlap in overlaps if overlap]:
        return Segment(spoken[0].start, spoken[-1].stop, segment.tokens)
    return segment


def _overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))
