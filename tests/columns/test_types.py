"""The type table, and the options of arrow_to_tensor."""

import decimal
import math
import uuid
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.data import DataLoader
from types_helpers import comparable, rows_of

from arrowpipes import ArrowReader


def column(array, **options):
    """The array as the column of one batch."""
    return batches(array, len(array), **options)[0]


def batches(array, size, **options):
    return [batch["x"] for batch in ArrowReader(pa.table({"x": array})).arrow_batch(size).arrow_to_tensor(**options)]


def same(found, expected, dtype):
    assert isinstance(found, torch.Tensor)
    assert (found.dtype, comparable(found)) == (dtype, comparable(expected))


@pytest.mark.parametrize(
    "name",
    [f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64) if (kind, bits) != ("float", 8)],
)
def test_numbers_keep_their_dtype_and_extremes(name):
    limits = np.finfo(name) if "float" in name else np.iinfo(name)
    values = np.array([limits.min, 1, limits.max], name)
    same(column(pa.array(values)), values.tolist(), getattr(torch, name))


def test_booleans_at_any_bit_offset():
    flags = [number % 3 == 0 for number in range(30)]
    for offset in range(10):
        same(column(pa.array(flags)[offset:]), flags[offset:], torch.bool)


@pytest.mark.parametrize(
    "kind",
    [pa.timestamp("ns", "Asia/Tokyo"), pa.date32(), pa.date64(), pa.time32("ms"), pa.time64("us"), pa.duration("s")],
    ids=str,
)
def test_times_are_integers_in_their_unit_whatever_the_single_dtype(kind):
    same(column(pa.array([0, 7], kind), dtype=torch.int8), [0, 7], getattr(torch, f"int{kind.bit_width}"))


@pytest.mark.parametrize(
    "array",
    [
        *(pa.array(["é", None], kind) for kind in (pa.string(), pa.large_string(), pa.string_view())),
        *(pa.array([b"a", None], kind) for kind in (pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(1))),
        pa.array([decimal.Decimal("1.25"), None]),
        pa.nulls(2),
        pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int8())),
        pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), [pa.array([1, 2]), pa.array(["a", "b"])]),
        pa.array([pa.MonthDayNano([1, 2, 3])]),
        pa.array([["a", None], None, []]),
    ],
    ids=lambda array: str(array.type),
)
def test_what_cannot_be_a_tensor_is_a_list(array):
    assert column(array) == array.to_pylist()


def test_encodings_come_as_their_values_would():
    indices = pa.array([1, 0, 1], pa.int8())
    same(column(pa.DictionaryArray.from_arrays(indices, pa.array([5, 7], pa.int16()))), [7, 5, 7], torch.int16)
    same(column(pa.RunEndEncodedArray.from_arrays([2, 3], [0.5, 1.5])[1:]), [0.5, 1.5], torch.float64)
    assert column(pa.DictionaryArray.from_arrays(indices, pa.array([{"a": "p"}, {"a": "q"}]))) == {"a": ["q", "p", "q"]}


def test_extensions_come_as_their_storage_would_at_any_depth():
    ids = pa.ExtensionArray.from_storage(pa.uuid(), pa.array([uuid.UUID(int=1).bytes], pa.binary(16)))
    assert column(ids) == [uuid.UUID(int=1).bytes]
    assert column(pa.ListArray.from_arrays([0, 1], ids)) == [[uuid.UUID(int=1).bytes]]
    same(column(pa.ExtensionArray.from_storage(pa.bool8(), pa.array([1, 0], pa.int8()))), [1, 0], torch.int8)


@pytest.mark.parametrize("make", [pa.list_, pa.large_list, pa.list_view, pa.large_list_view])
def test_lists_are_stacked_only_where_that_is_safe(make):
    same(column(pa.array([[9], [1, 2], [3, 4]], make(pa.int8()))[1:]), [[1, 2], [3, 4]], torch.int8)
    first, second = column(pa.array([[1], [2, 3, 4]], make(pa.int8())))
    same(first, [1], torch.int8)
    same(second, [2, 3, 4], torch.int8)
    square, uneven = column(pa.array([[[1, 2], [3, 4]], [[5], [6, 7, 8]]], make(make(pa.int8()))))
    same(square, [[1, 2], [3, 4]], torch.int8)
    assert [each.tolist() for each in uneven] == [[5], [6, 7, 8]]


def test_structs_are_dicts_and_lists_of_them_are_lists_of_dicts():
    found = column(pa.array([{"a": 1, "b": {"c": "p"}, "d": [{"e": 0.5}]}, {"a": 2, "b": {"c": "q"}, "d": []}]))
    same(found["a"], [1, 2], torch.int64)
    assert found["b"] == {"c": ["p", "q"]}
    assert comparable(found["d"]) == [[{"e": 0.5}], []]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
