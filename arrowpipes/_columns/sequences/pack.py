"""Packing the lists of several rows into rows of one length."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._arrow.memory import arrow_integers
from ..._arrow.rows import Origin, Rows
from ..._plan import packing
from ..._plan.packing import Fragments
from ..._plan.ranges import ceil_div, offsets_of
from ..._plan.row_sets import FOREVER
from ..._plan.seeds import Key, permutation
from ..._util import native
from .documents import STAGE, Documents, Packing, documents_of, layout_for
from .runs import Constants, Sequences, constant, counting, find_column, item_type, lists_of
from .spans import PACKED_EOS, PACKED_PAD, SEQ_LENGTHS, SPANS, Layout, spans_column
from .targets import IDS, LABELS, Report, TokenRows, mask_marks, padding_for, targets_in, with_signed_labels


def _fit_natively(size: np.ndarray, length: int) -> np.ndarray:
    order = np.argsort(-size, kind="stable")
    row, found = np.empty((2, len(size)), np.int64)
    if not native.core.fit_rows(size[order].astype(np.int64, copy=False), length, found):
        raise MemoryError  # no fragment is longer than a row
    row[order] = found
    return row


def _best_fit(sizes: np.ndarray, length: int) -> Fragments:
    return packing.best_fit(sizes, length, _fit_natively if native.core else None)


STRATEGIES = {"concat": packing.concat, "best_fit": _best_fit}
OVERFLOW = ("split", "truncate", "drop", "raise")
#: The sources of runs that repeat a constant, as `Sequences.splice` numbers them.
_PAD, _EOS, _BOS = -1, -2, -3


class Overflow(NamedTuple):
    """How many documents were truncated or dropped, and how many of their own tokens that lost."""

    documents: int
    tokens: int


class Packer:
    def __init__(self, schema: pa.Schema, options: Packing) -> None:
        self._options, self._names = options, list(options.pad_values)
        self._given = schema = with_signed_labels(schema, options.pad_values)
        items = {name: item_type(schema, name, STAGE) for name in self._names}
        self._constants = {name: _constants(schema.field(name), options) for name in items}
        self._targets = [name for name in targets_in(schema) if name in self._names and name != options.ids]
        self.layout = layout_for(schema, options)
        if options.spans and options.reads_layout:
            Layout(schema).check(STAGE)
        fields = [
            pa.field(name, pa.list_(item, options.length), metadata=mask_marks(schema.field(name)) or None)
            for name, item in items.items()
        ]
        if IDS in items and pa.types.is_integer(items[IDS]):
            at = self._names.index(IDS)
            fields[at] = fields[at].with_metadata(_description(self._constants[IDS], options))
        for name in filter(None, (options.position_ids, options.segment_ids)):
            fields.append(pa.field(name, pa.list_(pa.int64(), options.length)))
        for name in options.keep:
            kind = schema.field(find_column(schema, name, STAGE)).type
            if kinds.is_any_list(kinds.storage_type(kind)):
                raise TypeError(f"{STAGE}: keep= is for scalar columns, but {name!r} is {kind}. Pack it, or drop it.")
            fields.append(pa.field(name, pa.large_list(kind)))
        if options.spans:
            fields.append(SPANS)
        self.schema = pa.schema(fields)
        if twice := [name for name in self.schema.names if self.schema.names.count(name) > 1]:
            raise ValueError(f"{STAGE}: there would be two columns named {twice[0]!r}. Choose another name.")

    def documents(self, rows: Rows) -> Documents:
        rows = rows.conform(self._given)
        if len(self._names) > 1:
            rows = TokenRows(rows, self._options.ids, STAGE).without_nulls(self._targets)
            _check_lengths(rows, self._names)
        return documents_of(rows, self._names, self.layout, self._options)

    def measures(self, documents: Documents) -> np.ndarray:
        """Each document's length without marks."""
        return documents.sizes - self._options.marks

    def overflow(self, lengths: np.ndarray, origin: Origin, rows: Rows | None = None) -> Overflow:
        """What `place` will lose of documents with these measures. Under "raise", it raises."""
        options = self._options
        if options.overflow == "split":
            return Overflow(0, 0)
        is_too_long = lengths + options.marks > options.length
        if options.splits_text and self._targets and rows is not None:
            is_too_long &= np.any([Sequences(rows, name).valid for name in self._targets], axis=0)
        too_long = np.flatnonzero(is_too_long)
        if len(too_long) and options.overflow == "raise":
            row = int(too_long[0])
            raise ValueError(
                f"{STAGE}: the document at {origin(row)} takes {lengths[row] + options.marks} tokens, more than "
                f'length={options.length}. Raise length, or pass overflow="split", "truncate" or "drop".'
            )
        kept = options.length - bool(options.bos) if options.overflow == "truncate" else 0
        return Overflow(len(too_long), int((lengths[too_long] - kept).sum()))

    def report_emptied(self, documents: Documents, report: Report) -> None:
        """Under "truncate"."""
        kept = np.minimum(documents.lengths, self._options.length - documents.adds_bos)
        documents.tokens.report_emptied(self._targets, np.zeros_like(kept), kept, report)

    def _sizes(self, lengths: np.ndarray) -> np.ndarray:
        """The items that each document takes, with its marks."""
        options = self._options
        sizes = lengths + options.marks
        if options.overflow == "truncate":
            return np.minimum(sizes, options.length)
        return np.where(sizes > options.length, 0, sizes) if options.overflow == "drop" else sizes

    def count(self, lengths: np.ndarray) -> int:
        """How many packed rows these documents make, in any order."""
        sizes, length = self._sizes(lengths), self._options.length
        if self._options.strategy == "concat":
            return ceil_div(int(sizes.sum()), length)
        return int(_best_fit(sizes, length).row.max(initial=-1)) + 1

    def place(self, lengths: np.ndarray, key: Key) -> Fragments:
        """The fragments, sorted by row. Their starts and sizes count the marks as parts of the documents."""
        options = self._options
        placed = STRATEGIES[options.strategy](self._sizes(lengths), options.length)
        if options.strategy == "concat":
            return placed
        # Best fit would give the rows longest document first.
        row = permutation(int(placed.row.max(initial=-1)) + 1, key)[placed.row]
        order = np.argsort(row, kind="stable")
        return Fragments(placed.document[order], placed.start[order], placed.size[order], row[order])

    def assemble(self, documents: Documents, placed: Fragments) -> Rows:
        """The packed rows. `placed` is sorted by row, and numbers its rows from 0."""
        options, rows = self._options, documents.rows
        placed = documents.split_at_cuts(placed)
        document, _, size, row = placed
        count = int(row.max(initial=-1)) + 1
        firsts = np.searchsorted(row, np.arange(count))  # each row's first fragment
        fragments = np.diff(firsts, append=len(row))
        padding = np.zeros_like(size)  # after each fragment
        if count:
            padding[firsts + fragments - 1] = options.length - np.add.reduceat(size, firsts)

        items = self.items(documents, placed, padding)
        extents = _in_turn(size, padding)
        if options.position_ids:
            items.append(arrow_integers(counting(extents)))
        if options.segment_ids:
            segment = np.arange(len(row)) - firsts[row] + 1
            items.append(arrow_integers(np.repeat(_in_turn(segment, np.zeros_like(segment)), extents)))
        arrays = [
            pa.Array.from_buffers(field.type, count, [None], children=[each]) for field, each in zip(self.schema, items)
        ]
        arrays += [_kept(rows.take(document), name, fragments) for name in options.keep]
        if options.spans:
            arrays.append(spans_column(_in_turn(size, -padding), 2 * fragments))

        origin, leaders = rows.origin(), document[firsts]
        table = pa.Table.from_arrays(arrays, schema=self.schema)
        return Rows.of(table, True, lambda number: f"the packed row that begins with {origin(int(leaders[number]))}")

    def items(self, documents: Documents, placed: Fragments, padding: np.ndarray) -> list[pa.Array]:
        """For each column, the fragments' items end to end, each fragment with its padding after it."""
        source, start, length, document = _runs(documents, placed, padding)
        sources = dict.fromkeys(self._names, source)
        if self._options.eos and self._options.follow_last:
            is_untrained = (source == _EOS) & ~self._ends_trained(documents)[document]
            sources |= dict.fromkeys(self._options.follow_last, np.where(is_untrained, _PAD, source))
        return [
            documents.tokens.aligned(name).splice(self._constants[name], sources[name], start, length)
            for name in self._names
        ]

    def _ends_trained(self, documents: Documents) -> np.ndarray:
        trained = documents.tokens.trained(self._targets)
        return np.append(False, trained)[offsets_of(documents.lengths)[1:]] & (documents.lengths > 0)


