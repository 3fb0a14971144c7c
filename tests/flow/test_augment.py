"""Crops, flips and transforms, and the masks, boxes and keypoints that follow them."""

import numpy as np
import pyarrow as pa
import pytest
import simplejpeg
import torch
from media_helpers import decoded, opened, ruler, saved, turned
from PIL import Image, ImageOps
from sources_helpers import write

from arrowpipes import ArrowLoader, ArrowReader

NOISE = np.random.default_rng(0).integers(0, 256, (650, 700, 3), dtype=np.uint8)


def pillows_centre(file, resize, size, mode="RGB"):
    image = ImageOps.exif_transpose(opened(file)).convert(mode)
    width, height = (resize * side // min(image.size) for side in image.size)
    left, top = round((width - size[1]) / 2), round((height - size[0]) / 2)
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.atleast_3d(image.crop((left, top, left + size[1], top + size[0])))


@pytest.mark.parametrize(
    "shape", [(20, 27), (31, 44), (33, 41), (75, 50), (161, 213), (323, 397), (643, 699), (40, 700)]
)
def test_a_centre_crop_is_close_to_pillows(shape):
    """On noise, where a shift by a fraction of a pixel shows. The sizes need each of libjpeg's scales."""
    image = Image.fromarray(NOISE[: shape[0], : shape[1]])
    files = [saved(image, "JPEG", exif=turned(orientation)) for orientation in range(1, 9)]
    files += [saved(image.convert(mode), "JPEG") for mode in ("L", "CMYK")]
    files += [saved(image, "JPEG", progressive=True), saved(image, "JPEG", restart_marker_rows=1, subsampling=0)]
    files += [saved(image, "JPEG") + b"trailer", saved(image, exif=turned(6), compress_level=0)]
    for mode in ("RGB", "L", "RGBA"):
        crops = decoded(files, size=(28, 24), mode=mode, crop="center", resize=32)
        errors = [
            np.abs(crop - pillows_centre(f, 32, (28, 24), mode).astype(int)).mean() for crop, f in zip(crops, files)
        ]
        assert max(errors) < 2.5, (mode, errors)


def test_resize_alone_keeps_the_shape_and_a_centre_crop_covers_its_size():
    files = [saved(ruler(40, 60), "JPEG"), saved(ruler(90, 30))]
    assert [image.shape for image in decoded(files, resize=20)] == [(20, 30, 3), (60, 20, 3)]
    wide, tall = decoded(files, size=(10, 10), crop="center")
    assert np.abs(wide - pillows_centre(files[0], 10, (10, 10)).astype(int)).mean() < 2.5
    assert np.abs(tall - pillows_centre(files[1], 10, (10, 10)).astype(int)).mean() < 2.5
    assert {image.shape for image in decoded(files, size=(10, 40), crop="center", resize=12)} == {(10, 40, 3)}
    with pytest.raises(ValueError, match="30000 x 100 pixels exceed"):
        decoded([saved(ruler(300, 1))], resize=100, max_pixels=10_000)


def test_hidden_colours_do_not_bleed():
    pixels = np.zeros((8, 8, 4), np.uint8)
    pixels[:, ::2], pixels[:, 1::2] = (255, 0, 0, 0), (0, 0, 200, 255)
    [image] = decoded([saved(pixels)], size=(4, 4), crop="center")
    assert not image[:, :, :2].any()
    assert np.array_equal(image, Image.fromarray(pixels).resize((4, 4), Image.Resampling.BILINEAR))


def boxes_of(file, count, **options):
    """Each random crop's top, left, height and width, and whether it is flipped, told from where two points went."""
    table = pa.table({"x": [file] * count, "k": [[0.0, 0, 10, 10]] * count})
    moved = pa.concat_tables(ArrowReader(table).arrow_decode("x", size=(8, 8), crop="random", keypoints="k", **options))
    left, top, right, bottom = np.array(moved["k"].to_pylist()).T
    flipped = right < left
    width, height = 80 / np.abs(right - left), 80 / (bottom - top)
    left = np.where(flipped, 8 - left, left)
    return np.stack([-top * height / 8, -left * width / 8, height, width, flipped], axis=1).round().astype(int)


def test_random_crops_are_distributed_as_torchvisions():
    def by_the_paper(rng, height, width):
        for _ in range(10):
            area, ratio = height * width * rng.uniform(0.08, 1), np.exp(rng.uniform(np.log(3 / 4), np.log(4 / 3)))
            w, h = round(np.sqrt(area * ratio)), round(np.sqrt(area / ratio))
            if w <= width and h <= height:
                return rng.integers(height - h + 1), rng.integers(width - w + 1), h, w
        return 0, 0, height, width

    rng, count = np.random.default_rng(0), 4000
    ours = boxes_of(saved(np.zeros((75, 100), np.uint8)), count, flip=0.25)
    theirs = [by_the_paper(rng, 75, 100) for _ in range(count)]
    quantiles = [0, 0.1, 0.5, 0.9]
    np.testing.assert_allclose(
        np.quantile(ours[:, :4], quantiles, axis=0), np.quantile(theirs, quantiles, axis=0), atol=2
    )
    assert 0.22 < ours[:, 4].mean() < 0.28
    assert boxes_of(saved(ruler(30, 1000)), 1, scale=(0.9, 1)).tolist() == [[0, 480, 30, 40, 0]]


def test_a_random_crop_is_antialiased_and_decodes_less(monkeypatch):
    stripes = np.zeros((100, 100, 3), np.uint8)
    stripes[:, ::2] = 255
    crops = decoded([saved(stripes), saved(stripes, "JPEG")] * 5, size=(23, 23), crop="random", scale=(0.5, 1))
    assert np.abs(np.array(crops)[:, :, 1:-1] - 127.5).max() < 20

    heights, decode = [], simplejpeg.decode_jpeg
    monkeypatch.setattr(simplejpeg, "decode_jpeg", lambda *a, **k: heights.append(len(x := decode(*a, **k))) or x)
    decoded([saved(ruler(400, 60), "JPEG")] * 30, size=(64, 64), crop="random", scale=(0.1, 0.12))
    assert min(heights) < 150 and np.mean(heights) < 320

    heights.clear()
    decoded(
        [saved(ruler(side, side), "JPEG") for side in (31, 32, 64, 500)],
        size=(16, 16),
        crop="random",
        scale=(1, 1),
        ratio=(1, 1),
    )
    assert sorted(heights) == [16, 16, 31, 63]


def test_size_with_a_flip_keeps_the_pixels():
    files = [saved(NOISE[:40, :50], "JPEG"), saved(NOISE[:9, :9])] * 20
    plain = decoded(files, size=(9, 9), mode="RGB")
    assert np.array_equal(decoded(files, size=(9, 9), mode="RGB", flip=1), np.array(plain)[:, :, ::-1])
    assert np.array_equal(decoded(files[1:2], flip=1)[0], NOISE[:9, 8::-1])
    some = decoded(files, size=(9, 9), flip=0.5)
    flipped = [np.array_equal(image, whole[:, ::-1]) for image, whole in zip(some, plain)]
    assert 10 < sum(flipped) < 30
    assert all(np.array_equal(image, whole) for image, whole, flip in zip(some, plain, flipped) if not flip)


@pytest.mark.parametrize("options", [{}, {"progressive": True}])
def test_a_truncated_jpeg_fails_whatever_is_cropped(options, capfd):
    file = saved(NOISE[:200, :50], "JPEG", **options)
    pipe = ArrowReader(pa.table({"x": [file, file[:-300]] * 10}))
    pipe = pipe.arrow_decode("x", size=(8, 8), mode="RGB", crop="random", on_error="null")
    with pytest.warns(UserWarning):
        assert pa.concat_tables(pipe)["x"].is_valid().to_pylist() == [True, False] * 10
    assert capfd.readouterr().err == ""


# Draws


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    path = tmp_path_factory.mktemp("photos") / "a.parquet"
    return write(path, {"id": range(300), "x": [saved(ruler(48, 64), "JPEG")] * 300}, group=40)


def jitter(array, rng):
    array[0, 0] = rng.integers(0, 256, 3)
    return array


def augmented(rows, **options):
    return rows.arrow_decode("x", size=(32, 32), mode="RGB", crop="random", flip=0.5, **options)


def pairs(batches):
    return sorted((int(id), x.numpy().tobytes()) for batch in batches for id, x in zip(batch["id"], batch["x"]))


@pytest.mark.parametrize("options", [{}, {"transform": jitter}])
def test_draws_are_the_same_on_every_topology_and_after_a_resume(photos, options):
    def loader(workers=0, **reader):
        rows = augmented(ArrowReader(photos, **reader).arrow_shuffle(100), **options)
        return ArrowLoader(rows.arrow_batch(16).arrow_to_tensor(), num_workers=workers)

    expected = pairs(loader())
    assert len({pixels for _, pixels in expected}) > 290
    assert pairs([batch for rank in range(3) for batch in loader(rank=rank, world_size=3)]) == expected
    assert pairs(augmented(ArrowReader(photos).arrow_batch(7), **options).arrow_to_tensor()) == expected
    assert pairs(augmented(ArrowReader(photos), **options).arrow_shuffle().arrow_batch(9).arrow_to_tensor()) == expected
    first, resumed = loader(), loader(workers=2)
    batches = iter(first)
    before = [next(batches) for _ in range(5)]
    resumed.load_state_dict(first.state_dict())
    assert pairs([*before, *resumed]) == expected


def test_draws_are_new_for_each_epoch_seed_repeat_and_source(photos):
    def distinct(*runs):
        return len({pair for run in runs for pair in pairs(run)})

    def batches(rows, **options):
        return augmented(rows, **options).arrow_batch(50).arrow_to_tensor()

    rows = ArrowReader(photos).arrow_head(50)
    loader = ArrowLoader(batches(rows))
    assert distinct(loader, loader) == 100
    assert distinct(batches(rows), batches(rows)) == 50
    assert distinct(batches(rows), batches(rows, seed=1)) == 100
    assert distinct(batches(rows.arrow_repeat(3).arrow_shuffle())) == 150
    assert distinct(batches(rows.arrow_mux(ArrowReader(photos).arrow_head(50)))) == 100


def test_the_draws_are_pinned():
    """A resumed run must see the crops that it would have seen."""
    table = pa.table({"x": [saved(ruler(40, 40))] * 3, "box": [[10.0, 10, 20, 20]] * 3})
    pipe = ArrowReader(table).arrow_decode("x", size=(40, 40), crop="random", flip=0.5, boxes="box")
    assert np.round(pipe.peek()["box"].to_pylist(), 1).tolist() == [
        [0, 0, 7.3, 2.1],
        [0, 11.9, 10.8, 26.7],
        [5, 0, 30, 20],
    ]


def test_a_state_is_refused_for_other_draws(photos):
    state = ArrowLoader(augmented(ArrowReader(photos)).arrow_batch(8)).state_dict()
    ArrowLoader(augmented(ArrowReader(photos), seed=0).arrow_batch(8)).load_state_dict(state)
    with pytest.raises(ValueError, match="another chain"):
        ArrowLoader(augmented(ArrowReader(photos), seed=1).arrow_batch(8)).load_state_dict(state)


# Transforms


def test_a_transform_may_change_shape_type_and_library():
    files = [saved(ruler(6, 8), "JPEG")] * 3
    [plain, *_] = decoded(files, flip=1)

    def result(transform, **options):
        return decoded(files, flip=1, transform=transform, **options)[2]

    assert np.array_equal(result(lambda array, rng: array[1:, :, 0]), plain[1:, :, :1])
    assert np.array_equal(result(lambda array, rng: torch.from_numpy(array).permute(2, 0, 1)), plain)
    assert np.array_equal(result(lambda array, rng: Image.fromarray(array).rotate(180)), plain[::-1, ::-1])
    np.testing.assert_allclose(result(lambda array, rng: array / 255, dtype="float32"), plain / 255, rtol=1e-6)
    assert result(lambda array, rng: array, size=(2, 3), mode="L").shape == (2, 3, 1)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda array, rng: {"image": array}, "returned a dict"),
        (lambda array, rng: array / 255, r"returned float64 values.*dtype=\"float32\""),
    ],
)
def test_a_faulty_transform_is_no_damaged_file(photos, transform, message):
    with pytest.raises(ValueError, match=rf"transform= failed on column 'x' at .*a\.parquet, row 0: it {message}"):
        list(augmented(ArrowReader(photos), transform=transform, on_error="skip"))


