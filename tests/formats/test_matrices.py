"""Matrices that Parquet's decoder fills itself, and lists of one length that are gathered from their pages."""

from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from arrowpipes import ArrowLoader, ArrowReader

ROWS = 15_000
LAYOUTS = [
    {},
    {"compression": "none", "data_page_version": "2.0", "data_page_size": 700},
    {"compression": "zstd", "data_page_version": "1.0", "data_page_size": 3000, "write_page_checksum": True},
    {"use_dictionary": False},
    {"dictionary_pagesize_limit": 2000, "write_batch_size": 100},
]


def gaps(values, rng, share):
    return pa.array(values, mask=rng.random(len(values)) < share)


def write(path, columns, **options):
    pq.write_table(pa.table({"row": np.arange(ROWS), **columns}), path, row_group_size=5000, **options)
    return path


def by_row(pipe, **options):
    batches = list(ArrowLoader(pipe.arrow_batch(999).arrow_to_tensor(), **options))
    columns = {name: torch.cat([batch[name] for batch in batches]).numpy() for name in batches[0]}
    order = np.argsort(columns["row"])
    assert np.array_equal(columns["row"][order], np.arange(ROWS))
    return {name: values[order] for name, values in columns.items()}


def shuffles(path):
    reader = ArrowReader(path)
    return [reader, reader.arrow_shuffle(4000), reader.arrow_shuffle(), reader.arrow_shuffle(full=True)]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("width", [1, 8, 11])
def test_matrices_have_the_values_that_a_table_in_memory_gives(tmp_path, layout, width):
    rng = np.random.default_rng(width)
    dtypes = ["int64", "float32", "uint8", "int32", "float64", "uint32", "int16"]
    numbers = {
        f"n{at}": gaps((rng.zipf(1.3, ROWS) % (3 + 4**at % 251)).astype(dtypes[at % 7]), rng, [0.2, 0, 0.9, 1][at % 4])
        for at in range(width)
    }
    words = {f"w{at}": gaps(rng.integers(0, 3**at + 1, ROWS).astype(str), rng, 0.1 * (at % 3)) for at in range(width)}
    path = write(tmp_path / "log.parquet", numbers | words, **layout)

    def features(pipe):
        pipe = pipe.arrow_stack("dense", list(numbers), fill_null=2, dtype=torch.float32, transform=np.log1p)
        return pipe.arrow_ids(list(words), buckets=2**31 - 1).arrow_stack("sparse", list(words))

    expected = by_row(features(ArrowReader(pq.read_table(path))))
    filled = np.stack([column.fill_null(2).to_numpy().astype("float32") for column in numbers.values()], axis=1)
    assert np.array_equal(expected["dense"], np.log1p(filled))
    for pipe in shuffles(path):
        found = by_row(features(pipe))
        assert found["sparse"].dtype == np.int64
        assert all(np.array_equal(found[name], expected[name]) for name in expected)


@pytest.mark.parametrize("transform", [None, np.sqrt, lambda matrix: matrix[:, ::-1] * 2])
def test_plain_columns_beside_dictionaries_are_transformed_once(tmp_path, transform):
    rng = np.random.default_rng(0)
    columns = {"a": gaps(rng.random(ROWS, np.float32), rng, 0.3), "b": gaps(rng.integers(0, 9, ROWS), rng, 0.3)}
    path = write(tmp_path / "log.parquet", columns, use_dictionary=["b"])
    expected = np.stack([each.to_numpy(zero_copy_only=False).astype("float32") for each in columns.values()], axis=1)
    pipe = ArrowReader(path).arrow_shuffle(4000).arrow_stack("x", ["a", "b"], dtype=torch.float32, transform=transform)
    assert np.array_equal(by_row(pipe)["x"], transform(expected) if transform else expected, equal_nan=True)


@pytest.mark.parametrize(("value", "problem"), [(None, "is null at"), (2**40, "holds 1099511627776 at")])
def test_a_value_that_the_matrix_cannot_hold_is_named_with_its_row(tmp_path, value, problem):
    path = write(tmp_path / "log.parquet", {"a": [1] * 12_345 + [value] + [2] * (ROWS - 12_346)})
    with pytest.raises(ValueError, match=f"column 'a' {problem} .*log.parquet, row 12345"):
        by_row(ArrowReader(path).arrow_shuffle(4000).arrow_stack("x", ["a"], dtype=torch.int32))


def test_narrow_ids_serve_every_later_stage_also_from_the_decoded_copy(tmp_path):
    rows = 1_100_000  # over one window
    words = pa.array(["a", "b", "c"]).take(np.arange(rows) % 3)
    pq.write_table(pa.table({"row": np.arange(rows), "u": words, "v": words}), path := tmp_path / "log.parquet")
    pipe = ArrowReader(path).arrow_shuffle().arrow_ids(["u", "v"], vocabulary=["a", "b", "c"])
    pipe = pipe.arrow_stack("x", ["u", "v"]).arrow_batch(100_000)
    for chain in [pipe, pipe.arrow_map(lambda table: table), pipe.arrow_pad("x", length=3, value=-1)]:
        batches = list(ArrowLoader(chain.arrow_to_tensor()))
        row, ids = (torch.cat([batch[name] for batch in batches]) for name in ["row", "x"])
        assert ids.dtype == torch.int64 and torch.equal(row.sort().values, torch.arange(rows))
        assert torch.equal(ids[:, :2], (row % 3 + 1)[:, None].expand(-1, 2))


@pytest.mark.parametrize(("layout", "fixed"), list(product(LAYOUTS, [True, False])))
def test_vectors_are_gathered_whole_however_pages_cut_them(tmp_path, layout, fixed):
    values = np.random.default_rng(0).random((ROWS, 37), np.float32)
    column = pa.FixedSizeListArray.from_arrays(values.reshape(-1), 37)
    path = write(tmp_path / "v.parquet", {"v": column if fixed else column.cast(pa.list_(pa.float32()))}, **layout)
    for pipe in shuffles(path)[1:]:
        assert np.array_equal(by_row(pipe)["v"], values)
    pipe = ArrowReader(path).arrow_shuffle(4000)
    assert np.array_equal(by_row(pipe.arrow_map(lambda table: table))["v"], values)
    assert np.array_equal(by_row(pipe.arrow_pad("v", length=40))["v"][:, :37], values)


@pytest.mark.parametrize("buffer", [4000, None])
def test_lists_that_only_average_one_length_keep_their_own(tmp_path, buffer):
    lengths = np.full(ROWS, 6)
    lengths[[9000, 9001]] = 5, 7
    offsets = np.append(0, lengths.cumsum()).astype(np.int32)
    column = pa.ListArray.from_arrays(offsets, np.arange(offsets[-1]))
    path = write(tmp_path / "v.parquet", {"v": column}, compression="none", use_dictionary=False, data_page_size=4000)
    table = pa.concat_tables(ArrowReader(path).arrow_shuffle(buffer).arrow_batch(999))
    assert table.sort_by("row")["v"].combine_chunks().equals(column)
