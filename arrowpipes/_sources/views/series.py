"""The runs of rows that windows must not cross, and checks of the order in which they lie."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._arrow.digests import digest
from ..._plan.ranges import expand
from ..._util.warn import warn
from ..base import Source
from ..contents import layers_of
from ..files.source import FileSource
from .scanning import each_block, for_each_row, tables_of
from .taken import Taken
from .values import comparable, joint_codes

Partition = dict[str, Any]


class Series(NamedTuple):
    """Runs of rows that lie end to end."""

    starts: np.ndarray
    sizes: np.ndarray
    #: For each series, a number that it shares with the others of the same value.
    values: np.ndarray
    #: The columns that tell them apart, if there are any.
    columns: Source | None = None
    #: Digests of whatever else does, for a state and a cache's key.
    marks: tuple[str, ...] = ()

    @classmethod
    def whole(cls, rows: int) -> Series:
        count = int(rows > 0)
        return cls(np.zeros(count, np.int64), np.full(count, rows), np.zeros(count, np.uint64))

    @classmethod
    def by(cls, column: Source) -> Series:
        """A series begins wherever any of the source's columns changes."""

        def runs(block: int) -> tuple[np.ndarray, np.ndarray]:
            found = for_each_row(column, block, lambda table: joint_codes(table.columns))
            firsts = _where_new(found)
            return column.starts[block] + firsts, found[firsts]

        by_block = [found for _, found in each_block(column, runs, "Finding series")]
        if not by_block:
            return cls.whole(0)._replace(columns=column)
        starts, values = map(np.concatenate, zip(*by_block))
        firsts = _where_new(values)  # a run may go on in the next block
        return cls(starts[firsts], np.diff(starts[firsts], append=column.starts[-1]), values[firsts], column)

    def cut_at(self, rows: np.ndarray) -> Series:
        """With a new series from each of these rows on."""
        if not len(rows):
            return self
        starts = np.union1d(self.starts, rows)
        values = self.values[self.starts.searchsorted(starts, "right") - 1]
        return Series(starts, np.diff(starts, append=self.sizes.sum()), values, self.columns, (digest(rows),))

    def returns(self) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the series whose value comes back, and for each that of the next with its value."""
        by_value = np.argsort(self.values, kind="stable")
        comes_back = self.values[by_value[1:]] == self.values[by_value[:-1]]
        return by_value[:-1][comes_back], by_value[1:][comes_back]

    def goes_on_at(self, rows: Any) -> np.ndarray:
        """Whether each of these rows is in the same series as the row before it."""
        return self.starts[np.searchsorted(self.starts, rows, "right") - 1] != rows


def shortest_form(by: list[str]) -> str | list[str] | None:
    """The argument `by` in its shortest form, as states and messages have it."""
    return by if len(by) > 1 else next(iter(by), None)


def _where_new(values: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.append(True, values[1:] != values[:-1]))


def joined_rows(series: Series, column: Source, span: int) -> np.ndarray | None:
    """Where series lie in pieces, as in a partition for each day: the rows' numbers with each series in one run.

    Not every value that comes back is such a piece. It may name a phase: a run that is long enough for a window of
    `span` rows, after which time never falls until the value's next run. Or it may be used again for another series,
    whose times overlap. What holds for most rows decides.
    """
    earlier, later = series.returns()
    if not len(earlier):
        return None
    begins, ends = _ranks_at_ends(series, column)
    falls_before = np.cumsum(np.append(0, begins[1:] < ends[:-1]))
    is_phase = (falls_before[later] == falls_before[earlier]) & (series.sizes[earlier] >= span)
    overlaps = (begins[later] < ends[earlier]) & (begins[earlier] < ends[later])
    if np.average(is_phase | overlaps, weights=series.sizes[earlier]) >= 0.5:
        return None
    _, first_runs, groups = np.unique(series.values, return_index=True, return_inverse=True)
    order = np.lexsort((begins, first_runs[groups]))
    return expand(series.starts[order], series.sizes[order])


def _ranks_at_ends(series: Series, column: Source) -> np.ndarray:
    """Two rows of integers that compare as the column does, for each series' first row and for its last."""
    rows = np.stack([series.starts, series.starts + series.sizes - 1], axis=1).ravel()

    def at_rows(block: int) -> list[pa.Array]:
        found = []
        for start, table in tables_of(column, block):
            first = column.starts[block] + start
            low, high = rows.searchsorted([first, first + len(table)])
            found.append(comparable(table.column(0)).take(rows[low:high] - first))
        return found

    times = pa.concat_arrays([part for _, parts in each_block(column, at_rows, "Checking times") for part in parts])
    return pc.rank(times, tiebreaker="dense").to_numpy().reshape(-1, 2).T