def test_a_transforms_own_error_keeps_its_type_and_tells_the_row(photos):
    with pytest.raises(ZeroDivisionError, match="division by zero") as raised:
        list(augmented(ArrowReader(photos).arrow_skip(7), transform=lambda array, rng: 1 / 0, on_error="skip"))
    assert raised.value.__notes__ == [f"transform= on column 'x' had been given {photos}, row 7."]


# Masks, boxes and keypoints


@pytest.mark.parametrize("options", [{"crop": "random", "flip": 0.5}, {"crop": "center", "resize": 40}, {"flip": 0.5}])
@pytest.mark.parametrize("orientation", [1, 6, 7])
def test_masks_boxes_and_keypoints_stay_on_their_object(options, orientation):
    mask = np.zeros((240, 320), np.uint8)
    mask[60:150, 100:220] = 7
    upright = np.dstack([ruler(240, 320)[:, :, :2], (mask > 0).astype(np.uint8) * 255])
    stored = {1: upright, 6: np.rot90(upright), 7: upright[::-1, ::-1].swapaxes(0, 1)}[orientation]
    row = {
        "image": saved(np.ascontiguousarray(stored), "JPEG", quality=100, subsampling=0, exif=turned(orientation)),
        "mask": saved(mask[::2, ::2].copy()),
        "objects": {"label": [3], "bbox": [[100, 60, 120, 90]]},
        "corners": [100.0, 60, 220, 150],
        "middle": [{"box": [160, 105, 120, 90]}],
        "points": [[130, 100, 2], [190, 120, 1], [50, 50, 0]],
    }
    pipe = ArrowReader(pa.Table.from_pylist([row] * 40)).arrow_shuffle()
    boxes = {"objects.bbox": "xywh", "corners": "xyxy", "middle.box": "cxcywh"}
    pipe = pipe.arrow_decode("image", size=(32, 36), masks="mask", boxes=boxes, keypoints={"points": "xyv"}, **options)
    visible = 0
    for row in pa.concat_tables(pipe).to_pylist():
        image, mask = np.array(row["image"]), np.array(row["mask"])[0]
        left, top, right, bottom = row["corners"]
        assert row["objects"] == {
            "label": [3],
            "bbox": [pytest.approx([left, top, right - left, bottom - top], abs=1e-4)],
        }
        assert row["middle"][0]["box"][:2] == pytest.approx([(left + right) / 2, (top + bottom) / 2], abs=1e-4)
        y, x = np.mgrid[:32, :36] + 0.5
        depth = np.minimum.reduce([x - left, right - x, y - top, bottom - y])
        assert set(mask.flat) <= {0, 7}
        assert (mask[depth > 0.01] == 7).all() and (mask[depth < -0.01] == 0).all()
        assert (image[2][depth > 0.8] > 128).all() and (image[2][depth < -0.8] < 128).all()
        assert row["points"][2] == [0, 0, 0]
        for (x, y, shown), source in zip(row["points"], [(130, 100), (190, 120)]):
            assert shown or x == y == 0
            if shown:
                visible += 1
                seen = image[:2, min(int(y), 31), min(int(x), 35)] / 255 * (320, 240)
                assert np.abs(seen - source).max() < 8
    assert visible > 30


