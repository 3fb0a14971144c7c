"""Indexing many files at once."""

from __future__ import annotations

import dataclasses
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import pyarrow as pa

from .digests import digest
from .entry import BadFile, Entry, damaged, is_decoding_error
from .files import Part, parse_text
from .formats import is_text, sniff, unrecognised
from .ipc_index import index_feather_v1, index_ipc, sample_bytes
from .listing import Listed
from .parquet import index_parquet
from .saved_index import SavedIndex
from .store import File

Item = TypeVar("Item")
Result = TypeVar("Result")
_PROGRESS_DELAY_SECONDS = 2


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item], label: str, remote: bool) -> Iterator[Result]:
    """Results in order, with a progress bar if it takes long. No thread outlives the call, so a fork may follow."""
    if len(items) < 2:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(32 if remote else min(8, max(2, pa.cpu_count())), "arrowpipes-index")
    try:
        yield from _with_progress(pool.map(work, items), len(items), label)
    finally:
        pool.shutdown(cancel_futures=True)


def _with_progress(results: Iterator[Result], total: int, label: str) -> Iterator[Result]:
    if sys.stderr is None or not sys.stderr.isatty():
        return results
    try:
        from tqdm import tqdm  # type: ignore[import-untyped, unused-ignore]
    except ImportError:
        return results
    quiet = type("Bar", (tqdm,), {"monitor_interval": 0})  # The monitor is a thread that would stay.
    return quiet(results, desc=label, total=total, delay=_PROGRESS_DELAY_SECONDS, leave=False)


class Indexer:
    """Indexes each file once, however often it is asked."""

    def __init__(self, options: Any, schema: pa.Schema | None, saved: SavedIndex | None, skip: bool) -> None:
        self._options, self._schema, self._saved, self._skip = options, schema, saved, skip
        self._done: dict[int, Part] = {}
        self._schemas: dict[bytes, pa.Schema] = {}
        self.skipped: dict[str, str] = {}

    def index_all(self, listed: Sequence[Listed]) -> list[Part]:
        remote = any(not item.file.store.local for item in listed)
        results = list(in_parallel(self._index_or_skip, listed, "Indexing files", remote))
        self.skipped = {item.file.name: why for item, why in zip(listed, results) if isinstance(why, str)}
        parts = [part for part in results if isinstance(part, Part)]
        reasons = list(self.skipped.values())
        if not parts:
            raise BadFile(f"None of the {len(listed)} files can be read. The first: {reasons[0]}")
        if reasons:
            shown = "\n".join(reasons[:10]) + (f"\nand {len(reasons) - 10} more" if len(reasons) > 10 else "")
            warnings.warn(f"Skipped {len(reasons)} of {len(listed)} files:\n{shown}", stacklevel=2)
        if self._saved is not None:
            self._saved.save()
        return parts

    def _index_or_skip(self, item: Listed) -> Part | str:
        try:
            return self.index(item)
        except BadFile as error:
            if self._skip:
                return str(error)
            raise BadFile(f'{error} To leave such files out, pass on_bad_file="skip".') from None
        except ValueError as error:  # Text that does not parse.
            if self._skip:
                return str(error)
            raise

    def index(self, item: Listed) -> Part:
        if id(item) not in self._done:
            part = self._index_text(item) if is_text(item.format) else Part(item.file, self._lookup(item.file))
            schema = part.entry.schema
            shared = self._schemas.setdefault(schema.serialize().to_pybytes(), schema)
            part.entry = dataclasses.replace(part.entry, schema=shared)
            self._done[id(item)] = part
        return self._done[id(item)]

    def _lookup(self, file: File) -> Entry:
        entry = self._saved.get(file) if self._saved is not None else None
        if entry is None:
            entry = _index_binary(file)
            if self._saved is not None:
                self._saved.add(file, entry)
        return entry

    def _index_text(self, item: Listed) -> Part:
        file = item.file
        samples = sample_bytes(file) if file.size else [b""]
        if sniff(samples[0]) == "lfs":
            raise unrecognised(file, samples[0])
        schema = self._schema
        if schema is not None and item.partition:
            schema = pa.schema([field for field in schema if field.name not in item.partition], schema.metadata)
        text = (item.format, self._options, schema)
        copy = parse_text(file, text)
        entry = index_ipc(copy, "arrow")
        return Part(file, dataclasses.replace(entry, digest=digest(file.size, entry.counts, *samples)), text, copy)


def _index_binary(file: File) -> Entry:
    head = file.read(0, min(64, file.size)) if file.size else b""
    format = sniff(head)
    try:
        if format == "parquet":
            return index_parquet(file)
        if format == "feather-v1":
            return index_feather_v1(file)
        if format in ("arrow", "arrow-stream"):
            return index_ipc(file, format)
    except Exception as error:
        if is_decoding_error(error):
            raise damaged(file.name, error) from None
        raise
    raise unrecognised(file, head)
