"""Parquet files as many writers make them, and reading them through a source."""

from itertools import pairwise

import datasets
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from arrowpipes._formats.parquet import excerpts, footer, pages, thrift

SMALL_PAGES = {"data_page_size": 2000, "write_batch_size": 50, "row_group_size": 400}
PLAIN = {"compression": None, "use_dictionary": False}


def by_pyarrow(**options):
    return lambda table, path: pq.write_table(table, path, **SMALL_PAGES | options)


def by_polars(**options):
    return lambda table, path: pl.from_arrow(table).write_parquet(
        path, data_page_size=4000, row_group_size=400, **options
    )


def by_duckdb(table, path):
    duckdb.from_arrow(table).write_parquet(str(path))


def by_datasets(table, path):
    datasets.disable_progress_bars()
    datasets.Dataset(table).to_parquet(path, batch_size=400)


WRITERS = {
    "V1": by_pyarrow(data_page_version="1.0"),
    "V2 zstd": by_pyarrow(data_page_version="2.0", compression="zstd", write_page_index=True),
    "V1 plain": by_pyarrow(data_page_version="1.0", write_page_index=True, **PLAIN),
    "V2 plain": by_pyarrow(data_page_version="2.0", **PLAIN),
    "V1 checksums": by_pyarrow(data_page_version="1.0", write_page_checksum=True, **PLAIN),
    "V2 checksums": by_pyarrow(data_page_version="2.0", write_page_checksum=True),
    "V1 fallback": by_pyarrow(data_page_version="1.0", dictionary_pagesize_limit=500),
    "V2 fallback": by_pyarrow(data_page_version="2.0", dictionary_pagesize_limit=500),
    "gzip": by_pyarrow(compression="gzip", write_page_index=True),
    "lz4": by_pyarrow(compression="lz4", write_page_index=True),
    "polars": by_polars(),
    "polars plain": by_polars(compression="uncompressed"),
    "duckdb": by_duckdb,
    "datasets": by_datasets,
}


def lists(lengths, dtype, rng):
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, rng.integers(0, 120, offsets[-1]).astype(dtype))


def training_table(rows=700):
    """The columns that have readers of their own, some with what those leave to pyarrow late in a row group."""
    rng = np.random.default_rng(0)
    gap = np.arange(rows) % 400 == 350
    files = [rng.bytes(size) for size in rng.integers(4200, 5000, rows)]
    tokens = lists(rng.integers(1, 90, rows), np.int32, rng)
    return pa.table(
        {
            "id": np.arange(rows),
            "tokens": tokens,
            "short": lists(rng.integers(1, 3, rows), np.uint16, rng),
            "wide": lists(rng.integers(1, 9, rows), np.int64, rng).cast(pa.large_list(pa.int64())),
            "embedding": pa.FixedSizeListArray.from_arrays(rng.random(rows * 24, np.float32), 24),
            "with_empty": lists(np.where(gap, 0, 5), np.float64, rng),
            "with_null": lists(np.full(rows, 4), np.int8, rng).take(pa.array(np.arange(rows), mask=gap)),
            "image": [{"bytes": file, "path": None if n % 3 else f"{n}.jpg"} for n, file in enumerate(files)],
            "sparse_file": pa.array(files, mask=gap),
            "city": pa.array([f"city {n}" for n in rng.integers(0, 200, rows)], mask=rng.random(rows) < 0.1),
        }
    )


def bit_packed(bits):
    data = np.packbits(np.array(bits, np.uint8), bitorder="little").tobytes()
    return thrift._varint(len(data) << 1 | 1) + data


def write_lists_across_pages(path, lengths, cuts, kind):
    """Lists of 0, 1, 2 and so on, in pages that end after `cuts` numbers, wherever a row stands."""
    repetitions = [int(place > 0) for length in lengths for place in range(length)]
    made = []
    for start, stop in pairwise((0, *cuts, len(repetitions))):
        levels = bit_packed(repetitions[start:stop]), bit_packed([1] * (stop - start))
        sizes = list(map(len, levels))
        if kind == pages.DATA:
            levels = [len(each).to_bytes(4, "little") + each for each in levels]
        body = b"".join(levels) + np.arange(start, stop, dtype="<i4").tobytes()
        rows = repetitions[start:stop].count(0)
        page = pages.Page(0, 0, len(body), kind, len(body), stop - start, pages.PLAIN, None, rows, *sizes)
        made += [pages.header_of(page), body]
    elements = [thrift.struct({1: thrift.i32(1), 3: thrift.i32(2), 4: thrift.binary(b"x")})]
    column = excerpts.ExcerptColumn(elements, "INT32", footer.UNCOMPRESSED, len(repetitions), made)
    path.write_bytes(excerpts.file_of([column], len(lengths)))
    return path


def in_pieces(source, edges):
    """Each block's rows between every other two of these shares of it, and those rows' numbers."""
    batches, numbers, first = [], [], 0
    for block, count in enumerate(source.counts.tolist()):
        cursor, cuts = source.open(block), [int(edge * count) for edge in edges]
        for start, stop in zip(cuts[::2], cuts[1::2]):
            batches += cursor.read(start, stop)
            numbers += range(first + start, first + stop)
        cursor.close()
        first += count
    table = pa.Table.from_batches(batches, source.schema)
    table.validate(full=True)
    return table, numbers
