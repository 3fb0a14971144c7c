"""Several views from one decode, the filters, padding to a size, and sizes from a column."""

import numpy as np
import pyarrow as pa
import pytest
import simplejpeg
from media_helpers import decoded, opened, ruler, saved, turned
from PIL import Image, ImageOps

from arrowpipes import ArrowLoader, ArrowReader

NOISE = np.random.default_rng(0).integers(0, 256, (90, 120, 3), dtype=np.uint8)
FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_the_filters_are_pillows(interpolation, mode, both_ways):
    """Across and then down. Some versions of Pillow choose the order by the sizes."""
    rng, filter = np.random.default_rng(0), FILTERS[interpolation]
    images = [Image.fromarray(NOISE[:height, :width]) for height, width in rng.integers(1, 90, (60, 2))]
    sizes = rng.integers(1, 70, (60, 2)).tolist()
    rows = ArrowReader(pa.table({"x": list(map(saved, images)), "size": sizes}))
    pipe = rows.arrow_decode("x", size="size", mode=mode, flip=1, interpolation=interpolation).arrow_to_tensor()
    for row, image, (height, width) in zip(pipe, images, sizes, strict=True):
        wanted = image.convert(mode).resize((width, image.height), filter).resize((width, height), filter)
        assert np.array_equal(row["x"].permute(1, 2, 0), np.atleast_3d(wanted)[:, ::-1])


@pytest.mark.parametrize("options", [{"crop": "random"}, {"crop": "center", "resize": 41}, {"pad": 3}, {}])
def test_the_core_changes_no_pixel(options, core, monkeypatch):
    files = [saved(NOISE, "JPEG", exif=turned(orientation)) for orientation in range(1, 9)] + [saved(NOISE[:7])]
    options = {"size": (37, 29), "flip": 0.5, "interpolation": "bicubic", **options}
    native = decoded(files, **options)
    monkeypatch.setattr("arrowpipes._util.native.core", None)
    assert np.array_equal(native, decoded(files, **options))


@pytest.mark.parametrize("shape", [(30, 90), (90, 31), (7, 10), (40, 48)])
@pytest.mark.parametrize("flip", [0, 1])
def test_padding_is_pillows_and_annotations_follow(shape, flip):
    height, width = shape
    file = saved(NOISE[:height, :width] | 128)
    row = {"x": file, "mask": saved(np.full(shape, 5, np.uint8)), "box": [0, 0, width, height]}
    rows = ArrowReader(pa.Table.from_pylist([row]))
    row = rows.arrow_decode("x", size=(40, 48), pad=114, flip=flip, masks="mask", boxes="box").arrow_to_tensor().peek()
    wanted = np.array(ImageOps.pad(opened(file), (48, 40), FILTERS["bilinear"], (114,) * 3))[:, :: -1 if flip else 1]
    assert np.abs(row["x"].permute(1, 2, 0).numpy().astype(int) - wanted).max() <= 1
    assert np.array_equal(row["mask"][0], (wanted[:, :, 0] != 114) * 5)
    down, across = np.nonzero(wanted[:, :, 0] != 114)
    assert row["box"].tolist() == pytest.approx([across.min(), down.min(), across.max() + 1, down.max() + 1], abs=1e-4)


@pytest.mark.parametrize("in_one_struct", [False, True])
def test_annotations_follow_each_view(in_one_struct):
    mask = np.zeros((48, 64), np.uint8)
    mask[8:32, 16:40] = 1
    row = {"x": saved(np.dstack([mask * 255] * 3)), "objects": {"mask": saved(mask), "box": [16, 8, 40, 32]}}
    rows = ArrowReader(pa.Table.from_pylist([{"all": row} if in_one_struct else row] * 12))
    image, masks, boxes = ("all." * in_one_struct + name for name in ("x", "objects.mask", "objects.box"))
    views = {"x": {"size": (40, 40)}, "small": {"size": (20, 30)}}
    pipe = rows.arrow_decode(image, crop="random", scale=(0.7, 1), flip=0.5, views=views, masks=masks, boxes=boxes)
    corners = set()
    for row in pipe.arrow_to_tensor():
        assert list(row) == ["x", "small", "x_objects", "small_objects"][: 2 if in_one_struct else 4]
        for name, view in views.items():
            pixels = row[name]["x"] if in_one_struct else row[name]
            objects = row[name]["objects"] if in_one_struct else row[f"{name}_objects"]
            assert objects["mask"].shape == (1, *view["size"])
            assert ((pixels[0] > 127) != objects["mask"][0]).float().mean() < 0.03
            down, across = np.nonzero(objects["mask"][0].numpy())
            box = [across.min(), down.min(), across.max() + 1, down.max() + 1]
            assert objects["box"].tolist() == pytest.approx(box, abs=0.6)
            corners.add(tuple(box))
    assert len(corners) > 12


