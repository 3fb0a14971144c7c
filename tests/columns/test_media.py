"""Images of every format against Pillow, and what becomes of files that fail."""

import io
import json
import pickle
import warnings

import imagecodecs
import numpy as np
import pyarrow as pa
import pytest
import soundfile
from media_helpers import opened, saved
from PIL import Image, ImageOps

from arrowpipes import ArrowReader, NestedEncoder

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FILES = pa.struct({"bytes": pa.binary(), "path": pa.string()})
MARKED = pa.schema(
    {"n": pa.int8(), "i": FILES, "a": FILES},
    {"huggingface": json.dumps({"info": {"features": {"i": {"_type": "Image"}, "a": {"_type": "Audio"}}}})},
)


def reader(files):
    return ArrowReader(pa.table({"x": files if isinstance(files, pa.Array) else pa.array(files, pa.binary())}))


def decode(files, kind="image", **options):
    """The column, and how many of its values failed."""
    pipe = pickle.loads(pickle.dumps(reader(files).arrow_decode({"x": kind}, on_error="null", **options)))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*decode|.*palette")
        column = pa.concat_tables([pipe.schema.empty_table(), *pipe])["x"].combine_chunks()
    column.validate(full=True)
    assert len(column) == len(files)
    return column, pipe.failures


def picture(mode="RGB", height=9, width=14):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 4), dtype=np.uint8))
    return image.convert(mode) if "A" in mode else image.convert("RGB").convert(mode)


def chw(image):
    return np.atleast_3d(image).transpose(2, 0, 1).tolist()


SAMPLES = [
    *((saved(picture(mode, *size)), mode) for mode in ("L", "RGB", "RGBA", "LA") for size in ((9, 14), (130, 131))),
    (saved(picture("1")), "L"),
    (saved(picture("P")), "RGB"),
    (saved(picture("P"), transparency=bytes(range(256))), "RGBA"),
    (saved(picture(), transparency=picture().getpixel((0, 0))), "RGB"),
    (saved(picture(), save_all=True, append_images=[picture().rotate(90)]), "RGB"),
    (imagecodecs.png_encode(np.asarray(picture()).astype(np.uint16) * 251), "RGB"),
    (saved(picture(), "JPEG"), "RGB"),
    (saved(picture(), "JPEG", progressive=True), "RGB"),
    (saved(picture(), "JPEG", keep_rgb=True), "RGB"),
    (saved(picture(), "JPEG") + b"trailer", "RGB"),
    (saved(picture("L"), "JPEG"), "L"),
    (saved(picture("CMYK"), "JPEG"), "RGB"),
    (saved(picture(), "WEBP"), "RGB"),
    (saved(picture("RGBA"), "WEBP", lossless=True), "RGBA"),
    (saved(picture("P"), "TIFF"), "RGB"),
]


@pytest.mark.parametrize("mode", [None, "RGB", "L", "RGBA"])
@pytest.mark.parametrize("size", [None, (9, 14), (5, 20)])
def test_images_match_pillow(mode, size):
    column, failures = decode([data for data, _ in SAMPLES], mode=mode, size=size, dtype="uint8")
    assert not failures
    if mode and size:
        assert column.type == pa.fixed_shape_tensor(pa.uint8(), (len(mode), *size))
    actual = column.to_numpy_ndarray().tolist() if mode and size else column.to_pylist()
    for index, (data, own_mode) in enumerate(SAMPLES):
        image = opened(data).convert("RGBA").convert(mode or own_mode)
        if size:
            image = image.resize(size[::-1], Image.Resampling.BILINEAR)
        # Some versions of Pillow resize down first where that is less work, and so round differently.
        np.testing.assert_allclose(actual[index], chw(image), 0, size == (5, 20), err_msg=str(index))


def test_sixteen_bit_grey_keeps_its_high_byte():
    data = saved(Image.fromarray(np.array([[0, 300, 65535]], np.uint16)))
    assert decode([data], dtype="uint8")[0].to_pylist() == [[[[0, 1, 255]]]]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("endian", "<>")
