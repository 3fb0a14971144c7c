"""Sliding windows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import pyarrow as pa

from .._columns.sequences.runs import find_column
from .._flow.nodes.base import Node
from .._flow.nodes.mixed import Mixed
from .._flow.nodes.repeat import Repeated
from .._flow.sources import as_source, require_counted
from .._flow.steps.lists import CopyWindows
from .._flow.views import Chain, columns_of, require_fixed, under_shufflers, under_stages
from .._sources.base import Source
from .._sources.views.gaps import gaps_in
from .._sources.views.offsets import PAD_SUFFIX, Offsets
from .._sources.views.series import (
    Series,
    check_partitions,
    check_pieces,
    check_short,
    check_time,
    check_together,
    joined_rows,
    shortest_form,
)
from .._sources.views.taken import taken
from .._sources.views.values import check_groups
from .._sources.views.windows import Windows
from .arguments import call, column_names, one_of, optional_name, whole
from .base import ArrowPipe, Columns
from .encoder import as_pipe
from .leaks import refuse_gaps

STAGE = "arrow_window"
_MOST_OFFSETS = 1 << 20
_FURTHEST = 1 << 40


class ArrowWindower(ArrowPipe[pa.Table]):
    """Makes columns lists of neighbouring rows, for time series, video frames and episodes.

    Windows cross row groups and files. They are made in the files' order, also where a shuffle is written first; that
    then shuffles the windows.

    Args:
        source: A counted pipe.
        length: The rows in a window. Every column becomes a list of so many, and only whole windows come.
        offsets: In place of `length`, a dict from a column to offsets, such as `range(-3, 1)`. There is then one item
            for each row. A named column has its values at those offsets from the row, and the others keep the row's
            own. Beyond its series' ends the nearest row repeats, and a new column `<column>_is_pad` is true.
        stride: How many rows after one window of `length` the next begins, counted from the start of each series.
        by: Columns that stay scalars. A series ends wherever one changes, and no window crosses that.
        time: A column that must ascend within each series. Without it or `by`, several partitions are an error.
            With `by`, it also joins the pieces of series that run side by side, as in a partition for each day.
        gaps: Where the reader's `filter=` leaves out rows within a series, "split" ends the series there, and "close"
            makes the rows around the gap neighbours. By default that is an error, unless `time` shows no longer step.
            Without `time`, "split" also lets a value of `by` begin a new series in each partition.

    >>> import pyarrow as pa
    >>> from arrowpipes import ArrowReader
    >>> reader = ArrowReader(pa.table({"x": [1, 2, 3, 4, 5], "sensor": list("aaabb")}))
    >>> reader.arrow_window(2, by="sensor").peek().to_pydict()
    {'x': [[1, 2], [2, 3], [4, 5]], 'sensor': ['a', 'a', 'b']}
    >>> reader.arrow_window(offsets={"x": [-1, 0]}, by="sensor").take([3]).to_pylist()
    [{'x': [4, 4], 'x_is_pad': [True, False], 'sensor': 'b'}]
    """

    def __init__(
        self,
        source: Iterable[object],
        length: int | None = None,
        *,
        offsets: Mapping[str, Iterable[int]] | None = None,
        stride: int = 1,
        by: Columns | None = None,
        time: str | None = None,
        gaps: str | None = None,
    ) -> None:
        splits = gaps is not None and one_of("gaps", gaps, ("split", "close")) == "split"
        stride, time = whole("stride", stride), optional_name("time", time)
        keys = [] if by is None else column_names(by)
        by = shortest_form(keys)
        pipe = as_pipe(source)
        rows = pipe._program.folded(STAGE)
        require_counted(rows, STAGE)
        # A state depends on the label, which leaves `time` and `gaps` out. The fingerprint shows what they change.
        lists: dict[str, Sequence[int]]
        flags = {}
        if offsets is None:
            if length is None:
                raise TypeError(f"{STAGE} needs a length, which must be an integer, or offsets=.")
            size = whole("length", length)
            lists = dict.fromkeys((name for name in rows.schema.names if name not in keys), range(size))
            label = call(STAGE, size, stride=stride, by=by)
        elif length is not None or stride != 1:
            raise ValueError("With offsets= there is one item for each row, so give no length or stride.")
        else:
            lists = _checked(offsets, rows.schema)
            flags = {name + PAD_SUFFIX: own for name, own in lists.items()}
            label = call(STAGE, offsets=lists, by=by)
        reached = [0, *map(min, lists.values()), *map(max, lists.values())]
        span = max(reached) - min(reached) + 1
        if span > 1:
            refuse_gaps(rows)
        _check_order(rows, has_offsets=bool(flags), has_series=bool(keys))

        def windowed(node: Node) -> Node:
            stored = as_source(Chain.of(node).base)
            series = Series.by(_columns(node, keys, "by")) if keys else Series.whole(node.length or 0)
            numbers = joined_rows(series, _columns(node, [time], "time"), span) if time else None
            if numbers is not None:
                node = under_stages(node, lambda rows: taken(rows, numbers))
                series = Series.by(_columns(node, keys, "by"))
            times = None
            if time:
                times = _columns(node, [time], "time")
                check_time(series, times, time, by)

            def pieces(rows: Source) -> Series:
                if span == 1 or gaps == "close":
                    return series
                found = gaps_in(series, stored, numbers, times)
                if len(found) and not splits:
                    raise ValueError(
                        f"{STAGE}: filter= leaves out rows before {rows.locate_number(int(found[0]))}, so a window "
                        'would jump over them. Pass gaps="split" to end a series at each such gap. To make the rows '
                        'that are left neighbours, or to go on from a state that did, pass gaps="close".'
                    )
                return series.cut_at(found)

            def view(rows: Source) -> Source:
                if span > 1 and not time:
                    check_partitions(series, rows, by)
                    if gaps is None:
                        check_pieces(series, rows, by)
                if not flags:
                    check_short(series, rows, size, by)
                    return Windows(rows, pieces(rows), size, stride, keys)
                check_together(series, rows, span, by)
                return Offsets(rows, pieces(rows), lists, keys)

            return under_shufflers(node, view)

        finish = CopyWindows(lists | flags, list(flags), label)
        super().__init__(pipe._program.rebuilt(label, windowed, finish=finish), pipe)


def _checked(offsets: Mapping[str, Iterable[int]], schema: pa.Schema) -> dict[str, Sequence[int]]:
    """Consecutive offsets become a range and others a tuple, so that a state doesn't depend on how they were given."""
    if not isinstance(offsets, Mapping):
        raise TypeError(f"offsets must be a dict such as {{'action': range(16)}}, not {offsets!r}.")
    checked: dict[str, Sequence[int]] = {}
    for name in sorted(column_names(list(offsets))):
        find_column(schema, name, STAGE)
        if name + PAD_SUFFIX in schema.names:
            raise ValueError(
                f"{STAGE} adds the column {name + PAD_SUFFIX!r}, which is there already. Rename or drop it."
            )
        if not isinstance(offsets[name], Iterable):
            raise TypeError(f"The offsets of {name!r} must be a list or a range of integers, not {offsets[name]!r}.")
        given = islice(offsets[name], _MOST_OFFSETS + 1)
        own = [whole(f"Each offset of {name!r}, which counts rows,", each, -_FURTHEST) for each in given]
        if not 0 < len(own) <= _MOST_OFFSETS or max(own) > _FURTHEST:
            raise ValueError(f"{name!r} needs from 1 to {_MOST_OFFSETS:,} offsets, of at most {_FURTHEST:,} rows.")
        run = range(own[0], own[0] + len(own))
        checked[name] = run if own == list(run) else tuple(own)
    return checked


def _check_order(node: Node, has_offsets: bool, has_series: bool) -> None:
    """Rows that follow each other in the node must do so in their series."""
    require_fixed(node, STAGE)
    if any(isinstance(each, Repeated) for each in node.walk()):
        raise ValueError(
            f"{STAGE} follows the rows' order, so a window would run from the last row back to the first. Call "
            "it before arrow_repeat."
        )
    if (has_offsets or not has_series) and any(isinstance(each, Mixed) for each in node.walk()):
        raise ValueError(
            f"{STAGE} follows the rows' order, so a window would hold rows of several pipes of the mix. Call "
            "it on each pipe, before arrow_mux."
        )


def _columns(node: Node, names: list[str], option: str) -> Source:
    columns = columns_of(node, names, STAGE)
    for field in columns.schema:
        check_groups(field, STAGE, option)
    return columns
