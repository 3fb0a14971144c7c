"""Runs that are stopped, edited and resumed, with ranks played in turn by one process."""

import json
from collections import Counter
from itertools import islice
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from epoch_helpers import in_turn

from arrowpipes import ArrowLoader, ArrowReader
from arrowpipes._loading import loader as loader_module

#: A token is its row's id times this, plus its place in the document from 1 on.
PLACES = 100
BOS, EOS = -2, -1


def length_of(row):
    return row * 7 % 23 + (40 if row % 17 == 0 else 0)


def tokens_of(row):
    return [row * PLACES + place + 1 for place in range(length_of(row))]


def write_shard(path, ids, group=16):
    path.parent.mkdir(exist_ok=True, parents=True)
    tokens = pa.array([tokens_of(row) for row in ids], pa.list_(pa.int64()))
    table = pa.table({"id": pa.array(ids, pa.int64()), "tokens": tokens})
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=group)
    else:
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table, group)
    return path


def ids_of(batches):
    return [row for batch in batches for row in batch["id"].to_pylist()]


def tokens_in(batches):
    """Without padding."""
    found = (pc.list_flatten(batch["tokens"]).to_pylist() for batch in batches)
    return Counter(token for tokens in found for token in tokens if token)


def on_all_ranks(loaders, call):
    """What rank 0 gets from a call that gathers from all ranks."""
    gathered = []

    class Stopped(Exception):
        pass

    def note(value):
        gathered.append(value)
        raise Stopped

    real = loader_module.ranks.peers_of, loader_module.process_group
    try:
        peers = SimpleNamespace(gather=note)
        loader_module.ranks.peers_of, loader_module.process_group = lambda *_: peers, lambda: True
        for loader in loaders:
            try:
                return call(loader)
            except Stopped:
                pass
        peers.gather = lambda value: gathered
        return call(loaders[0])
    finally:
        loader_module.ranks.peers_of, loader_module.process_group = real


class Run:
    """`make(read)` builds a pipe, where `read` is an ArrowReader that knows its rank."""

    def __init__(self):
        self.state = self.summary = None
        self.batches, self.loaders = [], []

    def go(self, make, steps=None, ranks=1, lanes=1, changed=True, **options):
        """Takes so many steps, or else the rest of the epoch, and returns their batches."""

        def loader_of(rank):
            placement = {"rank": rank, "world_size": ranks, "lanes": ranks * lanes}
            pipe = make(lambda source, **more: ArrowReader(source, **placement, **more))
            return ArrowLoader(pipe, **options)

        self.loaders = list(map(loader_of, range(ranks)))
        for loader in self.loaders if self.state else ():
            self.summary = loader.load_state_dict(self.state, changed=changed)
        self.by_rank = [list(islice(loader, steps)) for loader in self.loaders]
        state = on_all_ranks(self.loaders, lambda loader: loader.state_dict(all_ranks=True))
        self.state = json.loads(json.dumps(state))
        batches = in_turn(self.by_rank)
        self.batches += batches
        return batches

    def consumed(self):
        return on_all_ranks(self.loaders, ArrowLoader.consumed)