def test_views_share_one_decode_and_draw_apart(monkeypatch):
    calls, decode = [], simplejpeg.decode_jpeg
    monkeypatch.setattr(simplejpeg, "decode_jpeg", lambda *a, **k: calls.append(1) or decode(*a, **k))
    file = saved(ruler(48, 64), "JPEG", quality=95)
    table = pa.table({"id": range(12), "x": [file] * 12, "label": range(12)})
    views = {"a": {}, "b": {}, "x": {"size": (24, 32), "crop": None, "flip": None}, "local": {"size": (6, 6)}}

    def loader(views=views, **reader):
        rows = ArrowReader(table, **reader).arrow_shuffle()
        pipe = rows.arrow_decode("x", size=(16, 16), mode="RGB", crop="random", flip=0.5, views=views)
        return ArrowLoader(pipe.arrow_batch(12).arrow_to_tensor())

    [batch] = loader()
    assert len(calls) == 12 and list(batch) == ["id", "a", "b", "x", "local", "label"]
    assert (
        batch["local"].shape == (12, 3, 6, 6)
        and len({*map(bytes, batch["a"].numpy()), *map(bytes, batch["b"].numpy())}) == 24
    )
    assert np.array_equal(batch["x"][0].permute(1, 2, 0), opened(file).resize((32, 24), FILTERS["bilinear"]))
    for part in (next(iter(loader(rank=rank, world_size=2))) for rank in range(2)):
        assert part["b"].equal(batch["b"][batch["id"].argsort()[part["id"]]])
    with pytest.raises(ValueError, match="another chain"):
        loader({**views, "b": {"scale": (0.5, 1)}}).load_state_dict(loader().state_dict())


def test_each_view_gets_the_rows_and_the_scale_that_it_needs():
    file = saved(ruler(400, 400), "JPEG", quality=95)
    views = {"tiny": {"size": (8, 8), "crop": "random", "scale": (0.3, 0.4)}, "whole": {"resize": 200}}
    rows = ArrowReader(pa.table({"x": [[file, None], [b"junk"]]})).arrow_decode("x", views=views, on_error="null")
    with pytest.warns(UserWarning):
        first, second = pa.concat_tables(rows).to_pylist()
    assert np.array_equal(np.transpose(first["whole"][0], (1, 2, 0)), decoded([file], resize=200)[0])
    assert first["tiny"][1] is None and second == {"tiny": [None], "whole": [None]}


@pytest.mark.parametrize("decodes_first", [False, True])
def test_batches_of_one_size_are_one_tensor(decodes_first):
    def crops(pipe):
        return pipe.arrow_decode("x", size="size", crop="random")

    rows = ArrowReader(pa.table({"x": [saved(NOISE, "JPEG")] * 8, "size": [[8, 12], [10, 6]] * 4})).arrow_shuffle()
    batches = crops(rows).arrow_batch(4, by="size") if decodes_first else crops(rows.arrow_batch(4, by="size"))
    assert sorted(batch["x"].shape for batch in batches.arrow_to_tensor()) == [(4, 3, 8, 12), (4, 3, 10, 6)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"views": {}}, "views must be a dict"),
        ({"views": {"a": {"mode": "L"}}}, "a view's own options"),
        ({"views": {"size": {}}}, "the data has already"),
        ({"views": {"a": {"crop": "random"}}}, "needs size="),
        ({"views": {"a": {}}, "columns": ["x", "y"]}, "of one column"),
        ({"views": {"a": {}, "a_y": {}}, "masks": "y"}, "would make 'a_y'"),
        ({"pad": 0}, "so it needs that"),
        ({"pad": True, "size": (4, 4)}, "value to fill with"),
        ({"pad": 300, "size": (4, 4)}, "no value that images of uint8"),
        ({"interpolation": "nearest"}, "interpolation must be"),
        ({"size": "sizes"}, "size= names a column"),
        ({"size": "y"}, r"\[height, width\], but column 'y' is binary"),
        ({"size": "size"}, r"holds \[0, 4\] at .*row 1"),
    ],
)
def test_refusals_of_views(options, message):
    table = pa.table({"x": [saved(NOISE)] * 2, "y": [saved(NOISE[:9])] * 2, "size": [[4, 4], [0, 4]]})
    with pytest.raises((ValueError, TypeError), match=message):
        ArrowReader(table).arrow_decode(**{"columns": "x", **options}).peek()
