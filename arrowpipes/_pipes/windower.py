"""Sliding windows."""

from __future__ import annotations

from collections.abc import Iterable

import pyarrow as pa

from .._flow.nodes.base import Node
from .._flow.nodes.leaf import leaves
from .._flow.nodes.mixed import Mixed
from .._flow.nodes.repeat import Repeated
from .._flow.sources import require_counted
from .._flow.steps.lists import CopyWindows
from .._flow.views import columns_of, require_fixed, under_shufflers
from .._sources.base import Source
from .._sources.views.groups import Members
from .._sources.views.series import Series, check_partitions, check_short, check_time
from .._sources.views.sides import splits_in
from .._sources.views.values import check_groups
from .._sources.views.windows import Windows
from .._util.warn import warn
from .arguments import call, optional_name, whole
from .base import ArrowPipe
from .encoder import as_pipe

STAGE = "arrow_window"


class ArrowWindower(ArrowPipe[pa.Table]):
    """Makes each column a list of consecutive rows, for time series, video frames and episodes.

    Windows cross row groups and files. They are made in the files' order, also where a shuffle is written first; that
    then shuffles the windows.

    Args:
        source: A counted pipe.
        length: The rows in a window.
        stride: How many rows after one window the next begins, counted from the start of each series.
        by: A column that stays a scalar. A series ends wherever it changes, and no window crosses that.
        time: A column that must ascend within each series. Without it or `by`, several partitions are an error.

    >>> import pyarrow as pa
    >>> from arrowpipes import ArrowReader
    >>> reader = ArrowReader(pa.table({"x": [1, 2, 3, 4, 5], "sensor": list("aaabb")}))
    >>> reader.arrow_window(2, by="sensor").peek().to_pydict()
    {'x': [[1, 2], [2, 3], [4, 5]], 'sensor': ['a', 'a', 'b']}
    """

    def __init__(
        self, source: Iterable[object], length: int, *, stride: int = 1, by: str | None = None, time: str | None = None
    ) -> None:
        length, stride = whole("length", length), whole("stride", stride)
        by, time = optional_name("by", by), optional_name("time", time)
        pipe = as_pipe(source)
        label = call(STAGE, length, stride=stride, by=by)  # `time` changes no row, so a state doesn't depend on it

        splits = [split for leaf in leaves(pipe._program.node) for split in splits_in(leaf.source)]
        if not all(isinstance(split, Members) for split in splits):
            warn(
                "The split leaves out single rows all over, so these windows have gaps. Split with by=, or by time "
                "with arrow_head and arrow_skip."
            )

        def windowed(node: Node) -> Node:
            require_counted(node, STAGE)
            require_fixed(node, STAGE)
            if any(isinstance(each, Repeated) for each in node.walk()):
                raise ValueError(
                    f"{STAGE} follows the rows' order, so a window would run from the last row back to the first. Call "
                    "it before arrow_repeat."
                )
            if not by and any(isinstance(each, Mixed) for each in node.walk()):
                raise ValueError(
                    f"{STAGE} follows the rows' order, so a window would hold rows of several pipes of the mix. Call "
                    "it on each pipe, before arrow_mux."
                )
            series = Series.by(_column(node, by, "by")) if by else Series.whole(node.length or 0)
            if time:
                check_time(series, _column(node, time, "time"), time, by)

            def view(rows: Source) -> Source:
                if length > 1 and not time:
                    check_partitions(series, rows, by)
                check_short(series, rows, length, by)
                return Windows(rows, series, length, stride, by)

            return under_shufflers(node, view)

        super().__init__(pipe._program.rebuilt(label, windowed, finish=CopyWindows(length, by, label)), pipe)


def _column(node: Node, name: str, option: str) -> Source:
    column = columns_of(node, [name], STAGE)
    check_groups(column.schema.field(0), STAGE, option)
    return column
