"""What a causal language model takes: ids, labels, positions, and where its documents lie."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..._arrow.features import without_features
from ..._arrow.memory import Allocate, Damaged, arrow_integers, empty, runs_of
from ..._arrow.rows import Rows
from ..._plan.ranges import expand, offsets_of
from ..._util import native
from ..tensors.documents import SEPARATES
from ..tensors.leaves import PADDED
from ..tensors.per_batch import PER_BATCH
from .runs import constant, counting, item_type, lists_of
from .spans import Layout, Runs, stored_positions
from .targets import ATTENTION, IDS, IGNORED, LABELS, LOSS_MASK, POSITIONS, TARGETS, Report, TokenRows  # noqa: F401

STAGE = "arrow_labels"
_INT64 = np.dtype(np.int64)
_MATRIX = pa.large_list(pa.int64())


@dataclass(frozen=True)
class Labeling:
    shift: bool
    flatten: bool
    pad_value: int
    #: Whether the chain has a packer, and whether it has a padder.
    packed: bool = False
    padded: bool = False
    #: A trainer's limit on a row, and whether it keeps the end of a longer one.
    max_length: int | None = None
    keeps_end: bool = False


class Labeler:
    def __init__(self, schema: pa.Schema, options: Labeling) -> None:
        self._options, names = options, schema.names
        self.targets = [name for name in TARGETS if name in names and schema.field(name).type != pa.null()]
        for name in (IDS, *self.targets):
            item = item_type(schema, name, STAGE)
            if not (pa.types.is_integer(item) or (pa.types.is_boolean(item) and name not in (IDS, LABELS))):
                raise TypeError(f"{STAGE} needs lists of integers, but {name!r} holds {item}.")
        constant(schema.field(IDS), options.pad_value, "pad_value")  # raises if it doesn't fit
        self._layout = Layout(schema, options.pad_value)
        self._layout.check(STAGE, options.packed, options.padded)
        self._packed = options.packed or self._layout.joins
        self._masks = not (self._packed or options.flatten)  # a mask would override the positions

        used = [IDS, POSITIONS, ATTENTION, *TARGETS, *self._layout.columns]
        self._others = [name for name in names if name not in used]
        fields = [_matrix(IDS), _matrix(LABELS)]
        fields += [_matrix(POSITIONS), _matrix(ATTENTION)] if self._masks else [_matrix(POSITIONS, SEPARATES)]
        for name in self._others:
            field = schema.field(name)
            if options.flatten:
                field = pa.field(name, pa.large_list(field.type), metadata={PER_BATCH: b""})
            fields.append(field)
        self.schema = without_features(pa.schema(fields, schema.metadata), names if options.flatten else used)

    def label(self, rows: Rows, bounds: Sequence[int], allocate: Allocate, report: Report) -> Rows:
        """`bounds` are those of batches, none of them empty. With `flatten`, each batch becomes one row."""
        options, edges, tokens = self._options, np.asarray(bounds), TokenRows(rows, IDS, STAGE)
        runs = self._within_limit(tokens, self._layout.runs(tokens), report)
        if options.flatten:
            runs = runs.documents()
            widths = np.diff(offsets_of(runs.size)[np.searchsorted(runs.row, edges)])
        else:
            lengths = runs.lengths(len(rows))
            widths = np.repeat(np.maximum.reduceat(lengths, edges[:-1]), np.diff(edges))
            runs = runs.padded(widths - lengths)
        items = self._items(tokens, runs, allocate)
        if options.shift:
            row_starts, widths = offsets_of(widths)[:-1], np.maximum(widths - 1, 0)
            items = {name: runs_of(each, row_starts + (name == LABELS), widths) for name, each in items.items()}
        columns = {name: lists_of(arrow_integers(each), widths) for name, each in items.items()}
        return self._flattened(rows, edges, columns) if options.flatten else rows.with_columns(self.schema, columns)

    def _within_limit(self, tokens: TokenRows, runs: Runs, report: Report) -> Runs:
        limit = self._options.max_length
        if limit is None or tokens.lengths.max(initial=0) <= limit:
            return runs
        runs = runs.documents()
        if self._options.packed or len(np.unique(runs.row)) < len(runs.row):
            raise ValueError(too_long_to_cut(int(tokens.lengths.max()), limit))
        start, size = np.zeros_like(tokens.lengths), np.minimum(runs.lengths(len(tokens.rows)), limit)
        start[runs.row] = runs.start + runs.size - size[runs.row] if self._options.keeps_end else runs.start
        tokens.report_emptied(self.targets, start, size, report)
        return runs.clipped(start, size)

    def _items(self, tokens: TokenRows, runs: Runs, allocate: Allocate) -> dict[str, np.ndarray]:
        """Those of each column, in these runs."""
        laid_out = _LaidOut(tokens, runs)
        # Nothing before a document may be trained to predict it.
        first_ignored = np.diff(runs.row, prepend=-1) == 0 if self._masks else 1
        ignored = np.where(runs.is_document, first_ignored, runs.size)
        ids = tokens.ids()
        labels = tokens.target(LABELS) if LABELS in self.targets else ids
        items = laid_out.labeled(ids, labels, ignored, self._options.pad_value, allocate)
        if masks := [name for name in self.targets if name != LABELS]:
            np.putmask(items[LABELS], ~laid_out(tokens.trained(masks)), IGNORED)
        if self._layout.columns == [POSITIONS] and not self._options.flatten:
            # A row's first document may go on from the row before.
            offsets = laid_out(stored_positions(tokens))[offsets_of(runs.size)[:-1]] * runs.is_document
            if offsets.any():
                items[POSITIONS] = items[POSITIONS] + np.repeat(offsets, runs.size)
        if self._masks:
            items[ATTENTION] = np.repeat(runs.is_document.astype(np.int64), runs.size)
        return items

    def _flattened(self, rows: Rows, edges: np.ndarray, columns: dict[str, pa.Array]) -> Rows:
        for name in self._others:
            values = pa.concat_arrays(rows.gather(rows.schema.get_field_index(name)))
            columns[name] = lists_of(values, np.diff(edges))
        table = pa.Table.from_arrays([columns[name] for name in self.schema.names], schema=self.schema)
        origin = rows.origin()
        return Rows.of(table, True, lambda batch: f"the batch that begins with {origin(int(edges[batch]))}")


def too_long_to_cut(length: int, limit: int) -> str:
    return (
        f"The pipe's packed rows have {length:,} tokens, and the trainer's max_length={limit} would cut documents off. "
        f"Pass max_length={length}, or None."
    )


class _LaidOut:
    """Puts values, of which there is one for each of the rows' tokens, into some runs."""

    def __init__(self, tokens: TokenRows, runs: Runs) -> None:
        self._runs, self._is_new = runs, runs.start < 0
        self._starts = offsets_of(tokens.lengths)[runs.row] + runs.start
        self._is_same = not self._is_new.any() and runs.size.sum() == tokens.lengths.sum()

    def __call__(self, values: np.ndarray, padding: int = 0) -> np.ndarray:
        if self._is_same:
            return values
        size = self._runs.size
        filler = np.full(size[self._is_new].max(initial=0), padding, values.dtype)
        return runs_of(np.concatenate([values, filler]), np.where(self._is_new, len(values), self._starts), size)

    def labeled(
        self, ids: np.ndarray, labels: np.ndarray, ignored: np.ndarray, padding: int, allocate: Allocate
    ) -> dict[str, np.ndarray]:
        """Ids, labels and positions, as int64. Each run has so many `ignored` labels at its start."""
        size = self._runs.size
        items = {name: empty((int(size.sum()),), _INT64, allocate) for name in (IDS, LABELS, POSITIONS)}
        if native.core:
            dtype = np.dtype(np.int32) if np.can_cast(np.result_type(ids, labels), np.int32) else _INT64
            given = ids.astype(dtype, copy=False), labels.astype(dtype, copy=False)
            runs = np.stack([np.where(self._is_new, -1, self._starts), size, ignored], axis=1, dtype=_INT64)
            if not native.core.label_runs(*given, dtype.itemsize, runs, int(padding), *items.values()):
                raise Damaged
            return items
        items[IDS][:] = self(ids, padding)
        items[LABELS][:] = self(labels)
        items[LABELS][expand(offsets_of(size)[:-1], ignored)] = IGNORED
        items[POSITIONS][:] = counting(size)
        return items


def _matrix(name: str, *marks: bytes) -> pa.Field:
    return pa.field(name, _MATRIX, metadata=dict.fromkeys((PADDED, *marks), b""))
