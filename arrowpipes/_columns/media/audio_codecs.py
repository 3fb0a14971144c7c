"""Reading one audio file to float32 samples of (frames, channels).

soundfile reads the formats that state their exact length, and can begin anywhere in them. FFmpeg reads the rest, such
as MP3, whose length is only known at its end. It can't replace soundfile: it is many times slower on WAV files, and may
drop the last samples of Vorbis.
"""

from __future__ import annotations

import functools
import io
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._util.extras import require
from .stated_sizes import stated_size

#: How the files begin that soundfile reads. Where the same comes again, another file was appended.
_HEADERS = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        rb"fLaC[\0\x80]\0\0\x22",
        rb"RIF[FX]....WAVE",
        rb"OggS\0\x02\0{8}",
        rb"FORM....AIF[FC]",
        rb"NIST_1A\n",
        rb"RF64....WAVE",
        rb"riff\x2e\x91\xcf\x11",
        rb"caff\0\x01\0\0",
        rb"\.snd\0\0",
    )
]
#: MP3 and AAC, M4A, WMA, WebM, AMR and bare GSM.
_OTHER_HEADERS = re.compile(rb"ID3|\xff[\xe0-\xff]|....ftyp|0&\xb2u|\x1aE\xdf\xa3|#!AMR|[\xd0-\xdf]", re.DOTALL)
#: FFmpeg also knows playlists, which would make it open other files and addresses.
_FFMPEG_FORMATS = "mp3,aac,mov,asf,matroska,amr,gsm,wav,w64,flac,ogg,aiff,caf,au,nistsphere"
#: libsndfile reads a truncated file as a shorter one, and only notes this in its log.
_STATED_SIZE = re.compile(r"(?:data|SSND|Data Size) *: (\d+) \(should be (\d+)\)")
#: A program that writes to a pipe can't go back to fill in the size, and leaves about 2 or 4 GiB there.
_UNKNOWN_SIZE = 0x7F000000
_UNKNOWN_FRAMES = 2**62

#: From a clip's frames and rate to the first frame to keep, and how many.
Choose = Callable[[int, int], tuple[int, int]]


class Clip(NamedTuple):
    samples: np.ndarray
    rate: int

    def at(self, rate: int) -> Clip:
        if rate == self.rate:
            return self
        return Clip(library("soxr").resample(np.ascontiguousarray(self.samples), self.rate, rate), rate)


@functools.cache
def library(module: str) -> Any:
    return require(module, "audio", "Decoding audio")


def looks_like_audio(data: bytes) -> bool:
    return any(header.match(data) for header in (*_HEADERS, _OTHER_HEADERS))


def read(data: bytes, choose: Choose) -> Clip:
    """The part that `choose` picks. Where the format allows it, no other is decoded."""
    starts = _starts(data)
    last = data[starts[-1] if starts else _tag_size(data) :]
    if len(last) < stated_size(lambda start, stop: last[start:stop], len(last)):
        raise ValueError(f"the audio file is truncated: it ends after {len(data):,} bytes")
    if len(starts) == 1 and (clip := _by_soundfile(data[starts[0] :], choose)):
        return clip
    links = []
    if len(starts) > 1:
        links = [_by_soundfile(data[start:stop], _all) for start, stop in itertools.pairwise([*starts, len(data)])]
    if not links or None in links:
        links = list(_by_ffmpeg(data))
    samples, rate = _end_to_end(list(filter(None, links)))
    first, count = choose(len(samples), rate)
    return Clip(samples if count == len(samples) else samples[first : first + count].copy(), rate)


def _tag_size(data: bytes) -> int:
    """It is written in four bytes of seven bits."""
    if not data.startswith(b"ID3"):
        return 0
    return 10 + sum(byte << shift for byte, shift in zip(data[6:10], (21, 14, 7, 0)))


def _starts(data: bytes) -> list[int]:
    """Where each of the joined files begins, if they are of a format for soundfile."""
    first = _tag_size(data)
    for header in _HEADERS:
        if header.match(data, first):
            return [each.start() for each in header.finditer(data, first)]
    return []


def _all(frames: int, rate: int) -> tuple[int, int]:
    return 0, frames


def _end_to_end(clips: Sequence[Clip]) -> Clip:
    """At the rate of the first, and with the most channels that any has."""
    if len(clips) == 1:
        return clips[0]
    counts = {clip.samples.shape[1] for clip in clips}
    if len(counts - {1}) > 1:
        raise ValueError(f"it is joined from recordings of {sorted(counts)} channels; store them apart")
    parts = [clip.at(clips[0].rate).samples for clip in clips]
    return Clip(np.concatenate([np.broadcast_to(part, (len(part), max(counts))) for part in parts]), clips[0].rate)


