"""TIFF files keep their bits and bands, as tifffile reads them."""

import io

import numpy as np
import pytest
import tifffile
import torch
from media_helpers import decoded, opened, ruler, saved
from PIL import Image, ImageOps

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def tiff(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    return file.getvalue()


def packed(values, bits, photometric="minisblack"):
    """With so many bits a value. Rows must fill whole bytes."""
    flags = np.unpackbits(values.astype(">u2").view(np.uint8).reshape(-1, 2), axis=1)[:, -bits:]
    file = io.BytesIO(tiff(np.packbits(flags).reshape(len(values), -1), photometric=photometric, metadata=None))
    with tifffile.TiffFile(file) as stored:
        stored.pages.first.tags["ImageWidth"].overwrite(values.shape[1])
        stored.pages.first.tags["BitsPerSample"].overwrite(bits)
    return file.getvalue()


def bands(count, dtype):
    low = -120 if np.dtype(dtype).kind != "u" else 0
    return np.random.default_rng(0).uniform(low, 250 if dtype == "uint8" else 30_000, (6, 9, count)).astype(dtype)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "int32", "float32"])
@pytest.mark.parametrize("count", [2, 3, 4, 13])
def test_bands_come_as_stored_in_every_layout(dtype, count):
    pixels = bands(count, dtype)
    planes = pixels.transpose(2, 0, 1)
    files = [
        tiff(pixels, photometric="minisblack", planarconfig="contig"),
        tiff(pixels, photometric="minisblack", planarconfig="contig", compression="lzw", byteorder=">"),
        tiff(planes, photometric="minisblack", planarconfig="separate", compression="zlib", tile=(16, 16)),
        tiff(planes, photometric="minisblack", metadata={"axes": "CYX"}, bigtiff=True),
    ]
    if count > 2:
        files.append(tiff(pixels, photometric="rgb", planarconfig="contig", extrasamples=[0] * (count - 3)))
    for image in decoded(files):
        assert image.dtype == dtype and np.array_equal(image, pixels)
    assert np.array_equal(decoded(files, dtype="float32", flip=1)[-1], pixels[:, ::-1])


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("crop", [None, "center"])
def test_a_fourth_band_is_not_taken_for_opacity(dtype, crop):
    pixels = bands(4, dtype)
    pixels[:, ::2, 3] = 0
    [image] = decoded([tiff(pixels, photometric="rgb", extrasamples=[0])], size=(4, 6), crop=crop)
    planes = torch.from_numpy(pixels.astype(np.float32)).permute(2, 0, 1)[None]
    expected = torch.nn.functional.interpolate(planes, (4, 6), mode="bilinear", antialias=True)[0].permute(1, 2, 0)
    np.testing.assert_allclose(image, expected, atol=1.01)


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_a_mode_converts_as_pillow_does(mode):
    colours = Image.fromarray(ruler(6, 9))
    files = [tiff(bands(4, "uint8"), photometric="rgb", extrasamples=[extra]) for extra in (0, 1, 2)]
    files += [saved(colours.convert(each), "TIFF") for each in ("1", "L", "LA", "P", "CMYK")]
    files += [saved(colours, "TIFF", compression=each) for each in ("tiff_lzw", "jpeg")]
    files += [tiff(bands(1, "uint8"), photometric="miniswhite"), tiff(bands(3, "uint16"), photometric="rgb")]
    files += [packed(bands(1, "uint8")[:, :8, 0] % 16, 4)]
    for number, (image, file) in enumerate(zip(decoded(files, mode=mode, dtype="uint8"), files, strict=True)):
        assert np.array_equal(image, np.atleast_3d(opened(file).convert(mode))), number


def test_an_array_that_was_written_without_saying_which_axis_has_the_bands():
    pixels = bands(5, "uint16")
    for image in decoded([tiff(pixels), tiff(pixels.transpose(2, 0, 1))]):
        assert np.array_equal(image, pixels)


def test_values_that_the_dtype_cannot_hold_are_refused():
    for options in ({"mode": "RGB"}, {"dtype": "uint16"}):
        with pytest.raises(ValueError, match=r"row 0: its values are int16, which uint\d+ can't hold.*float32"):
            decoded([tiff(bands(3, "int16"), photometric="rgb")], **options)
    with pytest.raises(ValueError, match=r"bands.*max_pixels"):
        decoded([tiff(bands(13, "uint8"), photometric="minisblack", planarconfig="contig")], max_pixels=6 * 9)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_orientation(mode):
    image = Image.fromarray(ruler(6, 9)).convert(mode)
    files = [saved(image, "TIFF", tiffinfo={0x0112: orientation}) for orientation in range(1, 9)]
    for image, file in zip(decoded(files), files, strict=True):
        assert np.array_equal(image, ImageOps.exif_transpose(opened(file)).convert("RGB"))


@pytest.mark.parametrize("bits", [2, 4, 6, 12])
def test_masks_of_few_bits_keep_their_numbers(bits):
    labels = (np.arange(48).reshape(6, 8) % 2**bits).astype(np.uint8 if bits < 8 else np.uint16)
    files = [packed(labels, bits, each) for each in ("minisblack", "miniswhite")]
    files += [tiff(labels.astype(np.int32)), tiff(labels.astype(np.float32))]
    for image in decoded(files, mode="P"):
        assert image.dtype == np.uint8 and np.array_equal(image[:, :, 0], labels)
    assert np.array_equal(decoded([tiff(labels > 1, photometric="minisblack")], mode="P")[0][:, :, 0], labels > 1)
    with pytest.raises(ValueError, match=r'mask of int32, from -1 .*dtype="float32"'):
        decoded([tiff(labels.astype(np.int32) - 1)], mode="P")


def test_a_truncated_file_fails_quietly(capfd):
    data = tiff(bands(3, "uint16"), photometric="rgb")
    for cut in (data[:6], data[:40], data[:-20]):
        with pytest.raises(ValueError, match="Cannot decode column 'x' at the table, row 1"):
            decoded([data, cut])
    assert capfd.readouterr().err == ""