@pytest.mark.parametrize(
    ("points", "mirrored"),
    [
        ([1, 0, 2, 1, 3, 2], [9, 0, 7, 2, 8, 1]),
        ([[1, 0], [2, 1], [3, 2]], [[9, 0], [7, 2], [8, 1]]),
        ([[1, 0, 2, 1, 3, 2], [], [4, 0, 5, 1, 6, 2]], [[9, 0, 7, 2, 8, 1], [], [6, 0, 4, 2, 5, 1]]),
        ([[], [[1, 0], [2, 1], [3, 2]]], [[], [[9, 0], [7, 2], [8, 1]]]),
    ],
)
def test_left_and_right_keypoints_trade_places_in_a_flip(points, mirrored):
    table = pa.table({"x": [saved(ruler(4, 10))] * 20, "k": [points, None, [], points] * 5})
    moved = ArrowReader(table).arrow_decode("x", flip=0.5, keypoints="k", flip_pairs=[(1, 2)]).peek().to_pylist()
    for row, given in zip(moved, table["k"].to_pylist(), strict=True):
        is_flipped = row["x"][0][0][0] > 128
        assert row["k"] == (mirrored if is_flipped and given else given)
    assert mirrored in [row["k"] for row in moved]
    with pytest.raises(ValueError, match="row 0: it has an object of 3 points, but flip_pairs names 3"):
        ArrowReader(table).arrow_decode("x", flip=1, keypoints="k", flip_pairs=[(1, 3)]).peek()


