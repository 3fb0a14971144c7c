"""Padding decoded images to the largest of their batch."""

import numpy as np
import pyarrow as pa
import pytest
from media_helpers import ruler, saved

from arrowpipes import ArrowReader

SHAPES = [(3, 5), (6, 2), None, (1, 1), (2, 9)]


def test_images_are_padded_below_and_on_the_right():
    rows = ArrowReader(pa.table({"x": [shape and saved(ruler(*shape)) for shape in SHAPES]}))
    pipe = rows.arrow_decode("x").arrow_batch(3).arrow_pad("x", value=7, multiple_of=2, mask="real")
    batches = list(pipe.arrow_to_tensor())
    assert [batch["x"].shape for batch in batches] == [(3, 3, 6, 6), (2, 3, 2, 10)]
    pairs = [pair for batch in batches for pair in zip(batch["x"].numpy(), batch["real"].numpy())]
    for shape, (image, real) in zip(SHAPES, pairs, strict=True):
        height, width = shape or (0, 0)
        assert real[:height, :width].all() and real.sum() == height * width
        assert np.array_equal(image[:, :height, :width], ruler(height, width).transpose(2, 0, 1))
        assert (image[:, ~real] == 7).all()


def test_boxes_are_padded_to_the_most_of_their_batch():
    table = pa.table({"x": [saved(ruler(9, 9))] * 5, "b": [[[1, 1, 5, 5]], [], [[2, 2, 3, 3]] * 2, None, []]})
    pipe = ArrowReader(table).arrow_decode("x", boxes="b").arrow_batch(3).arrow_pad("b", value=-1, mask="real")
    first, second = pipe.arrow_to_tensor()
    assert first["b"].tolist() == [[[1, 1, 5, 5], [-1] * 4], [[-1] * 4] * 2, [[2, 2, 3, 3]] * 2]
    assert first["real"].tolist() == [[True, False], [False, False], [True, True]]
    assert second["b"].shape == (2, 0, 4) and second["real"].shape == (2, 0)


def test_boxes_of_a_fixed_size_are_padded_like_any_list():
    boxes = pa.array([[[1, 1, 5, 5]], []], pa.list_(pa.list_(pa.float32(), 4)))
    rows = ArrowReader(pa.table({"x": [saved(ruler(9, 9))] * 2, "b": boxes, "label": [[3], []]}))
    batch = (
        rows.arrow_decode("x", boxes="b").arrow_pad(["b", "label"], length=5).arrow_batch(2).arrow_to_tensor().peek()
    )
    assert batch["b"].shape == (2, 5, 4) and batch["label"].shape == (2, 5)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ("x", {}, r"row 1 has fewer channels.*mode="),
        ("x", {"length": 8}, "size="),
        ("x", {"value": -100}, "does not fit the numbers"),
        (["x", "ids"], {}, "a call of their own"),
    ],
)
def test_refusals(columns, options, message):
    table = pa.table({"x": [saved(ruler(2, 2)), saved(ruler(2, 2)[:, :, 0].copy())], "ids": [[1], [2]]})
    with pytest.raises((ValueError, TypeError), match=message):
        list(ArrowReader(table).arrow_decode("x").arrow_batch(2).arrow_pad(columns, **options))
