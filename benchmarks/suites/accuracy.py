"""A two-layer network trains for one epoch on 100,000 rows of 1,000 classes, stored in the order of their labels, and
is tested on new rows. `arrowpipes` and `datasets` have a buffer of 2,400 rows, `default` is `arrow_shuffle()`,
`full` is `arrow_shuffle(full=True)`, and `global` permutes the rows in memory. `budget`, `unique` and `ranks` are
the default under `max_total=`, under `unique=`, and on 8 ranks.
"""

from __future__ import annotations

import importlib
import time
from collections.abc import Iterable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from ..jobs.libraries import shuffled_stream
from ..measuring import counted, warm
from ..model import Case, Comparison, Suite, Target
from ..workloads import CACHE

CLASSES, ROWS, FILES, BUFFER, BATCH = 1000, 100_000, 8, 2400, 256
FEATURES, NOISE = 32, 0.75
RANKS = 8
HIDDEN, RATE = 128, 0.01
#: Bytes that each row carries beside its features, as an image would, so that no shuffle holds the whole data.
BALLAST = 4096
#: Rows in a row group: as `datasets` writes images, and as pyarrow writes by default.
LAYOUTS = {"small-groups": 100, "large-groups": ROWS // FILES}
#: One label in this many is kept for the picture.
STRIDE = 67


def examples(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Points around a centre for each class."""
    centres = np.random.default_rng(CLASSES).standard_normal((CLASSES, FEATURES), np.float32)
    return centres[labels] + NOISE * rng.standard_normal((len(labels), FEATURES), np.float32)


def _paths(layout: str) -> list[str]:
    folder = CACHE / f"sorted-{layout}"
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"part-{number:02}.parquet" for number in range(FILES)]
    for number, labels in enumerate(np.split(np.arange(ROWS) * CLASSES // ROWS, FILES)):
        if paths[number].exists():
            continue
        rng = np.random.default_rng(number)
        points = pa.FixedSizeListArray.from_arrays(examples(labels, rng).ravel(), FEATURES)
        table = pa.table({"label": labels, "x": points, "ballast": [rng.bytes(BALLAST) for _ in labels]})
        unfinished = folder.with_suffix(".partial")
        pq.write_table(table, unfinished, row_group_size=LAYOUTS[layout])
        unfinished.replace(paths[number])
    return list(map(str, paths))


def _arrowpipes(paths: list[str], **shuffle) -> Iterable[pa.Table]:
    from arrowpipes import ArrowReader

    return ArrowReader(paths).arrow_shuffle(**shuffle).arrow_batch(BATCH)


def _budget(paths: list[str]) -> Iterable[pa.Table]:
    from arrowpipes import ArrowReader

    return ArrowReader(paths).arrow_shuffle().arrow_batch(max_total=BATCH * BALLAST, bucket_by="ballast")


def _unique(paths: list[str]) -> Iterable[pa.Table]:
    from arrowpipes import ArrowReader

    return ArrowReader(paths, row_index="row").arrow_shuffle().arrow_batch(BATCH, unique="row")


def _ranks(paths: list[str]) -> Iterable[pa.Table]:
    """The batches of all ranks, joined for each step."""
    from arrowpipes import ArrowReader

    readers = [ArrowReader(paths, rank=rank, world_size=RANKS) for rank in range(RANKS)]
    return map(pa.concat_tables, zip(*(reader.arrow_shuffle().arrow_batch(BATCH // RANKS) for reader in readers)))


def _datasets(paths: list[str]) -> Iterable[pa.Table]:
    return shuffled_stream(paths, BUFFER).with_format("arrow").iter(BATCH)


def _global(paths: list[str]) -> Iterable[pa.Table]:
    table = pq.read_table(paths, columns=["label", "x"])
    table = table.take(np.random.default_rng(0).permutation(len(table)))
    return (table.slice(start, BATCH) for start in range(0, len(table), BATCH))


SHUFFLES = {
    "arrowpipes": partial(_arrowpipes, buffer_size=BUFFER),
    "default": _arrowpipes,
    "full": partial(_arrowpipes, full=True),
    "budget": _budget,
    "unique": _unique,
    "ranks": _ranks,
    "datasets": _datasets,
    "global": _global,
}


def train(batches: Iterable[dict]) -> dict:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(FEATURES, HIDDEN), torch.nn.ReLU(), torch.nn.Linear(HIDDEN, CLASSES))
    optimizer = torch.optim.Adam(model.parameters(), RATE)
    seen = []
    for batch in batches:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(torch.tensor(batch["x"])), torch.tensor(batch["label"])).backward()
        optimizer.step()
        seen.append(batch["label"])
    labels = np.tile(np.arange(CLASSES), 10)
    guesses = model(torch.from_numpy(examples(labels, np.random.default_rng(FILES)))).argmax(1)
    return {
        "accuracy_percent": 100 * float(np.mean(guesses.numpy() == labels)),
        "classes": float(np.mean([len(np.unique(each)) for each in seen if len(each) == BATCH])),
        "sample": np.concatenate(seen)[::STRIDE].tolist(),
    }


def _arrays(table: pa.Table) -> dict:
    """Copies, so that the ballast is let go."""
    points = table["x"].combine_chunks().flatten().to_numpy().reshape(-1, FEATURES)
    return {"label": table["label"].to_numpy().copy(), "x": points.copy()}


def measure(contender: str, layout: str) -> dict:
    torch.set_num_threads(1)
    importlib.import_module("datasets" if contender == "datasets" else "arrowpipes")
    warm(_paths(layout))
    start = time.perf_counter()
    batches = list(counted(map(_arrays, SHUFFLES[contender](_paths(layout))), ROWS))
    return {"seconds": time.perf_counter() - start} | train(batches)


SUITE = Suite(
    "accuracy",
    "Accuracy from sorted files",
    __doc__,
    {"accuracy_percent": "Accuracy in %", "classes": "Classes a batch"},
    [
        Comparison(
            layout,
            {each: Case(measure, {"contender": each, "layout": layout}) for each in SHUFFLES},
            [
                Target((each,), ("global",), 0.985, metric="accuracy_percent")
                for each in ("default", "full", "budget", "unique", "ranks")
            ],
            partial(_paths, layout),
        )
        for layout in LAYOUTS
    ],
)