def test_annotations_without_an_image_become_null_and_deep_masks_keep_their_values():
    mask = saved(np.full((4, 4), 1000, np.uint16))
    table = pa.table({"x": [None, saved(ruler(4, 4))], "m": [[mask], [mask, mask]], "b": [[0, 0, 1, 1], [0, 0, 1, 9]]})
    rows = ArrowReader(table).arrow_decode("x", size=(2, 2), masks="m", boxes="b", dtype={"m": "uint16"}).peek()
    assert rows["m"].to_pylist() == [[None], [[[[1000] * 2] * 2]] * 2]
    assert rows["b"].to_pylist() == [[None] * 4, [0, 0, 0.5, 2]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"crop": "random"}, "needs size="),
        ({"crop": "centre", "size": (4, 4)}, "crop must be"),
        ({"crop": "random", "size": (4, 4), "resize": 8}, "only for crop='center'"),
        ({"crop": "center", "size": (4, 4), "resize": 3}, "smaller than the crop"),
        ({"crop": "random", "size": (4, 4), "scale": (1, 0.5)}, r"\(least, most\)"),
        ({"scale": (0.5, 1)}, "only to images with crop='random'"),
        ({"flip": True}, "probability"),
        ({"flip": 50}, "probability"),
        ({"transform": "blur"}, "must be a function"),
        ({"dtype": "int8"}, "dtype must be"),
        ({"dtype": {"list": "uint16"}}, "only images and masks"),
        ({"duration": 1}, "needs crop="),
        ({"mono": True}, "mono= applies to audio"),
        ({"boxes": "id"}, "lists of numbers"),
        ({"boxes": {"b": "coco"}}, "must be one of"),
        ({"boxes": "b"}, "column 'b' at .*row 1: it has a list of 5 numbers"),
        ({"flip_pairs": [(0, 1)]}, "needs keypoints="),
        ({"columns": "list", "boxes": "b"}, "one image in each row"),
    ],
)
def test_refusals(options, message):
    file = saved(ruler(4, 4))
    table = pa.table({"id": [0, 1], "x": [file] * 2, "list": [[file]] * 2, "b": [[[0] * 4], [[0] * 4, [0] * 5]]})
    with pytest.raises((ValueError, TypeError), match=message):
        ArrowReader(table).arrow_decode(**{"columns": "x", **options}).peek()


