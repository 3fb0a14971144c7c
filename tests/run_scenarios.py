"""Runs of every kind of chain that are stopped, resized and edited. The commit that releases a version of the state
saves theirs, with what follows each, and never again:

    python tests/run_scenarios.py tests/golden/every-chain-v2.json
"""

import hashlib
import json
import sys
import tempfile
import warnings
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow.compute as pc
import state_scenarios
from epoch_helpers import LOPSIDED, noisy
from state_scenarios import COMPARED, GOLDEN, ONCE, checksum

from arrowpipes import ArrowLoader, ArrowReader

FIRST = "first_exhausted"


class Leg(NamedTuple):
    lanes: int
    steps: int
    batch_size: int = 16
    #: How many edits the chain has had.
    edits: int = 0
    changed: bool = False


def unchanged(table):
    return table


def with_group(table):
    return table.append_column("group", pc.divide(table["id"], 50))


def editable(name, leg):
    """An edit changes the files, the buffer and the packed length."""
    files = [["order-mapped.arrow"], ["order-mapped.arrow", "order-large.parquet"], ["order-large.parquet"]][leg.edits]
    reader = ArrowReader([GOLDEN / file for file in files], lanes=leg.lanes)
    other = ArrowReader(GOLDEN / "order-small.parquet", lanes=leg.lanes).arrow_shuffle(70)
    shuffled = reader.arrow_shuffle(100 + 30 * leg.edits)

    def packed(pipe, **options):
        return pipe.arrow_pack("tokens", 4 + leg.edits, eos=-1, buffer_size=60, **options)

    def batched(pipe):
        return pipe.arrow_batch(leg.batch_size)

    def mixed(first, second, strategy=ONCE):
        return first.arrow_mux(second, probabilities=[3, 1], stopping_strategy=strategy)

    def budget(pipe):
        return pipe.arrow_batch(max_total=40 + 8 * leg.edits, bucket_by="tokens")

    return {
        "file order": lambda: batched(reader),
        "windows": lambda: batched(shuffled),
        "default buffer": lambda: batched(reader.arrow_shuffle()),
        "full shuffle": lambda: batched(reader.arrow_shuffle(full=True)),
        "filter": lambda: batched(shuffled.arrow_filter(LOPSIDED)),
        "concat": lambda: batched(packed(shuffled)),
        "best fit": lambda: batched(packed(shuffled, strategy="best_fit")),
        "filter, map, pack": lambda: batched(packed(shuffled.arrow_filter(LOPSIDED).arrow_map(unchanged, rows=11))),
        "counted pack": lambda: batched(packed(shuffled, counted=True)),
        "counted pack, default buffer": lambda: batched(packed(reader.arrow_shuffle(), counted=True)),
        "budget": lambda: budget(shuffled),
        "budget, default buffer": lambda: budget(reader.arrow_shuffle()),
        "budget after a function": lambda: budget(shuffled.arrow_map(unchanged)),
        "unique": lambda: shuffled.arrow_batch(16 + leg.edits, unique="id"),
        "mix": lambda: batched(mixed(shuffled, other)),
        "mix until the first ends": lambda: batched(mixed(shuffled, other, FIRST)),
        "mix of packed": lambda: batched(mixed(packed(shuffled), packed(other))),
        "packed mix": lambda: batched(packed(mixed(shuffled, other))),
        "mix of batches": lambda: mixed(shuffled.arrow_batch(16 + leg.edits), other.arrow_batch(7)),
        "twice": lambda: batched(shuffled.arrow_repeat(2)),
        "twice packed": lambda: batched(packed(shuffled).arrow_repeat(2)),
        "endless": lambda: batched(reader.arrow_repeat().arrow_shuffle(100)),
        "endless packed mix": lambda: batched(packed(mixed(shuffled.arrow_repeat(), other.arrow_repeat()))),
        "endless mix of packed": lambda: batched(mixed(packed(shuffled.arrow_repeat()), packed(other).arrow_repeat())),
        "endless changing shares": lambda: batched(
            shuffled.arrow_repeat().arrow_mux(other.arrow_repeat(), probabilities={0: [3, 1], 300: [1, 2]})
        ),
    }[name]()


