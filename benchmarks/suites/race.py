"""Each contender turns the same files into shuffled batches of the same tensors, with the same buffer and batch size.
`:2` means two persistent `DataLoader` workers. A run's figure is its best of three epochs from a warm page cache. An
epoch that takes over 5 s is not repeated, and it is cut off 8 s after its first batch. `arrowpipes` and `by_hand` take
turns for three runs, and their medians count; the others run once. Conversion to a library's own format is not timed,
but counts towards the case's time limit and memory.

| Contender | What it does |
| --- | --- |
| arrowpipes | `arrow_shuffle`, `arrow_batch`, `arrow_to_tensor` under a stock `DataLoader` |
| arrowpipes_rows | One dict per row, batched by the `DataLoader` |
| by_hand | A tuned loop on pyarrow alone: fill a window, permute it, cut batches |
| floor | Reads and copies each value once on one thread, with no shuffle and no batches |
| datasets_stream, datasets_stream_batched | Streaming `datasets`, through a `DataLoader` or its own `iter` |
| datasets_map, lance_take, litdata_stream | Convert the files first, then read their own format |
| ray_data, zephon_stream | Stream the files; run on the Parquet workloads only |
"""

from __future__ import annotations

import time
from dataclasses import replace

from .. import contenders
from ..measuring import LAPS, counted, rows_in, warm
from ..model import SPEED, Case, Comparison, Suite, Target
from ..workloads import WORKLOADS, Workload

CUT_OFF_SECONDS = 8
REPEAT_SECONDS = 5

OURS = ("arrowpipes", "arrowpipes:2")
BY_HAND = ("by_hand", "by_hand:2")
PARQUET_PEERS = ("ray_data", "zephon_stream")
STREAMING_PEERS = ("datasets_stream", "datasets_stream:2", "datasets_stream_batched", *PARQUET_PEERS)
CONVERTING_PEERS = ("datasets_map", "datasets_map:2", "lance_take", "litdata_stream", "litdata_stream:2")
PEERS = STREAMING_PEERS + CONVERTING_PEERS

#: The multiple of `by_hand` to reach, without workers and with two.
LEADS = {
    "tensors": (1.3, 6),
    "tokens-arrow": (1.3, 6),
    "tokens-parquet": (1.5, 2),
    "ragged": (2, 5),
    "tabular": (1.5, 8),
    "small": (0.9, 10),
    "images": (3, 3),
}


def enter(contender: str, workload: Workload):
    """Set a contender up, and return the function that starts its epoch."""
    name, _, workers = contender.partition(":")
    return getattr(contenders, name)(workload, int(workers or 0))


def measure(contender: str, workload: str, **changes) -> dict:
    data = replace(WORKLOADS[workload], **changes)
    epoch = enter(contender, data)
    warm(data.paths())
    best = 0.0
    for _ in range(LAPS):
        rows, first, start = 0, None, time.perf_counter()
        for batch in counted(epoch(), data.rows):
            rows += rows_in(batch)
            spent = time.perf_counter() - start
            first = first or spent
            if spent - first > CUT_OFF_SECONDS:
                break
        best = max(best, rows / spent)
        if spent > REPEAT_SECONDS:
            break
    return {"rows_per_s": best}


def _comparison(workload: Workload) -> Comparison:
    peers = [peer for peer in PEERS if workload.suffix == "parquet" or peer not in PARQUET_PEERS]
    cases = {
        label: Case(
            measure,
            {"contender": label, "workload": workload.name},
            apart=label in PEERS and not label.startswith("datasets"),
            after=label.removesuffix(":2") if label in PEERS else None,
            repeated=label in OURS + BY_HAND,
        )
        for label in (OURS[0], BY_HAND[0], OURS[1], BY_HAND[1], "floor", "arrowpipes_rows", *peers)
    }
    targets = [Target((ours,), (loop,), lead) for ours, loop, lead in zip(OURS, BY_HAND, LEADS[workload.name])]
    if workload.name == "tokens-parquet":  # peers that convert first never pay for decoding
        targets += [Target(OURS, STREAMING_PEERS, 2), Target(OURS, CONVERTING_PEERS, 1.5)]
    else:
        targets.append(Target(OURS, PEERS, 2))
    targets.append(Target(("arrowpipes_rows",), ("datasets_stream",), 10))
    return Comparison(workload.name, cases, targets, workload.paths)


SUITE = Suite(
    "race",
    "The race",
    __doc__,
    SPEED | {"peak_private_mib": "Peak MiB, all processes"},
    [_comparison(workload) for workload in WORKLOADS.values()],
)