def check_short(series: Series, rows: Source, length: int, by: object) -> None:
    """Warns of series that are too short for a window. Raises if that is because they lie mixed with others."""
    short = np.flatnonzero(series.sizes < length)
    if not len(short):
        return
    _, groups = np.unique(series.values, return_inverse=True)
    long_if_sorted = np.bincount(groups, series.sizes)[groups] >= length
    scattered = short[long_if_sorted[short]]
    _refuse_interleaved(
        series,
        scattered,
        rows,
        by,
        fate=f"be in no window of length={length}",
        remedy=", or read one series with filter=.",
    )
    warn(
        f"arrow_window: {len(short):,} of {len(series.sizes):,} series are shorter than length={length}, so their "
        f"{int(series.sizes[short].sum()):,} rows are in no window. The first begins at "
        f"{_where(rows, series.starts[short[0]])}."
    )


def check_together(series: Series, rows: Source, span: int, by: object) -> None:
    """For offsets that cover `span` rows. Raises if most items would be padded where their series goes on later."""
    _, groups, runs = np.unique(series.values, return_inverse=True, return_counts=True)
    scattered = np.flatnonzero((series.sizes < span) & (runs[groups] > 1))
    _refuse_interleaved(
        series,
        scattered,
        rows,
        by,
        fate="be cut off from the rest of their series",
        remedy=". If these are different series, add the column that tells them apart to by=.",
    )


def _refuse_interleaved(
    series: Series, scattered: np.ndarray, rows: Source, by: object, fate: str, remedy: str
) -> None:
    """Raises if most rows lie in the `scattered` series."""
    affected, total = int(series.sizes[scattered].sum()), int(series.sizes.sum())
    if 2 * affected > total:
        raise ValueError(
            f"arrow_window follows the rows' order, but the series are interleaved: {by!r} keeps changing and coming "
            f"back, first from {_where(rows, series.starts[scattered[0]])} on, so {affected:,} of {total:,} rows would "
            f"{fate}. Name with time= a column that ascends through each series, or store the rows sorted by {by!r} "
            f"and then by time{remedy}"
        )


