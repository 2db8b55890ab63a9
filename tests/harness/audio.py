"""Make speech with eSpeak, and save sound in any format that FFmpeg writes."""

import subprocess
from io import BytesIO

import av
import numpy as np

RATE = 22_050  # eSpeak's


def speech(text):
    wave = subprocess.check_output(["espeak-ng", "-v", "en-us", "-s", "140", "--stdout", text])
    return np.frombuffer(wave, "<i2", offset=44).astype(np.float32) / 2**15


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def room_noise(seconds):
    """A rumble, with the hum of the mains."""
    white = np.random.default_rng(0).normal(size=round(seconds * RATE))
    rumble = np.convolve(white, np.hanning(60) / 30, "same")
    hum = np.sin(2 * np.pi * 50 * np.arange(len(white)) / RATE)
    return (0.05 * rumble + 0.005 * hum).astype(np.float32)


class _Pipe:
    """A file in which the encoder cannot go back to write the length."""

    def __init__(self, file):
        self.write = file.write


def encoded(samples, container, codec, *, rate=48_000, layout="mono", is_piped=False):
    """`samples` are one channel, or two as rows."""
    file, samples = BytesIO(), np.atleast_2d(samples)
    with av.open(_Pipe(file) if is_piped else file, "w", format=container) as output:
        stream = output.add_stream(codec, rate=rate, layout=layout)
        output.start_encoding()
        for start in range(0, samples.shape[1], 1024):
            piece = np.ascontiguousarray(samples[:, start : start + 1024])
            frame = av.AudioFrame.from_ndarray(piece, "fltp", ["mono", "stereo"][len(piece) - 1])
            frame.sample_rate, frame.pts = RATE, start
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()
