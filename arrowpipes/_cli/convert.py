"""Rewrite any readable data as Parquet or Arrow shards with row groups that shuffle well."""

from __future__ import annotations

import argparse
import math
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from .. import ArrowPipe, ArrowReader
from .._formats.write.shards import SHARD_BYTES, local_folder, write_shards
from .._formats.write.shuffling import shuffled_tables
from .._util import budgets
from .options import add_buffer_size, open_reader, positive, whole
from .progress import progress_bar
from .terminal import counted, in_units


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("dest", metavar="DEST", help="the folder to write")
    add("--to", choices=["parquet", "arrow"], default="parquet", help="the shards' format (default: %(default)s)")
    add("--compression", metavar="CODEC", help="such as zstd, lz4 or none (default: snappy for parquet, else none)")
    add("--rows-per-group", type=whole(1), metavar="ROWS", help="rows in a row group (default: chosen by their size)")
    add(
        "--shard-mib",
        type=positive,
        default=SHARD_BYTES >> 20,
        metavar="MIB",
        help="decoded MiB in a shard (default: %(default)s)",
    )
    add("--overwrite", action="store_true", help="replace the Parquet and Arrow files that DEST holds")
    add("--shuffle", action="store_true", help="write the rows in the order of arrow_shuffle")
    add("--full", action="store_true", help="with --shuffle: one permutation of all rows, by way of the disk")
    add("--seed", type=whole(0), help="for --shuffle (default: 0)")
    add_buffer_size(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    if not args.shuffle and (args.seed is not None or args.buffer_size or args.full):
        raise ValueError("--seed, --buffer-size and --full have no effect without --shuffle. Add it, or drop them.")
    if not args.dest:
        raise ValueError('DEST is empty. For the working directory, pass ".".')
    reader = open_reader(args)
    options: dict[str, Any] = {
        "format": args.to,
        "rows_per_group": args.rows_per_group,
        "shard_bytes": math.ceil(args.shard_mib * 2**20),
        "compression": args.compression,
        "overwrite": args.overwrite,
    }
    with progress_bar("Converting", len(reader) * (2 if args.full else 1)) as advance:
        if args.full:
            paths = write_shards(_fully_shuffled(reader, args, advance), reader.schema, args.dest, **options)
        else:
            seed = args.seed or 0
            pipe: ArrowPipe[Any] = reader.arrow_shuffle(args.buffer_size, seed=seed) if args.shuffle else reader
            paths = pipe.write(args.dest, on_progress=advance, **options)
    size = sum(map(os.path.getsize, paths))
    return {"folder": args.dest, "rows": len(reader), "bytes": size, "files": paths, "skipped": reader.skipped}


def _fully_shuffled(reader: ArrowReader, args: argparse.Namespace, advance: Callable[[int], Any]) -> Iterator[pa.Table]:
    """`arrow_shuffle(full=True)` would fetch each row by itself, which is slow once the data outgrows memory."""

    def counting(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for table in tables:
            yield table
            advance(table.num_rows)

    # Beside the shards, since the system's temporary folder may be in memory.
    dest = os.path.realpath(local_folder(args.dest))
    folder = dest if os.path.isdir(dest) else os.path.dirname(dest)
    rows = counting(reader.arrow_batch(max(1, budgets.STEP // reader._program.node.row_bytes)))
    seed = args.seed or 0
    yield from counting(shuffled_tables(rows, reader.schema, folder, seed, args.buffer_size))


def lines(report: dict[str, Any]) -> list[str]:
    rows, files = counted(report["rows"], "row"), counted(len(report["files"]), "file")
    return [f"Wrote {rows} to {report['folder']}: {files}, {in_units(report['bytes'])}."]
