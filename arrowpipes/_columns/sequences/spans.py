"""Where documents and padding lie in each row: as the packer and the padder tell it, or as columns that were stored."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..._arrow.memory import arrow_integers
from ..._plan.ranges import distinct, offsets_of
from ..tensors.leaves import PADDED
from .runs import Sequences, counting, lists_of
from .targets import ATTENTION, IDS, LABELS, POSITIONS, SEGMENTS, TokenRows, list_items, numbers_of, targets_in

#: A column that exists only on the way to `arrow_labels`. A row's list has the length of each of its runs, in order:
#: positive for a document, and negative for padding. Zeros mean nothing.
SPANS = pa.field("arrowpipes:spans", pa.large_list(pa.int64()))
#: TRL's column of the lengths of a packed row's documents.
SEQ_LENGTHS = "seq_lengths"
#: The columns by which a row may hold several documents.
JOINING = (SEGMENTS, SEQ_LENGTHS, POSITIONS)
#: Field metadata of packed ids, which goes into files with them: the id that pads, and the one that ends a document.
PACKED_PAD, PACKED_EOS = b"arrowpipes:packed-pad", b"arrowpipes:packed-eos"


def spans_column(sizes: np.ndarray, runs_per_row: np.ndarray) -> pa.Array:
    return lists_of(arrow_integers(sizes.astype(np.int64, copy=False)), runs_per_row)


class Runs(NamedTuple):
    """The documents and the padding of some rows, in order. No run is empty."""

    row: np.ndarray
    #: Where it starts in its row. -1 for padding that is yet to be made.
    start: np.ndarray
    size: np.ndarray
    is_document: np.ndarray

    def take(self, index: np.ndarray) -> Runs:
        return Runs(*(each[index] for each in self))

    def documents(self) -> Runs:
        return self.take(self.is_document)

    def lengths(self, rows: int) -> np.ndarray:
        return np.bincount(self.row, self.size, rows).astype(np.int64)

    def clipped(self, start: np.ndarray, size: np.ndarray) -> Runs:
        """What lies in each row's `size` items from `start` on."""
        first = np.maximum(self.start, start[self.row])
        last = np.minimum(self.start + self.size, (start + size)[self.row])
        return self._replace(start=first, size=last - first).take(last > first)

    def padded(self, extra: np.ndarray, left: bool = False) -> Runs:
        """With so much new padding in each row."""
        short = np.flatnonzero(extra)
        if not len(short):
            return self
        padding = Runs(short, np.full(len(short), -1), extra[short], np.zeros(len(short), bool))
        pairs = zip(padding, self) if left else zip(self, padding)
        both = Runs(*map(np.concatenate, pairs))
        return both.take(np.argsort(both.row, kind="stable"))

    def as_column(self, rows: int) -> pa.Array:
        return spans_column(np.where(self.is_document, self.size, -self.size), np.bincount(self.row, minlength=rows))