def _by_soundfile(data: bytes, choose: Choose) -> Clip | None:
    """None for a file that FFmpeg may make more of, such as a WAV file whose sizes were never filled in."""
    damage = library("soundfile").LibsndfileError
    try:
        file = _forward_reader()(io.BytesIO(data))
    except damage:
        return None
    with file:
        if not 0 < file.frames < _UNKNOWN_FRAMES or file.subtype.startswith("MPEG"):
            return None
        for stated, held in _STATED_SIZE.findall(file.extra_info):
            if int(held) < int(stated) < _UNKNOWN_SIZE:
                raise ValueError(f"the audio file is truncated: it holds {held} of {stated} bytes of samples")
        first, count = choose(file.frames, file.samplerate)
        try:
            if first and file.can_seek():
                file.seek(first)
            elif first:
                file.read(first, "int16")
            samples = file.read(count, "float32", always_2d=True)
        except damage as error:
            raise ValueError(f"the audio file is damaged: {error.error_string}") from None
        if len(samples) < count:
            raise ValueError(f"the audio file is truncated: it holds fewer than {file.frames} frames")
        return Clip(samples, file.samplerate)


@functools.cache
def _forward_reader() -> Any:
    class ForwardReader(library("soundfile").SoundFile):  # type: ignore[misc]
        def seekable(self) -> bool:
            return False  # soundfile would seek after each read, which makes FLAC search and decode again

        def can_seek(self) -> bool:
            return super().seekable()

    return ForwardReader


def _by_ffmpeg(data: bytes) -> list[Clip]:
    """A clip for each stretch that has one rate and one number of channels."""
    av = library("av")
    try:
        options = {"format_whitelist": _FFMPEG_FORMATS}
        # Bare GSM has no header, and FFmpeg recognises it only in long files. Each frame of 33 bytes begins with 0xD.
        is_gsm = data and len(data) % 33 == 0 and all(byte >> 4 == 0xD for byte in data[::33])
        format = "gsm" if is_gsm else None
        with av.open(io.BytesIO(data), format=format, container_options=options, metadata_errors="ignore") as container:
            if not container.streams.audio or not container.streams.audio[0].codec_context:
                raise ValueError("the file holds no audio that can be decoded")
            stream = container.streams.audio[0]
            stream.codec_context.thread_count = 1  # a codec's own threads would hang a forked worker
            frames = [frame for packet in container.demux(stream) for frame in _decoded(packet, container.format.name)]
            runs = itertools.groupby(frames, lambda frame: (frame.sample_rate, frame.layout.nb_channels))
            clips = [Clip(_as_floats(list(run)), rate) for (rate, _), run in runs]
            if container.format.name == "mp3" and stream.start_time:  # only a header that counts frames gives a start
                _check_mp3_length(data, sum(frame.samples for frame in frames), stream)
            if not clips and not (stream.rate and stream.codec_context.name.startswith("pcm")):
                raise ValueError("the audio file is damaged: nothing in it can be decoded")
            return clips or [Clip(np.zeros((0, stream.layout.nb_channels), np.float32), stream.rate)]
    except av.FFmpegError as error:
        if looks_like_audio(data):
            raise ValueError(f"the audio file is damaged: {error.strerror}") from None
        raise ValueError(f"it is not an audio file of a known format; it starts with {data[:12]!r}") from None


def _decoded(packet: Any, format: str) -> list[Any]:
    try:
        return packet.decode()
    except library("av").InvalidDataError:
        if format != "mp3":
            raise
        return []  # a tag between two joined files, or padding after the last


def _as_floats(frames: list[Any]) -> np.ndarray:
    joined = library("av").AudioFifo()
    for frame in frames:
        frame.pts = None  # or it must follow the last without a gap
        joined.write(frame)
    values = joined.read().to_ndarray()
    samples = values.T if frames[0].format.is_planar else values.reshape(-1, frames[0].layout.nb_channels)
    if samples.dtype.kind == "f":
        return samples.astype(np.float32, copy=False)
    scale = np.float32(2 ** (8 * samples.itemsize - 1))
    return samples.astype(np.float32) / scale - np.float32(samples.dtype.kind == "u")


def _check_mp3_length(data: bytes, frames: int, stream: Any) -> None:
    """FFmpeg's duration is a guess where a large tag follows the audio, so soundfile has the last word."""
    if frames < (stream.duration or 0) * stream.time_base * stream.rate:
        stated = library("soundfile").info(io.BytesIO(data)).frames
        if frames < stated:
            raise ValueError(f"the audio file is truncated: it holds {frames} of {stated} frames")
