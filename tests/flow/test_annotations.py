"""Annotations that are not in upright pixels, transforms beside them, and several views of one file."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from media_helpers import decoded, opened, ruler, saved, turned
from PIL import ImageOps

from arrowpipes import ArrowReader

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

PHOTO = saved(ruler(40, 80))
CROPS = {"size": (8, 8), "mode": "RGB", "crop": "random"}


def reader(**columns):
    return ArrowReader(pa.table(columns))


def first(pipe):
    return pipe.arrow_to_tensor().peek()


def block(height=32, width=64):
    mask = np.zeros((height, width), np.uint8)
    mask[4:12, 40 % width : 56 % width] = 1
    return mask


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_annotations_of_the_stored_pixels_are_turned_with_them(format, orientation):
    photo = saved(block() * 255, format, exif=turned(orientation))
    upright = np.array(ImageOps.exif_transpose(opened(saved(block(), exif=turned(orientation)))))
    y, x = np.nonzero(upright)
    corners = np.array([x.min(), y.min(), x.max() + 1, y.max() + 1])
    rows = reader(x=[photo], m=[saved(block())], b=[[40, 4, 56, 12]], n=[[40 / 64, 4 / 32, 56 / 64, 12 / 32]])
    row = first(rows.arrow_decode("x", resize=32, masks="m", boxes={"b": "xyxy", "n": "xyxyn"}, annotated="stored"))
    assert np.array_equal(row["m"][0], upright) and np.array_equal(row["x"][0] > 128, upright)
    assert row["b"].tolist() == corners.tolist()
    assert row["n"].tolist() == (corners / (upright.shape[::-1] * 2)).tolist()

    rows = reader(x=[photo] * 3, m=[saved(block()), saved(upright), saved(block(), exif=turned(orientation))])
    if orientation > 4:
        assert all(np.array_equal(row["m"][0], upright) for row in rows.arrow_decode("x", masks="m").arrow_to_tensor())
    else:
        with pytest.raises(ValueError, match=r"'m' at .*row 0: .*EXIF orientation.*annotated="):
            list(rows.arrow_decode("x", masks="m", on_error="skip"))
        assert np.array_equal(
            first(rows.arrow_skip(1).arrow_decode("x", masks="m", annotated="upright"))["m"][0], upright
        )


def test_a_mask_that_lies_on_its_side_is_not_stretched_over_its_image():
    with pytest.raises(ValueError, match="64 x 32 pixels and its upright image 32 x 64"):
        first(reader(x=[saved(block())], m=[saved(block().T.copy())]).arrow_decode("x", masks="m"))


def test_a_square_mask_and_a_box_that_only_fits_unturned_need_a_choice():
    rows = reader(x=[saved(block(), exif=turned(6))], m=[saved(block(32, 32))], b=[[40, 4, 56, 12]])
    for options in ({"masks": "m"}, {"boxes": "b"}):
        with pytest.raises(ValueError, match="annotated='stored'"):
            first(rows.arrow_decode("x", **options))


@pytest.mark.parametrize("format", ["xyxy", "xywh", "cxcywh", "xy", "xyv"])
def test_fractions_move_as_pixels_do_and_each_is_refused_as_the_other(format):
    option = "keypoints" if format in ("xy", "xyv") else "boxes"
    pixels = np.array({"xy": [24.0, 12], "xyv": [24.0, 12, 2]}.get(format, [24.0, 12, 40, 20]))
    units = {"xy": [(80, 40), (16, 12)], "xyv": [(80, 40, 1), (16, 12, 1)]}.get(format, [(80, 40) * 2, (16, 12) * 2])
    rows = reader(x=[PHOTO] * 20, pixels=[[pixels]] * 20, fractions=[[pixels / units[0]]] * 20)

    def moved(**formats):
        return rows.arrow_decode("x", size=(12, 16), crop="random", flip=0.5, **{option: formats}).arrow_batch(20)

    batch = first(moved(pixels=format, fractions=format + "n"))
    np.testing.assert_allclose(batch["fractions"].numpy() * units[1], batch["pixels"], atol=1e-6)
    with pytest.raises(ValueError, match=r"'fractions' at .*row 0: .* are fractions .* ends in 'n'"):
        first(moved(fractions=format))
    with pytest.raises(ValueError, match=rf"'pixels' at .*row 0: .* are pixels.*format '{format}'"):
        first(moved(pixels=format + "n"))


def test_a_box_that_ends_before_it_begins_is_of_another_format():
    rows = reader(x=[PHOTO] * 2, b=[[[0.1, 0.2, 0.5, 0.6], [1, 2, 30, 20]], [[0, 0, 0, 0], [50, 10, 20, 20]]])
    with pytest.raises(ValueError, match=r"row 1: \[50.0, 10.0, 20.0, 20.0\] ends before it begins.*xywh"):
        list(rows.arrow_decode("x", boxes="b"))


@pytest.mark.parametrize("ragged", ["auto", "list"])
def test_an_image_without_objects_has_empty_tensors_of_the_usual_shape(ragged):
    mask = saved(block())
    objects = [{"box": []}, {"box": [[0, 0, 9, 9]] * 2}, {"box": []}, {"box": []}]
    rows = reader(x=[PHOTO] * 4, objects=objects, m=[[], [mask] * 2, [], []])
    pipe = rows.arrow_decode("x", size=(6, 8), boxes="objects.box", masks="m").arrow_batch(2)
    batches = list(pipe.arrow_to_tensor(ragged=ragged))
    assert [box.shape for batch in batches for box in batch["objects"]["box"]] == [(0, 4), (2, 4), (0, 4), (0, 4)]
    if ragged == "auto":
        assert [each.shape for batch in batches for each in batch["m"]] == [(n, 1, 6, 8) for n in (0, 2, 0, 0)]


@pytest.mark.parametrize("options", [{"boxes": "b"}, {"masks": "m"}, {"keypoints": "b"}])
def test_a_transform_may_not_change_the_size_under_annotations(options):
    rows = reader(x=[PHOTO], m=[saved(block())], b=[[20, 10, 40, 30]])
    with pytest.raises(ValueError, match=r"changed the size from \(40, 80\) to \(20, 40\)"):
        first(rows.arrow_decode("x", transform=lambda array, rng: array[::2, ::2], **options))
    assert first(rows.arrow_decode("x", transform=lambda array, rng: array.transpose(2, 0, 1), **options))


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize(("shape", "step"), [((20, 30), 1), ((20, 30), 2), ((3, 30), 1), ((30, 4), 1)])
def test_a_transform_may_return_its_channels_first_or_last(wrap, axes, shape, step):
    pixels = ruler(*shape)
    [image] = decoded([saved(pixels)], transform=lambda array, rng: wrap(array[::step, ::step].transpose(axes)))
    assert np.array_equal(image, pixels[::step, ::step])


def copies(count):
    return reader(x=[PHOTO] * 64).arrow_map(lambda table: {f"v{n}": table["x"] for n in range(count)})


def noise(strength):
    return lambda array, rng: array ^ rng.integers(0, strength, array.shape, np.uint8)


@pytest.mark.parametrize(
    "build",
    [
        lambda: copies(2).arrow_decode(["v0", "v1"], **CROPS),
        lambda: copies(2).arrow_decode("v0", **CROPS).arrow_decode("v1", **CROPS),
        lambda: (
            copies(2).arrow_decode("v0", **CROPS).arrow_select("v0", "v1").arrow_batch(4).arrow_decode("v1", **CROPS)
        ),
        lambda: copies(2).arrow_decode("v0", transform=noise(9)).arrow_decode("v1", transform=noise(9)),
        lambda: reader(v0=[PHOTO] * 9, v1=[PHOTO] * 9).arrow_decode(["v0", "v1"], flip=0.5),
    ],
)
def test_one_view_twice_is_refused(build):
    with pytest.raises(ValueError, match=r"'v0' and 'v1' hold the same files.*seed="):
        build()


def test_other_files_or_options_keep_equal_draws_and_another_seed_gives_another_view():
    pairs = reader(v0=[PHOTO] * 9, v1=[saved(255 - ruler(40, 80))] * 9)
    for pipe in (
        pairs.arrow_decode(["v0", "v1"], **CROPS),
        pairs.arrow_decode("v0", **CROPS).arrow_decode("v1", **CROPS),
    ):
        batch = first(pipe.arrow_batch(9))
        assert (batch["v0"].int() + batch["v1"] - 255).abs().max() <= 2
    clean = copies(2).arrow_decode("v0", **CROPS)
    batch = first(clean.arrow_decode("v1", **CROPS, transform=noise(4)).arrow_batch(9))
    assert 0 < (batch["v0"] ^ batch["v1"]).max() < 4
    batch = first(clean.arrow_decode("v1", **CROPS, seed=1).arrow_batch(9))
    assert not any(map(torch.equal, batch["v0"], batch["v1"]))


def test_building_a_chain_of_decoders_runs_none_of_them():
    calls = []
    pipe = copies(6)
    for n in range(6):
        pipe = pipe.arrow_decode(f"v{n}", **CROPS, seed=n, transform=lambda array, rng: calls.append(1) or array)
    assert not calls
    assert first(pipe)["v5"].shape == (3, 8, 8)
