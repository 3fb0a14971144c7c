"""Mono audio, and crops of it."""

import numpy as np
import pyarrow as pa
import pytest
import soundfile
from media_helpers import recorded

from arrowpipes import ArrowReader

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

#: Each sample tells its own position.
RAMP = np.arange(32_000, dtype=np.int16)


def clips(files, **options):
    pipe = ArrowReader(pa.table({"x": files})).arrow_decode("x", mono=True, **options)
    return [None if clip is None else np.array(clip) * 2**15 for clip in pa.concat_tables(pipe)["x"].to_pylist()]


def test_mono_clips_are_lists_that_can_be_padded():
    files = [recorded(np.stack([RAMP[:5] * 4, RAMP[:5] * 2], axis=1)), recorded(RAMP[:3], format="WAV")]
    pipe = ArrowReader(pa.table({"x": files})).arrow_decode("x", mono=True).arrow_batch(2)
    batch = pipe.arrow_pad("x", mask="mask").arrow_to_tensor().peek()
    assert (batch["x"] * 2**15).tolist() == [[0, 3, 6, 9, 12], [0, 1, 2, 0, 0]]
    assert batch["mask"].sum(1).tolist() == [5, 3]
    assert clips([None, files[1]])[0] is None


def test_mono_refuses_mixed_rates():
    files = [recorded(RAMP[:800], 8000), recorded(RAMP[:1600])]
    with pytest.raises(ValueError, match=r"row 1: it is sampled at 16000 Hz and another clip at 8000 Hz.*sample_rate="):
        clips(files)
    second_rank = ArrowReader(pa.table({"x": files}), rank=1, world_size=2)
    with pytest.raises(ValueError, match="row 1: it is sampled at 16000 Hz"):
        list(second_rank.arrow_decode({"x": "audio"}, mono=True))
    assert [len(clip) for clip in clips(files, sample_rate=8000)] == [800, 800]


@pytest.mark.parametrize("format", ["WAV", "FLAC"])
def test_a_crop_decodes_only_its_own_frames(format, monkeypatch):
    files, asked, read = [recorded(RAMP, format=format)] * 20, [], soundfile.SoundFile.read
    monkeypatch.setattr(soundfile.SoundFile, "read", lambda file, n, *a, **k: asked.append(n) or read(file, n, *a, **k))
    middle, short = clips([files[0], recorded(RAMP[:100], format=format)], crop="center", duration=0.25)
    assert np.array_equal(middle, RAMP[14_000:18_000]) and np.array_equal(short, RAMP[:100])
    crops = clips(files, crop="random", duration=0.25)
    starts = [int(crop[0]) for crop in crops]
    assert all(np.array_equal(crop, RAMP[start : start + 4000]) for crop, start in zip(crops, starts))
    assert len(set(starts)) == 20 and min(starts) < 7000 and max(starts) > 21_000
    assert max(asked) == 4000


@pytest.mark.parametrize("rate", [11_025, 16_000, 44_100])
@pytest.mark.parametrize("format", ["FLAC", "MP3", "OGG"])
def test_a_resampled_crop_has_exactly_its_duration(format, rate):
    def tone(time):
        return np.sin(2 * np.pi * 50 * time**2) / 2

    file = recorded(tone(np.arange(rate) / rate), rate, format)
    [crop] = clips([file], crop="center", duration=0.333, sample_rate=16_000)
    assert len(crop) == 5328
    np.testing.assert_allclose(crop[50:-50] / 2**15, tone(0.3335 + np.arange(50, 5278) / 16_000), atol=0.06)


def test_a_crop_keeps_channels_and_notices_truncation():
    file = recorded(np.stack([RAMP, -RAMP], axis=1))
    pipe = ArrowReader(pa.table({"x": [file]})).arrow_decode("x", crop="center", duration=1)
    assert pipe.arrow_to_tensor().peek()["x"]["samples"].shape == (2, 16_000)
    with pytest.raises(ValueError, match=r"damaged|truncated"):
        clips([file[: len(file) // 3]], crop="center", duration=1)


@pytest.mark.parametrize("decode_first", [True, False])
def test_batches_under_a_budget_of_seconds(decode_first):
    frames = np.random.default_rng(0).integers(100, 1600, 40)
    files = [recorded(np.full(count, count, np.int16)) for count in frames]
    rows = ArrowReader(pa.table({"x": files, "seconds": frames / 16_000})).arrow_shuffle()
    budget = {"max_total": 0.25, "bucket_by": "seconds"}
    if decode_first:
        pipe = rows.arrow_decode("x", mono=True).arrow_batch(**budget)
    else:
        pipe = rows.arrow_batch(**budget).arrow_decode("x", mono=True)
    batches = [batch["x"] for batch in pipe.arrow_pad("x").arrow_to_tensor()]
    assert max(batch.numel() for batch in batches) <= 4000
    assert len(batches) == len(pipe) < 20
    clips = [(clip[clip != 0] * 2**15).tolist() for batch in batches for clip in batch]
    assert sorted(clips) == [[count] * count for count in sorted(frames)]


def test_a_flac_file_that_fails_leaves_its_neighbours_in_place():
    files = [recorded(np.random.default_rng(count).uniform(-1, 1, count)) for count in (300, 20_000, 500)]
    pipe = ArrowReader(pa.table({"x": [files[0], files[1][:9000], files[2]]}))
    with pytest.warns(UserWarning, match=r"row 1|1 values"):
        clips = pa.concat_tables(pipe.arrow_decode("x", mono=True, on_error="null"))["x"].to_pylist()
    whole = ArrowReader(pa.table({"x": files})).arrow_decode("x", mono=True).peek()["x"].to_pylist()
    assert clips == [whole[0], None, whole[2]]
