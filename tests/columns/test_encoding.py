import datetime as dt
import decimal
import io
import json
import pickle
import re
import uuid

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image

from arrowpipes._arrow.features import declared_shape, without_features
from arrowpipes._columns.encoding.rows import RowEncoder
from arrowpipes._columns.encoding.snapshot import snapshot
from arrowpipes._columns.media.finding import marked_media

LABEL = {"names": ["O", "B", "I"], "_type": "ClassLabel"}
INTS = pa.list_(pa.int32())
NOON = dt.datetime(2020, 1, 2, 12)


def schema_of(type, feature=None):
    metadata = feature and {"huggingface": json.dumps({"info": {"features": {"x": feature}}})}
    return pa.schema({"x": type}, metadata)


def encode(schema, values):
    rows = [{"x": value} for value in values]
    encoder = RowEncoder.infer(rows) if schema is None else RowEncoder(schema)
    table = pickle.loads(pickle.dumps(encoder)).encode(rows, range(100, 100 + len(rows)))
    table.validate(full=True)
    assert table.schema.equals(encoder.schema, check_metadata=True)
    return table["x"]


@pytest.mark.parametrize(
    ("type", "values", "expected"),
    [
        (pa.int8(), [1, 2.0, True, np.int64(4), torch.tensor(5), np.array(6), pa.scalar(7)], [1, 2, 1, 4, 5, 6, 7]),
        (pa.uint64(), [2**64 - 1], None),
        (pa.float16(), [1.5, 2, torch.tensor(3, dtype=torch.bfloat16)], [1.5, 2, 3]),
        (pa.float32(), [torch.tensor(1.0, requires_grad=True), float("inf")], [1, float("inf")]),
        (pa.bool_(), [True, 0, np.True_], [True, False, True]),
        (pa.string_view(), ["a", np.str_("b")], None),
        (pa.binary(2), [b"ab", bytearray(b"cd")], None),
        (pa.decimal128(5, 2), [decimal.Decimal("1.25"), 3], None),
        (pa.timestamp("s"), [NOON, np.datetime64(NOON, "ns"), 0], [NOON, NOON, dt.datetime(1970, 1, 1)]),
        (pa.date32(), [NOON.date(), np.datetime64("2020-01-02")], [NOON.date()] * 2),
        (pa.time32("s"), [dt.time(0), dt.time(1)], None),
        (pa.list_(pa.duration("s")), [np.array([10**9], "m8[ns]"), []], [[dt.timedelta(seconds=1)], []]),
        (INTS, [(1,), range(2), np.array([2.0]), torch.arange(2), pa.array([3])], [[1], [0, 1], [2], [0, 1], [3]]),
        (INTS, [np.ma.array([1, 2], mask=[0, 1]), np.array([3], ">i4")], [[1, None], [3]]),
        (pa.list_(pa.string()), [np.array(["a"]), np.array(["b", None], object)], [["a"], ["b", None]]),
        (pa.large_list(INTS), [np.ones((1, 2), int), [torch.arange(1)], np.ones((2, 0))], [[[1, 1]], [[0]], [[], []]]),
        (pa.list_(pa.int16(), 2), [[1, 2], np.array([3, 4])], [[1, 2], [3, 4]]),
        (pa.list_(pa.int8(), 2), [np.array([3, 4])], [[3, 4]]),
        (pa.list_view(pa.int8()), [[1], [], [2, 3]], None),
        (pa.struct({"a": pa.int8(), "b": INTS}), [{"a": 1}, {}], [{"a": 1, "b": None}, {"a": None, "b": None}]),
        (pa.struct([pa.field("a", pa.int8(), nullable=False)]), [{"a": 1}], None),
        (pa.map_(pa.string(), pa.int8()), [{"a": 1}, [("b", None)], {}], [[("a", 1)], [("b", None)], []]),
        (pa.dictionary(pa.int8(), pa.string()), [str(number) for number in range(300)], None),
        (pa.run_end_encoded(pa.int32(), pa.string()), ["a", "a", "b"], None),
        (pa.fixed_shape_tensor(pa.int8(), (2, 2)), [np.eye(2), [1, 2, 3, 4]], [[1, 0, 0, 1], [1, 2, 3, 4]]),
        (pa.uuid(), [uuid.UUID(int=5)], None),
        (pa.json_(), [{"a": np.arange(2)}, "[1]", "text"], ['{"a":[0,1]}', "[1]", '"text"']),
    ],
    ids=lambda value: str(value) if isinstance(value, pa.DataType) else "",
)
def test_values_that_fit(type, values, expected):
    expected = values if expected is None else expected
    assert encode(schema_of(type), values).to_pylist() == expected
    assert encode(schema_of(type), [None, *values, None]).to_pylist() == [None, *expected, None]
    assert encode(schema_of(type), [None]).to_pylist() == [None]
    assert len(encode(schema_of(type), [])) == 0


