"""Audio files come whole, with the samples that soundfile or FFmpeg gives."""

import io
import json
from functools import partial

import av
import numpy as np
import pyarrow as pa
import pytest
import soundfile

from arrowpipes import ArrowReader

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def sweep(seconds, rate=16_000, channels=1):
    time = np.arange(int(seconds * rate))[:, None] / rate
    return (np.sin(2 * np.pi * (200 + 100 * np.arange(channels)) * time * (1 + time)) / 4).astype(np.float32)


def written(samples, format, subtype=None, rate=16_000, **options):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=format, **options)
    return file.getvalue()


def encoded(samples, format, codec, rate=16_000, **muxer):
    layout = ["mono", "stereo"][samples.shape[1] - 1]
    with av.open(file := io.BytesIO(), "w", format=format, options=muxer) as container:
        stream = container.add_stream(codec, rate=rate, layout=layout, bit_rate=64_000)
        frame = av.AudioFrame.from_ndarray(samples.T.copy(), format="fltp", layout=layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def by_soundfile(data):
    return soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)[0].T


def by_ffmpeg(data):
    floats = av.AudioResampler(format="fltp")
    with av.open(io.BytesIO(data)) as container:
        frames = [each for frame in container.decode(audio=0) for each in floats.resample(frame)]
    return np.concatenate([frame.to_ndarray() for frame in frames], axis=1)


def decoded(data, **options):
    clip = ArrowReader(pa.table({"x": [data]})).arrow_decode("x", **options).arrow_to_tensor().peek()["x"]
    return clip["samples"].numpy(), int(clip["sample_rate"])