@pytest.mark.parametrize("shuffle", [False, True])
def test_fixed_shape_tensors_follow_their_permutation(order, shuffle):
    logical = np.arange(5 * 24, dtype=np.int32).reshape(5, 2, 3, 4).transpose(0, *(1 + axis for axis in order))
    kind = pa.fixed_shape_tensor(pa.int32(), [2, 3, 4], permutation=list(order))
    array = pa.ExtensionArray.from_storage(kind, pa.FixedSizeListArray.from_arrays(np.arange(120, dtype=np.int32), 24))
    table = pa.table({"id": range(5), "x": array, "nested": pa.ListArray.from_arrays(range(6), array)})
    pipe = ArrowReader(table).arrow_shuffle() if shuffle else ArrowReader(table)
    for item in [*pipe.arrow_batch(3).arrow_to_tensor(), *pipe.arrow_to_tensor()]:
        expected = logical[item["id"].numpy()]
        same(item["x"], expected.tolist(), torch.int32)
        same(item["nested"].squeeze(-4), expected.tolist(), torch.int32)


@pytest.mark.filterwarnings("ignore:Column .* has nulls")
def test_a_null_in_one_tensor_leaves_the_shape_of_all():
    kind = pa.fixed_shape_tensor(pa.int8(), [2, 3], permutation=[1, 0])
    storage = pa.array([range(6), None, [None, 1, 2, 3, 4, 5]], kind.storage_type)
    whole, null, holed = batches(pa.ExtensionArray.from_storage(kind, storage), 1)
    same(*whole, [[0, 3], [1, 4], [2, 5]], torch.int8)
    assert (null, comparable(holed)) == ([None], [[[None, 3], [1, 4], [2, 5]]])


MIXED = pa.table({"i": pa.array([1, 65535], pa.uint16()), "f": [[0.5], [1.5]], "b": [True, False], "s": ["a", "b"]})


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        (torch.bfloat16, [torch.uint16, torch.bfloat16, torch.bool]),
        (torch.int64, [torch.int64, torch.float64, torch.bool]),
        ({"i": torch.float32, "b": torch.uint8}, [torch.float32, torch.float64, torch.uint8]),
    ],
)
def test_dtype_touches_only_its_own_columns(dtype, expected):
    pipe = ArrowReader(MIXED)
    batch, rows = pipe.arrow_batch(2).arrow_to_tensor(dtype=dtype).peek(), list(pipe.arrow_to_tensor(dtype=dtype))
    assert [batch[name].dtype for name in "ifb"] == [rows[0][name].dtype for name in "ifb"] == expected
    assert rows_of(batch) == comparable(rows) == MIXED.to_pylist()


def test_uint16_tokens_reach_an_embedding():
    tokens = column(pa.array([[1, 65535]], pa.list_(pa.uint16())), dtype=torch.int64)
    embedding = torch.nn.Embedding(65536, 2)
    assert torch.equal(embedding(tokens)[0], embedding.weight[[1, 65535]])


@pytest.mark.parametrize(
    ("kind", "value", "dtype"),
    [
        (pa.int64(), 128, torch.int8),
        (pa.int8(), -1, torch.uint64),
        (pa.uint64(), 2**63, torch.int64),
        (pa.float64(), 2.0**63, torch.int64),
        (pa.float64(), 1.5, torch.int32),
        (pa.float32(), math.nan, torch.int32),
        (pa.float64(), 1e300, torch.float32),
        (pa.float64(), -1e300, torch.bfloat16),
        (pa.int32(), 70000, torch.float16),
        (pa.int32(), 2, torch.bool),
    ],
    ids=str,
)
def test_a_cast_that_would_change_a_value_names_file_row_and_column(tmp_path, kind, value, dtype):
    flat = pa.array([1] * 13 + [value] + [0] * 6, kind)
    table = pa.table(
        {
            "flat": flat,
            "even": pa.FixedSizeListArray.from_arrays(flat, 1),
            "ragged": pa.ListArray.from_arrays([0, *range(11), 12, 12, 14, *range(15, 21)], flat),
        }
    )
    pq.write_table(table, tmp_path / "data.parquet", row_group_size=8)
    for name in table.column_names:
        reader = ArrowReader(tmp_path / "data.parquet", columns=[name])
        for pipe in (reader, reader.arrow_shuffle().arrow_batch(6)):
            with pytest.raises(ValueError, match=rf"'{name}'.*data\.parquet.*row 13\b"):
                list(pipe.arrow_to_tensor(dtype={name: dtype}))


@pytest.mark.filterwarnings("ignore:Column .* has nulls")
def test_values_hidden_under_nulls_are_not_cast():
    values, mask = pa.array([1, 2, 999, 999]), pa.array([False, True])
    for array in (
        pa.FixedSizeListArray.from_arrays(values, 2, mask=mask),
        pa.ListArray.from_arrays([0, 2, 4], values, mask=mask),
    ):
        assert comparable(column(array, dtype=torch.int8)) == [[1, 2], None]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dtype": "float32"}, TypeError, "dtype must be"),
        ({"dtype": {"s": torch.int8}}, TypeError, "'s'.*Python list"),
        ({"dtype": {"absent": torch.int8}}, ValueError, "'absent'"),
        ({"fill_null": {"i": -1}}, ValueError, "does not fit column 'i'"),
        ({"fill_null": [0]}, TypeError, "fill_null must be"),
        ({"ragged": "pad"}, ValueError, "ragged must be"),
        ({"copy": "yes"}, TypeError, "copy must be"),
        ({"device": "abacus"}, ValueError, "device must be"),
    ],
)
def test_bad_options_fail_at_construction(options, error, message):
    with pytest.raises(error, match=message):
        ArrowReader(MIXED).arrow_to_tensor(**options)