@pytest.mark.parametrize(
    ("type", "good", "bad", "path", "shown"),
    [
        (pa.int32(), 1, 1.5, "x", "1.5"),
        (pa.int32(), 1, torch.tensor(1.5), "x", "1.5"),
        (pa.int32(), 1, float("nan"), "x", "nan"),
        (pa.int32(), 1, "7", "x", "'7'"),
        (pa.uint8(), 1, -1, "x", "-1"),
        (pa.int64(), 1, 2**63, "x", str(2**63)),
        (pa.float32(), 1.0, 1e300, "x", "1e+300"),
        (pa.float64(), 1.0, 2**53 + 1, "x", str(2**53 + 1)),
        (pa.bool_(), True, 2, "x", "2"),
        (pa.string(), "a", b"a", "x", "b'a'"),
        (pa.binary(), b"a", "a", "x", "'a'"),
        (pa.timestamp("s"), NOON, NOON.replace(microsecond=5), "x", "datetime"),
        (pa.date32(), NOON.date(), NOON, "x", "datetime"),
        (pa.date32(), NOON.date(), np.datetime64(NOON), "x", "2020"),
        (pa.list_(pa.string()), ["a"], "abc", "x", "'abc'"),
        (INTS, [1], b"ab", "x", "b'ab'"),
        (INTS, [1], {1}, "x", "{1}"),
        (INTS, [1] * 9000, [1, 2, 2.5], "x[2]", "2.5"),
        (INTS, np.ones(2), np.array([1, 2.5]), "x[1]", "2.5"),
        (INTS, np.arange(2), np.array([1, 2**40]), "x[1]", str(2**40)),
        (INTS, [1], np.ones((1, 2), int), "x[0]", "[1, 1]"),
        (pa.list_(pa.int8(), 2), [1, 2], [1], "x", "[1]"),
        (pa.list_(pa.field("item", pa.int8(), nullable=False)), [1], [1, None], "x[1]", "None"),
        (pa.struct({"a": INTS}), {"a": []}, {"a": [], "b": 7}, "x.b", "7"),
        (pa.struct({"a": pa.int8()}), {"a": 1}, [("a", 1)], "x", "[('a', 1)]"),
        (pa.list_(pa.struct({"a": INTS})), [{"a": [1]}], [None, {"a": [0, 0, "z"]}], "x[1].a[2]", "'z'"),
        (pa.map_(pa.string(), pa.int8()), {"a": 1}, {None: 1}, "x[0].key", "None"),
        (pa.fixed_shape_tensor(pa.int8(), (2, 3)), np.ones((2, 3)), np.ones((3, 2)), "x", "array"),
    ],
    ids=lambda value: str(value) if isinstance(value, pa.DataType) else "",
)
def test_a_misfit_is_named_by_row_path_and_value(type, good, bad, path, shown):
    for before in ([good, good, good], [None, good, None]):
        with pytest.raises(ValueError, match=f"Row 103, field '{re.escape(path)}': can't encode .*{re.escape(shown)}"):
            encode(schema_of(type), [*before, bad, good])


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (1, 1.5),
        (1, True),
        (1, torch.tensor(True)),
        (True, 1),
        (1.5, True),
        (None, 1),
        ([], [1]),
        (["a"], "abc"),
        ([5], [5, 6, 7, 8, 9, 10, 11, 12, 13, False]),
        (np.arange(2), np.ones(2, bool)),
        (np.ones(2, np.float32), np.full(2, 0.1)),
        ({"a": 1}, {"a": 1, "b": 2}),
        (NOON, NOON.replace(tzinfo=dt.timezone.utc)),
        (NOON, 5),
    ],
)
def test_a_later_row_must_fit_the_inferred_schema(first, later):
    encoder = RowEncoder.infer([{"x": first}])
    encoder.encode([{"x": first}], range(1))
    with pytest.raises(ValueError, match=r"(?s)Row 7, field 'x.*schema="):
        encoder.encode([{"x": later}], range(7, 8))


