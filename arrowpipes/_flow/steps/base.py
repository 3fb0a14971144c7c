"""A stage's work on rows, free of lanes, positions and ranks."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from ..._arrow.rows import Rows
from ..._plan import constants
from ..._plan.seeds import Key
from ..._plan.used import Trace, Used
from ..lane import PassContext


class Step(ABC):
    """What a stage does to rows. A subclass sets the fields below that hold for it."""

    #: The stage and its options. It goes into states and caches, so it must tell all that the result depends on.
    label: str
    keeps_rows = True
    #: Whether it calls the user's code, which runs on the consumer's thread, and whose result can't be foreseen.
    opaque = False
    #: The schema of its rows, if that is the same whatever it gets.
    fixed_schema: pa.Schema | None = None
    #: Whether it changes the size of rows so much that it must be measured.
    resizes = False
    #: Whether a row's result depends on the others in its batch.
    needs_batches = False
    #: Whether it draws at random from `Rows.item_keys`. Rows carry keys only in chains where a step says so.
    needs_keys = False
    #: Whether it draws at random in any way.
    is_random = False
    #: Whether it costs so much a row that it should get few at a time.
    slow = False
    #: Whether it has been found to gain nothing from a thread. It may change at any time, and never affects a result.
    holds_gil = False
    #: How many rows a slow step has been found able to take at once, in several calls. It never affects a result.
    cheap_rows = 0
    #: Whether it adds the column that tells `arrow_labels` where documents and padding lie.
    makes_spans = False
    #: Whether it may tell `run.on_failure` of rows, which `pipe.failures` then counts.
    reports_failures = False
    #: The columns whose values it makes or changes. One that is new, or whose type changes, need not be listed.
    changed: Collection[str] = ()
    #: Whether a lane's first windows are smaller, so that its first rows come soon.
    starts_small = False
    #: Whether `revision` changes whenever any other data that it reads does.
    tells_changes = True

    # For a step that changes the number of rows. With these it survives an edit, and a resize wastes no work.
    #: Whether `traced` tells what the rows that have gone were made of.
    traces = False
    #: Whether it uses its rows in their order, so that none waits behind a later one.
    in_order = True
    #: Whether it may deliver a part of a row. It then defines `cut` and `for_parts`.
    cuts = False
    #: Whether it only drops rows, and leaves the others as they are.
    only_filters = False

    @property
    def choice(self) -> str | None:
        """What decides which rows and items come. It can't change in mid-epoch. None if all come."""
        return self.label

    @property
    def revision(self) -> str:
        """Identifies it for a cache. Unlike the label, it changes with any write to other data that it reads."""
        return self.label

    def name_before(self, name: str) -> str | None:
        """What its input calls a column of its output; None if it may make or change the values."""
        if self.only_filters:
            return name
        if self.opaque or name in self.changed:
            return None
        return name

    def schema(self, schema: pa.Schema) -> pa.Schema | None:
        """That of the rows that it makes; None if only running it can tell. Raises if it doesn't suit the columns."""
        return schema if self.fixed_schema is None else self.fixed_schema

    def window(self, row_bytes: int) -> int | None:
        """How many rows it takes at a time. None means any number, and is for steps that keep rows and cost nothing."""
        return None

    def window_at(self, number: int, window: int) -> int:
        """The size of a lane's window `number`. Only a step that changes the number of rows is asked."""
        if not self.starts_small:
            return window
        halvings = max(0, constants.PACK_DOUBLINGS - number)
        return max(window >> halvings, min(window, constants.PACK_WINDOW.least))

    def with_spans(self) -> Step | None:
        """The same step, but making that column or handing it on; None if it can do neither."""
        return None

    @abstractmethod
    def apply(self, rows: Rows, key: Key, run: PassContext) -> Rows:
        """A pure function of the rows and the key."""

    def traced(self, rows: Rows, key: Key, run: PassContext) -> tuple[Rows, Trace | None]:
        """The same, with a function that tells what the first `k` rows that it made have used of `rows`."""
        trace = Used if self.keeps_rows else None
        return self.apply(rows, key, run), trace

    def cut(self, rows: Rows, bounds: np.ndarray) -> Rows:
        """Row `i` becomes its items from `bounds[i, 0]` to `bounds[i, 1]`, as the trace counts them.

        Unless the step is `in_order`, an end of FOREVER stands for the row's own, and the part may then be empty.
        """
        raise NotImplementedError

    def cut_schema(self, schema: pa.Schema) -> pa.Schema:
        """That of the rows that `cut` gives."""
        return schema

    def for_parts(self) -> Step:
        """The same step, for the rows that `cut` gives."""
        twin = copy.copy(self)
        twin.starts_small = False
        return twin

    def apply_to_batches(
        self, rows: Rows, bounds: Sequence[int], key_of: Callable[[int], Key], run: PassContext
    ) -> tuple[Rows, Sequence[int]]:
        """The same for several batches, which lie between `bounds`. Batches keep their own rows, and may end empty."""
        if self.keeps_rows:
            return self.apply(rows, (), run), bounds
        rows = rows.compact()  # one gather for all batches
        parts = []
        for number, (start, stop) in enumerate(pairwise(bounds)):
            batch = rows.slice(start, stop)
            if len(batch):
                batch = self.apply(batch, key_of(number), run)
            parts.append(batch)
        return Rows.concat(parts), [0, *accumulate(map(len, parts))]


class BatchStep(Step):
    """A step that is written for several batches at once. Any other rows are one batch to it."""

    def apply(self, rows: Rows, key: Key, run: PassContext) -> Rows:
        return self.apply_to_batches(rows, (0, len(rows)), lambda number: key, run)[0]


class TracedStep(Step):
    """A step that changes the number of rows, and is written as `traced`."""

    keeps_rows = False
    traces = True

    def apply(self, rows: Rows, key: Key, run: PassContext) -> Rows:
        return self.traced(rows, key, run)[0]
