"""Gathering by address: dictionaries that differ, odd and damaged buffers, and sizes that overflow."""

import gc
import mmap
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from types_helpers import comparable, expected_rows, rows_of

from arrowpipes import ArrowReader, NestedEncoder

pytestmark = [pytest.mark.filterwarnings("ignore:Column .* has nulls"), pytest.mark.usefixtures("both_ways")]


def numbered(*chunks):
    column = pa.chunked_array(chunks)
    return pa.table({"id": np.arange(len(column)), "x": column})


def check(table, size, read=ArrowReader):
    """In order and shuffled, as tables and as tensors."""
    for pipe in (read(table).arrow_batch(size), read(table).arrow_shuffle().arrow_batch(size)):
        found = pa.concat_tables(pipe)
        found.validate(full=True)
        assert found.schema == table.schema
        assert sorted(found.to_pylist(), key=lambda row: row["id"]) == table.to_pylist()
        rows = [row for batch in pipe.arrow_to_tensor() for row in rows_of(batch)]
        assert sorted(rows, key=lambda row: row["id"]) == expected_rows(table)


def dictionary(values, **options):
    return pa.DictionaryArray.from_arrays(pa.array(range(len(values)), pa.int8()), pa.array(values), **options)


def buffer(numbers, dtype=np.int32):
    return pa.py_buffer(np.array(numbers, dtype))


@pytest.mark.parametrize(
    "value", [int, float, str, lambda n: [n, n], lambda n: {"a": n}, lambda n: n if n % 9 else None]
)
@pytest.mark.parametrize(
    "wrap",
    [
        lambda array: array,
        lambda array: pa.ListArray.from_arrays(range(0, 101, 2), array),
        lambda array: pa.FixedSizeListArray.from_arrays(array, 2),
        lambda array: pa.ListViewArray.from_arrays(range(50), [2] * 50, array),
        lambda array: pa.StructArray.from_arrays([array], ["a"]),
    ],
    ids=["flat", "list", "fixed", "view", "struct"],
)
def test_dictionaries_whose_union_overflows_their_indices(value, wrap):
    check(numbered(*(wrap(dictionary([value(n) for n in range(at, at + 100)])) for at in (0, 100, 200))), 300)


def test_a_merged_dictionary_has_each_value_once_and_keeps_its_order():
    table = numbered(dictionary(["low", "mid"], ordered=True), dictionary(["low", "mid", "high"], ordered=True))
    for batch in ArrowReader(table).arrow_shuffle().arrow_batch(2):
        assert batch["x"].chunk(0).dictionary.to_pylist() == ["low", "mid", "high"]


def test_the_sign_of_zero_survives_in_a_dictionary():
    batch = (
        ArrowReader(numbered(dictionary([0.0]), dictionary([-0.0])))
        .arrow_shuffle()
        .arrow_batch(2)
        .arrow_to_tensor()
        .peek()
    )
    assert batch["x"].signbit().tolist() == batch["id"].bool().tolist()


def test_more_rows_than_run_ends_can_count():
    chunk = pa.RunEndEncodedArray.from_arrays(pa.array([1, 20_000], pa.int16()), [1, 2])
    pipe = ArrowReader(numbered(chunk, chunk)).arrow_shuffle().arrow_batch(40_000)
    assert pipe.peek().schema.field("x").type == chunk.type
    (batch,) = pipe.arrow_to_tensor()
    assert batch["x"].tolist() == (1 + (batch["id"] % 20_000 > 0)).tolist()


@pytest.mark.parametrize("kind", [pa.string_view(), pa.list_view(pa.string())], ids=str)
def test_gathered_views_leave_their_parents_buffers_behind(kind):
    texts = [f"{number:0100}" for number in range(1000)]
    table = numbered(pa.array(texts if kind == pa.string_view() else [[text] for text in texts], kind))
    assert len(pickle.dumps(ArrowReader(table).arrow_shuffle().arrow_batch(2).peek())) < 2000


