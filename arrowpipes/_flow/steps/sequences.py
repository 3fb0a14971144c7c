"""Padding and packing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from ..._arrow.per_schema import PerSchema
from ..._arrow.rows import Rows
from ..._columns.media.padding import ImagePadder, holds_images
from ..._columns.sequences.pack import Overflow, Packer, Packing, PartCutter
from ..._columns.sequences.pad import Padder, Padding
from ..._columns.sequences.targets import IDS, TARGETS, Report
from ..._plan import constants
from ..._plan.seeds import Key
from ..._plan.used import Trace, used_in_any_order, used_in_order
from ..lane import PassContext
from .base import BatchStep, Step, TracedStep


def reporter(run: PassContext) -> Report:
    return (lambda count, first: None) if run.peeking else run.on_failure


def _padder_for(options: Padding, schema: pa.Schema) -> Padder | ImagePadder:
    if any(holds_images(field) for field in schema if field.name in options.values):
        return ImagePadder(schema, replace(options, values={name: each or 0 for name, each in options.values.items()}))
    return Padder(schema, options)


class Pad(BatchStep):
    """Pads lists, or decoded images."""

    resizes = True

    def __init__(self, options: Padding, label: str) -> None:
        self.options = options
        self.label = label
        self._padder = PerSchema(partial(_padder_for, options))
        self.needs_batches = options.length is None
        self.makes_spans = options.spans
        self.changed = tuple(options.values)
        if options.spans:
            self.changed += TARGETS
        self.reports_failures = bool(options.truncate)

    @property
    def pads_ids(self) -> bool:
        return IDS in self.options.values

    def with_spans(self) -> Step:
        if not self.pads_ids:
            return self
        return Pad(replace(self.options, spans=True), self.label)

    def schema(self, schema: pa.Schema) -> pa.Schema:
        return self._padder(schema).schema

    def window(self, row_bytes: int) -> int:
        return constants.PAD_WINDOW.rows(row_bytes + 4 * (self.options.length or 0))

    def apply_to_batches(
        self, rows: Rows, bounds: Sequence[int], key_of: Callable[[int], Key], run: PassContext
    ) -> tuple[Rows, Sequence[int]]:
        padder = self._padder(rows.schema)
        edges = np.unique(bounds).tolist()  # a filter may have emptied some batches
        if isinstance(padder, ImagePadder):
            return padder.pad(rows, edges), bounds
        return padder.pad(rows, edges, reporter(run)), bounds


class Pack(TracedStep):
    """`report` is told what each window lost. With `starts_small`, the first windows hold fewer documents."""

    resizes = True
    cuts = True

    def __init__(
        self, options: Packing, rows: int | None, starts_small: bool, report: Callable[[Overflow], None], label: str
    ) -> None:
        self.options = options
        self._rows = rows
        self._report = report
        self.starts_small = starts_small and not rows
        self.in_order = options.strategy == "concat"
        self._packer = PerSchema(partial(Packer, options=options))
        self._cutter = PerSchema(partial(PartCutter, options=options))
        self.label = label
        self.makes_spans = options.spans
        self.changed = tuple(options.pad_values)
        self.reports_failures = options.overflow == "truncate"

    @property
    def choice(self) -> str:
        return f"arrow_pack({list(self.options.pad_values)}, {self.options.bos}, {self.options.eos})"

    def cut(self, rows: Rows, bounds: np.ndarray) -> Rows:
        """Of each row's document, marks included, the tokens between its two `bounds`."""
        return self._cutter(rows.schema).cut(rows, bounds)

    def cut_schema(self, schema: pa.Schema) -> pa.Schema:
        return self._cutter(schema).schema

    def for_parts(self) -> Pack:
        """For parts of documents, which have their marks already, and of which nothing may be lost."""
        options = replace(self.options, bos=None, eos=None, overflow="split")
        return Pack(options, self._rows, False, self._report, self.label)

    def with_spans(self) -> Pack:
        return self.with_options(replace(self.options, spans=True))

    def with_options(self, options: Packing) -> Pack:
        return Pack(options, self._rows, self.starts_small, self._report, self.label)

    def schema(self, schema: pa.Schema) -> pa.Schema:
        return self._packer(schema).schema

    def window(self, row_bytes: int) -> int:
        size = max(constants.PACK_WINDOW.size, self.options.length * constants.PACK_BYTES_PER_TOKEN)
        return self._rows or constants.PACK_WINDOW._replace(size=size).rows(row_bytes)

    def traced(self, rows: Rows, key: Key, run: PassContext) -> tuple[Rows, Trace]:
        packer = self._packer(rows.schema)
        documents = packer.documents(rows)
        lengths = packer.measures(documents)
        lost = packer.overflow(lengths, rows.origin(), rows)
        if lost.documents and not run.peeking:
            self._report(lost)
            if self.reports_failures:
                packer.report_emptied(documents, run.on_failure)
        placed = packer.place(lengths, ("pack", *key))
        used = used_in_order if self.in_order else used_in_any_order
        return packer.assemble(documents, placed), partial(used, placed)