@pytest.mark.parametrize(
    ("values", "type"),
    [
        ([None, 1, 2.5], pa.float64()),
        ([[], None, [None], [1]], pa.list_(pa.int64())),
        ([np.array([]), np.arange(2, dtype=np.uint16)], pa.list_(pa.uint16())),
        ([torch.ones(2, 3), torch.ones(1, 4)], pa.list_(pa.list_(pa.float32()))),
        ([np.ones((0, 3), np.int8)], pa.list_(pa.list_(pa.int8()))),
        ([np.float32(1), torch.tensor(2.0)], pa.float32()),
        ([{"a": True}, {"a": None, "b": np.array(["s"])}], pa.struct({"a": pa.bool_(), "b": pa.list_(pa.string())})),
        ([np.array(["2020-01-01"], "M8[ns]")], pa.list_(pa.timestamp("ns"))),
        ([NOON.replace(tzinfo=dt.timezone.utc)], pa.timestamp("us", "UTC")),
        ([decimal.Decimal("1.5"), decimal.Decimal("10.25")], pa.decimal128(4, 2)),
    ],
)
def test_inference_looks_at_every_value(values, type):
    assert encode(None, values).type == encode(None, values[::-1]).type == type


def test_mixed_first_rows_are_refused():
    for values in ([1, "a"], [[1], 1], [1, True], ["a", b"a"], [{"a": 1}, [1]]):
        with pytest.raises(ValueError, match=r"Row 10[01], field 'x'.*schema="):
            encode(None, values)
    with pytest.raises(TypeError, match=r"'x\[\].a'.*object"):
        encode(None, [[{"a": object()}]])


def test_rows_and_schemas_are_checked():
    encoder = RowEncoder(pa.schema([pa.field("a", pa.int8(), nullable=False), ("b", pa.int8())]))
    assert encoder.encode([{"a": 1}], range(1)).to_pylist() == [{"a": 1, "b": None}]
    with pytest.raises(ValueError, match=r"Row 1, field 'a'.*not nullable"):
        encoder.encode([{"a": 1}, {"b": 1}], range(2))
    with pytest.raises(ValueError, match=r"Row 4, field 'c'.*no such field"):
        encoder.encode([{"a": 1}, {"a": 1, "c": 1}], range(0, 8, 4))
    with pytest.raises(TypeError, match="Row 1 must be a dict"):
        encoder.encode([{"a": 1}, None], range(2))
    with pytest.raises(TypeError, match=r"pyarrow\.Schema or a datasets\.Features, not dict"):
        RowEncoder({"a": pa.int8()})
    with pytest.raises(ValueError, match="schema="):
        RowEncoder.infer([])


def test_a_null_list_is_no_null_item():
    encoder = RowEncoder(schema_of(pa.list_(pa.field("item", pa.int8(), nullable=False), 2)))
    rows = [{"x": None}, {"x": [1, 2]}]
    assert encoder.encode(rows, range(2)).to_pylist() == rows


def test_labels_as_names_and_numbers_in_any_order():
    schema = schema_of(pa.list_(pa.int64()), {"feature": LABEL, "_type": "List"})
    values = [[], None, [2, "B", None], np.array(["I"]), torch.tensor([0, -1]), [torch.tensor(1), " O ", "2"]]
    expected = [[], None, [2, 1, None], [2], [0, -1], [1, 0, 2]]
    assert encode(schema, values).to_pylist() == expected
    assert encode(schema, values[::-1]).to_pylist() == expected[::-1]
    for bad in ("X", 3, -2, 0.5, ["O"]):
        with pytest.raises(ValueError, match=r"Row 101, field 'x\[1\]'.*'O', 'B', 'I'"):
            encode(schema, [["O"], ["B", bad]])


