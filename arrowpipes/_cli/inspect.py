"""Show the rows and files of a data set, and the tensor that each column becomes."""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np

from .._flow.nodes.scan import Scan
from .._flow.nodes.shuffle import Permute, Shuffled
from .._formats.detect import suffix
from .._sources.base import Source
from .._sources.contents import layers_of
from .._sources.files.source import FileSource
from .._sources.media.folder import FolderSource
from .._sources.media.formats import SHARDS
from .._sources.media.shards import ShardSource
from .._sources.plugin import PluginSource
from .._storage.store import File
from .columns import describe_columns
from .options import add_buffer_size, open_reader
from .terminal import counted, in_units, table

_SAMPLE_ROWS, _SAMPLE_BYTES = 1024, 16 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_buffer_size(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    reader = open_reader(args)
    scan = reader._program.node
    assert isinstance(scan, Scan)
    source, counts = scan.source, scan.source.counts
    wanted = min(_SAMPLE_ROWS, max(2, _SAMPLE_BYTES // source.row_bytes))
    sample = reader.arrow_head(wanted).arrow_batch(wanted).peek() if scan.length else source.schema.empty_table()
    sizes = counts if len(counts) else np.zeros(1, np.int64)
    lake, stored_rows = reader._stored.table_version, int(reader._stored.counts.sum())
    return {
        "rows": scan.length,
        "decoded_bytes_per_row": source.row_bytes,
        "table": lake and {"format": lake.folder.format, "version": lake.version},
        "deleted_rows": stored_rows - len(reader),
        "row_groups": len(counts),
        "rows_per_group": {"min": int(sizes.min()), "median": int(np.median(sizes)), "max": int(sizes.max())},
        "memory_mapped": bool(source.mapped and scan.length),
        "sampled_rows": sample.num_rows,
        "columns": describe_columns(sample),
        "buffer_size": args.buffer_size,
        "advice": Shuffled(scan, Permute(args.buffer_size, None, 0)).advice(),
        "files": _files(layers_of(reader._stored)[-1]),
        "skipped": reader.skipped,
    }


def _files(stored: Source) -> list[dict[str, Any]]:
    """A media file has no row groups."""

    def entry(file: File, format: str, rows: int, groups: int | None = None) -> dict[str, Any]:
        return {"name": file.name, "format": format, "bytes": file.size, "rows": int(rows), "row_groups": groups}

    if isinstance(stored, FileSource):
        return [entry(part.file, part.format, part.entry.counts.sum(), len(part.entry.counts)) for part in stored.parts]
    media = stored._plugin if isinstance(stored, PluginSource) else None
    if isinstance(media, ShardSource):
        rows = np.diff(stored.starts[media._first_blocks])
        return [entry(file, SHARDS, count) for file, count in zip(media.files, rows)]
    if isinstance(media, FolderSource):
        files = media.files.at(np.arange(len(media.files)))
        return [entry(file, suffix(file.name), 1) for file in files]
    return []  # A table that lists no file.


def _summary(report: dict[str, Any]) -> list[list[str]]:
    files, groups = report["files"], report["rows_per_group"]
    rows = f"{report['rows']:,}"
    if report["rows"]:
        rows += f", about {in_units(report['decoded_bytes_per_row'])} each when decoded"
    summary = [["Rows", rows]]
    if lake := report["table"]:
        version = "no snapshot yet" if lake["version"] is None else f"version {lake['version']}"
        deleted = f", with {counted(report['deleted_rows'], 'deleted row')} left out" if report["deleted_rows"] else ""
        summary.append(["Table", f"{lake['format']}, {version}{deleted}"])
    formats = sorted({file["format"] for file in files})
    if report["memory_mapped"]:
        formats.append("memory-mapped")
    size = in_units(sum(file["bytes"] for file in files))
    summary.append(["Files", f"{len(files):,} ({', '.join(formats)}), {size}" if files else "0"])
    if any(file["row_groups"] is not None for file in files):
        least = f"{groups['min']:,} to " if groups["min"] < groups["max"] else ""
        summary.append(["Row groups", f"{report['row_groups']:,}, of {least}{counted(groups['max'], 'row')}"])
    if report["skipped"]:
        summary.append(["Skipped", counted(len(report["skipped"]), "file")])
    return summary


def lines(report: dict[str, Any]) -> list[str]:
    columns = report["columns"]
    verdict = {True: "yes", False: "no", None: "?"}
    cells = [[each["name"], each["type"], each["becomes"] or "?", verdict[each["zero_copy"]]] for each in columns]
    sampled = report["sampled_rows"]
    return [
        *table(_summary(report)),
        "",
        *table([["Column", "Arrow type", "In a batch", "Zero-copy"], *cells]),
        "",
        f"Found by converting the first {counted(sampled, 'row')}." if sampled else "There are no rows to convert.",
        *(f"{column['name']}: {note}" for column in columns for note in column["notes"]),
        *(["", f"Advice: {report['advice']}"] if report["advice"] else []),
    ]
