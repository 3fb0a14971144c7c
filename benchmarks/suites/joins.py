"""Two million shuffled rows look up 64 floats each among a million rows, whose keys lie scattered, in batches of 1,024.
A row's cost is the time of a first epoch with the join, less that of one without. Building is making the pipe.
The other side is in Parquet files, an Arrow file or memory; `strings` has keys of text. `numpy` keeps the floats in one
array and searches sorted keys. Memory is how much more three workers each hold than where the other side has a
thousand rows. Pages of mapped files don't count.
"""

from __future__ import annotations

import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from ..measuring import MemoryGrowth, counted, warm
from ..model import Case, Comparison, Suite, Target
from ..workloads import CACHE

ITEMS, FEW, ROWS, WIDTH, BATCH = 1_000_000, 1000, 2_000_000, 64, 1024
FOLDER = CACHE / "joins"


def _prepare() -> None:
    if (FOLDER / "rows.parquet").exists():
        return
    FOLDER.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    ids = pa.array(rng.choice(1 << 40, ITEMS, replace=False))
    vectors = pa.FixedSizeListArray.from_arrays(rng.random(ITEMS * WIDTH, dtype=np.float32), WIDTH)
    items = pa.table({"id": ids, "name": ids.cast(pa.string()), "vector": vectors})
    pq.write_table(items, FOLDER / "items.parquet", row_group_size=ITEMS // 16)
    with pa.ipc.new_file(FOLDER / "items.arrow", items.schema) as writer:
        writer.write_table(items, ITEMS // 16)
    rows = items.select(["id", "name"]).take(rng.integers(ITEMS, size=ROWS))
    rows = rows.append_column("few", [rng.integers(FEW, size=ROWS)])
    pq.write_table(rows, FOLDER / "rows.parquet", row_group_size=ROWS // 16)


def _rows(key: str):
    from arrowpipes import ArrowReader

    warm(map(str, FOLDER.iterdir()))
    return ArrowReader(FOLDER / "rows.parquet", columns=[key]).arrow_shuffle()


def _other(form: str):
    return pq.read_table(FOLDER / "items.parquet") if form == "table" else FOLDER / f"items.{form}"


def _batches(pipe):
    return pipe.arrow_batch(BATCH).arrow_to_tensor()


def _seconds(batches) -> float:
    start = time.perf_counter()
    for _ in counted(batches, ROWS):
        pass
    return time.perf_counter() - start


def joined(form: str, key: str = "id") -> dict:
    rows, other = _rows(key), _other(form)
    start = time.perf_counter()
    pipe = _batches(rows.arrow_join(other, key, columns="vector"))
    building = time.perf_counter() - start
    alone = min(_seconds(_batches(rows)) for _ in range(2))
    return {"us_a_row": (_seconds(pipe) - alone) / ROWS * 1e6, "building_s": building}


def by_hand() -> dict:
    rows = _batches(_rows("id"))
    start = time.perf_counter()
    items = pq.read_table(FOLDER / "items.parquet", columns=["id", "vector"])
    order = np.argsort(items["id"].to_numpy())
    ids, vectors = items["id"].to_numpy()[order], items["vector"].combine_chunks().values.to_numpy().reshape(-1, WIDTH)
    building = time.perf_counter() - start
    alone = min(_seconds(rows) for _ in range(2))
    found = (torch.from_numpy(vectors.take(order[ids.searchsorted(batch["id"].numpy())], 0)) for batch in rows)
    return {"us_a_row": (_seconds({"vector": each} for each in found) - alone) / ROWS * 1e6, "building_s": building}


def memory(form: str, start: str, workers: int) -> dict:
    from arrowpipes import ArrowLoader

    def growth(pipe) -> float:
        with MemoryGrowth() as found:
            _seconds(ArrowLoader(_batches(pipe), num_workers=workers, multiprocessing_context=start))
        return found.mib

    few = pa.table({"few": range(FEW), "vector": pa.FixedSizeListArray.from_arrays(np.ones(FEW * WIDTH, "f4"), WIDTH)})
    large, small = _rows("id").arrow_join(_other(form), "id", columns="vector"), _rows("few").arrow_join(few, "few")
    return {"mib_a_worker": (growth(large) - growth(small)) / workers}


SPEEDS = {form: Case(joined, {"form": form}) for form in ("parquet", "arrow", "table")}
SPEEDS["strings"] = Case(joined, {"form": "parquet", "key": "name"})
MEMORIES = {
    f"{form}, {start}": Case(memory, {"form": form, "start": start, "workers": 3})
    for form in ("parquet", "table")
    for start in ("fork", "spawn")
}
SUITE = Suite(
    "joins",
    "Joins by key",
    __doc__,
    {"us_a_row": "Microseconds a row", "building_s": "Building in seconds", "mib_a_worker": "MiB a worker"},
    [
        Comparison(
            "speed",
            SPEEDS | {"numpy": Case(by_hand)},
            [Target((label,), at_most=0.5, metric="us_a_row") for label in ("parquet", "arrow", "table")],
            _prepare,
        ),
        # The floats take 244 MiB, and their index 23.
        Comparison("memory", MEMORIES, [Target(tuple(MEMORIES), at_most=16, metric="mib_a_worker")], _prepare),
    ],
)
