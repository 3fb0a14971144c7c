"""Measure how many rows a second a loader delivers as tensors, by number of workers."""

from __future__ import annotations

import argparse
import time
from collections import Counter
from typing import Any

from .. import ArrowLoader, ArrowPipe
from .._util import native
from .._util.cpus import usable_cpus
from .options import add_buffer_size, names, open_reader, positive, whole
from .progress import progress_bar
from .terminal import counted, table

_NO_CORE = (
    "The native core is missing, so Parquet is decoded and shuffled more slowly. Install a C compiler, and then "
    "arrowpipes again."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--workers", type=_counts, metavar="N,N", help="the counts to try (default: 0,1,2,4,8, up to the usable CPUs)")
    add("--batch-size", type=whole(1), default=256, metavar="ROWS", help="rows in a batch (default: %(default)s)")
    add("--seconds", type=positive, default=5.0, help="how long to read with each count (default: %(default)s)")
    add("--decode", action="store_true", help="decode the columns that are marked as Image or Audio")
    add("--decode-columns", type=names, metavar="A,B", help="decode these columns of image or audio files")
    add("--no-shuffle", action="store_true", help="read in file order")
    add_buffer_size(parser)


def _counts(text: str) -> list[int]:
    return list(map(whole(0), text.split(",")))


def run(args: argparse.Namespace) -> dict[str, Any]:
    if args.no_shuffle and args.buffer_size:
        raise ValueError("--buffer-size has no effect with --no-shuffle. Leave one of them out.")
    pipe: ArrowPipe[Any] = open_reader(args)
    rows, cpus = len(pipe), usable_cpus()
    if not rows or not len(pipe.schema):
        raise ValueError(f"There is nothing to time: {args.source[0]} has no {'columns' if rows else 'rows'}.")
    if not args.no_shuffle:
        pipe = pipe.arrow_shuffle(args.buffer_size)
    if args.decode or args.decode_columns:
        pipe = pipe.arrow_decode(args.decode_columns)
    pipe = pipe.arrow_batch(args.batch_size).arrow_to_tensor()
    counts = args.workers or [count for count in (0, 1, 2, 4, 8) if count <= cpus]
    runs = [_measure(pipe, workers, args.seconds) for workers in counts]
    return {"pipe": str(pipe), "rows": rows, "cpus": cpus, "native": native.core is not None, "runs": runs}


def _measure(pipe: ArrowPipe[Any], workers: int, seconds: float) -> dict[str, Any]:
    """Reads epoch after epoch. The rate is that after the first batch, which waits for the workers to start."""
    loader = ArrowLoader(pipe, num_workers=workers, persistent_workers=workers > 0)
    rows, elapsed, start = 0, 0.0, None
    stages: Counter[str] = Counter()
    with progress_bar(counted(workers, "worker"), seconds) as advance:
        while elapsed < seconds:
            for _ in loader:
                if start is None:
                    first, start = loader.stats(), time.perf_counter()
                    continue
                before, elapsed = elapsed, time.perf_counter() - start
                advance(elapsed - before)
                if elapsed >= seconds:
                    break
            stats = loader.stats()
            rows += stats.rows
            stages.update(stats.stages)
    return {
        "workers": workers,
        "rows": rows - first.rows,
        "seconds": elapsed,
        "rows_per_second": (rows - first.rows) / elapsed,
        "first_batch_seconds": first.waited,
        "stages": dict(stages),
    }


def lines(report: dict[str, Any]) -> list[str]:
    cells = [
        [
            str(run["workers"]),
            f"{run['rows_per_second']:,.0f}",
            f"{run['first_batch_seconds']:.2f} s",
            f"{run['rows'] / report['rows']:,.2f}",
            max(run["stages"], key=run["stages"].get).partition("(")[0],
        ]
        for run in report["runs"]
    ]
    heading = ["Workers", "Rows a second", "First batch", "Epochs read", "Slowest stage"]
    shown = [report["pipe"], f"on {counted(report['cpus'], 'CPU')}", "", *table([heading, *cells], align="right")]
    if not report["native"]:
        shown += ["", _NO_CORE]
    return shown