@pytest.mark.parametrize("shift", [1, 2, 4])
def test_unaligned_buffers(shift):
    def shifted(values):
        return pa.py_buffer(bytes(shift) + values.tobytes())[shift:]

    numbers = pa.Array.from_buffers(pa.int64(), 6, [None, shifted(np.arange(6))])
    check(numbered(numbers, pa.array([7, 8])), 3)
    lists = pa.Array.from_buffers(
        pa.large_list(pa.int64()), 2, [None, shifted(np.array([0, 1, 6]))], children=[numbers]
    )
    check(numbered(lists, lists), 3)
    batch = ArrowReader(numbered(numbers)).arrow_batch(6).arrow_to_tensor().peek()
    assert batch["x"].data_ptr() % 8 == 0


def test_empty_and_absent_buffers():
    for kind in (pa.int32(), pa.bool_(), pa.binary(0), pa.list_(pa.int8()), pa.list_view(pa.int8()), pa.string_view()):
        children = [pa.array([], pa.int8())] if kind.num_fields else None
        data = pa.py_buffer(b"") if "view" in str(kind) else None  # Arrow insists on theirs
        nothing = pa.Array.from_buffers(kind, 0, [None, *[data] * (kind.num_buffers - 1)], children=children)
        empty_rows = pa.Array.from_buffers(pa.list_(kind), 3, [None, buffer([0] * 4)], children=[nothing])
        table = numbered(empty_rows, pa.array([[None], []], pa.list_(kind)))
        check(table, 2, lambda table: NestedEncoder([table]))
        check(table, 2, lambda table: NestedEncoder([table]).arrow_map(lambda given: given.select(["id", "x"])))
        assert len(NestedEncoder(iter(table.to_batches())).arrow_shuffle().arrow_batch(5).peek()) == 5
    check(
        numbered(pa.Array.from_buffers(pa.string(), 2, [None, buffer([0] * 3), pa.py_buffer(b"")]), pa.array(["a"])), 2
    )
    check(
        numbered(pa.DictionaryArray.from_arrays(pa.nulls(2, pa.int8()), pa.array([], pa.int64())), dictionary([1])), 2
    )


FAR = 1 << 30
NUMBERS, TEXTS = pa.array(range(4)), pa.array(list("abcd"))


def with_offsets(kind, middle, *data, children=None):
    return pa.Array.from_buffers(kind, 3, [None, buffer([0, *middle, 4]), *data], children=children)


def bad_indices(index, values):
    return pa.DictionaryArray.from_arrays(pa.array([0, index, 1]), values, safe=False)


def changed(array, number, index, value):
    """For damage that Arrow's constructors would notice."""
    np.frombuffer(array.buffers()[number], np.int32)[index] = value
    return array


DAMAGED = {
    "list beyond": lambda: with_offsets(pa.list_(pa.int64()), [1, FAR], children=[NUMBERS]),
    "list before": lambda: with_offsets(pa.list_(pa.int64()), [-FAR, 1], children=[NUMBERS]),
    "list backwards": lambda: with_offsets(pa.list_(pa.int64()), [3, 1], children=[NUMBERS]),
    "list of text": lambda: with_offsets(pa.list_(pa.string()), [1, FAR], children=[TEXTS]),
    "text": lambda: with_offsets(pa.string(), [1, FAR], pa.py_buffer(b"abcd")),
    "map": lambda: changed(pa.array([[(1, 1)]] * 3, pa.map_(pa.int8(), pa.int8())), 1, 1, FAR),
    "list view": lambda: changed(pa.array([[1], [2], [3]], pa.list_view(pa.int8())), 1, 1, FAR),
    "text view offset": lambda: changed(pa.array(["a" * 20] * 3, pa.string_view()), 1, 7, FAR),
    "text view buffer": lambda: changed(pa.array(["a" * 20] * 3, pa.string_view()), 1, 6, 5),
    "dictionary beyond": lambda: bad_indices(FAR, NUMBERS),
    "dictionary before": lambda: bad_indices(-1, TEXTS[:2]),
    "union": lambda: changed(
        pa.UnionArray.from_dense(pa.array([0] * 3, pa.int8()), pa.array([0, 1, 2], pa.int32()), [NUMBERS]), 2, 1, FAR
    ),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_damage_in_a_callers_table_is_an_error_that_names_the_column(name):
    reader = ArrowReader(numbered(DAMAGED[name](), DAMAGED[name]()))
    for pipe in (
        reader.arrow_to_tensor(),
        reader.arrow_batch(1).arrow_to_tensor(),
        reader.arrow_batch(6).arrow_to_tensor(),
        reader.arrow_shuffle(),
        reader.arrow_shuffle().arrow_to_tensor(),
    ):
        with pytest.raises(ValueError, match="Column 'x' is damaged"):
            list(pipe)


def test_damage_in_a_file_is_an_error_that_names_the_file(tmp_path):
    table, path = numbered(pa.array([[1] * 1001, [2] * 1002, [3]])), tmp_path / "bad.arrow"
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)
    path.write_bytes(path.read_bytes().replace(buffer([1001, 2003]).to_pybytes(), buffer([1001, FAR]).to_pybytes()))
    for pipe in (ArrowReader(path), ArrowReader(path).arrow_shuffle()):
        with pytest.raises((ValueError, OSError), match=r"bad\.arrow"):
            list(pipe.arrow_to_tensor())


