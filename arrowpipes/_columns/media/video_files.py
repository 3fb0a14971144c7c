"""Reading the frames that one video file shows at given times. Times are seconds from its first frame.

A frame is chosen among the packets, which are cheap to read. Only what leads from a key frame to it is then decoded.
"""

from __future__ import annotations

import functools
import io
import os
import struct
import weakref
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from ..._util.cached import cached_property
from ..._util.extras import require
from .depth import CODES
from .geometry import TURNS, Uprighting
from .image_codecs import check_size
from .stated_sizes import FIRST_BOXES, MATROSKA, stated_size

#: A frame counts as shown so many seconds early, since times are rounded: to float32, or to Matroska's milliseconds.
_EARLY = 1e-3
#: Up to so many seconds ahead, reading on is cheaper than a seek.
_NEAR = 1.0
_FORMATS = {"RGB": "rgb24", "L": "gray", "depth": CODES}


@functools.cache
def library(module: str) -> Any:
    return require(module, "video", "Decoding video")


def container_of(head: bytes) -> str | None:
    """FFmpeg's name for a file's format. It knows many more, among them playlists that lead to other files."""
    if head[4:8] in FIRST_BOXES and head[8:11] != b"M4A":
        return "mov"
    if head.startswith(MATROSKA):
        return "matroska"
    return "avi" if head.startswith(b"RIFF") and head[8:12] == b"AVI " else None


class _WantedFrame(NamedTuple):
    #: The timestamps of a key frame and of the frame, and the packets from the first to past the second.
    key: int
    frame: int
    packets: list[Any]


