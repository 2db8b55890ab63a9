"""Find the files that were chained or joined into one audio file, and check their stated sizes.

FFmpeg stops at the second link of an Ogg chain if its channels differ, loses FLAC frames around a
joint, and reads only the first of two WAV or MP4 files. So each link is decoded as a file of its
own. FFmpeg also plays a cut-off WAV, AIFF, MP4, Ogg, AVI, WMA or CAF file as if it were whole.
"""

import os
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import IO, Literal

from shardmill.tasks.api import checkpoint

#: A FLAC file's marker, and the header of the STREAMINFO block that must follow it.
_FLAC_START = re.compile(rb"fLaC[\x00\x80]\x00\x00\x22")
_WAV_OR_AIFF = re.compile(rb"(RIFF|RF64)....WAVE|FORM....AIF[FC]", re.DOTALL)
#: A program that writes to a pipe cannot know the size, and states 0 or about 2 or 4 GiB.
_UNKNOWN_SIZES = (range(1), range(0x7EFF0000, 0x80010000), range(0xFFFF0000, 1 << 32))
#: The field in which an AVI, a Wave64 or a WMA file states its whole size.
_FILE_SIZES = [
    re.compile(rb"RIFF(.{4})AVI ", re.DOTALL),
    re.compile(rb"riff\x2e\x91\xcf\x11.{8}(.{8})", re.DOTALL),
    re.compile(rb"\x30\x26\xb2\x75.*?\xa1\xdc\xab\x8c\x47\xa9\xcf\x11.{32}(.{8})", re.DOTALL),
]
_CAF_DATA_SIZE = re.compile(rb"caff.*?data(\x00{3}.{5})", re.DOTALL)
_OGG_HEADER_SIZE, _OGG_FIRST_PAGE, _OGG_LAST_PAGE = 27, 0x02, 0x04
_HEAD_SIZE, _SCAN_SIZE = 1 << 16, 1 << 20


def links_of(file: IO[bytes]) -> list[range]:
    """Return the range of bytes of each link. Most files have only one."""
    size = file.seek(0, os.SEEK_END)
    head = _read(file, 0, _HEAD_SIZE)
    joints: list[int] = []
    if head.startswith(b"OggS"):
        joints = list(_ogg_joints(file, size))
    elif _FLAC_START.match(head):
        joints = list(_flac_joints(file, size))
    elif _WAV_OR_AIFF.match(head):
        joints = list(_wav_joints(file, size))
    elif head[4:8] == b"ftyp":
        joints = list(_mp4_joints(file, size))
    elif (stated := _stated_size(head)) > size and not _is_unknown(stated):
        raise ValueError(f"It is cut off after {size} of its {stated} bytes.")
    return [range(start, stop) for start, stop in pairwise([0, *joints, size])]


def _ogg_joints(file: IO[bytes], size: int) -> Iterator[int]:
    """Walk the pages. A link opens with the first page of each of its streams."""
    position, previous_flags = 0, _OGG_FIRST_PAGE
    while position < size:
        page = _read(file, position, _OGG_HEADER_SIZE + 255)
        if not page.startswith(b"OggS") or len(page) < _OGG_HEADER_SIZE:
            if previous_flags & _OGG_LAST_PAGE:
                return  # A tag or padding follows the sound.
            raise ValueError(f"It is damaged: no Ogg page starts at byte {position}.")
        flags, segment_count = page[5], page[_OGG_HEADER_SIZE - 1]
        if flags & _OGG_FIRST_PAGE and not previous_flags & _OGG_FIRST_PAGE:
            yield position
        segment_sizes = page[_OGG_HEADER_SIZE : _OGG_HEADER_SIZE + segment_count]
        position += _OGG_HEADER_SIZE + segment_count + sum(segment_sizes)
        previous_flags = flags
    if position > size:
        raise ValueError("It is cut off in the middle of an Ogg page.")


def _flac_joints(file: IO[bytes], size: int) -> Iterator[int]:
    for position in range(1, size, _SCAN_SIZE):
        # Seven more bytes complete a marker that begins in the last byte.
        for marker in _FLAC_START.finditer(_read(file, position, _SCAN_SIZE + 7)):
            yield position + marker.start()


def _wav_joints(file: IO[bytes], size: int) -> Iterator[int]:
    """Walk the chunks of WAV or AIFF files. Each chunk has a name, a size and an even length."""
    position = start = 0
    kind = b""
    while len(header := _read(file, position, 12)) >= 8:
        if _WAV_OR_AIFF.match(header):
            if position:
                yield position
            kind, start, position = header[:4], position, position + 12
            continue
        if not header[:4].decode("latin-1").isprintable():
            return
        byte_order: Literal["big", "little"] = "big" if kind == b"FORM" else "little"
        stated = int.from_bytes(header[4:8], byte_order)
        position += 8
        if header[:4] in (b"data", b"SSND"):
            if kind == b"RF64":  # Its ds64 chunk, which comes first, has the size in 64 bits.
                stated = int.from_bytes(_read(file, start + 28, 8), "little")
            if _is_unknown(stated):
                return
            if stated > size - position:
                raise ValueError(
                    f"It is cut off after {size - position} of its {stated} bytes of sound."
                )
        position = min(position + stated + stated % 2, size)


def _mp4_joints(file: IO[bytes], size: int) -> Iterator[int]:
    """Walk the boxes. Each has a size, or 1 if that follows in 64 bits, and a name."""
    position = 0
    while len(header := _read(file, position, 16)) >= 8:
        stated, name = int.from_bytes(header[:4]), header[4:8]
        if stated == 1:
            stated = int.from_bytes(header[8:])
        if stated < 8:  # The box runs to the file's end.
            return
        if name == b"ftyp" and position:
            yield position
        position += stated
        if position > size:
            if name in (b"mdat", b"moof", b"moov"):
                raise ValueError(f"It is cut off after {size} of its {position} bytes.")
            return


def _stated_size(head: bytes) -> int:
    """Return the size that a file's header promises, or 0 if its format has no such field."""
    for pattern in _FILE_SIZES:
        if field := pattern.match(head):
            return int.from_bytes(field[1], "little", signed=True)
    if field := _CAF_DATA_SIZE.match(head):
        return field.end() + int.from_bytes(field[1], "big")
    return 0


def _is_unknown(stated: int) -> bool:
    return any(stated in sizes for sizes in _UNKNOWN_SIZES)


def _read(file: IO[bytes], position: int, size: int) -> bytes:
    checkpoint(0)
    file.seek(position)
    return file.read(size)
