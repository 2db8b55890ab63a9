import re
import shutil
from difflib import SequenceMatcher
from itertools import pairwise

import numpy as np
import pytest

from harness.audio import RATE, encoded, room_noise, silence, speech
from harness.models import WHISPER, without_ids
from shardmill.client import Transcribe, UsageError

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


def likeness(heard, said):
    return SequenceMatcher(
        None, *(re.findall(r"\w+", text.lower()) for text in (heard, said))
    ).ratio()


def test_every_format_rate_and_number_of_channels(gpu_mill, tmp_path, out):
    samples, wave = speech(SENTENCES[-1]), ("wav", "pcm_s16le")
    late = np.r_[silence(29), samples]
    forms = {
        "a.WAV": encoded(samples, *wave, rate=8000),
        "b.flac": encoded(samples, "flac", "flac", rate=96_000, layout="5.1", is_piped=True),
        "c.mp3": encoded(samples, "mp3", "libmp3lame", layout="stereo", is_piped=True),
        "c2.m4a": encoded(samples, "ipod", "aac"),
        "c3.webm": encoded(samples, "webm", "libopus"),
        "d.ogg": encoded(samples, "ogg", "libopus", layout="stereo"),
        "d2.wav": encoded(np.array([late, -late]), *wave, layout="stereo"),
    }
    mute = {
        "e-noise.wav": encoded(room_noise(8), *wave),
        "e-silent.wav": encoded(silence(5), *wave),
        "f-empty.wav": encoded(silence(0), *wave),
    }
    for name, content in (forms | mute).items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "g-cut.wav").write_bytes((tmp_path / "a.WAV").read_bytes()[:9000])
    (tmp_path / "h-text.mp3").write_text("Not sound.")
    (tmp_path / "notes.txt").write_text("Passed over.")

    job = gpu_mill.submit(Transcribe(model=WHISPER), tmp_path, output=out)
    *spoken, noise, silent, empty = job.results()
    assert [row.id for row in spoken] == [str(tmp_path / name) for name in forms]
    assert min(likeness(row.text, SENTENCES[-1]) for row in spoken) > 0.8
    assert 28.5 < spoken[-1].segments[0].start < 29.5
    assert without_ids([noise, silent, empty]) == [{"text": "", "segments": []}] * 3
    assert [each.error[:13] for each in job.errors()] == ["It is cut off", "It is damaged"]
    assert "notes.txt" in job.wait().warnings[0]
    alone = gpu_mill.run(Transcribe(model=WHISPER), [(tmp_path / "c.mp3").read_bytes()])
    assert without_ids(alone) == without_ids(spoken[2:3])


def test_a_long_recording_is_heard_to_its_end_with_its_times(gpu_mill):
    sound = room_noise(9 * len(SENTENCES))
    for place, text in enumerate(SENTENCES):
        samples = speech(text)
        sound[RATE * (9 * place + 1) :][: len(samples)] += samples  # The fourth lies across 30 s.
    halves = (encoded(half, "mp3", "libmp3lame") for half in np.split(sound, [18 * RATE]))
    [row] = gpu_mill.run(SPEC, b"".join(halves))
    assert likeness(row.text, " ".join(SENTENCES)) > 0.85
    times = [time for segment in row.segments for time in (segment.start, segment.end)]
    assert all(earlier <= later for earlier, later in pairwise([0, *times, 63]))
    [last] = [segment for segment in row.segments if "attention" in segment.text]
    assert 54.5 < last.start < 55.5 < 57 < last.end < 59


def test_an_unknown_language_is_refused(gpu_mill):
    with pytest.raises(UsageError, match="no language xx"):
        gpu_mill.run(Transcribe(model=WHISPER, language="xx"), [b""])
