"""Decoding images and audio in a chain."""

import io
import warnings

import datasets
import numpy as np
import pyarrow as pa
import pytest
import soundfile
import torch
from PIL import Image
from sources_helpers import write
from stage_helpers import values, with_workers

from arrowpipes import ArrowLoader, ArrowReader

BAD = (13, 14, 77)


def picture(shade, kind="PNG", size=(6, 4), **options):
    Image.new("RGB", size, (shade, 0, 0)).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def clip(frames, rate):
    soundfile.write(file := io.BytesIO(), np.full(frames, 0.25), rate, format="WAV")
    return file.getvalue()


@pytest.fixture
def damaged(tmp_path):
    photos = [picture(n)[:30] if n in BAD else picture(n) for n in range(100)]
    return ArrowReader(write(tmp_path / "a.parquet", {"id": range(100), "photo": photos}, group=10))


def test_the_media_columns_of_datasets_are_found(tmp_path):
    features = datasets.Features({"image": datasets.Image(), "sound": datasets.Audio(), "id": datasets.Value("int64")})
    rows = [{"image": {"bytes": picture(n)}, "sound": {"bytes": clip(800, 8000)}, "id": n} for n in range(20)]
    path = write(tmp_path / "a.parquet", pa.Table.from_pylist(rows, features.arrow_schema))
    pipe = ArrowReader(path).arrow_rename(image="photo").arrow_shuffle().arrow_batch(5).arrow_decode(sample_rate=4000)
    batches = with_workers(pipe.arrow_to_tensor())
    assert len(batches) == len(pipe) == 4
    for batch in batches:
        assert batch["photo"].shape == (5, 3, 4, 6) and batch["photo"].dtype == torch.uint8
        assert batch["photo"][:, 0, 0, 0].tolist() == batch["id"].tolist()
        assert batch["sound"]["samples"].shape == (5, 1, 400) and batch["sound"]["sample_rate"].tolist() == [4000] * 5
    assert list(ArrowReader(path).arrow_drop("sound").arrow_decode().arrow_to_tensor().peek()) == ["image", "id"]


def test_formats_orientation_size_and_mode():
    turned = Image.Exif()
    turned[0x0112] = 6
    pipe = ArrowReader(pa.table({"photo": [picture(9), picture(9, "WEBP"), picture(9, "JPEG", exif=turned)]}))
    shapes = [row["photo"].shape for row in pipe.arrow_decode("photo").arrow_to_tensor()]
    assert shapes == [(3, 4, 6), (3, 4, 6), (3, 6, 4)]
    resized = pipe.arrow_decode("photo", size=(2, 5), mode="L").arrow_shuffle().arrow_batch(3).arrow_to_tensor()
    assert resized.peek()["photo"].shape == (3, 1, 2, 5)


def test_an_error_names_file_row_and_column(damaged):
    pipe = damaged.arrow_shuffle(30).arrow_batch(8).arrow_decode("photo")
    for read in (list, with_workers):
        with pytest.raises(ValueError, match=r"column 'photo' at .*a\.parquet, row (13|14|77): .*on_error"):
            read(pipe)


@pytest.mark.parametrize("on_error", ["skip", "null"])
@pytest.mark.parametrize("place", ["before the shuffle", "after the batcher"])
def test_failures_are_counted_and_reported(damaged, on_error, place):
    def build():
        if place == "after the batcher":
            return damaged.arrow_shuffle().arrow_batch(8).arrow_decode("photo", on_error=on_error)
        return damaged.arrow_decode("photo", on_error=on_error).arrow_shuffle().arrow_batch(8)

    def check(pipe, tables):
        good = [n for n, photo in zip(values(tables), values(tables, "photo")) if photo and photo[0][0][0] == n]
        assert sorted(good) == sorted(set(range(100)) - set(BAD)) and pipe.failures == 3
        assert len(values(tables)) == (97 if on_error == "skip" else 100)

    with pytest.warns(UserWarning) as caught:
        check(pipe := build(), list(pipe))
    assert "a.parquet, row" in str(caught[0].message) and "3 values could not be decoded" in str(caught[-1].message)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        check(pipe := build(), with_workers(pipe))


@pytest.mark.filterwarnings("ignore:.*decode")
def test_a_loader_counts_failures_too_and_skipping_gives_up_len(damaged):
    pipe = damaged.arrow_decode("photo", on_error="skip").arrow_to_tensor()
    assert sum(len(batch["id"]) for batch in ArrowLoader(pipe, batch_size=8, num_workers=2)) == 97
    assert pipe.failures == 3 and len(damaged.arrow_decode("photo", on_error="null")) == 100
    with pytest.raises(TypeError, match=r"no len\(\), because arrow_decode.*skip"):
        len(pipe)


@pytest.mark.parametrize(("on_error", "rows"), [("skip", 97), ("null", 100)])
def test_failures_are_reported_as_a_cache_fills(damaged, tmp_path, on_error, rows):
    pipe = damaged.arrow_decode("photo", size=(2, 2), mode="RGB", on_error=on_error).arrow_cache(tmp_path / "cache")
    with pytest.warns(UserWarning) as caught:
        first = values(pipe, "photo")
    assert len(caught) == 2 and any("2 failed here" in str(each.message) for each in caught)
    assert len(first) == rows and values(pipe, "photo") == first and first[9] == [9] * 4 + [0] * 8


def test_an_image_past_the_limit_is_refused(damaged):
    with pytest.raises(ValueError, match=r"row 0.*max_pixels"):
        damaged.arrow_decode("photo", max_pixels=23).peek()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to decode"),
        ({"columns": "foto"}, "no column 'foto'"),
        ({"columns": "id"}, "only binary"),
        ({"columns": "photo", "size": 8}, r"\(height, width\)"),
        ({"columns": "photo", "sample_rate": 8000}, "applies to audio"),
        ({"columns": "photo", "on_error": "ignore"}, "must be one of"),
    ],
)
def test_refusals(damaged, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        damaged.arrow_decode(**options)