class Video:
    """An open file, for one thread at a time. `file` is its bytes, or a file of a store."""

    def __init__(self, file: Any, mode: str, max_pixels: int) -> None:
        if isinstance(file, bytes):
            read, size = (lambda start, stop: file[start:stop]), len(file)
        else:
            read, size = file.read, file.size
        if not (format := container_of(head := read(0, 16))):
            raise ValueError(f"it is not an MP4, MOV, Matroska, WebM or AVI file; it starts with {head[:12]!r}")
        if size < stated_size(read, size):
            raise ValueError(f"the video file is truncated: it ends after {size:,} bytes")
        self._container = library("av").open(_source(file), "r", format, metadata_errors="ignore")
        weakref.finalize(self, _close, self._container, os.getpid()).atexit = False
        self._stream = self._container.streams.best("video")
        if self._stream is None or not self._stream.codec_context:
            raise ValueError("the file holds no video that can be decoded")
        self._codec = self._stream.codec_context
        self._codec.thread_count = 1  # a codec's own threads would hang a forked worker
        check_size(self._codec.height, self._codec.width, max_pixels)
        #: About what the decoder holds, and the packets that are kept.
        self.held_bytes = 12 * self._codec.height * self._codec.width + size * (format == "avi")
        #: The EXIF orientation that brings its frames upright. The first that is decoded tells it.
        self.orientation = 0
        self._tick = float(self._stream.time_base)
        self._start = self._stream.start_time or 0
        self._only_in_order = format == "avi"  # it doesn't store when a frame is shown
        self._converter = library("av.video.reformatter").VideoReformatter()
        self._format = _FORMATS[mode]

    @cached_property
    def duration(self) -> float:
        """By its last packets. What a header states may be that of the sound, or be missing."""
        if self._only_in_order:
            return self._end(self._all_packets)
        stated = (self._container.duration or 0) / library("av").time_base
        key, packets = self._seek(self._start + round(stated / self._tick))
        return self._end([key, *packets])

    def frames_at(self, times: Sequence[float]) -> Iterator[np.ndarray]:
        """As they are stored, in (height, width, channels). The times ascend."""
        if times[0] < -_EARLY:
            raise ValueError(f"it has no frame at {times[0]:g} s, which is before its start")
        latest = None
        for frame in self._in_order(times) if self._only_in_order else self._by_seeking(times):
            if frame is not latest:
                self.orientation = self.orientation or _orientation_of(frame)
                pixels = np.atleast_3d(self._converter.reformat(frame, format=self._format, threads=1).to_ndarray())
                latest = frame
            yield pixels

    def _stamp(self, time: float) -> int:
        return self._start + int((time + _EARLY) / self._tick)

    def _end(self, packets: list[Any]) -> float:
        last = max((packet for packet in packets if not packet.is_discard), key=lambda packet: packet.pts)
        length = last.duration * self._tick if last.duration else 1 / float(self._stream.guessed_rate)
        return (last.pts - self._start) * self._tick + length

    def _check_end(self, time: float, packets: list[Any]) -> None:
        if time + _EARLY / 2 >= (end := self._end(packets)):
            raise ValueError(f"it has no frame at {time:g} s, since it ends at {end:g} s")

    def _packets(self) -> Iterator[Any]:
        return (packet for packet in self._container.demux(self._stream) if packet.size)

    def _seek(self, stamp: int) -> tuple[Any, Iterator[Any]]:
        """A key frame that is shown by `stamp`, and the packets after it. A seek may land on a later one."""
        back = 0
        while True:
            self._container.seek(stamp - back, stream=self._stream)
            packets = self._packets()
            key = next((packet for packet in packets if packet.is_keyframe), None)
            if key is not None and key.pts <= stamp:
                return key, packets
            if stamp - back < self._start:
                raise ValueError("the video file is damaged: it has no key frame at its start")
            back = 2 * back or round(_NEAR / self._tick) + 1

    def _wanted(self, times: Sequence[float]) -> Iterator[_WantedFrame]:
        run: list[Any] = []
        for time in times:
            stamp = self._stamp(time)
            if not run or (stamp - run[-1].pts) * self._tick > _NEAR:
                key, packets = self._seek(stamp)
                run = [key]
            # No frame is shown before it is decoded, so those that follow this packet come too late.
            while run[-1].dts is None or run[-1].dts <= stamp:
                if (packet := next(packets, None)) is None:
                    self._check_end(time, run)
                    break
                if packet.is_keyframe and packet.pts <= stamp:
                    run = []
                run.append(packet)
            if run[-1].is_discard:  # an edit list ends the video here
                self._check_end(time, run)
            yield _WantedFrame(run[0].pts, max(packet.pts for packet in run if packet.pts <= stamp), run)

    def _by_seeking(self, times: Sequence[float]) -> Iterator[Any]:
        for _, group in groupby(self._wanted(times), lambda wanted: wanted.key):
            wanted = list(group)
            frames = self._decoded(wanted[-1].packets, {each.frame for each in wanted})
            frame = None
            for each in wanted:
                while frame is None or frame.pts != each.frame:
                    if (frame := next(frames, None)) is None:
                        raise ValueError("the video file is damaged: a frame can't be decoded")
                yield frame

    def _decoded(self, packets: list[Any], stamps: set[int]) -> Iterator[Any]:
        """The frames with these timestamps, and some others."""
        self._codec.flush_buffers()
        last = max(number for number, packet in enumerate(packets) if packet.pts in stamps)
        may_skip = self._codec.name == "h264"  # whose frames tell reliably that no other refers to them
        for packet in packets[: last + 1]:
            if may_skip:
                self._codec.skip_frame = "DEFAULT" if packet.pts in stamps else "NONREF"
            yield from self._codec.decode(packet)
        yield from self._codec.decode(None)

    @cached_property
    def _all_packets(self) -> list[Any]:
        """Each gets the time at which a frame is shown, though that may be another packet's frame."""
        packets = list(self._packets())
        for packet in packets:
            packet.pts = self._start + packet.dts - packets[0].dts
        return packets

    def _in_order(self, times: Sequence[float]) -> Iterator[Any]:
        self._check_end(times[-1], self._all_packets)
        self._codec.flush_buffers()
        stamps = [packet.pts for packet in self._all_packets]
        frames = (frame for packet in [*self._all_packets, None] for frame in self._codec.decode(packet))
        frame, decoded = None, 0
        for time in times:
            while decoded < bisect_right(stamps, self._stamp(time)):
                frame = next(frames, frame)  # a last packet may only say that nothing changes
                decoded += 1
            if frame is None:
                raise ValueError("the video file is damaged: a frame can't be decoded")
            yield frame


def _source(file: Any) -> Any:
    """FFmpeg reads a local file itself, without the GIL. A store reads a remote one by range."""
    if isinstance(file, bytes):
        return io.BytesIO(file)
    return file.path if file.store.local else file.open()


def _close(container: Any, owner: int) -> None:
    if os.getpid() == owner:  # a fork's copy shares the parent's connections
        container.close()


def _orientation_of(frame: Any) -> int:
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    x_to_x, x_to_y, _, y_to_x, y_to_y = struct.unpack_from("5i", bytes(matrix))
    turn = Uprighting(False, y_to_y < 0, x_to_x < 0)
    if abs(x_to_y) > abs(x_to_x):
        turn = Uprighting(True, x_to_y < 0, y_to_x < 0)
    return next(orientation for orientation, each in TURNS.items() if each == turn)
