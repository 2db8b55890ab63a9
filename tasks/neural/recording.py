"""An audio file as Whisper hears it: one channel at 16 kHz, read as far as it is needed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any, BinaryIO, Self, cast

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray
from pydantic import ConfigDict, TypeAdapter, ValidationError

from shardmill.tasks.corpus.formats.audio import StoredAudio
from shardmill.tasks.storage import locate

RATE = 16_000
#: Below this level, Whisper would only make up words.
SILENCE = 1e-3
#: What Whisper may write for one window.
MOST_TOKENS = 224

Samples = NDArray[np.float32]

_BASE64 = TypeAdapter(bytes, config=ConfigDict(val_json_bytes="base64"))
_BLOCK_SECONDS = 30
_LEAD_IN = RATE // 4
#: libsndfile reads a cut-off WAV file, and only notes so. A stream's header has a huge size.
_CUT_OFF = re.compile(r"^data : (\d+) \(should be (\d+)\)", re.MULTILINE)
_UNKNOWN_SIZE = 0x7FFF0000


class Recording:
    def __init__(self, audio: Any) -> None:
        """`audio` is a stored file, or a file's content in base64."""
        self._blocks = _blocks(audio)
        self._ahead = np.zeros(0, np.float32)
        #: The samples that are behind it.
        self.position = 0

    def next_sound(self, count: int) -> tuple[Samples, bool]:
        """Skip silence, and give the next samples and whether they are the last.

        Whisper would date the first words from the start of its window, or miss them.
        """
        while True:
            samples, is_last = self._peek(count)
            is_sound = np.abs(samples) >= SILENCE
            quiet = int(is_sound.argmax()) if is_sound.any() else len(samples)
            if quiet <= 2 * _LEAD_IN or (is_last and quiet == len(samples)):
                return samples, is_last
            self.skip(quiet - _LEAD_IN)

    def _peek(self, count: int) -> tuple[Samples, bool]:
        while len(self._ahead) <= count and (block := next(self._blocks, None)) is not None:
            self._ahead = np.concatenate([self._ahead, block])
        return self._ahead[:count], len(self._ahead) <= count

    def skip(self, count: int) -> None:
        self._ahead, self.position = self._ahead[count:], self.position + count


def _blocks(audio: Any) -> Iterator[Samples]:
    try:
        with _open(audio) as file, soundfile.SoundFile(file) as sound:
            sizes = _CUT_OFF.search(sound.extra_info)
            if sizes and int(sizes[2]) < int(sizes[1]) < _UNKNOWN_SIZE:
                raise ValueError(
                    f"It is cut off after {sizes[2]} of its {sizes[1]} bytes of sound."
                )
            resampler = soxr.ResampleStream(sound.samplerate, RATE, 1)
            frames = min(sound.samplerate * _BLOCK_SECONDS, (1 << 24) // sound.channels)
            while len(block := sound.read(frames, "float32", always_2d=True)):
                yield resampler.resample_chunk(_mixed(np.nan_to_num(block)))
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
    except soundfile.LibsndfileError as error:
        cause = error.error_string.removeprefix("Error : ").rstrip(".")
        raise ValueError(f"It is damaged, or is not WAV, FLAC, MP3 or OGG ({cause}).") from None


def _mixed(channels: Samples) -> Samples:
    """Their mean, or the loudest if one is wired the wrong way round and cancels another."""
    mean: Samples = channels.mean(1)
    loudest = channels[:, np.square(channels).sum(0).argmax()]
    return mean if mean @ mean >= loudest @ loudest / 100 else np.ascontiguousarray(loudest)


class _Remembering:
    """libsndfile takes a read that fails for the file's end. This raises the error afterwards."""

    def __init__(self, file: Any) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell
        self._error: Exception | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._error:
            raise self._error

    def read(self, size: int) -> bytes:
        try:
            return b"" if self._error else bytes(self._file.read(size))
        except Exception as error:
            self._error = error
            return b""


@contextmanager
def _open(audio: Any) -> Iterator[BinaryIO]:
    if isinstance(audio, StoredAudio):
        fs, path = locate(audio.url)
        with fs.open(path, compression="infer") as file, _Remembering(file) as watched:
            yield cast(BinaryIO, watched)
        return
    try:
        content = _BASE64.validate_json(f'"{audio}"')
    except ValidationError:
        raise ValueError(
            "Its audio must be a whole file's bytes, which JSON holds in base64."
        ) from None
    yield BytesIO(content)
