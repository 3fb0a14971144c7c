"""Decoding images, audio and video, and what becomes of the values that fail."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from ..._arrow.per_schema import PerSchema
from ..._arrow.rows import Rows
from ..._columns.media.decoder import Finding, MediaDecoder
from ..._columns.media.options import DecodeOptions
from ..._plan import constants
from ..._plan.seeds import scramble
from ..._util.warn import warn
from ..lane import PassContext
from .filtering import Selective
from .skipping import FailureLimit

ON_ERROR = ("raise", "skip", "null")


class Decode(Selective):
    """`make` gives the decoder of a schema, and `given` is that of its rows, if known.

    It is `opaque` if it calls a function of the user's.
    """

    resizes = slow = True

    def __init__(
        self,
        make: Callable[[pa.Schema], MediaDecoder],
        options: DecodeOptions,
        on_error: str,
        max_failed: float,
        seed: int,
        label: str,
        given: pa.Schema | None,
    ) -> None:
        self.decoder = PerSchema(make)
        self.options = options
        self.on_error = on_error
        self.seed = seed
        self.label = label
        self._limit = None if on_error == "raise" else FailureLimit(max_failed)
        self.opaque = options.calls_user
        #: Whether it crops or flips at random. A function of the user's may draw too.
        self.is_random = options.is_random
        self.needs_keys = self.is_random or self.opaque
        moved = [*options.boxes, *options.keypoints]
        self.changed = {*moved, *(name.partition(".")[0] for name in moved), *options.views}
        self.keeps_rows = on_error != "skip"
        has_video = given is not None and self.decoder(given).has_video
        gains = bool(options.crop or options.resize or options.mono or options.views or has_video)
        #: Whether a batcher that follows should go first, so that this writes straight into each batch's memory. The
        #: order of a later shuffler depends on it, so it is part of a state.
        self.suits_batches = gains and self.keeps_rows and not self.opaque
        self._warned: set[tuple[str, str]] = set()

    def schema(self, schema: pa.Schema) -> pa.Schema:
        return self.decoder(schema).schema

    def window(self, row_bytes: int) -> int:
        return constants.DECODE_WINDOW.rows(row_bytes)

    def judge(self, rows: Rows, run: PassContext) -> tuple[Rows, np.ndarray | None]:
        decoder = self.decoder(rows.schema)
        keys = scramble(rows.item_keys(), ("decode", self.seed, run.epoch)) if self.needs_keys else None
        columns, failures, losses = decoder.decode_rows(rows, keys, run.pool.spread, run.allocate)
        self.holds_gil = decoder.holds_gil
        example = self._report(failures, rows, run) if failures else "in arrow_decode, as the warnings tell"
        for column, row, loss in losses:
            if (column, loss) not in self._warned:
                self._warned.add((column, loss))
                warn(f"Column {column!r} at {rows.origin()(row)} {loss}")
        keep = np.ones(len(rows), bool)
        keep[[failure.row for failure in failures]] = False
        if self._limit:
            self._limit.count(int(np.count_nonzero(~keep)), len(rows), example, run)
        return rows.with_columns(decoder.schema, columns), None if self.keeps_rows else keep

    def _report(self, failures: list[Finding], rows: Rows, run: PassContext) -> str:
        """Returns what was wrong with the first."""
        column, row, reason = failures[0]
        problem = f"Cannot decode column {column!r} at {rows.origin()(row)}: {reason.rstrip('.')}."
        if self.on_error == "raise":
            raise ValueError(f'{problem} To go on without it, pass on_error="skip" or "null".')
        if not run.peeking:
            run.on_failure(len(failures), problem)
        return problem
