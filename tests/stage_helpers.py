"""Small pipes, and ways to read them."""

import warnings

import pyarrow as pa
from torch.utils.data import DataLoader

from arrowpipes import ArrowReader


def numbers(start, stop=None, chunk=None):
    table = pa.table({"id": pa.array(range(start) if stop is None else range(start, stop), pa.int64())})
    return ArrowReader(pa.Table.from_batches(table.to_batches(chunk), table.schema))


def values(tables, column="id"):
    return [value for table in tables for value in table[column].to_pylist()]


def in_lanes(pipe, lanes, column="id"):
    """What each of so many processes would get in epoch 0."""
    pipe.set_epoch(0)
    found = []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Ranks may take")
        for lane in range(lanes):
            pipe.apply_sharding(lanes, lane)
            found.append(values(pipe, column))
    pipe.apply_sharding(1, 0)
    return found


def with_workers(pipe, **options):
    """The items of one epoch."""
    items = iter(DataLoader(pipe, batch_size=None, num_workers=2, timeout=120, **options))
    try:
        return list(items)
    finally:
        items._shutdown_workers()  # after an error, the garbage collector would wait five seconds for each
