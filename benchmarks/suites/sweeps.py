"""The race without workers, with one setting changed at a time: the number of files or of columns, or the rows in a row
group, in the shuffle buffer or in a batch. The number of rows stays the same, except that with eight times the
columns, the files, row groups and buffer have an eighth of the rows.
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
#: How many the tabular workload has.
COLUMNS = 40
SETTINGS = {
    "tokens-arrow": TOKENS,
    "tokens-parquet": TOKENS,
    "tabular": {
        "files": (1, 100),
        "columns": (5, 320),
        "group": (500, 5000, 250_000),
        "buffer": (20_000, 1_000_000),
        "batch": (256, 32_768),
    },
}


def _write(workload: str, changes: dict, columns: int | None) -> None:
    """Lay out rows of the workload's own files anew, which is much quicker than drawing them again."""
    base = WORKLOADS[workload]
    whole = cache(lambda: pa.Table.from_batches(chunks(base)).combine_chunks())

    def some_rows(rng, count):
        table = whole().slice(rng.integers(base.rows - count + 1), count)
        if columns is None:
            return table
        return pa.table({f"column{at}": table.column(at % table.num_columns) for at in range(columns)})

    base.paths()
    replace(base, make=some_rows, **changes).paths()


def _comparison(workload: str, setting: str, value: int) -> Comparison:
    base, columns = WORKLOADS[workload], value if setting == "columns" else None
    changes = {} if columns else {setting: value}
    if columns and (shrink := columns // COLUMNS) > 1:  # the same bytes in a file, a row group and a window
        changes = {size: getattr(base, size) // shrink for size in ("rows_per_file", "group", "buffer")}
    if setting in ("files", "columns", "group"):
        changes["name"] = f"{workload}@{setting}={value}"
    if setting == "files":
        changes["rows_per_file"] = base.rows // value
    cases = {
        contender: Case(race.measure, {"contender": contender, "workload": workload, **changes}, repeated=True)
        for contender in ("arrowpipes", "by_hand")
    }
    targets = [Target(("arrowpipes",), ("by_hand",), 1)]
    return Comparison(f"{workload}/{setting}={value}", cases, targets, partial(_write, workload, changes, columns))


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
