"""Splits whose sides were others when version 2 of the state was written. Its commit made golden/splits-v2.json."""

import json
from itertools import islice
from pathlib import Path

import pyarrow.compute as pc

from arrowpipes import ArrowLoader, ArrowReader

FILE = Path(__file__).parent / "golden" / "order-small.parquet"


def chain(name, lanes=1):
    filtered = ArrowReader(FILE, filter=pc.field("id") >= 3, lanes=lanes)
    taken = ArrowReader(FILE, lanes=lanes).arrow_take(range(1199, 0, -2))
    return {
        "filter": lambda: filtered.arrow_split(0.2)[0].arrow_shuffle(100).arrow_batch(16),
        "take": lambda: taken.arrow_folds(3)[1][0].arrow_batch(16),
        "split twice": lambda: filtered.arrow_split(0.2)[0].arrow_split(0.2)[0].arrow_head(500).arrow_batch(16),
        "budget": lambda: filtered.arrow_split(0.2)[0].arrow_shuffle().arrow_batch(max_total=60, bucket_by="tokens"),
    }[name]()


def ids(batches):
    return [row for batch in batches for row in batch["id"].to_pylist()]


def save(path):
    found = {}
    for name in ("filter", "take", "split twice", "budget"):
        loader = ArrowLoader(chain(name))
        batches = iter(loader)
        list(islice(batches, 9))
        found[name] = {"state": loader.state_dict(), "left": ids(batches)}
    Path(path).write_text(json.dumps(found, separators=(",", ":")) + "\n")
