"""The race without workers, with one setting changed at a time: the number of files, or the rows in a row group, in the
shuffle buffer or in a batch. The number of rows stays the same.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial

import pyarrow as pa

from ..contenders import chunks
from ..model import SPEED, Case, Comparison, Suite, Target
from ..workloads import WORKLOADS
from . import race

TOKENS = {"files": (1, 100), "group": (100, 12_500), "buffer": (1000, 50_000), "batch": (8, 512)}
SETTINGS = {
    "tokens-arrow": TOKENS,
    "tokens-parquet": TOKENS,
    "tabular": {"files": (1, 100), "group": (5000, 250_000), "buffer": (20_000, 1_000_000), "batch": (256, 32_768)},
}


def _write(workload: str, changes: dict) -> None:
    """Lay out rows of the workload's own files anew, which is much quicker than drawing them again."""
    base = WORKLOADS[workload]
    whole = cache(lambda: pa.Table.from_batches(chunks(base)).combine_chunks())

    def some_rows(rng, count):
        return whole().slice(rng.integers(base.rows - count + 1), count)

    base.paths()
    replace(base, make=some_rows, **changes).paths()


def _comparison(workload: str, setting: str, value: int) -> Comparison:
    changes = {setting: value}
    if setting in ("files", "group"):
        changes["name"] = f"{workload}@{setting}={value}"
    if setting == "files":
        changes["rows_per_file"] = WORKLOADS[workload].rows // value
    cases = {
        contender: Case(race.measure, {"contender": contender, "workload": workload, **changes}, repeated=True)
        for contender in ("arrowpipes", "by_hand")
    }
    targets = [Target(("arrowpipes",), ("by_hand",), 1)]
    return Comparison(f"{workload}/{setting}={value}", cases, targets, partial(_write, workload, changes))


SUITE = Suite(
    "sweeps",
    "Other layouts and sizes",
    __doc__,
    SPEED,
    [
        _comparison(workload, setting, value)
        for workload, settings in SETTINGS.items()
        for setting, values in settings.items()
        for value in values
    ],
)
