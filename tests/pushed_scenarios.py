"""Steps after a full shuffle, in a mix. Run under the release of state 2, this file made golden/pushed-v2.json."""

import json
import sys
from itertools import islice
from pathlib import Path

from epoch_helpers import LOPSIDED
from state_scenarios import GOLDEN, ONCE, checksum

from arrowpipes import ArrowLoader, ArrowReader

NAMES = ["mix", "repeat", "budget", "filter"]


def loader(name):
    full = ArrowReader(GOLDEN / "order-large.parquet", lanes=2, row_index="row").arrow_shuffle(full=True)
    other = ArrowReader(GOLDEN / "order-small.parquet", lanes=2).arrow_filter(LOPSIDED).arrow_shuffle()
    numbered = (
        (full.arrow_repeat(2) if name == "repeat" else full).arrow_ids(["row"], buckets=99).arrow_stack("x", ["row"])
    )
    if name == "budget":
        return ArrowLoader(numbered.arrow_batch(max_total=60, bucket_by="tokens"))
    if name == "filter":
        return ArrowLoader(numbered.arrow_filter(LOPSIDED).arrow_shuffle(90).arrow_batch(16))
    return ArrowLoader(numbered.arrow_mux(other, stopping_strategy=ONCE).arrow_batch(16))


def record(name):
    first = loader(name)
    batches = iter(first)
    list(islice(batches, 5))
    return {"state": first.state_dict(), "after": checksum(batches)}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps({name: record(name) for name in NAMES}, indent=1) + "\n")
