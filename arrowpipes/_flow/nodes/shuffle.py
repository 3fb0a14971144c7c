"""Reordering rows within windows: at random, or into batches of like length."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._arrow.rows import Rows
from ..._columns.sequences.runs import find_column, lengths
from ..._plan import constants
from ..._plan.order import Order, spaced
from ..._plan.origins import before_shuffle
from ..._plan.ranges import ceil_div
from ..._plan.row_sets import RowSet
from ..._plan.seeds import Key, permutation
from ..._sources.base import Source
from ..._util.cached import cached_property
from ..lane import Lane, LaneRows, PassContext, Scatter, Stop
from ..positions import Position, PositionedRows
from ..steps.base import Step
from ..tracer import Tracer
from .base import Node
from .leaf import Leaf
from .mixed import Mixed
from .poor_mix import poor_mix
from .repeat import Repeated
from .scan import Scan
from .set_aside import SetAside
from .windowed import Windowed

_ADVISED_SOURCES = 8


class Permute(Step):
    """Puts a window's rows in random order. A buffer was given as `rows`, as `size` in bytes, or not at all."""

    def __init__(self, rows: int | None, size: int | None, seed: int) -> None:
        self.rows = rows
        self.size = size
        self.seed = seed
        if rows:
            self.label = f"arrow_shuffle({rows}, seed={seed})"
        elif size:
            self.label = f"arrow_shuffle(buffer_bytes={size}, seed={seed})"
        else:
            self.label = f"arrow_shuffle(seed={seed})"

    def order(self, rows: int, key: Key) -> np.ndarray:
        return permutation(rows, ("shuffle", self.seed, *key))

    def apply(self, rows: Rows, key: Key, run: PassContext) -> Rows:
        return rows.take(self.order(len(rows), key))


