"""The race's files are read from an HTTP server on the same machine, which either answers at once or waits 50 ms before
each answer. A figure is the best of three shuffled epochs without workers, after indexing.
"""

from __future__ import annotations

import multiprocessing
import os
import runpy
from pathlib import Path

from ..measuring import counted, rate, warm
from ..model import SPEED, Case, Comparison, Suite, Target
from ..runner import ROOT
from ..workloads import WORKLOADS

LATENCIES = {"0 ms": 0.0, "50 ms": 0.05}


def _serve(folder: Path, latency: float, connection) -> None:
    with runpy.run_path(str(ROOT / "tests" / "servers.py"))["HttpServer"](folder) as server:
        server.latency = latency
        connection.send(server.url)
        connection.recv()


def measure(workload: str, latency: float) -> dict:
    from arrowpipes import ArrowReader

    data = WORKLOADS[workload]
    paths = [Path(path) for path in data.paths()]
    warm(paths)
    os.environ["no_proxy"] = "127.0.0.1"
    # In this process, the server would compete with the reader for the GIL.
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=_serve, args=(paths[0].parent, latency, theirs), daemon=True).start()
    url = ours.recv()
    batches = ArrowReader([f"{url}/{path.name}" for path in paths]).arrow_shuffle(data.buffer).arrow_batch(data.batch)
    pipe = batches.arrow_to_tensor()
    return rate(lambda: counted(pipe, data.rows), data.rows)


SUITE = Suite(
    "remote",
    "Remote latency",
    __doc__,
    SPEED,
    [
        Comparison(
            name,
            {label: Case(measure, {"workload": name, "latency": latency}) for label, latency in LATENCIES.items()},
            [Target(("50 ms",), ("0 ms",), 0.7)],
            WORKLOADS[name].paths,
        )
        for name in ("tokens-parquet", "tabular")
    ],
)
