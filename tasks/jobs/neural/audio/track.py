"""A file's audio track: its decoded frames, their times, and whether any sound is missing.

FFmpeg plays on past damage and ends quietly at a cut. It also complains of much that costs no
sound, such as a tag between two MP3 files. So a file is judged by the sound that it loses.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import av
import av.logging
from av.container import InputContainer

from shardmill.tasks.jobs.neural.audio.file import FileSlice

#: In seconds: less than a syllable. A lossy file may lose this much in one place.
_TOLERANCE = 0.15
#: Losses with less sound than this between them count as one place.
_RECOVERY_SECONDS = 1.0
#: Timestamps may jitter. One that is further ahead marks a gap, and further back a new clock.
_LEAST_GAP, _LEAST_RESTART = 0.05, 1.0
#: Broadcasts and DVDs also set their clock ahead. Like FFmpeg, take a gap of this length for that.
_JUMPING_FORMATS, _LEAST_JUMP = {"mpeg", "mpegts"}, 10.0

#: These formats are a bare row of frames. They have no timestamps, and tags may lie anywhere.
_BARE_FORMATS = {"aac", "ac3", "eac3", "mp3"}
#: These formats state the sound's exact length in their header, if they state one.
_EXACT_FORMATS = {"ape", "au", "flac", "mp3", "tta", "wv"}
_TAG = re.compile(
    rb"ID3[\x02-\x04]\x00.(?P<id3_size>[\x00-\x7f]{4})"
    rb"|APETAGEX.{4}(?P<ape_size>.{4}).{7}[\xa0\xe0]"  # The header's flags, not the footer's.
    rb"|APETAGEX|LYRICSBEGIN|^TAG",
    re.DOTALL,
)

# A demuxer tells only its log that it skipped damage, or that it guessed the length.
av.logging.set_level(av.logging.WARNING)
av.logging.set_skip_repeated(False)
_GUESSED_LENGTH = "Estimating duration from bitrate"
_ENDED_EARLY = "File ended prematurely"


class Track:
    def __init__(self, file: FileSlice, seconds: float) -> None:
        """`seconds` is the time at which the file starts, if it is a later link of a chain."""
        #: The time at which the frames so far end.
        self.seconds = seconds
        self._file, self._start = file, seconds
        #: What to add to a timestamp to get the time.
        self._clock_offset = seconds
        #: The first error that each part of FFmpeg logged, by the part's name.
        self._errors: dict[str, str] = {}
        self._is_length_guessed = self._has_ended_early = False
        #: The seconds that were lost in the latest damaged place, and the time of that place.
        self._lost, self._lost_at = 0.0, 0.0
        #: The bytes of a tag that are still to come.
        self._tag_left = 0
        #: Where the packets so far would end in the file, if the demuxer had skipped nothing.
        self._packets_end = 0

    def frames(self) -> Iterator[tuple[float, av.AudioFrame]]:
        """Yield each frame with its time. Raise ValueError if sound is missing."""
        with self._open() as container:
            stream = _audio_stream(container)
            self._clock_offset -= (container.start_time or 0) / av.time_base
            is_bare = container.format.name in _BARE_FORMATS
            for packet in self._packets(container, stream):
                frames = self._decode(packet, stream, is_bare)
                if frames and frames[0].time is not None and not is_bare:
                    self._follow_timestamp(frames[0].time, container)
                for frame in frames:
                    self._check_loss(stream)
                    yield self.seconds, frame
                    self.seconds += frame.samples / frame.sample_rate
            self._check_end(container, stream)

    def _open(self) -> InputContainer:
        try:
            with self._reading_log():
                # With no protocol allowed, a playlist can open no other file and no URL.
                return av.open(
                    self._file,
                    "r",
                    container_options={"protocol_whitelist": "none"},
                    metadata_errors="replace",
                )
        except av.FFmpegError as error:
            cause = next(iter(self._errors.values()), error.strerror)
            if "whitelist" in str(cause):
                raise ValueError(
                    "It is a playlist, which only names other files. Give those files instead."
                ) from None
            raise ValueError(f"It is damaged or cut off, or is no audio file ({cause}).") from None

    def _packets(self, container: InputContainer, stream: av.AudioStream) -> Iterator[Any]:
        packets = container.demux(stream)
        while True:
            try:
                with self._reading_log():
                    packet = next(packets, None)
            except av.FFmpegError as error:
                raise ValueError(
                    f"It is damaged or cut off at {self.seconds:.1f} seconds ({error.strerror})."
                ) from None
            if packet is None:
                return
            self._packets_end = (self._packets_end or packet.pos or 0) + packet.size
            yield packet

    def _decode(self, packet: Any, stream: av.AudioStream, is_bare: bool) -> list[av.AudioFrame]:
        """Return a packet's frames. If it has none to give, count its sound as lost."""
        if is_bare and self._is_tag(packet):
            return []
        try:
            with self._reading_log():
                return stream.decode(packet)
        except av.FFmpegError as error:
            self._errors.setdefault(stream.codec_context.name, str(error.strerror))
        # A packet may hold all the junk up to the next frame, but states only a frame's duration.
        stated = float(packet.duration * packet.time_base) if packet.duration else 0.0
        self._lose(max(stated, _seconds_in(packet.size, stream)))
        return []

    def _is_tag(self, packet: Any) -> bool:
        """Tell whether a packet holds a tag's bytes. A cover picture can fill many packets."""
        is_tag = self._tag_left > 0
        for tag in _TAG.finditer(bytes(packet), max(self._tag_left, 0)):
            is_tag, self._tag_left = True, tag.start() + _size_of(tag)
        self._tag_left -= packet.size
        return is_tag and packet.size > 0

    def _follow_timestamp(self, timestamp: float, container: InputContainer) -> None:
        gap, name = timestamp + self._clock_offset - self.seconds, container.format.name
        if gap < -_LEAST_RESTART or (gap > _LEAST_JUMP and name in _JUMPING_FORMATS):
            self._clock_offset -= gap
        elif gap > _LEAST_GAP:
            # A recorder may pause, but FLAC's timestamps only count samples.
            is_loss = name in self._errors or name == "flac" or self._is_in_damage
            if is_loss and self.seconds > self._start:
                self._lose(gap)
            self.seconds += gap

    @property
    def _is_in_damage(self) -> bool:
        return self._lost > 0 and self.seconds - self._lost_at <= _RECOVERY_SECONDS

    def _lose(self, seconds: float) -> None:
        if not self._is_in_damage:
            self._lost = 0.0
        self._lost, self._lost_at = self._lost + seconds, self.seconds

    def _check_loss(self, stream: av.AudioStream) -> None:
        is_lossless = not stream.codec_context.codec.lossy
        if self._lost > (0 if is_lossless else _TOLERANCE):
            raise ValueError(f"It is damaged: sound is missing near {self._lost_at:.1f} seconds.")

    def _check_end(self, container: InputContainer, stream: av.AudioStream) -> None:
        name, found = container.format.name, self.seconds - self._start
        has_errors = name in self._errors or stream.codec_context.name in self._errors
        if has_errors and not found:
            raise ValueError("It is damaged: none of its sound can be decoded.")
        stated = (container.duration or 0) / av.time_base
        if stream.duration and stream.time_base:
            stated = float(stream.duration * stream.time_base)
        # In other formats the length may be a video's, so it counts only beside an error.
        is_binding = name in _EXACT_FORMATS or name in self._errors
        if is_binding and not self._is_length_guessed and found < stated - _TOLERANCE:
            raise ValueError(
                f"It is cut off or damaged: it has {found:.1f} of its {stated:.1f} seconds."
            )
        if self._has_ended_early and not stated:
            raise ValueError(f"It is cut off after {found:.1f} seconds.")
        if name == "aac" and self._lost and self._lost_at < self.seconds:
            # After a bad frame, this demuxer skips to the next good one without a word.
            self._lost += _seconds_in(self._file.size - self._packets_end, stream)
            self._check_loss(stream)
        if name not in _BARE_FORMATS:  # Those may end in junk.
            self._check_loss(stream)

    @contextmanager
    def _reading_log(self) -> Iterator[None]:
        with av.logging.Capture() as log:
            try:
                yield
            finally:
                for level, source, message in log:
                    if level <= av.logging.ERROR:
                        self._errors.setdefault(source, message.strip())
                    if message.startswith(_GUESSED_LENGTH):
                        self._is_length_guessed = True
                    if message.startswith(_ENDED_EARLY):
                        self._has_ended_early = True


def _audio_stream(container: InputContainer) -> av.AudioStream:
    """Return the track that a player would choose, ready to be decoded."""
    if not container.streams.audio:
        raise ValueError("It has no audio track.")
    stream = container.streams.best("audio")
    if not isinstance(stream, av.AudioStream) or stream.codec_context is None:
        raise ValueError("It is damaged, or FFmpeg has no decoder for its audio track.")
    stream.codec_context.thread_count = 1  # Only this thread's log is read.
    if stream.codec_context.name == "flac":
        stream.codec_context.options = {"err_detect": "crccheck+explode"}
    return stream


def _seconds_in(size: int, stream: av.AudioStream) -> float:
    """Return about how much sound that many bytes of a track hold."""
    return size * 8 / stream.bit_rate if stream.bit_rate else 0.0


def _size_of(tag: re.Match[bytes]) -> int:
    """Return a tag's size with its header, or 0 for the small kinds that state none."""
    if tag["ape_size"]:
        return 32 + int.from_bytes(tag["ape_size"], "little")
    if tag["id3_size"]:
        size = 0
        for byte in tag["id3_size"]:  # Each byte holds seven bits.
            size = size << 7 | byte
        return 10 + size
    return 0