class PartCutter:
    """Makes rows of parts of documents. A part has those of the marks that lie in it, and no stored padding."""

    def __init__(self, schema: pa.Schema, options: Packing) -> None:
        self._packer, self._names = Packer(schema, options), list(options.pad_values)
        layout = self._packer.layout
        fields = [pa.field(name, pa.large_list(item_type(self._packer.schema, name, STAGE))) for name in self._names]
        self._tells_documents = bool(layout and layout.joins)
        if self._tells_documents:
            fields.append(SPANS.with_name(SEQ_LENGTHS))
        self.schema = pa.schema([*fields, *map(schema.field, options.keep)])

    def cut(self, rows: Rows, bounds: np.ndarray) -> Rows:
        """`bounds` has each row's first token and its end, which is FOREVER for the document's own."""
        documents = self._packer.documents(rows)
        start, stop = np.asarray(bounds, np.int64).T
        stop = np.where(stop == FOREVER, np.maximum(documents.sizes, start), stop)
        if (is_short := documents.sizes < stop).any():
            row = int(is_short.argmax())
            raise ValueError(
                f"The document at {rows.origin()(row)} had at least {stop[row]:,} tokens when the state was saved, and "
                f"now has {documents.sizes[row]:,}. The stages before arrow_pack must give the same tokens each time."
            )
        filled = np.flatnonzero(start < stop)
        placed = documents.split_at_cuts(Fragments(filled, start[filled], (stop - start)[filled], filled))
        items = self._packer.items(documents, placed, np.zeros_like(placed.size))
        columns = {name: lists_of(each, stop - start) for name, each in zip(self._names, items)}
        if self._tells_documents:
            columns[SEQ_LENGTHS] = spans_column(placed.size, np.bincount(placed.row, minlength=len(rows)))
        return rows.with_columns(self.schema, columns)


