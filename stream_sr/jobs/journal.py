"""Encoded frames on disk, in a form that survives a kill, a full disk or a power cut at any byte.

A job's folder holds a file for each segment: `N.part` while it grows, then `N.done`. A file is a run of records, each
a header and one frame's packet. Whatever follows the last record with a right checksum is ignored. An empty file
named `S.damage` notes damage to the input at second S.
"""

import os
import struct
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import av

from stream_sr.errors import StreamSRError
from stream_sr.media.clock import TIME_BASE

FORMAT_VERSION = 1  # Part of the folder's name, so that work in another format is never read.
CHECKSUM, HEADER = struct.Struct("<I"), struct.Struct("<qqI?")  # Time, duration, size and keyframe.
SYNC_SECONDS = 2.0


class Record(NamedTuple):
    time: int
    duration: int
    keyframe: bool
    data: bytes
    end: int  # Offset in the file.


def read(path: Path) -> Iterator[Record]:
    with path.open("rb") as file:
        file_size = os.fstat(file.fileno()).st_size
        while len(head := file.read(CHECKSUM.size + HEADER.size)) == CHECKSUM.size + HEADER.size:
            when, duration, size, keyframe = HEADER.unpack_from(head, CHECKSUM.size)
            data = file.read(min(size, file_size))
            if CHECKSUM.unpack_from(head)[0] != zlib.crc32(data, zlib.crc32(head[CHECKSUM.size :])):
                return
            yield Record(when, duration, keyframe, data, file.tell())


class Appender:
    """Adds packets to one segment, after its first `keep_bytes`."""

    def __init__(self, folder: Path, segment: int, keep_bytes: int) -> None:
        self._path = folder / f"{segment}.part"
        self._file = self._path.open("ab")
        self._file.truncate(keep_bytes)
        self._synced = time.monotonic()

    def append(self, packets: list[av.Packet]) -> None:
        for packet in packets:
            body = HEADER.pack(packet.pts, packet.duration, packet.size, packet.is_keyframe) + bytes(packet)
            self._file.write(CHECKSUM.pack(zlib.crc32(body)) + body)
        self._file.flush()
        if time.monotonic() > self._synced + SYNC_SECONDS:
            os.fsync(self._file)
            self._synced = time.monotonic()

    def finish(self) -> None:
        with self._file:
            os.fsync(self._file)
        self._path.replace(self._path.with_suffix(".done"))

    def close(self) -> None:
        self._file.close()


def segments(folder: Path) -> dict[int, Path]:
    """Each begun segment's file, in order. One in which no frame falls has none."""
    paths = [*folder.glob("*.part"), *folder.glob("*.done")]
    return dict(sorted({int(path.stem): path for path in paths}.items()))


def packets(folder: Path, on_packet: Callable[[int], object]) -> Iterator[av.Packet]:
    """The whole video, once every segment is done. `on_packet` hears each one's time."""
    for path in segments(folder).values():
        end = 0
        for record in read(path):
            packet, end = av.Packet(record.data), record.end
            packet.time_base, packet.duration, packet.is_keyframe = TIME_BASE, record.duration, record.keyframe
            packet.pts = packet.dts = record.time
            on_packet(record.time)
            yield packet
        if not end or end != path.stat().st_size:
            path.replace(path.with_suffix(".part"))
            raise StreamSRError(f"the saved work in {path} was damaged; run the same command to redo that part.")


def note_damage(folder: Path, seconds: set[int]) -> None:
    for second in seconds:
        (folder / f"{second}.damage").touch()


def noted_damage(folder: Path) -> set[int]:
    return {int(path.stem) for path in folder.glob("*.damage")}
