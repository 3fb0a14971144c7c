"""Seconds to index many small Parquet files, listing included, beside `pyarrow.parquet.read_metadata` on each; and from
building a mix of 300 shuffled readers, of four files each, to its first batch. "saved" builds a reader of 100,000 files
with `index=`, one of which has changed, beside only asking the system for each file's size and time. Each is the
median of three fresh processes that have read one file before.
"""

from __future__ import annotations

import os
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..model import Case, Comparison, Suite, Target
from ..workloads import CACHE

SOURCES = 300
SAVED_FILES = 100_000
#: The number of files, and the rows in each and in a row group.
LAYOUTS = {"narrow": (2000, 100, 100), "wide": (500, 100, 100), "mix": (4 * SOURCES, 2000, 500)}


def _folder(layout: str) -> Path:
    return CACHE / f"pieces-{layout}"


def _table(layout: str, rng: np.random.Generator, rows: int) -> pa.Table:
    if layout == "wide":
        return pa.table({f"c{column}": rng.random(rows) for column in range(40)})
    numbers = rng.integers(0, 10**6, rows)
    texts, lists = [f"row {number}" for number in numbers], rng.integers(0, 999, (rows, 3)).tolist()
    return pa.table({"id": numbers, "x": rng.random(rows), "label": numbers % 9, "text": texts, "ids": lists})


def _write(layout: str) -> None:
    if _folder(layout).exists():
        return
    files, rows, group = LAYOUTS[layout]
    unfinished, rng = _folder(f"{layout}-partial"), np.random.default_rng(0)
    for number in range(files):
        folder = unfinished / str(number % SOURCES) if layout == "mix" else unfinished
        folder.mkdir(parents=True, exist_ok=True)
        pq.write_table(_table(layout, rng, rows + number % 7), folder / f"{number}.parquet", row_group_size=group + 6)
    unfinished.rename(_folder(layout))


def measure(contender: str, layout: str) -> dict:
    from arrowpipes import ArrowLoader, ArrowMultiplexer, ArrowReader

    folder = _folder(layout)
    first = next(folder.rglob("*.parquet"))
    pq.read_metadata(first)
    ArrowReader(first).arrow_batch(8).arrow_to_tensor().peek()
    start = time.perf_counter()
    if layout == "mix":
        readers = [ArrowReader(folder / str(number)).arrow_shuffle() for number in range(SOURCES)]
        mix = ArrowMultiplexer(*readers, probabilities=[1 + number % 7 for number in range(SOURCES)])
        next(iter(ArrowLoader(mix.arrow_batch(256).arrow_to_tensor())))
    elif contender == "arrowpipes":
        len(ArrowReader(folder))
    else:
        sum(pq.read_metadata(path).num_rows for path in map(str, folder.iterdir()))
    return {"seconds": time.perf_counter() - start}


def _write_saved() -> None:
    from arrowpipes import ArrowReader

    folder, unfinished = _folder("saved"), _folder("saved-partial")
    if not folder.exists():
        unfinished.mkdir(parents=True, exist_ok=True)
        sink = pa.BufferOutputStream()
        pq.write_table(_table("narrow", np.random.default_rng(0), 10), sink)
        data = sink.getvalue()
        for number in range(SAVED_FILES):
            (unfinished / f"part-{number:06}.parquet").write_bytes(data)
        unfinished.rename(folder)
    ArrowReader(folder, index=_folder("saved.index"))


def measure_saved(contender: str) -> dict:
    from arrowpipes import ArrowReader

    folder = _folder("saved")
    changed = folder / f"part-{SAVED_FILES // 2:06}.parquet"
    ArrowReader(changed).arrow_batch(8).arrow_to_tensor().peek()
    changed.touch()
    start = time.perf_counter()
    if contender == "arrowpipes":
        len(ArrowReader(folder, index=_folder("saved.index")))
    else:
        sum(entry.stat().st_size for entry in os.scandir(folder))
    return {"seconds": time.perf_counter() - start}


def _saved() -> Comparison:
    cases = {each: Case(measure_saved, {"contender": each}, repeated=True) for each in ("arrowpipes", "os.scandir")}
    return Comparison("saved", cases, [Target(("arrowpipes",), (), at_most=3, metric="seconds")], _write_saved)


def _comparison(layout: str) -> Comparison:
    baselines = () if layout == "mix" else ("pyarrow",)
    cases = {
        each: Case(measure, {"contender": each, "layout": layout}, repeated=True) for each in ("arrowpipes", *baselines)
    }
    target = Target(("arrowpipes",), baselines, at_most=2, metric="seconds")
    return Comparison(layout, cases, [target], partial(_write, layout))


SUITE = Suite(
    "pieces", "Many small files and sources", __doc__, {"seconds": "Seconds"}, [*map(_comparison, LAYOUTS), _saved()]
)
