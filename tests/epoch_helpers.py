"""Data, chains and loaders for the tests of topology, epochs and resuming. Every row has an `id` of its own."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from arrowpipes import ArrowReader, NestedEncoder
from arrowpipes._loading.checkpoints import RankState, merged
from arrowpipes._runtime.state import read as read_state
from arrowpipes._runtime.state import write as write_state


def table(rows, first=0):
    """A row's tokens are 1 to 5 copies of its id, plus one so that 0 is padding."""
    numbers = range(first, first + rows)
    tokens = pa.array([[each + 1] * (1 + each * 7 % 5) for each in numbers], pa.list_(pa.int64()))
    return pa.table({"id": pa.array(numbers, pa.int64()), "tokens": tokens})


def write(folder, sizes, group=None, first=0):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, rows in enumerate(sizes):
        pq.write_table(table(rows, first), Path(folder, f"{number:03}.parquet"), row_group_size=group)
        first += rows
    return str(folder)


def plain(item):
    """A table, a batch or a row as lists."""
    if isinstance(item, pa.Table):
        return item.to_pydict()
    if isinstance(item, dict):
        return {name: plain(value) for name, value in item.items()}
    if isinstance(item, (list, tuple)):
        return [plain(each) for each in item]
    return item.tolist() if hasattr(item, "tolist") else item


def drain(items):
    return [plain(item) for item in items]


def ids(items):
    """The ids in plain items, in order. Of packed rows, it is one for each token."""
    found = []
    for item in items:
        if isinstance(item, list):
            found += ids(item)
        elif "id" in item:
            found += np.ravel(item["id"]).tolist()
        else:
            found += [token - 1 for token in np.ravel(item["tokens"]).tolist() if token]
    return found


def in_turn(ranks):
    """The ranks' items as one sequence."""
    return [items[step] for step in range(max(map(len, ranks))) for items in ranks if step < len(items)]


def noisy(rows, rng):
    return rows.append_column("noise", pa.array(rng.integers(0, 1 << 30, len(rows))))


def thinned(rows):
    return rows.filter(pc.less(pc.bit_wise_and(rows["id"], 7), 5))


def tagged(item):
    return {**item, "tag": 1}


def is_odd(item):
    return int(np.ravel(item["id"])[0]) % 2 == 1


def generate():
    yield from table(90).to_pylist()


#: It leaves lanes very different numbers of rows.
LOPSIDED = (pc.field("id") < 20) | (pc.bit_wise_and(pc.field("id"), 3) == 0)


class Chains:
    """Chains over two folders, of 90 and 40 rows. Each but those of rows and tables still needs its batch size."""

    COUNTED = ("plain", "shuffle", "mix", "mix_all", "mix_once", "rng", "repeat", "head", "split")
    UNCOUNTED = ("filter", "thin", "pack", "best_fit", "mix_pack", "pack_mix", "filter_repeat", "stream", "mix_stream")

    def __init__(self, folder):
        self.a, self.b = Path(folder, "a"), Path(folder, "b")
        if not self.a.exists():
            write(self.a, [50, 0, 39, 1], group=8)
            write(self.b, [40], first=1000)

    def __call__(self, name, **placement):
        a, b = (ArrowReader(folder, **placement) for folder in (self.a, self.b))
        shuffled = a.arrow_shuffle(16, seed=1)

        def mixed(other, strategy):
            return shuffled.arrow_mux(other, probabilities=[2, 1], stopping_strategy=strategy)

        def packed(pipe, **options):
            return pipe.arrow_pack("tokens", 4, buffer_size=10, **options)

        once = "all_exhausted_without_replacement"
        return {
            "plain": lambda: a,
            "shuffle": lambda: shuffled,
            "mix": lambda: mixed(b, "first_exhausted").arrow_shuffle(12),
            "mix_all": lambda: mixed(b.arrow_shuffle(8), "all_exhausted"),
            "mix_once": lambda: mixed(b, once),
            "rng": lambda: shuffled.arrow_map(noisy),
            "repeat": lambda: shuffled.arrow_repeat(2),
            "head": lambda: shuffled.arrow_head(50),
            "split": lambda: shuffled.arrow_split(0.3)[0],
            "filter": lambda: a.arrow_filter(LOPSIDED).arrow_shuffle(10),
            "thin": lambda: shuffled.arrow_map(thinned, keeps_rows=False).arrow_map(noisy),
            "pack": lambda: packed(shuffled).arrow_shuffle(7),
            "best_fit": lambda: packed(shuffled, strategy="best_fit"),
            "mix_pack": lambda: packed(mixed(b, once)),
            "pack_mix": lambda: packed(shuffled).arrow_mux(packed(b), probabilities=[2, 1], stopping_strategy=once),
            "filter_repeat": lambda: shuffled.arrow_filter(LOPSIDED).arrow_repeat(2),
            "stream": lambda: (
                NestedEncoder(generate).arrow_mux(b.arrow_head(0), stopping_strategy=once).arrow_shuffle(16)
            ),
            "mix_stream": lambda: b.arrow_mux(NestedEncoder(generate), stopping_strategy=once),
            "endless": lambda: shuffled.arrow_repeat(),
            "endless_pack": lambda: packed(shuffled.arrow_repeat()),
        }[name]()


def state_of_all(loaders):
    """What `state_dict(all_ranks=True)` gives, for ranks that one process plays."""
    program = loaders[0]._work.program
    states = [read_state(loader.state_dict(), program) for loader in loaders]
    if not program.uncounted:
        return loaders[-1].state_dict()
    schedules = [loader._work.schedule(loader._topology(), state.position) for loader, state in zip(loaders, states)]
    gathered = list(map(RankState.of, states, schedules))
    return write_state(merged(gathered, states[0], schedules[0].history), program)
