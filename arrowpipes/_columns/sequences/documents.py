"""Rows as the packer sees them: without stored padding, and with the marks that each still needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..._arrow.rows import Rows
from ..._plan.packing import Fragments
from ..._plan.ranges import offsets_of
from .runs import NO_CONSTANTS, Sequences, counting, lists_of
from .spans import Layout, Runs
from .targets import IDS, TokenRows, numbers_of, with_columns

STAGE = "arrow_pack"


@dataclass(frozen=True)
class Packing:
    pad_values: Mapping[str, Any]
    length: int
    strategy: str
    eos: Mapping[str, Any] | None
    position_ids: str | None
    segment_ids: str | None
    bos: Mapping[str, Any] | None = None
    overflow: str = "split"
    keep: tuple[str, ...] = ()
    #: Whether to add the column that `arrow_labels` reads.
    spans: bool = False
    #: The masks and labels by which the end mark is trained on if the document's last token is, whatever `eos` says.
    follow_last: tuple[str, ...] = ()
    #: Whether "raise" is only for documents that have a mask or labels. Others are then split.
    splits_text: bool = False
    #: Whether stored padding is left out, and stored documents stay apart.
    reads_layout: bool = False
    #: Whether a document that has a mark already gets no second.
    checks_marks: bool = False

    @property
    def ids(self) -> str:
        return IDS if IDS in self.pad_values else next(iter(self.pad_values))

    @property
    def marks(self) -> int:
        """How many marks each document has in the end."""
        return bool(self.bos) + bool(self.eos)


class Documents(NamedTuple):
    tokens: TokenRows
    #: For each, 1 if it is yet to get that mark.
    adds_bos: np.ndarray
    adds_eos: np.ndarray
    #: Where a row that was packed before begins another document, in the marked rows laid end to end.
    cuts: np.ndarray

    @property
    def rows(self) -> Rows:
        return self.tokens.rows

    @property
    def lengths(self) -> np.ndarray:
        return self.tokens.lengths

    @property
    def sizes(self) -> np.ndarray:
        return self.lengths + self.adds_bos + self.adds_eos

    def split_at_cuts(self, placed: Fragments) -> Fragments:
        """The same fragments, but each within one document."""
        if not len(self.cuts):
            return placed
        first = offsets_of(self.sizes)[placed.document] + placed.start
        last = first + placed.size
        lowest = np.searchsorted(self.cuts, first, "right")
        parts = np.searchsorted(self.cuts, last) - lowest + 1
        fragment = np.repeat(np.arange(len(parts)), parts)
        edges, edge = np.concatenate([[0], self.cuts, [last.max(initial=0)]]), lowest[fragment] + counting(parts)
        begin, end = np.maximum(edges[edge], first[fragment]), np.minimum(edges[edge + 1], last[fragment])
        start = placed.start[fragment] + begin - first[fragment]
        return Fragments(placed.document[fragment], start, end - begin, placed.row[fragment])


def layout_for(schema: pa.Schema, options: Packing) -> Layout | None:
    if not options.reads_layout:
        return None
    layout = Layout(schema, options.pad_values[IDS])
    return layout if layout.columns else None


def documents_of(rows: Rows, names: list[str], layout: Layout | None, options: Packing) -> Documents:
    """`names` are the columns to unpad, which have no null rows but where the ids have."""
    tokens = TokenRows(rows, options.ids, STAGE)
    runs = layout.runs(tokens).documents() if layout else None
    if runs is not None and runs.size.sum() < tokens.lengths.sum():
        tokens = TokenRows(_unpadded(rows, names, runs), options.ids, STAGE)
    adds_bos, adds_eos = (np.full(len(rows), int(bool(marks))) for marks in (options.bos, options.eos))
    if options.checks_marks:
        has_bos, has_eos = own_marks(tokens, options)
        adds_bos, adds_eos = adds_bos - has_bos, adds_eos - has_eos
    cuts = np.zeros(0, np.int64)
    if runs is not None:
        marks_before = offsets_of(adds_bos + adds_eos)[:-1] + adds_bos
        is_inner = np.diff(runs.row, prepend=-1) == 0
        cuts = (offsets_of(runs.size)[:-1] + marks_before[runs.row])[is_inner]
    return Documents(tokens, adds_bos, adds_eos, cuts)


def own_marks(tokens: TokenRows, options: Packing) -> tuple[np.ndarray, np.ndarray]:
    """Which rows begin with the start mark, and which end with the end mark. One token is never both."""
    lengths = tokens.lengths
    has_bos, has_eos = np.zeros((2, len(lengths)), bool)
    if options.bos:
        some = lengths > 0
        has_bos[some] = _ids_at(tokens, some, np.zeros_like(lengths)) == options.bos[options.ids]
    if options.eos:
        some = lengths > has_bos
        has_eos[some] = _ids_at(tokens, some, lengths - 1) == options.eos[options.ids]
    return has_bos, has_eos


def _ids_at(tokens: TokenRows, some: np.ndarray, places: np.ndarray) -> np.ndarray:
    """One id of each row for which `some` is true. The others are not copied."""
    rows = np.flatnonzero(some)
    items = tokens.sequences.splice(NO_CONSTANTS, rows, places[rows], np.ones_like(rows))
    return numbers_of(tokens.rows, tokens.name, items, some.astype(np.int64), STAGE)


def _unpadded(rows: Rows, names: list[str], runs: Runs) -> Rows:
    lengths = runs.lengths(len(rows))
    items = {name: Sequences(rows, name).splice(NO_CONSTANTS, runs.row, runs.start, runs.size) for name in names}
    return with_columns(rows, {name: lists_of(each, lengths) for name, each in items.items()})