def assert_crop_is_the_middle(data, whole, rate):
    first = (whole.shape[1] - rate // 4) // 2
    crop, _ = decoded(data, crop="center", duration=0.25)
    np.testing.assert_allclose(crop, whole[:, first : first + rate // 4], atol=2e-3)


@pytest.mark.parametrize(
    ("format", "subtype", "channels"),
    [
        *(("WAV", subtype, 2) for subtype in ("PCM_U8", "PCM_24", "DOUBLE", "ULAW", "IMA_ADPCM", "MS_ADPCM")),
        *((format, "GSM610", 1) for format in ("WAV", "AIFF", "W64")),
        *((format, None, 2) for format in ("FLAC", "AIFF", "NIST", "AU", "CAF", "RF64", "W64", "OGG", "MP3")),
        ("WAV", "G721_32", 1),
        ("WAVEX", "FLOAT", 6),
        ("NIST", "ULAW", 1),
        ("OGG", "OPUS", 2),
    ],
)
def test_files_have_soundfiles_samples(format, subtype, channels):
    data = written(sweep(1, channels=channels), format, subtype)
    samples, rate = decoded(data)
    assert rate == 16_000
    np.testing.assert_allclose(samples, by_soundfile(data), atol=1e-5 * (format == "MP3"))
    assert_crop_is_the_middle(data, samples, rate)


def without_xing_frame(data):
    assert b"Xing" in data[:44]
    return data[data.index(data[:2], 100) :]


LOUD_THEN_QUIET = np.concatenate([np.random.default_rng(0).uniform(-0.5, 0.5, 8_000), np.zeros(40_000)])


@pytest.mark.parametrize(
    ("make", "seconds"),
    [
        (lambda: encoded(sweep(1, channels=2), "ipod", "aac"), 1),
        (lambda: encoded(sweep(1, channels=2), "ipod", "alac"), 1),
        (lambda: encoded(sweep(1), "adts", "aac"), 1),
        (lambda: encoded(sweep(1, 48_000), "webm", "libopus", 48_000), 1),
        (lambda: encoded(sweep(1), "asf", "wmav2"), 1),
        (lambda: encoded(sweep(1), "wav", "libmp3lame"), 1),
        (lambda: written(sweep(2, 8_000), "RAW", "GSM610", 8_000), 2),
        (
            lambda: without_xing_frame(written(LOUD_THEN_QUIET, "MP3", bitrate_mode="VARIABLE", compression_level=0.2)),
            3,
        ),
        (lambda: encoded(sweep(1), "ogg", "flac"), 1),
        (lambda: written(sweep(1), "MP3") + written(sweep(2), "MP3"), 3),
    ],
)
def test_other_files_have_ffmpegs_samples(make, seconds):
    samples, rate = decoded(data := make())
    assert seconds - 0.05 < samples.shape[1] / rate < seconds + 0.2
    assert np.array_equal(samples, by_ffmpeg(data))
    assert_crop_is_the_middle(data, samples, rate)


def test_tags_and_padding_around_mp3_frames_lose_nothing():
    first, second = encoded(sweep(1), "mp3", "libmp3lame"), encoded(sweep(2), "mp3", "libmp3lame")
    assert second.startswith(b"ID3")
    assert 48_000 <= decoded(first + b"TAG" + bytes(125) + second)[0].shape[1] < 52_000
    assert np.array_equal(decoded(first + bytes(5_000))[0][:, :16_000], decoded(first)[0])


@pytest.mark.parametrize(
    ("format", "subtype"),
    [("OGG", "VORBIS"), ("OGG", "OPUS"), *((each, None) for each in ("FLAC", "WAV", "AIFF", "NIST"))],
)
def test_joined_and_chained_files_come_end_to_end(format, subtype):
    links = [written(sweep(seconds), format, subtype) for seconds in (0.5, 1, 0.25)]
    samples, rate = decoded(b"".join(links))
    assert np.array_equal(samples, np.concatenate(list(map(by_soundfile, links)), axis=1))
    assert_crop_is_the_middle(b"".join(links), samples, rate)


@pytest.mark.parametrize("format", ["OGG", "MP3"])
def test_links_may_differ_in_rate_and_channels(format):
    samples, rate = decoded(written(sweep(1), format) + written(sweep(1, 32_000, 2), format, rate=32_000))
    assert rate == 16_000 and len(samples) == 2 and 32_000 <= samples.shape[1] < 34_500
    assert np.array_equal(*samples[:, :15_000]) and not np.allclose(*samples[:, -8_000:], atol=0.1)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("size", [bytes(4), b"\xff" * 4])
def test_a_wav_file_whose_sizes_were_never_filled_in(subtype, size):
    data = bytearray(written(sweep(0.5, channels=2), "WAV", subtype))
    expected, at = by_soundfile(data), data.index(b"data") + 4
    data[4:8] = data[at : at + 4] = size
    assert np.array_equal(decoded(bytes(data))[0], expected)


def test_a_short_gsm_file_a_big_endian_file_and_a_tag_before_the_header():
    assert decoded(written(sweep(0.2, 8_000), "RAW", "GSM610", 8_000))[0].shape == (1, 1_600)
    for data in (written(sweep(0.5), "WAV", endian="BIG"), written(sweep(0.5), "FLAC")):
        for tag in (b"", b"ID3\3\0\0\0\0\1\0" + bytes(128)):
            assert np.array_equal(decoded(tag + data)[0], by_soundfile(data))


def test_a_flac_file_that_does_not_state_its_length():
    data = bytearray(written(sweep(1), "FLAC"))
    expected = by_soundfile(data)
    data[22:26] = bytes(4)
    assert np.array_equal(decoded(bytes(data))[0], expected)


@pytest.mark.parametrize("format", ["WAV", "AIFF", "AU", "FLAC", "MP3", "OGG"])
def test_a_truncated_file_fails_quietly(format, capfd):
    data = written(sweep(1), format)
    for cut in (data[:14], data[: len(data) * 2 // 3]):
        with pytest.raises(ValueError, match=r"row 0: the audio file is (truncated|damaged)"):
            decoded(cut)
    assert format == "MP3" or capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "make",
    [
        *(partial(written, format=format) for format in ("OGG", "NIST", "RF64", "W64", "CAF")),
        lambda samples: written(samples[:8_000], "OGG") + written(samples, "OGG"),
        partial(written, format="OGG", subtype="OPUS"),
        partial(encoded, format="ogg", codec="flac"),
        partial(encoded, format="adts", codec="aac"),
        partial(encoded, format="mp4", codec="aac", movflags="empty_moov", frag_duration="500000"),
        partial(encoded, format="asf", codec="wmav2"),
        partial(encoded, format="webm", codec="libopus"),
        partial(encoded, format="webm", codec="libopus", live="1"),
    ],
)
def test_a_cut_late_in_a_long_file_is_not_read_as_its_end(make):
    data = make(np.random.default_rng(0).uniform(-0.5, 0.5, (48_000, 1)).astype(np.float32))
    samples, rate = decoded(data)
    assert samples.shape[1] > 2.9 * rate
    for share in (0.53, 0.74, 0.97):
        with pytest.raises(ValueError, match=r"row 0: the audio file is (truncated|damaged)"):
            decoded(data[: int(len(data) * share)], crop="center", duration=0.1)


@pytest.mark.parametrize("tag", [b"", b"ID3\4\0\0\0\0\0\x10" + bytes(16)])
def test_aac_that_is_cut_anywhere_inside_a_frame(tag):
    data = encoded(sweep(1), "adts", "aac")
    with av.open(io.BytesIO(data)) as container:
        last = [packet.pos for packet in container.demux() if packet.size][-1]
    whole, _ = decoded(tag + data)
    assert np.array_equal(decoded(data + b"TAG" + bytes(125))[0], whole)
    for kept in (*range(1, 9), len(data) - last - 1):
        with pytest.raises(ValueError, match="row 0: the audio file is truncated"):
            decoded(tag + data[: last + kept])


def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.wav").write_bytes(written(sweep(1), "WAV"))
    with pytest.raises(ValueError, match="not an audio file"):
        decoded(b"ffconcat version 1.0\nfile a.wav\n", sample_rate=8_000)


def test_the_rate_of_an_audio_feature_is_the_default():
    feature = {"_type": "Audio", "sampling_rate": 8_000}
    features = {"info": {"features": {"a": feature, "all": {"_type": "List", "feature": feature}}}}
    file = {"bytes": written(sweep(0.5), "WAV"), "path": "a.wav"}
    rows = ArrowReader(pa.table({"a": [file], "all": [[file]]}, metadata={"huggingface": json.dumps(features)}))
    row = rows.arrow_decode().arrow_to_tensor().peek()
    assert row["a"]["sample_rate"] == 8_000 and row["a"]["samples"].shape == row["all"][0]["samples"].shape == (
        1,
        4_000,
    )
    assert rows.arrow_decode(mono=True, sample_rate=4_000).arrow_to_tensor().peek()["a"].shape == (2_000,)