@dataclass(frozen=True, eq=False)
class Shuffled(Windowed):
    """Asks its sources for scattered rows, and permutes each window of them."""

    step: Permute
    order: Order = field(default=Order(), kw_only=True)

    ordered = False

    @property
    def spreads(self) -> bool:
        """Whether the sources under it spread their rows over the epoch themselves."""
        return not (self.step.rows or self.step.size) and self.order.horizon_rows > 0

    @property
    def copied(self) -> list[Source]:
        if not self.spreads:
            return []
        return [each.source for each in _spreading(self.child) if isinstance(each, Scan)]

    def window(self) -> int:
        if self.step.rows:
            return self.step.rows
        if self.spreads and _keeps_order(self.child):
            return 0
        row_bytes = self.child.measured_row_bytes
        if self.order.surveys:
            row_bytes = max(row_bytes, self._misjudged_row_bytes())
        window = self._fitting(row_bytes)
        sources = _spreading(self.child) if self.spreads else []
        if sum(Fraction(each.extent or 0, each.default_window(self.order)) for each in sources) > 1:
            return max(1, window // constants.FIRST_PASS_SHARE)  # as many rows as one window of a source gives at first
        return window

    def _fitting(self, row_bytes: int) -> int:
        if self.step.size:
            return max(1, self.step.size // row_bytes)
        return constants.SHUFFLE_WINDOW.rows(row_bytes)

    def _misjudged_row_bytes(self) -> int:
        """The true size of the sources' rows, where the rows that were measured are far smaller. Else 0."""
        nodes = list(self.walk())
        by_first_rows = any(isinstance(node, Windowed) and node.step.resizes for node in nodes)
        sizes = [0]
        for scan in (node for node in nodes if isinstance(node, Scan)):
            assumed = scan.row_bytes
            if by_first_rows and not scan.source.varies and scan.sampled:
                _, assumed = scan.sampled
            if scan.true_row_bytes >= constants.MISJUDGED_FACTOR * assumed:
                sizes.append(scan.true_row_bytes)
        return max(sizes)

    def upstream(self, lane: Lane, window: int) -> Lane:
        if lane.is_spread and not self.spreads:
            return lane  # a later shuffler has the sources spread their rows
        return replace(lane, scatter=Scatter(window, self.step.seed, self.order, Fraction(1) if self.spreads else None))

    @cached_property
    def _pass_rows(self) -> int:
        """Under the default shuffle, the most rows in a pass of an endless pipe; 0 if that is unknown."""
        if self.spreads and self.endless and self.divisible and self.keeps_rows_whole:
            return self.extent or 0
        return 0

    def windows_of(self, lane: Lane) -> tuple[Lane, int]:
        source, window = super().windows_of(lane)
        if self._pass_rows:  # With more, rows would come again before others have come once.
            window = min(window, max(ceil_div(self._pass_rows, lane.count), constants.MEASURED_ROWS))
        return source, window

    def inner(self, lane: Lane) -> Lane:
        return self.upstream(lane, 0) if lane.run.shuffle else lane

    def is_idle(self, lane: Lane) -> bool:
        return not (lane.run.shuffle and self.size)

    def pieces(self, lane: Lane, position: Position) -> Iterator[PositionedRows]:
        if self.is_idle(lane):
            return self.child.pieces(self.inner(lane), position)
        return super().pieces(lane, position)

    def interleaves_rests(self, stops: Sequence[Stop]) -> bool:
        """Not where each window may be a whole buffer: a given one, a stream's, or many passes of an endless pipe."""
        return self.spreads and self.divisible and (not self.endless or self._pass_rows > 0)

    def advice(self) -> str | None:
        """What would help, if a buffer that was given is too small for a source."""
        if self.spreads:
            return None
        scans = spaced([node for node in self.walk() if isinstance(node, Scan)], _ADVISED_SOURCES)
        found = (poor_mix(scan, self.step.rows or self._fitting(scan.true_row_bytes)) for scan in scans)
        return next(filter(None, found), None)

    def origins(self, parts: Sequence[LaneRows], whole: bool, tracer: Tracer) -> None:
        if self.is_idle(parts[0].lane):
            super().origins(parts, whole, tracer)
        else:
            tracer.follow(self.child, [self._before(*part, tracer) for part in parts], whole)

    def _before(self, lane: Lane, rows: RowSet, tracer: Tracer) -> LaneRows:
        upstream, window = self.windows_of(lane)

        def order_of(number: int, size: int) -> np.ndarray:
            key = self.window_key(lane, number)
            return tracer.planned(self, (size, key), partial(self.step.order, size, key))

        end = self.rows_in(lane)
        if rows.is_endless:
            end = int(rows.stops[-1])
        return LaneRows(upstream, before_shuffle(rows, window, end, order_of))


def _keeps_order(node: Node) -> bool:
    """Whether it gives one source's rows, or some of them, in the order in which that is read."""
    node = node.as_spread
    if isinstance(node, Windowed):
        return node.ordered and (node.step.keeps_rows or node.step.only_filters) and _keeps_order(node.child)
    if isinstance(node, Repeated):
        return _keeps_order(node.child)
    return isinstance(node, (Leaf, SetAside))


def _spreading(node: Node) -> list[Scan | SetAside]:
    """The nodes that carry out a default shuffle above them, if all rows come from such; else none."""
    node = node.as_spread
    if isinstance(node, (Scan, SetAside)):
        return [node]
    if not isinstance(node, (Leaf, Windowed, Repeated, Mixed)):
        return []
    found = list(map(_spreading, node.children))
    if not all(found):
        return []
    return [each for own in found for each in own]


class Bucket(Step):
    """Sorts a window's rows by length, and puts its full batches in random order."""

    def __init__(self, column: str, batch_size: int) -> None:
        self._column = column
        self._batch_size = batch_size
        self.label = f"bucket_by({column!r})"

    def schema(self, schema: pa.Schema) -> pa.Schema:
        kind = schema.field(find_column(schema, self._column, "bucket_by")).type
        text = kinds.is_text(kind) or kinds.is_bytes(kind)
        numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind)
        if not (kinds.is_any_list(kinds.storage_type(kind)) or text or numeric):
            raise TypeError(f"bucket_by needs lists, strings or lengths, but {self._column!r} is {kind}.")
        return schema

    def window(self, row_bytes: int) -> int:
        return self._batch_size * constants.BUCKET_WINDOW.rows(row_bytes * self._batch_size)

    def apply(self, rows: Rows, key: Key, run: PassContext) -> Rows:
        order = np.argsort(lengths(rows, self._column), kind="stable")
        batches = len(rows) // self._batch_size
        full = order[: batches * self._batch_size].reshape(batches, self._batch_size)
        return rows.take(np.concatenate([full[permutation(batches, ("bucket", *key))].reshape(-1), order[full.size :]]))


class Bucketed(Windowed):
    """Its windows are whole numbers of batches."""

    even = False
    ordered = False
    aligned = True