@pytest.mark.parametrize("mode", ["RGB", "L", None])
def test_a_random_crop_has_pillows_pixels_and_none_from_beyond_its_edges(mode):
    data = saved(ruler(150, 200), "JPEG", quality=95)
    crops = decoded([data] * 16, size=(100, 100), crop="random", flip=0.5, mode=mode, scale=(0.1, 1))
    for crop, (top, left, height, width, flipped) in zip(
        crops, boxes_of(data, 16, flip=0.5, scale=(0.1, 1)), strict=True
    ):
        image = opened(data).convert(mode).crop((left, top, left + width, top + height))
        pixels = np.atleast_3d(image.resize((100, 100), Image.BILINEAR))[:, :: -1 if flipped else 1]
        assert np.abs(pixels.astype(int) - crop).max() <= 4


def test_a_jpeg_that_breaks_after_a_warning_never_gives_the_last_images_pixels():
    whole = saved(ruler(64, 64), "JPEG", progressive=True)
    at = whole.rindex(b"\xff\xda")
    broken = whole[:at] + b"junk" + whole[at : at + 4] + b"\x09" + whole[at + 5 :]
    for options in ({"size": (8, 8), "crop": "random"}, {}):
        with pytest.raises(ValueError, match=r"Cannot decode column 'x' at .*row 1"):
            decoded([whole, broken], **options)
