"""Images whose values are not plain colours: 16 bits, palettes, and orientation outside EXIF."""

import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import torch
from media_helpers import decoded, opened, ruler, saved, turned
from PIL import Image, ImageOps, PngImagePlugin

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

DEEP = np.random.default_rng(0).integers(0, 65536, (5, 7, 4)).astype(np.uint16)
LABELS = np.random.default_rng(0).integers(0, 4, (6, 8)).astype(np.uint8)


def palette(labels=LABELS):
    image = Image.fromarray(labels)
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0])
    return image


def two_bit_grey(values):
    def chunk(name, content):
        return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))

    row = bytes([0, sum(value << shift for value, shift in zip(values, (6, 4, 2, 0)))])
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 4, 1, 2, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(row)) + chunk(b"IEND", b"")


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_sixteen_bits_come_as_stored_unless_mode_or_dtype_asks_for_eight(channels):
    pixels = np.ascontiguousarray(DEEP[:, :, :channels])
    files = [imagecodecs.png_encode(pixels)] * 2
    for dtype in (None, "uint16", np.uint16, torch.float32):
        assert np.array_equal(decoded(files, dtype=dtype)[0], pixels)
    assert np.array_equal(decoded(files, dtype="uint8")[0], pixels >> 8)
    with pytest.warns(UserWarning, match=r"'x' at .*row \d is a 16-bit image.*dtype=\"uint16\"") as caught:
        narrowed = decoded(files, mode="RGB")
    assert len(caught) == 1
    assert np.array_equal(narrowed[0], Image.fromarray((pixels >> 8).astype(np.uint8).squeeze()).convert("RGB"))


@pytest.mark.parametrize("order", [1, -1])
def test_a_column_of_two_depths_needs_a_dtype(order):
    files = [saved(LABELS), saved(DEEP[:, :, 0].copy())][::order]
    with pytest.raises(ValueError, match=r"row 1: its values are uint.*Pass dtype="):
        decoded(files, on_error="skip")
    assert np.array_equal(decoded(files, dtype="uint16")[::order][1], DEEP[:, :, :1])


def test_sixteen_bits_survive_modes_resizing_and_other_formats():
    flat = np.full((8, 12), 1000, np.uint16)
    files = [saved(flat), saved(flat, "TIFF"), imagecodecs.png_encode(np.dstack([flat] * 3))]
    for mode, value in (("L", [1000]), ("RGB", [1000] * 3), ("RGBA", [1000, 1000, 1000, 65535])):
        for crop in (None, "center"):
            images = decoded(files, dtype="uint16", mode=mode, size=(4, 5), crop=crop)
            assert np.array_equal(images, np.broadcast_to(value, (3, 4, 5, len(mode))))
    assert np.array_equal(decoded([saved(LABELS)], dtype="uint16")[0][:, :, 0], LABELS)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "GIF", "BMP"])
def test_a_palette_gives_its_numbers_or_a_warning(format):
    file = saved(palette(), format, **({"optimize": False} if format == "GIF" else {}))
    assert np.array_equal(decoded([file], mode="P")[0][:, :, 0], LABELS)
    with pytest.warns(UserWarning, match=r"row 0 is a palette image.*mode=\"P\""):
        [colours] = decoded([file])
    assert np.array_equal(colours, palette().convert("RGB"))
    assert np.array_equal(decoded([file], mode="RGB")[0], colours)


def test_labels_are_never_blended_or_stretched():
    [large] = decoded([saved(palette(), transparency=0)], mode="P", size=(16, 24))
    assert np.array_equal(large[:, :, 0], Image.fromarray(LABELS).resize((24, 16), Image.Resampling.NEAREST))
    files = [saved(LABELS), saved(LABELS > 1), saved(LABELS.astype(np.uint16)), two_bit_grey([0, 1, 2, 3])]
    for image, labels in zip(decoded(files, mode="P"), [LABELS, LABELS > 1, LABELS, [[0, 1, 2, 3]]], strict=True):
        assert np.array_equal(image[:, :, 0], labels)
    with pytest.raises(ValueError, match="row 0: it has 3 channels and no palette"):
        decoded([saved(ruler(4, 4))], mode="P")
    with pytest.raises(ValueError, match=r"values up to 300; pass dtype=\"uint16\""):
        decoded([saved(np.array([[3, 300]], np.uint16))], mode="P")


@pytest.mark.parametrize("step", [1, 17])
def test_a_bmp_mask_of_four_bits(step):
    greys = b"".join(bytes([number * step] * 3 + [0]) for number in range(16))
    header = struct.pack("<IHHIIiiHHIIiiII", 122, 0, 0, 118, 40, 4, 1, 1, 4, 0, 4, 0, 0, 16, 0)
    file = b"BM" + header + greys + bytes([0x01, 0x29, 0, 0])
    assert decoded([file], mode="P")[0].ravel().tolist() == [0, 1, 2, 9]
    assert decoded([file], mode="L")[0].ravel().tolist() == [0, step, 2 * step, 9 * step]


def with_xmp(format, xmp, **options):
    if format in ("JPEG", "WEBP"):
        data = saved(ruler(6, 9), format, **options, **({"xmp": xmp.encode()} if format == "WEBP" else {}))
        segment = b"http://ns.adobe.com/xap/1.0/\0" + xmp.encode()
        marker = b"\xff\xe1" + struct.pack(">H", len(segment) + 2)
        return data[:2] + marker + segment + data[2:] if format == "JPEG" else data
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", xmp, zip=format == "compressed PNG")
    return saved(ruler(6, 9), pnginfo=text, **options)


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "PNG", "compressed PNG"])
@pytest.mark.parametrize("written", ['<d tiff:Orientation="{}"/>', "<tiff:Orientation>{}</tiff:Orientation>"])
def test_orientation_in_xmp_counts_where_exif_has_none(format, written):
    files = [with_xmp(format, written.format(orientation)) for orientation in range(1, 9)]
    plain = with_xmp(format, "")
    expected = []
    for orientation in range(1, 9):
        expected.append(ImageOps.exif_transpose(opened(saved(opened(plain), exif=turned(orientation)))))
    for options in ({}, {"resize": 6}):
        for image, upright in zip(decoded(files, **options), expected, strict=True):
            assert np.array_equal(image, upright)
    assert decoded([with_xmp(format, written.format(6), exif=turned(1))])[0].shape == (6, 9, 3)


def test_orientation_in_a_png_text_chunk():
    exif, text = turned(8).tobytes(), PngImagePlugin.PngInfo()
    text.add_text("Raw profile type exif", f"\nexif\n{len(exif):8}\n{exif.hex()}\n", zip=True)
    file = saved(ruler(6, 9), pnginfo=text)
    assert np.array_equal(decoded([file])[0], np.rot90(ruler(6, 9)))