def test_old_sequence_spelling():
    feature = {"feature": {"tag": LABEL, "_type": [LABEL]}, "_type": "Sequence"}
    type = pa.struct({"tag": pa.list_(pa.int64()), "_type": pa.list_(pa.list_(pa.int64()))})
    values = [[{"tag": "B", "_type": ["I"]}], {"tag": ["B"], "_type": [["I"]]}, []]
    expected = [{"tag": [1], "_type": [[2]]}] * 2 + [{"tag": [], "_type": []}]
    assert encode(schema_of(type, feature), values).to_pylist() == expected


def test_permuted_tensors_take_their_logical_shape():
    tensors = np.arange(48).reshape(2, 2, 3, 4).transpose(0, 3, 1, 2)
    type = pa.fixed_shape_tensor(pa.int64(), (2, 3, 4), permutation=[2, 0, 1])
    assert encode(schema_of(type), list(tensors)).to_pylist() == np.arange(48).reshape(2, 24).tolist()


def test_array_features_need_no_registered_extension():
    metadata = {
        "ARROW:extension:name": "datasets.features.features.Array2DExtensionType",
        "ARROW:extension:metadata": '[[null, 2], "int32"]',
    }
    schema = pa.schema([pa.field("x", pa.list_(INTS), metadata=metadata)])
    assert declared_shape(schema.field(0)) == (None, 2)
    assert declared_shape(pa.field("x", pa.list_(INTS))) is None
    assert encode(schema, [np.ones((1, 2)), []]).to_pylist() == [[[1, 1]], []]
    with pytest.raises(ValueError, match=r"Row 100, field 'x\[0\]'.*expected 2 items, found 3"):
        encode(schema, [np.ones((1, 3))])


@pytest.mark.parametrize("make", [np.zeros, torch.zeros])
@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
def test_the_table_shares_no_memory_with_the_rows(make, shape):
    buffer = make(shape)
    expected = [buffer.tolist()]
    column = encode(None, [buffer])
    buffer += 1
    assert column.to_pylist() == expected


def test_snapshots_survive_a_generator_that_reuses_its_row():
    def reusing():
        row = {"a": np.zeros(1), "b": [{"t": torch.zeros(1)}], "c": [[0]], "i": Image.new("L", (1, 1))}
        for number in range(3):
            row["a"][0] = row["b"][0]["t"][0] = row["c"][0][0] = number
            row["i"].putpixel((0, 0), number)
            yield row

    rows = list(map(snapshot, reusing()))
    table = RowEncoder.infer(rows).encode(rows, range(3))
    assert list(marked_media(table.schema)) == [("i",)]
    for number, row in enumerate(table.to_pylist()):
        assert Image.open(io.BytesIO(row.pop("i")["bytes"])).getpixel((0, 0)) == number
        assert row == {"a": [number], "b": [{"t": [number]}], "c": [[number]]}


def test_an_image_is_stored_by_path_only_while_it_matches_its_file(tmp_path):
    path = tmp_path / "red.png"
    Image.new("RGB", (8, 8), "red").save(path)
    with Image.open(path) as unread, Image.open(path) as loaded, Image.open(path) as shrunk:
        loaded.load()
        shrunk.thumbnail((4, 4))
        stored = encode(None, [unread, loaded, shrunk]).to_pylist()
    assert stored[:2] == [{"bytes": None, "path": str(path)}] * 2
    assert Image.open(io.BytesIO(stored[2]["bytes"])).size == (4, 4)


@pytest.mark.parametrize("bad", [np.full((2, 2, 3), 300), np.ones((2, 2, 3)), np.ones((3, 8, 8), np.uint8), {}, 5])
def test_pixels_are_never_wrapped_or_guessed(bad):
    schema = schema_of(pa.struct({"bytes": pa.binary(), "path": pa.string()}), {"_type": "Image"})
    with pytest.raises(ValueError, match="Row 101, field 'x'"):
        encode(schema, [b"file", bad])


def test_features_that_are_stale_or_unreadable_are_ignored():
    files = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    marked = schema_of(files, {"_type": "Audio"})
    assert marked_media(marked) == {("x",): "audio"}
    assert marked_media(without_features(marked, ["x"])) == {}
    assert marked_media(schema_of(INTS, {"_type": "Image"})) == {}
    assert marked_media(marked.with_metadata({"huggingface": "not JSON"})) == {}