def check_time(series: Series, column: Source, time: str, by: object) -> None:
    """Raises if the one column falls within a series, or lacks a value."""

    def check_run(times: pa.Array, first: int) -> None:
        """`times` begin at row `first`."""
        missing = pc.is_null(times, nan_is_null=True)
        if pc.any(missing).as_py():
            raise ValueError(
                f"arrow_window can't tell the rows' order: time={time!r} has no value at "
                f"{_where(column, first + pc.index(missing, True).as_py())}. Leave such rows out with filter=."
            )
        falls = 1 + np.flatnonzero(pc.less(times[1:], times[:-1]).to_numpy(zero_copy_only=False))
        falls = falls[series.goes_on_at(first + falls)]
        if len(falls):
            at = int(falls[0])
            remedy = f"Store the rows sorted by {by!r} and then by {time!r}."
            if by is None:
                remedy = f"If another series begins there, pass by=. Otherwise store the rows sorted by {time!r}."
            raise ValueError(
                f"arrow_window follows the rows' order, but time={time!r} does not ascend: it goes from "
                f"{times[at - 1]} back to {times[at]} at {_where(column, first + at)}. {remedy} If only a "
                "folder's files are out of order, pass them as a list in order."
            )

    def check_block(block: int) -> pa.Array:
        """Returns the block's first and last time."""
        ends: list[pa.Array] = []
        for start, table in tables_of(column, block):
            times = comparable(table.column(0))
            before = ends[-1:]
            check_run(pa.concat_arrays([*before, times]), int(column.starts[block]) + start - len(before))
            ends += [times.take([0]), times.take([len(times) - 1])]
        return pa.concat_arrays([ends[0], ends[-1]])

    for (_, earlier), (block, later) in pairwise(each_block(column, check_block, "Checking times")):
        check_run(pa.concat_arrays([earlier[1:], later[:1]]), int(column.starts[block]) - 1)


def check_partitions(series: Series, rows: Source, by: object) -> None:
    """For rows with no time to go by. Only a series that `by` names may cross partitions, and only to a later one."""
    stored = layers_of(rows)[-1]
    column = stored.parts[0].series_column if isinstance(stored, FileSource) and stored.parts else None
    if column and not (series.columns and column in series.columns.schema.names):
        raise ValueError(
            "arrow_window follows the rows' order, so a window would run from one episode into the next. Pass "
            f'by="{column}", and keep that column until then.'
        )
    partitions = _partitions(rows)
    for earlier, block in pairwise(np.flatnonzero(rows.counts).tolist()):
        left, entered = partitions[earlier], partitions[block]
        if left == entered or not series.goes_on_at(rows.starts[block]) or (by and _is_next(left, entered)):
            continue
        raise ValueError(
            f"arrow_window follows the rows' order, so a window would run from the partition {_shown(left)} into "
            f"{_shown(entered)}, at {rows.locate(block, 0)}. If these hold different series, name the column that "
            "tells them apart with by=. If one series goes on, name its time column with time=, and the order is "
            "checked."
        )


def check_pieces(series: Series, rows: Source, by: object) -> None:
    """For rows with no time to go by. A value that comes back in another partition may be another series, or not."""
    earlier, later = series.returns()
    _, partitions = np.unique(list(map(_shown, _partitions(rows))), return_inverse=True)
    lies_in = partitions[rows.starts.searchsorted(series.starts, "right") - 1]
    elsewhere = later[lies_in[earlier] != lies_in[later]]
    if len(elsewhere):
        raise ValueError(
            f"arrow_window: a value of {by!r} comes back in another partition, at "
            f"{_where(rows, series.starts[elsewhere.min()])}. If its series goes on there, name the column of times "
            "with time=, which joins the pieces. If a new series begins there, or to go on from a state, pass "
            'gaps="split".'
        )


def _partitions(source: Source) -> list[Partition]:
    """The partition of each block. It is empty where there is none, or where the user has chosen the rows' order."""
    if isinstance(source, FileSource):
        return [part.lies_in for part, count in zip(source.parts, source.blocks_per_file) for _ in range(count)]
    under = getattr(source, "inner", None)
    if under is None or isinstance(source, Taken):
        return [{}] * len(source.counts)
    inner = _partitions(under)
    if len(inner) == len(source.counts):
        return inner
    return [inner[under.block_of(start)[0]] for start in source.starts[:-1]]  # the blocks were cut smaller


def _is_next(left: Partition, entered: Partition) -> bool:
    try:
        return list(left.items()) < list(entered.items())
    except TypeError:  # a null has no place in the order
        return False


def _shown(partition: Partition) -> str:
    return "/".join(f"{key}={value}" for key, value in partition.items()) or "of no name"


def _where(source: Source, row: Any) -> str:
    return source.locate(*source.block_of(int(row)))