def test_exif_orientation(format, endian):
    exif, files = Image.Exif(), []
    exif.endian, exif[0x010F] = endian, "maker"
    for exif[0x0112] in range(1, 9):
        files.append(saved(picture(), format, exif=exif))
    assert decode(files)[0].to_pylist() == [chw(ImageOps.exif_transpose(opened(data))) for data in files]


def test_damaged_exif_is_ignored():
    data = saved(picture("CMYK"), "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0\x09\0abc")
    assert decode([data])[0].to_pylist() == [chw(opened(saved(picture("CMYK"), "JPEG")).convert("RGB"))]


def test_batches_larger_than_the_cache_keep_their_order():
    pixels = np.random.default_rng(0).integers(0, 256, (20, 200, 210, 3), dtype=np.uint8)
    files = [saved(Image.fromarray(image), compress_level=0) for image in pixels]
    column, _ = decode(files, mode="RGB", size=(200, 210))
    assert np.array_equal(column.to_numpy_ndarray(), pixels.transpose(0, 3, 1, 2))


@pytest.mark.parametrize("options", [{}, {"mode": "RGB", "size": (9, 14)}])
def test_nulls_and_failures_keep_their_places(options, tmp_path):
    data = saved(picture())
    (tmp_path / "a.png").write_bytes(data)
    paths = [{"path": str(tmp_path / name)} for name in ("a.png", "gone.png")]
    values = [{"bytes": b"sliced off"}, None, {"bytes": b"junk"}, {"bytes": data}, *paths, {}, {"bytes": b""}]
    column, failures = decode(pa.array(values, FILES)[1:], **options)
    assert column.is_valid().to_pylist() == [False, False, True, True, False, False, False]
    assert (
        np.ravel(column[2].as_py()).tolist()
        == np.ravel(column[3].as_py()).tolist()
        == np.ravel(chw(picture())).tolist()
    )
    assert failures == 3
    for value, reason in [(values[2], "not a JPEG"), (paths[1], r"gone\.png")]:
        with pytest.raises(ValueError, match=reason):
            reader(pa.array([value], FILES)).arrow_decode({"x": "image"}, **options).peek()
    assert decode([], **options)[1] == decode([None], **options)[1] == 0


def test_truncated_images_fail_quietly(capfd):
    whole = [data for data, _ in SAMPLES if not data.startswith(b"II")]
    files = [data[: int(len(data) * share)] for data in whole for share in (0.02, 0.3, 0.6, 0.95)]
    column, failures = decode(files, dtype="uint8")
    assert column.null_count == failures == len(files)
    assert capfd.readouterr().err == ""


def test_damaged_images_print_nothing(capfd):
    rng, files = np.random.default_rng(0), []
    for data in [data for data, _ in SAMPLES if not data.startswith(b"II")] * 20:
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] ^= rng.integers(1, 256)
        files.append(bytes(damaged))
    column, failures = decode(files, max_pixels=10**5, dtype="uint8")
    assert 0 < column.null_count == failures
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("RGB", "PNG", {}),
        ("P", "PNG", {}),
        ("RGB", "JPEG", {}),
        ("CMYK", "JPEG", {}),
        ("RGB", "WEBP", {}),
        ("RGB", "WEBP", {"lossless": True}),
        ("RGBA", "WEBP", {}),
    ],
)
def test_the_pixel_limit_is_checked_from_the_header(mode, format, options):
    data = saved(picture(mode), format, **options)
    assert decode([data], max_pixels=9 * 14)[1] == 0
    for file in [data] if format == "WEBP" else [data, data[:-20]]:
        with pytest.raises(ValueError, match="9 x 14 pixels exceed the limit of 125"):
            reader([file]).arrow_decode("x", max_pixels=9 * 14 - 1).peek()


