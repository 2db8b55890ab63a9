import errno
import re
import shutil
import subprocess
from difflib import SequenceMatcher
from io import BytesIO
from itertools import pairwise

import numpy as np
import pytest
import soundfile
import soxr
from fsspec.implementations.local import LocalFileSystem

from harness.models import WHISPER, without_ids
from shardmill.client import Transcribe, UsageError
from shardmill.tasks.corpus.formats.audio import StoredAudio
from shardmill.tasks.neural.recording import Recording

pytestmark = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="It needs espeak-ng.")

SPEC = Transcribe(model=WHISPER, language="en")
SENTENCES = [
    "The weather is very nice today.",
    "My brother works in a large hospital.",
    "We would like to visit the mountains next summer.",
    "Please remember to close the window.",
    "The government announced a new education program.",
    "This computer is faster than the other one.",
    "Thank you very much for your attention.",
]


def speech(text):
    said = subprocess.check_output(["espeak-ng", "-v", "en-us", "-s", "140", "--stdout", text])
    return soundfile.read(BytesIO(said), dtype="float32")


def likeness(heard, said):
    return SequenceMatcher(
        None, *(re.findall(r"\w+", text.lower()) for text in (heard, said))
    ).ratio()


def test_every_format_rate_and_number_of_channels(gpu_mill, tmp_path, out):
    samples, rate = speech(SENTENCES[-1])
    forms = {"a.WAV": (8000, 1), "b.flac": (96000, 6), "c.mp3": (44100, 2), "d.ogg": (48000, 2)}
    for name, (its_rate, channels) in forms.items():
        sound = soxr.resample(samples, rate, its_rate)
        soundfile.write(tmp_path / name, np.tile(sound[:, None], channels) / 2, its_rate)
    late = np.r_[np.zeros(29 * rate), samples]
    soundfile.write(tmp_path / "d2.wav", np.c_[late, -late], rate)
    soundfile.write(tmp_path / "e-silent.wav", np.zeros(80_000), 16_000)
    soundfile.write(tmp_path / "f-empty.wav", np.zeros(0), 16_000)
    (tmp_path / "g-cut.wav").write_bytes((tmp_path / "a.WAV").read_bytes()[:9000])
    (tmp_path / "h-text.mp3").write_text("Not sound.")
    (tmp_path / "notes.txt").write_text("Passed over.")

    job = gpu_mill.submit(Transcribe(model=WHISPER), tmp_path, output=out)
    *spoken, silent, empty = job.results()
    assert [row.id for row in spoken] == [str(tmp_path / name) for name in [*forms, "d2.wav"]]
    assert min(likeness(row.text, SENTENCES[-1]) for row in spoken) > 0.8
    assert 28.5 < spoken[-1].segments[0].start < 29.5
    assert without_ids([silent, empty]) == [{"text": "", "segments": []}] * 2
    assert [each.error[:13] for each in job.errors()] == ["It is cut off", "It is damaged"]
    assert "notes.txt" in job.wait().warnings[0]
    alone = gpu_mill.run(Transcribe(model=WHISPER), [(tmp_path / "c.mp3").read_bytes()])
    assert without_ids(alone) == without_ids(spoken[2:3])


def test_a_long_recording_is_heard_to_its_end_with_its_times(gpu_mill):
    rate = speech("a")[1]
    sound = np.zeros(rate * 9 * len(SENTENCES), np.float32)
    for place, text in enumerate(SENTENCES):
        samples, _ = speech(text)
        sound[rate * (9 * place + 1) :][: len(samples)] = samples  # The fourth lies across 30 s.
    file = BytesIO()
    soundfile.write(file, sound, rate, format="FLAC")
    [row] = gpu_mill.run(SPEC, file.getvalue())
    assert likeness(row.text, " ".join(SENTENCES)) > 0.85
    times = [time for segment in row.segments for time in (segment.start, segment.end)]
    assert all(earlier <= later for earlier, later in pairwise([0, *times, 63]))
    [last] = [segment for segment in row.segments if "attention" in segment.text]
    assert 48 < last.start < 56.5 < last.end


def test_an_unknown_language_is_refused(gpu_mill):
    with pytest.raises(UsageError, match="no language xx"):
        gpu_mill.run(Transcribe(model=WHISPER, language="xx"), [b""])


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg"])
def test_a_read_that_fails_is_not_the_end_of_the_sound(tmp_path, monkeypatch, suffix):
    path = tmp_path / f"noise.{suffix}"
    soundfile.write(path, np.random.default_rng(0).uniform(-0.5, 0.5, 320_000), 16_000)

    class Failing(BytesIO):
        def read(self, size):
            if 0.4 < self.tell() / path.stat().st_size < 0.6:
                raise OSError(errno.EIO, "Input/output error")
            return super().read(size)

    monkeypatch.setattr(LocalFileSystem, "open", lambda *_, **__: Failing(path.read_bytes()))
    with pytest.raises(OSError, match="Input/output"):
        Recording(StoredAudio(str(path))).next_sound(10**6)
