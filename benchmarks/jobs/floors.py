"""The part of each job that is not loading: its codec, tokenizer or decompressor, on all cores and on data in memory.

Each function loads the data and returns the work to be timed.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ..workloads import Workload
from . import data
from .expert import jpeg_files, windows

#: Field numbers of Parquet's PageHeader, and of the DataPageHeaderV2 in it.
SIZE, STORED_SIZE, V2 = 2, 3, 8
DEFINITION_BYTES, REPETITION_BYTES, IS_COMPRESSED = 5, 6, 7


def _on_all_cores(work: Callable, items: list) -> None:
    def run(share: list) -> None:
        for item in share:
            work(item)

    cores = os.cpu_count()
    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(run, [items[core::cores] for core in range(cores)]))


def codec(job: Workload) -> Callable[[], None]:
    import simplejpeg

    files = [file for window in windows(job.paths(), job.buffer) for file in jpeg_files(window)]
    return lambda: _on_all_cores(simplejpeg.decode_jpeg, files)


def tokenizer(job: Workload) -> Callable[[], None]:
    encode = data.tokenizer().compile().encode_batch
    documents = [window["text"].to_pylist() for window in windows(job.paths(), job.buffer)]

    def work() -> None:
        for some in documents:
            encode(some)

    return work


def compressed_pages(path: str) -> Iterator[tuple[bytes, int]]:
    """The compressed part of each page that has one, and its size once decompressed."""
    from arrowpipes._formats.parquet import thrift

    shape = {SIZE: int, STORED_SIZE: int, V2: {DEFINITION_BYTES: int, REPETITION_BYTES: int, IS_COMPRESSED: bool}}
    content, footer = Path(path).read_bytes(), pq.read_metadata(path)
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            at = chunk.dictionary_page_offset or chunk.data_page_offset
            end = at + chunk.total_compressed_size
            while at < end:
                header, body = thrift.read(content, at, shape)
                at = body + header[STORED_SIZE]
                v2 = header.get(V2, {})
                levels = v2.get(DEFINITION_BYTES, 0) + v2.get(REPETITION_BYTES, 0)
                if v2.get(IS_COMPRESSED, True):
                    yield content[body + levels : at], header[SIZE] - levels


def decompressor(job: Workload) -> Callable[[], None]:
    pages = [page for path in job.paths() for page in compressed_pages(path)]
    snappy = pa.Codec("snappy")
    return lambda: _on_all_cores(lambda page: snappy.decompress(*page), pages)


FLOORS = {"photos": codec, "text": tokenizer, "clicks": decompressor, "embeddings": decompressor}