def test_null_floats_are_nan_without_a_warning(recwarn):
    same(column(pa.array([1.0, None], pa.float32())), [1, math.nan], torch.float32)
    same(column(pa.array([1.0, None]), dtype=torch.bfloat16), [1, math.nan], torch.bfloat16)
    same(column(pa.array([[1, None], None], pa.list_(pa.float64(), 2))), [[1, math.nan], [math.nan] * 2], torch.float64)
    assert not recwarn


@pytest.mark.parametrize("kind", [pa.int64(), pa.bool_(), pa.timestamp("ns")], ids=str)
def test_other_nulls_make_a_list_with_one_warning(kind):
    value = True if kind == pa.bool_() else 2**62 + 1
    chunk = pa.array([value, value, value, None], kind)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = batches(pa.chunked_array([chunk] * 3), 2)
    assert found == [[value, value], [value, None]] * 3
    (warning,) = caught
    assert "'x'" in str(warning.message) and "fill_null=" in str(warning.message)


def test_fill_null_and_valid_mask():
    table = pa.table(
        {
            "i": pa.array([None, 2], pa.int8()),
            "f": [0.5, None],
            "s": [None, "a"],
            "l": [["a", None], None],
            "t": [{"n": 1, "s": "a"}, None],
        }
    )
    pipe = ArrowReader(table).arrow_batch(2)
    batch = pipe.arrow_to_tensor(fill_null=-1, valid_mask=True).peek()
    same(batch["i"], [-1, 2], torch.int8)
    same(batch["f"], [0.5, -1], torch.float64)
    assert (batch["s"], comparable(batch["t"])) == ([None, "a"], {"n": [1, -1], "s": ["a", None]})
    for name in table.column_names:
        same(batch[f"{name}_mask"], table[name].is_valid().to_pylist(), torch.bool)
    batch = pipe.arrow_to_tensor(fill_null={"i": 7, "s": "?", "l": "", "t": 0}).peek()
    assert comparable(batch) == {
        "i": [7, 2],
        "f": [0.5, "NaN"],
        "s": ["?", "a"],
        "l": [["a", ""], None],
        "t": {"n": [1, 0], "s": ["a", None]},
    }
    with pytest.raises(ValueError, match="overwrite column 'i_mask'"):
        ArrowReader(pa.table({"i": [1], "i_mask": [1]})).arrow_to_tensor(valid_mask=True)


BAGS = [[1, 2], [3, 4], [5], [6, 7, 8], [], [], [9, 9], [0, 0]]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("ragged", ["list", "jagged"])
def test_ragged_gives_one_kind_for_every_batch(ragged, workers):
    table = pa.table({"x": BAGS, "fixed": pa.array([[1, 2]] * 8, pa.list_(pa.int8(), 2)), "f": [0.5] * 8})
    pipe = ArrowReader(table).arrow_batch(2).arrow_to_tensor(ragged=ragged, dtype=torch.bfloat16)
    bag, seen = torch.nn.EmbeddingBag.from_pretrained(torch.arange(10.0)[:, None], mode="sum"), []
    for batch in DataLoader(pipe, batch_size=None, num_workers=workers):
        same(batch["fixed"], [[1, 2]] * 2, torch.int8)
        same(batch["f"], [0.5] * 2, torch.bfloat16)
        seen += (rows := comparable(batch["x"]))
        if ragged == "list":
            assert [type(row) for row in batch["x"]] == [torch.Tensor] * 2 and isinstance(batch["x"], list)
        else:
            assert batch["x"].layout == torch.jagged
            assert bag(batch["x"].values(), batch["x"].offsets()[:-1])[:, 0].tolist() == list(map(sum, rows))
    assert sorted(seen) == sorted(BAGS)


def test_a_null_row_of_a_jagged_tensor_is_empty_when_masked():
    found = column(pa.array([[1, 2], None, [3]]), ragged="jagged", valid_mask=True)
    assert (found.is_nested, comparable(found)) == (True, [[1, 2], [], [3]])


def test_rows_collate_to_what_a_batch_is():
    table = MIXED.append_column("t", pa.array([{"n": 1}, {"n": 2}]))
    (collated,) = DataLoader(ArrowReader(table).arrow_to_tensor(dtype=torch.int32), batch_size=2)
    batch = ArrowReader(table).arrow_batch(2).arrow_to_tensor(dtype=torch.int32).peek()
    assert comparable(collated) == comparable(batch)
    assert [collated[name].dtype for name in "ifb"] == [batch[name].dtype for name in "ifb"]
