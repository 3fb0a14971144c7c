"""Decoding images and audio, and what becomes of the values that fail."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from ..._arrow.per_schema import PerSchema
from ..._arrow.rows import Rows
from ..._columns.media.decoder import Finding, MediaDecoder
from ..._plan import constants
from ..._plan.seeds import scramble
from ..._util.warn import warn
from ..lane import PassContext
from .filtering import Selective

ON_ERROR = ("raise", "skip", "null")


class Decode(Selective):
    """`seed` is None if nothing is random. It is `opaque` if it calls a function of the user's."""

    resizes = slow = True

    def __init__(
        self,
        make: Callable[[pa.Schema], MediaDecoder],
        on_error: str,
        label: str,
        seed: int | None,
        opaque: bool,
        is_random: bool,
        suits_batches: bool,
    ) -> None:
        self._decoder, self.on_error, self.label = PerSchema(make), on_error, label
        self._seed, self.opaque = seed, opaque
        #: Whether it crops or flips at random. A function of the user's may draw too.
        self.is_random = is_random
        self.keeps_rows = on_error != "skip"
        #: Whether a batcher that follows should go first, so that this writes straight into each batch's memory.
        self.suits_batches = suits_batches and self.keeps_rows
        self.needs_keys = seed is not None
        self._warned: set[tuple[str, str]] = set()

    def schema(self, schema: pa.Schema | None) -> pa.Schema | None:
        return None if schema is None else self._decoder(schema).schema

    def window(self, row_bytes: int) -> int:
        return constants.DECODE_WINDOW.rows(row_bytes)

    def judge(self, rows: Rows, run: PassContext) -> tuple[Rows, np.ndarray | None]:
        decoder = self._decoder(rows.schema)
        keys = None if self._seed is None else scramble(rows.item_keys(), ("decode", self._seed, run.epoch))
        columns, failures, losses = decoder.decode_rows(rows, keys, run.pool.spread, run.allocate)
        self.holds_gil = decoder.holds_gil
        if failures:
            self._report(failures, rows, run)
        for column, row, loss in losses:
            if (column, loss) not in self._warned:
                self._warned.add((column, loss))
                warn(f"Column {column!r} at {rows.origin()(row)} {loss}")
        keep = np.ones(len(rows), bool)
        keep[[failure.row for failure in failures]] = False
        return rows.with_columns(decoder.schema, columns), None if self.keeps_rows else keep

    def _report(self, failures: list[Finding], rows: Rows, run: PassContext) -> None:
        column, row, reason = failures[0]
        problem = f"Cannot decode column {column!r} at {rows.origin()(row)}: {reason.rstrip('.')}."
        if self.on_error == "raise":
            raise ValueError(f'{problem} To go on without it, pass on_error="skip" or "null".')
        if not run.peeking:
            run.on_failure(len(failures), problem)
