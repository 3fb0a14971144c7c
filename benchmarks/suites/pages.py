"""Parquet layouts that are hard to shuffle, read without workers. The sorted ones have 1,000 classes, and the figure is
the mean number of them in a batch of 256. The others have a buffer of 16 MiB, which allows them 340 MiB.

| Case | Layout |
| --- | --- |
| sorted-images | 20,000 values of 60 KB, PLAIN and uncompressed as `datasets` writes them; the default buffer |
| sorted-small | 1,000 row groups of 800 rows of 32 floats; a buffer of 2,400 rows |
| huge-pages | 8 row groups of 1,200 such values, as pyarrow writes them |
| short-then-long | 10,000 values of 20 bytes, and then as many of 100 KB |
| mix | 100 sources of 28 MB |
| shared-bytes | 1,500 delta-encoded strings of 1 MB |
"""

from __future__ import annotations

import warnings
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..measuring import MemoryGrowth
from ..model import Case, Comparison, Suite, Target
from ..workloads import CACHE

_PLAIN = {"compression": None, "use_dictionary": False, "write_batch_size": 16, "write_page_index": True}
_DELTA = {"compression": "zstd", "use_dictionary": False, "column_encoding": {"x": "DELTA_BYTE_ARRAY"}}


def _blobs(*sizes: tuple[int, int]) -> pa.ChunkedArray:
    rng = np.random.default_rng(0)
    return pa.chunked_array([[rng.bytes(size) for _ in range(count)] for count, size in sizes])


def _floats(rows: int, width: int) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(np.random.default_rng(0).random(rows * width, np.float32), width)


#: A column, the rows of a row group, and the writer's options.
LAYOUTS = {
    "sorted-images": (lambda: _blobs((20_000, 60_000)), 100, _PLAIN),
    "sorted-small": (lambda: _floats(800_000, 32), 800, {}),
    "huge-pages": (lambda: _blobs((9600, 60_000)), 1200, {}),
    "short-then-long": (lambda: _blobs((10_000, 20), (10_000, 100_000)), 500, {}),
    "mix": (lambda: _floats(28_000, 256), 2000, {}),
    "shared-bytes": (lambda: pa.array(["a" * 1_000_000] * 1500), 1500, _DELTA),
}
BUFFERS = {"sorted-images": {}, "sorted-small": {"buffer_size": 2400}}


def _path(layout: str) -> str:
    if not (path := CACHE / "pages" / f"{layout}.parquet").exists():
        make, group, options = LAYOUTS[layout]
        column = make()
        table = pa.table({"x": column, "label": np.arange(len(column)) * 1000 // len(column)})
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, draft := path.with_suffix(".partial"), row_group_size=group, **options)
        draft.rename(path)
    return str(path)


def measure(layout: str) -> dict:
    from arrowpipes import ArrowMultiplexer, ArrowReader

    path = _path(layout)
    warnings.simplefilter("ignore")
    with MemoryGrowth() as growth:
        pipe = ArrowMultiplexer([ArrowReader(path) for _ in range(100)]) if layout == "mix" else ArrowReader(path)
        pipe = pipe.arrow_shuffle(**BUFFERS.get(layout, {"buffer_bytes": 16 << 20}))
        batches = islice(pipe.arrow_batch(256 if layout in (*BUFFERS, "mix") else 16), 2000)
        classes = [len(batch["label"].unique()) for batch in batches]
    return {"growth_mib": growth.mib} | ({"classes": float(np.mean(classes))} if layout in BUFFERS else {})


def _comparison(layout: str, most_mib: int = 340, least_classes: int = 0) -> Comparison:
    cases = {"arrowpipes": Case(measure, {"layout": layout})}
    targets = [Target(("arrowpipes",), at_most=most_mib, metric="growth_mib")]
    if least_classes:
        targets.append(Target(("arrowpipes",), at_least=least_classes, metric="classes"))
    return Comparison(layout, cases, targets, partial(_path, layout))


SUITE = Suite(
    "pages",
    "Hard Parquet layouts",
    __doc__,
    {"classes": "Classes in a batch", "growth_mib": "Growth in MiB"},
    [
        _comparison("sorted-images", 620, 200),
        _comparison("sorted-small", 301, 150),
        *map(_comparison, ["huge-pages", "short-then-long", "mix", "shared-bytes"]),
    ],
)