def test_large_rows_in_chunks_that_lie_far_apart():
    size = (1 << 20) + 1
    # A small allocation's neighbour on the heap, and a map: the two ends of the address space.
    ends = [np.frombuffer(mmap.mmap(-1, size), np.uint8)]
    held = [np.empty(size, np.uint8) for _ in range(2)]
    del held  # glibc now takes this size from the heap
    ends.append(np.empty(size, np.uint8))
    for value, memory in enumerate(ends):
        memory[:] = value
    table = numbered(*(pa.FixedSizeListArray.from_arrays(memory, size) for memory in ends))
    batch = ArrowReader(table).arrow_shuffle().arrow_batch(2).arrow_to_tensor().peek()
    assert batch["x"].shape == (2, size) and (batch["x"] == batch["id"][:, None]).all()


def test_a_window_over_2_gib_of_binary_and_nested_values():
    data = np.repeat(np.arange(4, dtype=np.uint8), 1 << 20)
    offsets = buffer(np.arange(5) << 20)
    blobs = pa.Array.from_buffers(pa.binary(), 4, [None, offsets, pa.py_buffer(data)])
    table = numbered(*[blobs] * 600).append_column(
        "y", pa.chunked_array([pa.ListArray.from_arrays(range(5), blobs)] * 600)
    )
    assert table["x"].nbytes > 2**31
    batch = ArrowReader(table).arrow_shuffle(len(table)).arrow_batch(16).arrow_to_tensor().peek()
    assert batch["id"].max() > 2048
    assert batch["x"] == [bytes([number % 4]) * (1 << 20) for number in batch["id"].tolist()]
    assert batch["y"] == [[blob] for blob in batch["x"]]


def test_a_batch_that_overflows_its_offsets_comes_in_chunks():
    # Nulls take no memory, so the offsets can overflow for free.
    rows = pa.ListArray.from_arrays([0, 2**30], pa.Array.from_buffers(pa.null(), 2**30, [None]))
    batch = ArrowReader(numbered(*[rows] * 5)).arrow_shuffle(5).arrow_batch(5).peek()
    assert batch["x"].type == rows.type
    assert [chunk.offsets.to_pylist() for chunk in batch["x"].chunks] == [[0, 2**30]] * 5


def test_tensors_outlive_their_pipe_and_table():
    table = numbered(pa.array([[number] * (number % 3) for number in range(5000)]))
    expected = table["x"].to_pylist()
    kept = [batch["x"] for batch in ArrowReader(table).arrow_batch(100).arrow_to_tensor(copy=False)]
    del table
    gc.collect()
    churn = [pa.array([-1] * 5000) for _ in range(20)]
    assert [row for batch in kept for row in comparable(batch)] == expected and churn


def test_a_filter_that_names_no_column():
    assert len(ArrowReader(numbered([1, 2])).arrow_filter(pc.scalar(True)).peek()) == 2
