"""Writing small files and reading sources whole."""

import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from arrowpipes._formats.parquet import footer, together
from arrowpipes._sources.files.source import FileSource
from arrowpipes._sources.opening import open_source


def write(path, table, kind="parquet", group=None, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table(table)
    if kind == "parquet":
        pq.write_table(table, path, row_group_size=group, **options)
    else:
        new = pa.ipc.new_file if kind == "file" else pa.ipc.new_stream
        with new(str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(table, max_chunksize=group)
    return path


def drain(source):
    """Every row, with the blocks opened last to first and each read in two calls."""
    batches = []
    for block, count in reversed(list(enumerate(source.counts))):
        cursor = source.open(block)
        batches[:0] = cursor.read(0, count // 2) + cursor.read(count // 2, count)
        cursor.close()
    assert all(batch.schema.equals(source.schema, check_metadata=True) for batch in batches)
    return pa.Table.from_batches(batches, source.schema)


def note_opened(monkeypatch):
    """A list of the blocks that are read, each time that a cursor opens one or it is read together with others."""
    opened, open_block, read_run = [], FileSource.open, FileSource._read_run

    def noting_run(source, part, projection, groups):
        first = source._firsts[[each is part for each in source.parts].index(True)]
        opened.extend(first + group for group in groups)
        return read_run(source, part, projection, groups)

    monkeypatch.setattr(FileSource, "open", lambda self, block: opened.append(block) or open_block(self, block))
    monkeypatch.setattr(FileSource, "_read_run", noting_run)
    return opened


def read_row_groups_singly(monkeypatch):
    monkeypatch.setattr(together, "GROUP_BYTES", 0)


def run_python(program, *arguments, **environment):
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1]), **environment}
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def read(source, **options):
    return drain(open_source(source, **options)[0])


def forget_footers():
    """As in a new process."""
    for digest in list(footer._footers.entries):
        footer._footers.forget(digest)