def _runs(documents: Documents, placed: Fragments, padding: np.ndarray) -> tuple[np.ndarray, ...]:
    """The source, start, length and document of each run. A fragment has up to four: bos, tokens, eos and padding."""
    document, start, size, _ = placed
    adds_bos = documents.adds_bos[document]
    begins = (start == 0) * adds_bos
    first_token = np.maximum(start - adds_bos, 0)
    tokens = np.minimum(size - begins, documents.lengths[document] - first_token)
    length = _in_turn(begins, tokens, size - begins - tokens, padding)
    used = np.flatnonzero(length)
    fragment, kind = used >> 2, used & 3
    document = document[fragment]
    source = np.where(kind == 1, document, np.array([_BOS, 0, _EOS, _PAD])[kind])
    return source, first_token[fragment], length[used], document


def _constants(field: pa.Field, options: Packing) -> Constants:
    """The column's padding, end mark and start mark. A mark that isn't wanted is never used."""
    constants = [padding_for(field, options.pad_values[field.name], "pad_value")]
    for option, marks in ("eos", options.eos), ("bos", options.bos):
        mark = marks[field.name] if marks else None
        if marks and option == "eos" and field.name in options.follow_last:
            mark = marks[options.ids] if field.name == LABELS else 1
        constants.append(constants[0] if mark is None else constant(field, mark, option))
    return Constants(constants)


def _description(constants: Constants, options: Packing) -> dict[bytes, str]:
    """What `Layout` needs to find the documents again, once the rows have been stored."""
    padding, eos, _ = (str(each[0].as_py()) for each in constants.items)
    ends_show = options.eos and options.overflow != "truncate"
    return {PACKED_PAD: padding, PACKED_EOS: eos} if ends_show else {PACKED_PAD: padding}


def _in_turn(*arrays: np.ndarray) -> np.ndarray:
    return np.stack(arrays, axis=1).reshape(-1)


def _kept(documents: Rows, name: str, fragments: np.ndarray) -> pa.Array:
    """The documents' values of a scalar column, as a list for each packed row."""
    values = documents.named(name).combine_chunks()
    return lists_of(values, fragments)


def _check_lengths(rows: Rows, names: list[str]) -> None:
    (first_name, first), *others = ((name, Sequences(rows, name)) for name in names)
    for name, other in others:
        if (differs := other.length != first.length).any():
            row = int(differs.argmax())
            raise ValueError(
                f"{STAGE}: columns that pack together must be equally long, but at {rows.origin()(row)}, "
                f"{first_name!r} has {first.length[row]} items and {name!r} has {other.length[row]}."
            )