def fixed(name, leg):
    """Chains that no edit is tried on."""
    reader = ArrowReader(GOLDEN / "order-large.parquet", lanes=leg.lanes)
    other = ArrowReader(GOLDEN / "order-small.parquet", lanes=leg.lanes)
    return {
        "skip": lambda: reader.arrow_skip(333).arrow_shuffle(),
        "take": lambda: reader.arrow_take([7 * each % 1400 for each in range(900)]).arrow_shuffle(),
        "sample": lambda: reader.arrow_sample("id", rows=1500).arrow_shuffle(),
        "window": lambda: reader.arrow_select("id").arrow_window(3, stride=2).arrow_shuffle(),
        "fold": lambda: reader.arrow_folds(3)[1][0].arrow_shuffle(),
        "split by group": lambda: reader.arrow_map(with_group).arrow_split(0.2, by="group")[0].arrow_shuffle(),
        "shares, unshuffled, repeated": lambda: other.arrow_mux(reader, probabilities=[1, 3]).arrow_repeat(3),
        "random, packed": lambda: reader.arrow_shuffle().arrow_map(noisy).arrow_pack("tokens", 8),
    }[name]().arrow_batch(leg.batch_size)


EDITABLE = """file order; windows; default buffer; full shuffle; filter; concat; best fit; filter, map, pack;
    counted pack; counted pack, default buffer; budget; budget, default buffer; budget after a function; unique; mix;
    mix until the first ends; mix of packed; packed mix; mix of batches; twice; twice packed; endless;
    endless packed mix; endless mix of packed; endless changing shares"""
FIXED = "skip; take; sample; window; fold; split by group; shares, unshuffled, repeated; random, packed"
RUNS = {
    "stopped": (Leg(3, 7),),
    "resized twice": (Leg(2, 5), Leg(5, 6, 10), Leg(3, 4)),
    "edited": (Leg(2, 5), Leg(3, 4, edits=1, changed=True)),
    "resized, edited twice, resized": (
        Leg(3, 4),
        Leg(2, 3, changed=True),
        Leg(4, 5, 10, edits=1, changed=True),
        Leg(2, 3, edits=2, changed=True),
        Leg(3, 4, edits=2),
    ),
}


def _names(text):
    return [name.strip() for name in text.split(";")]


def _earlier(scenario):
    return lambda leg, cache: state_scenarios.loader_for(scenario, leg, cache)


def _of(chain, name):
    return lambda leg, cache: ArrowLoader(chain(name, leg))


#: By name, what makes a leg's loader, and the legs.
SCENARIOS = {
    **{
        name: (_earlier(scenario), tuple(Leg(*leg) for leg in scenario.legs))
        for name, scenario in state_scenarios.SCENARIOS.items()
        if name not in state_scenarios.IN_VERSION_2
    },
    **{f"{name}: {run}": (_of(editable, name), legs) for name in _names(EDITABLE) for run, legs in RUNS.items()},
    **{f"{name}: {run}": (_of(fixed, name), RUNS[run]) for name in _names(FIXED) for run in list(RUNS)[:2]},
}


def resumed(name, state, cache, **topology):
    make, legs = SCENARIOS[name]
    loader = make(legs[-1]._replace(**topology), cache)
    loader.load_state_dict(state)
    return loader


def values(batches):
    """A checksum of the ids, or else of the tokens, in any order and without padding."""
    found = Counter()
    for batch in batches:
        column = batch["id" if "id" in batch.schema.names else "tokens"]
        flat = pc.list_flatten(column) if hasattr(column.type, "value_type") else column
        found.update(value for value in flat.to_pylist() if value)
    return hashlib.sha256(repr(sorted(found.items())).encode()).hexdigest()[:16]


def record(name, cache):
    make, legs = SCENARIOS[name]
    state, before = None, []
    for leg in legs:
        loader = make(leg, cache)
        if state:
            loader.load_state_dict(state, changed=leg.changed)
        before += islice(loader, leg.steps)
        state = loader.state_dict()
    found = {"before": checksum(before), "state": state}
    found["after"] = checksum(islice(resumed(name, state, cache), COMPARED))
    if "endless" not in name and "many" not in name:
        found["left"] = values(resumed(name, state, cache))
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        lines = [f"{json.dumps(name)}: {json.dumps(record(name, folder))}" for name in SCENARIOS]
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(lines) + "\n}\n")
