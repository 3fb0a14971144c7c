"""Many columns as one matrix."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from sources_helpers import write

from arrowpipes import ArrowLoader, ArrowReader

NAMES = [f"c{number}" for number in range(5)]


def stacked(columns, **options):
    pipe = ArrowReader(pa.table(columns)).arrow_stack("x", list(columns), **options)
    assert pipe.peek().schema == pipe.schema
    return pipe.arrow_batch(100).arrow_to_tensor().peek()["x"]


def counts(rows):
    rng = np.random.default_rng(0)
    numbers, nulls = rng.integers(0, 100, (rows, 5)), rng.random((rows, 5)) < [0, 0.2, 0.5, 1, 0.01]
    kinds = [np.int64, np.uint8, np.int64, np.float32, np.float64]
    columns = {n: pa.array(numbers[:, at].astype(kinds[at]), mask=nulls[:, at]) for at, n in enumerate(NAMES)}
    return pa.table({"id": range(rows), **columns}), np.log1p(np.where(nulls, 7, numbers).astype(np.float32))


def with_stack(pipe):
    return pipe.arrow_stack("x", NAMES, dtype=torch.float32, fill_null=7, transform=np.log1p)


CHAINS = {
    "as rows are decoded": lambda path, table: with_stack(ArrowReader(path).arrow_shuffle(9001)).arrow_batch(999),
    "in memory": lambda path, table: with_stack(ArrowReader(table).arrow_shuffle(9001)).arrow_batch(999),
    "in order": lambda path, table: with_stack(ArrowReader(table)).arrow_batch(999),
    "on batches": lambda path, table: with_stack(ArrowReader(path).arrow_batch(999).arrow_map(lambda t: t)),
}


@pytest.mark.parametrize("chain", CHAINS)
def test_every_row_is_right_wherever_the_work_is_done_and_after_a_resize(tmp_path, chain):
    table, expected = counts(70_003)
    pipe = CHAINS[chain](write(tmp_path / "a.parquet", table, group=20_001), table).arrow_to_tensor()
    loader, resumed = ArrowLoader(pipe), ArrowLoader(pipe, num_workers=2)
    batches = [batch for _, batch in zip(range(30), loader)]
    resumed.load_state_dict(loader.state_dict())
    batches += resumed
    assert len(batches) == len(pipe) and list(batches[0]) == ["id", "x"]
    assert all(batch["x"].is_contiguous() for batch in batches)
    ids, matrix = (torch.cat([batch[name] for batch in batches]) for name in ("id", "x"))
    assert np.array_equal(matrix[ids.argsort()].numpy(), expected)


def test_stacking_leaves_a_shuffles_order_and_its_repeats_as_they_were(tmp_path):
    table, _ = counts(3000)
    pipe = ArrowReader(write(tmp_path / "a.parquet", table, group=100)).arrow_shuffle().arrow_repeat(2)
    assert pa.concat_tables(with_stack(pipe))["id"].equals(pa.concat_tables(pipe)["id"])


@pytest.mark.usefixtures("both_ways")
def test_kinds_of_columns_and_their_common_dtype():
    assert stacked({"a": pa.array([1], pa.int8()), "b": pa.array([2], pa.uint8()), "c": [True]}).dtype == torch.int16
    assert stacked({"a": [True, False], "b": [None, True]}, fill_null=False).tolist() == [[True, False], [False, True]]
    odd = {
        "decimal": [Decimal("1.25"), None],
        "encoded": pa.array([3, 4]).dictionary_encode(),
        "null": [None, None],
        "sliced": pa.array([0, None, 5])[1:],
    }
    assert stacked(odd, fill_null={"decimal": -1, "null": -2, "sliced": -3}).tolist() == [
        [1.25, 3, -2, -3],
        [-1, 4, -2, 5],
    ]
    assert stacked(odd, dtype=np.float16).isnan().tolist() == [[False, False, True, True], [True, False, True, False]]


@pytest.mark.usefixtures("both_ways")
def test_what_lies_under_a_null_does_not_matter():
    hidden = pa.array(np.array([1 << 60 | 1, 2]), mask=np.array([True, False]))
    assert stacked({"a": hidden}, dtype=torch.int8, fill_null=0).tolist() == [[0], [2]]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(2**24 + 1, torch.float32), (-(2**53) - 1, torch.float64), (2**63 - 1, torch.float32), (128, torch.int8),
     (-1, torch.uint8), (0.5, torch.int64), (1e39, torch.float32), (2049, torch.float16)],
)  # fmt: skip
@pytest.mark.usefixtures("both_ways")
def test_a_cast_that_changes_a_number_names_its_file_column_and_row(tmp_path, value, dtype):
    table = pa.table({"a": [0] * 30, "b": [0] * 25 + [value] + [0] * 4})
    reader = ArrowReader(write(tmp_path / "f.parquet", table, group=10)).arrow_shuffle()
    for pipe in reader, reader.arrow_map(lambda table: table):
        with pytest.raises(ValueError, match=r"column 'b' holds .* at .*f\.parquet, row 25, which"):
            list(pipe.arrow_stack("x", ["a", "b"], dtype=dtype))


@pytest.mark.usefixtures("both_ways")
def test_a_large_integer_that_a_float_holds_is_taken():
    assert stacked({"a": [2**24, 2**40]}, dtype=torch.float32).tolist() == [[2**24], [2**40]]


def test_what_is_refused():
    with pytest.raises(ValueError, match=r"'b' is null at .*row 1"):
        stacked({"a": [1, 2], "b": [1, None]})
    with pytest.raises(ValueError, match=r"fill_null=0\.5 does not fit"):
        stacked({"a": [1]}, fill_null=0.5)
    with pytest.raises(TypeError, match="arrow_ids first"):
        stacked({"a": ["x"]})
    with pytest.raises(TypeError, match="no bfloat16"):
        stacked({"a": [1]}, dtype=torch.bfloat16)
    with pytest.raises(ValueError, match=r"transform gave 0\.69.* for column 'a' at .*row 1"):
        stacked({"a": [0, 1]}, transform=np.log1p)
    with pytest.raises(ValueError, match="of the shape"):
        stacked({"a": [1.0]}, transform=np.sum)
    with pytest.raises(ValueError, match="alone than among other rows"):
        stacked({"a": [1.0, 5.0]}, transform=lambda matrix: matrix - matrix.mean(axis=0))
    with pytest.raises(ValueError, match="column 'x' already"):
        ArrowReader(pa.table({"a": [1], "x": [1]})).arrow_stack("x", "a")


def test_a_cache_tells_stacks_apart_and_needs_a_key_for_a_function(tmp_path):
    reader = ArrowReader(write(tmp_path / "a.parquet", pa.table({"a": [None, 1]})))
    for fill in 5, 6:
        cached = reader.arrow_stack("x", "a", fill_null=fill).arrow_cache(tmp_path / "cache")
        assert cached.peek()["x"].to_pylist() == [[fill], [1]]
    with pytest.raises(ValueError, match="key"):
        reader.arrow_stack("x", "a", transform=lambda x: abs(x)).arrow_cache(tmp_path / "cache")


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64"])
def test_any_slice_of_any_columns_with_nulls(both_ways, dtype):
    rng = np.random.default_rng(0)
    kinds = ["int32", "int64"] + ["float32", "float64"] * dtype.startswith("float")
    numbers = {kind: rng.integers(-1000, 1000, 500).astype(kind) for kind in kinds}
    masks = {kind: rng.random(500) < share for kind, share in zip(kinds, (0.1, 0, 0.9, 1))}
    table = pa.table({kind: pa.array(numbers[kind], mask=masks[kind]) for kind in kinds})
    fills = {kind: -at for at, kind in enumerate(kinds)}
    expected = np.stack([np.where(masks[kind], fills[kind], numbers[kind]) for kind in kinds], axis=1)
    for start, stop in [(0, 500), (3, 67), (7, 200), (499, 500), (64, 121)]:
        pipe = ArrowReader(table[start:stop]).arrow_stack("x", kinds, dtype=dtype, fill_null=fills)
        assert pa.concat_tables(pipe)["x"].to_pylist() == expected[start:stop].tolist()


def test_a_column_that_a_file_lacks_needs_a_fill(tmp_path):
    pq.write_table(pa.table({"a": [1.0], "b": [2.0]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"a": [3.0]}), tmp_path / "2.parquet")
    with pytest.raises(ValueError, match=r"'b' is not in .*2\.parquet.*fill_null"):
        ArrowReader(tmp_path).arrow_stack("x", ["a", "b"])
    filled = ArrowReader(tmp_path).arrow_stack("x", ["a", "b"], fill_null=0)
    assert pa.concat_tables(filled)["x"].to_pylist() == [[1, 2], [3, 0]]


def test_sparks_vectors_are_named():
    vectors = pa.table({"v": [{"type": 0, "size": 3, "indices": [2], "values": [5.0]}]})
    with pytest.raises(TypeError, match=r"Spark's vectors.*vector_to_array"):
        ArrowReader(vectors).arrow_stack("x", ["v"])