def tones(rate=16000):
    time = np.arange(rate // 2) / rate
    return np.stack([np.sin(2 * np.pi * 440 * time), np.sin(2 * np.pi * 220 * time)]).astype(np.float32) / 2


def recorded(format, samples=None):
    file = io.BytesIO()
    soundfile.write(file, (tones() if samples is None else samples).T, 16000, format=format)
    return file.getvalue()


@pytest.mark.parametrize(("format", "tolerance"), [("WAV", 1e-4), ("FLAC", 1e-4), ("MP3", 0.05)])
@pytest.mark.parametrize("rate", [None, 8000])
def test_audio(format, tolerance, rate):
    files = [recorded(format), None, b"junk", recorded(format, tones()[0])]
    column, failures = decode(files, "audio", sample_rate=rate)
    stereo, null, failed, mono = column.to_pylist()
    assert null is failed is None and failures == 1
    assert stereo["sample_rate"] == mono["sample_rate"] == (rate or 16000)
    expected = tones(rate or 16000)[:, 500:-500]
    np.testing.assert_allclose(np.array(stereo["samples"])[:, 500:-500], expected, atol=tolerance)
    np.testing.assert_allclose(np.array(mono["samples"])[:, 500:-500], expected[:1], atol=tolerance)


def test_silent_and_streamed_wav_files():
    data = recorded("WAV")
    streamed = data[:40] + b"\xff" * 4 + data[44:]
    column, _ = decode([recorded("WAV", tones()[:, :0]), streamed], "audio", sample_rate=8000)
    assert [np.shape(clip["samples"]) for clip in column.to_pylist()] == [(2, 0), (2, 4000)]
    assert len(decode([], "audio")[0]) == 0


def test_encoded_media_decode_to_what_went_in():
    row = {"n": 1, "i": np.asarray(picture()), "a": {"array": tones(), "sampling_rate": 16000}}
    rows = NestedEncoder([row], schema=MARKED)
    assert b"Image" not in rows.arrow_decode().schema.metadata[b"huggingface"]
    [(_, image, audio)] = map(dict.values, rows.arrow_decode("i").arrow_decode().peek().to_pylist())
    assert image == chw(picture())
    assert audio == {"samples": tones().tolist(), "sample_rate": 16000}


def test_the_kind_of_an_unmarked_column():
    table = pa.table({"wav": [None, recorded("WAV")], "mp3": [recorded("MP3")] * 2, "png": [saved(picture())] * 2})

    def audio_columns(table, **options):
        schema = ArrowReader(table).arrow_decode(table.column_names, **options).schema
        return [field.name for field in schema if pa.types.is_struct(field.type)]

    assert audio_columns(table) == audio_columns(table, sample_rate=8000) == ["wav", "mp3"]
    assert audio_columns(table[:0]) == []
    assert audio_columns(table[:0], sample_rate=8000) == ["wav", "mp3", "png"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"columns": "z"}, ValueError, "no column 'z'"),
        ({"columns": []}, ValueError, "at least one column"),
        ({"columns": "n"}, TypeError, "'n' is int8"),
        ({"columns": {"i": "mesh"}}, ValueError, "'image', 'audio' or 'video'"),
        ({"columns": {"i": "audio"}}, ValueError, "marks it as image"),
        ({"size": 8}, TypeError, r"\(height, width\)"),
        ({"size": (8, 0)}, ValueError, "width must be at least 1"),
        ({"mode": "BGR"}, ValueError, "mode must be one of"),
        ({"sample_rate": 0.5}, TypeError, "sample_rate must be an integer"),
        ({"max_pixels": 0}, ValueError, "max_pixels"),
        ({"columns": "a", "size": (8, 8)}, ValueError, "size= applies to image"),
        ({"columns": "i", "sample_rate": 8000}, ValueError, "sample_rate= applies to audio"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        ArrowReader(MARKED.empty_table()).arrow_decode(**options)


def test_a_schema_without_media_says_what_to_do():
    with pytest.raises(ValueError, match=r"nothing to decode.*columns="):
        ArrowReader(MARKED.remove_metadata().empty_table()).arrow_decode()