class Layout:
    """Reads the runs of `input_ids` from whichever columns tell them. `pad` is the id to take for padding."""

    def __init__(self, schema: pa.Schema, pad: object = 0) -> None:
        #: All that describe the layout.
        self.columns = [name for name in (SPANS.name, *JOINING, ATTENTION) if list_items(schema, name) is not None]
        marks = schema.field(IDS).metadata or {}
        self.was_packed, self._was_padded = PACKED_PAD in marks, PADDED in marks
        self._pad = int(marks[PACKED_PAD]) if self.was_packed else pad
        # A chat has an end mark after each turn.
        self._eos = int(marks[PACKED_EOS]) if PACKED_EOS in marks and not targets_in(schema) else None
        self._tells_documents = any(name in self.columns for name in (SPANS.name, *JOINING))
        self._is_labeled = POSITIONS in self.columns and LABELS in schema.names
        #: Whether a row may hold several documents.
        self.joins = self.was_packed or any(name in self.columns for name in JOINING)

    def check(self, stage: str, packed: bool = False, padded: bool = False) -> None:
        """Raises if documents or padding can't be found. The flags say that the chain has a packer, or a padder."""
        ends_show = self._eos is not None and not packed  # a later stage may have mixed other rows in
        if (packed or self.was_packed) and not (self._tells_documents or ends_show):
            raise ValueError(
                f"{stage} can't see where the packed documents lie, because of files or a stage between it and the "
                "packer. Pass segment_ids=True to arrow_pack, and keep that column."
            )
        shows_padding = any(name != POSITIONS for name in self.columns)
        if (padded or self._was_padded) and not (shows_padding or self._is_labeled):
            raise ValueError(
                f"{stage} can't see where the padding lies. It pads by itself, so leave arrow_pad out, or give that "
                f"mask={ATTENTION!r}."
            )

    def runs(self, tokens: TokenRows) -> Runs:
        count, offsets = len(tokens.rows), offsets_of(tokens.lengths)
        if SPANS.name in self.columns:
            signed, per_row = _whole_lists(tokens, SPANS.name)
            row, size, is_document = np.repeat(np.arange(count), per_row), np.abs(signed), signed > 0
        elif self.columns or self._eos is not None:
            edges, is_document = self._edges(tokens, offsets)
            row, size = np.searchsorted(offsets, edges[:-1], "right") - 1, np.diff(edges)
        else:
            row, size, is_document = np.arange(count), tokens.lengths, np.ones(count, bool)
        start = offsets_of(size)[:-1] - offsets[row]
        return Runs(row, start, size, is_document).take(size > 0)

    def _edges(self, tokens: TokenRows, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the runs begin in the rows laid end to end, and where the last ends; and which are documents."""
        real, begins = np.ones(offsets[-1], bool), np.zeros(offsets[-1], bool)
        marked = [name for name in (SEGMENTS, ATTENTION) if name in self.columns]
        for name in marked:
            marks = tokens.values(name)
            if name == ATTENTION and marks.max(initial=0) > 1:
                raise ValueError(
                    f"{tokens.stage}: {name!r} has values above 1, from {tokens.rows.origin()(0)} on. If they number a "
                    f"row's documents, use arrow_rename({name}={SEGMENTS!r})."
                )
            if name == SEGMENTS:
                _check_zeros_are_padding(tokens, offsets, marks == 0)
            real &= marks != 0
            begins[1:] |= marks[1:] != marks[:-1]
        if POSITIONS in self.columns:
            positions = stored_positions(tokens)
            begins[1:] |= positions[1:] != positions[:-1] + 1
        if SEQ_LENGTHS in self.columns:
            _mark_by_lengths(tokens, offsets, real, begins)
        if self._eos is not None and not self._tells_documents:
            begins[1:] |= tokens.ids()[:-1] == self._eos
        begins[1:] = (begins[1:] & real[1:]) | (real[1:] != real[:-1])
        edges = distinct(offsets, np.flatnonzero(begins))
        is_document = real[edges[:-1]]
        if not marked and SEQ_LENGTHS not in self.columns and len(is_document):
            # Positions count in the padding too. So it shows only as a row's last run, of nothing but its id.
            is_last = np.isin(edges[1:], offsets) & ~np.isin(edges[:-1], offsets)
            is_document &= ~(is_last & np.logical_and.reduceat(tokens.ids() == self._pad, edges[:-1]))
        return edges, is_document


def stored_positions(tokens: TokenRows) -> np.ndarray:
    return tokens.values(POSITIONS, lambda: counting(tokens.lengths)).astype(np.int64, copy=False)


def _whole_lists(tokens: TokenRows, name: str) -> tuple[np.ndarray, np.ndarray]:
    """A column's items, and how many each row has."""
    lists = Sequences(tokens.rows, name)
    return numbers_of(tokens.rows, name, lists.whole(), lists.length, tokens.stage).astype(np.int64), lists.length


def _check_zeros_are_padding(tokens: TokenRows, offsets: np.ndarray, is_zero: np.ndarray) -> None:
    """Others number their documents from 0, or use the name for BERT's token types."""
    ids = tokens.ids()
    varies = np.setdiff1d(np.flatnonzero(is_zero[1:] & is_zero[:-1] & (ids[1:] != ids[:-1])) + 1, offsets)
    if len(varies):
        row = int(np.searchsorted(offsets, varies[0], "right")) - 1
        raise ValueError(
            f"{tokens.stage}: a 0 in {SEGMENTS!r} marks padding, but at {tokens.rows.origin()(row)} it lies on text. "
            "Number the documents from 1, or drop the column."
        )


def _mark_by_lengths(tokens: TokenRows, offsets: np.ndarray, real: np.ndarray, begins: np.ndarray) -> None:
    """Changes `begins` by the lengths of the documents, which count real tokens, and `real` by what they leave over."""
    sizes, per_row = _whole_lists(tokens, SEQ_LENGTHS)
    places = np.flatnonzero(real)
    firsts = np.searchsorted(places, offsets)  # each row's first real token
    before = offsets_of(sizes)
    row_totals = before[offsets_of(per_row)]
    spare = np.where(per_row > 0, np.diff(firsts) - np.diff(row_totals), 0)
    for row in np.flatnonzero(spare).tolist():
        rest = places[firsts[row + 1] - max(spare[row], 0) : firsts[row + 1]]
        one_row = TokenRows(tokens.rows.slice(row, row + 1), tokens.name, tokens.stage)
        if len(np.unique(one_row.ids()[rest - offsets[row]])) != 1:
            raise ValueError(
                f"{tokens.stage}: at {tokens.rows.origin()(row)}, {SEQ_LENGTHS!r} adds up to "
                f"{row_totals[row + 1] - row_totals[row]}, but there are {firsts[row + 1] - firsts[row]} tokens. "
                "Correct it, or drop it."
            )
        real[rest] = False
    starts = before[:-1] + np.repeat(firsts[:-1] - row_totals[:-1], per_row)
    begins[places[starts[sizes > 0]]] = True
