"""Images and audio inside lists and structs."""

import datasets
import numpy as np
import pyarrow as pa
import pytest
from media_helpers import recorded, saved
from sources_helpers import write
from stage_helpers import with_workers

from arrowpipes import ArrowReader

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def shade(value, shape=(2, 3)):
    return saved(np.full(shape, value, np.uint8))


@pytest.fixture
def chats(tmp_path):
    part = {"text": datasets.Value("string"), "image": datasets.Image(), "audio": datasets.Audio()}
    features = datasets.Features(
        {"id": datasets.Value("int64"), "turns": [{"content": [part]}], "images": [datasets.Image()]}
    )

    def row(n):
        content = [{"text": f"t{n}"}, {"image": {"bytes": shade(n)}}, {"audio": {"bytes": recorded(np.zeros(n + 1))}}]
        images = [{"bytes": shade(n + k, (k + 1, 2))} for k in range(n % 3)]
        return {"id": n, "turns": [None, {"content": content}, {"content": []}] if n % 5 else None, "images": images}

    table = pa.Table.from_pylist([row(n) for n in range(40)], features.arrow_schema)
    return ArrowReader(write(tmp_path / "a.parquet", table, group=7))


def test_chat_data_keeps_its_shape(chats):
    rows = pa.concat_tables(chats.arrow_shuffle().arrow_decode(mono=True).arrow_shuffle().arrow_batch(6))
    rows.validate(full=True)
    assert sorted(rows["id"].to_pylist()) == list(range(40))
    for row in rows.to_pylist():
        n = row["id"]
        assert row["images"] == [[[[n + k] * 2] * (k + 1)] for k in range(n % 3)]
        content = [
            {"text": f"t{n}", "image": None, "audio": None},
            {"text": None, "image": [[[n] * 3] * 2], "audio": None},
            {"text": None, "image": None, "audio": [0] * (n + 1)},
        ]
        assert row["turns"] == ([None, {"content": content}, {"content": []}] if n % 5 else None)


@pytest.mark.parametrize("options", [{}, {"size": (4, 5), "mode": "L", "crop": "random"}])
def test_each_image_of_a_list_becomes_a_tensor(chats, options):
    pipe = chats.arrow_select("id", "images").arrow_shuffle().arrow_decode(**options).arrow_batch(8)
    seen = 0
    for batch in with_workers(pipe.arrow_to_tensor(ragged="list")):
        for n, images in zip(batch["id"].tolist(), batch["images"], strict=True):
            assert [image.unique().item() for image in images] == [n + k for k in range(n % 3)]
            assert [image.shape for image in images] == [(1, *options.get("size", (k + 1, 2))) for k in range(n % 3)]
            seen += 1
    assert seen == 40


def test_a_field_is_named_with_dots(chats):
    [part] = chats.arrow_decode("turns.content.image").peek()["turns"][1].as_py()[1]["content"][1:2]
    assert part["image"] == [[[1] * 3] * 2]
    schema = chats.arrow_decode("turns.content.image").schema
    assert "audio: struct<bytes" in str(schema.field("turns").type)
    with pytest.raises(ValueError, match=r"no column 'turns\.image'"):
        chats.arrow_decode("turns.image")


@pytest.mark.parametrize("list_of", [pa.list_, pa.large_list, pa.list_view, lambda type: pa.list_(type, 2)])
def test_unmarked_lists_of_any_kind_with_failures(list_of):
    rows = [[b"cut off", b""], [shade(1), None], None, [shade(2), b"junk"], [shade(3), shade(4)]]
    pipe = ArrowReader(pa.table({"x": pa.array(rows, list_of(pa.binary()))[1:]}))
    with pytest.raises(ValueError, match=r"column 'x' at .*row 2: it is not a JPEG"):
        list(pipe.arrow_decode("x"))
    for on_error, middle in (("null", [[[2], None]]), ("skip", [])):
        with pytest.warns(UserWarning):
            [table] = pipe.arrow_decode("x", size=(1, 1), mode="L", on_error=on_error)
        assert table["x"].to_pylist() == [[[1], None], None, *middle, [[3], [4]]]


def test_the_kind_inside_a_struct_is_told_by_the_files():
    table = pa.table({"s": [{"sound": recorded(np.zeros(3)), "picture": shade(9, (1, 1))}]})
    [row] = ArrowReader(table).arrow_decode(["s.sound", "s.picture"]).peek().to_pylist()
    assert row["s"] == {"sound": {"samples": [[0] * 3], "sample_rate": 16_000}, "picture": [[[9]]]}
    with pytest.raises(TypeError, match=r"as in 'column\.field'"):
        ArrowReader(table).arrow_decode("s")


def test_by_default_lists_beside_a_plain_image_column_are_decoded_too():
    features = datasets.Features({"cover": datasets.Image(), "pages": [datasets.Image()]})
    table = pa.Table.from_pylist(
        [{"cover": {"bytes": shade(1)}, "pages": [{"bytes": shade(2)}]}], features.arrow_schema
    )
    assert ArrowReader(table).arrow_decode().peek()["pages"][0].as_py() == [[[[2] * 3] * 2]]
    assert ArrowReader(table).arrow_decode("cover").peek()["pages"] == table["pages"]
