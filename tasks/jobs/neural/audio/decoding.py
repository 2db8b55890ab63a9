"""Decode an audio or video file with FFmpeg, into blocks of one channel at 16 kHz."""

from collections.abc import Generator, Iterable, Iterator
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from shardmill.tasks.jobs.neural.audio.file import FileSlice, open_audio
from shardmill.tasks.jobs.neural.audio.links import links_of
from shardmill.tasks.jobs.neural.audio.track import Track

RATE = 16_000
#: The samples of all channels together that make a block: 16 seconds of stereo.
_BLOCK_SIZE = 1 << 19

Samples = NDArray[np.float32]


class Block(NamedTuple):
    #: In samples, from the file's start. After a gap in the timestamps, it is past the last block.
    start: int
    samples: Samples


def decode(audio: Any) -> Generator[Block, None, None]:
    """Yield all the sound of a corpus's file, or of a file's content in base64.

    A file that cannot be decoded whole raises ValueError. A fault of the storage raises
    StorageError, and a file that has changed JobFailed.
    """
    with open_audio(audio) as (file, suffix):
        seconds = 0.0
        for link in links_of(file):
            with FileSlice(file, link, suffix) as content:
                track = Track(content, seconds)
                yield from _blocks(track.frames())
                seconds = track.seconds


def _blocks(frames: Iterable[tuple[float, av.AudioFrame]]) -> Iterator[Block]:
    """Resample frames that come with their times. A gap or another format starts a new run."""
    run: _Run | None = None
    for seconds, frame in frames:
        if run is None or not run.goes_on_with(seconds, frame):
            if run is not None:
                yield from run.add(None)
            run = _Run(seconds, frame)
        yield from run.add(frame)
    if run is not None:
        yield from run.add(None)


class _Run:
    """The resampler for frames of one format that follow each other without a gap."""

    def __init__(self, seconds: float, first: av.AudioFrame) -> None:
        self._format, self._channels = _format_of(first), first.layout.nb_channels
        self._resampler = av.AudioResampler("flt", rate=RATE, threads=1)
        self._end_seconds, self._next_start = seconds, round(seconds * RATE)
        self._pieces: list[NDArray[Any]] = []
        self._size = 0

    def goes_on_with(self, seconds: float, frame: av.AudioFrame) -> bool:
        return seconds - self._end_seconds < 0.001 and _format_of(frame) == self._format

    def add(self, frame: av.AudioFrame | None) -> Iterator[Block]:
        """Take a frame, or None at the run's end, and yield a block when one is full."""
        if frame is not None:
            self._end_seconds += frame.samples / frame.sample_rate
        try:
            resampled = self._resampler.resample(frame)
        except av.FFmpegError as error:
            raise ValueError(f"Its sound cannot be resampled ({error.strerror}).") from None
        for piece in resampled:
            if piece is not None:
                self._pieces.append(piece.to_ndarray().reshape(-1, self._channels))
                self._size += piece.samples * self._channels
        if self._pieces and (frame is None or self._size >= _BLOCK_SIZE):
            channels = np.nan_to_num(np.concatenate(self._pieces), posinf=0, neginf=0)
            yield Block(self._next_start, _mixed(channels))
            self._next_start += len(channels)
            self._pieces, self._size = [], 0


def _format_of(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate


def _mixed(channels: Samples) -> Samples:
    """Return the channels' mean, or the loudest if one with reversed polarity cancels another."""
    mean: Samples = channels.mean(1)
    loudest = channels[:, np.square(channels).sum(0).argmax()]
    return mean if mean @ mean >= loudest @ loudest / 100 else np.ascontiguousarray(loudest)
