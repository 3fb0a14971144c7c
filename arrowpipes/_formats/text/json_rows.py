"""JSON Lines and JSON arrays. Arrow parses them; Python takes over for a piece that Arrow would refuse or change."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import pyarrow.json

from ..._arrow.culprits import first_failure
from ..._util.failing import sifted
from .json_chats import chat_columns, free_paths, has_free_structs
from .json_orient import likely_orient, rows_of
from .json_split import MAX_DEPTH, PIECE_ROWS, TOO_DEEP, Objects, invalid, skimmed, split
from .json_types import DECODER, build, decode_wanted, fit, merge
from .notes import TABLE_NOTE
from .stream import BadRow, Excerpt, parsed_ahead, piece_bytes
from .values import has_large, single_arrays

if TYPE_CHECKING:
    from .options import UsedColumns
    from .stream import Text


class _Parsed(NamedTuple):
    #: None if Arrow refuses them, or may have changed a value.
    rows: pa.Array | None
    #: The schema that keeps Arrow from reading strings as dates, before this piece and after it.
    undated_before: pa.Schema | None
    undated: pa.Schema | None


class JsonRows:
    """Each call of `batches` is a pass over the file. `revision` changes whenever earlier batches became wrong."""

    def __init__(self, text: Text, declared: dict[str, pa.DataType], wanted: UsedColumns | None = None) -> None:
        self._text, self._declared, self._wanted = text, declared, wanted
        self._has_map = any(pa.types.is_map(part) for type_ in declared.values() for part in _parts(type_))
        self._fields = 0
        self._undated: pa.Schema | None = None
        #: The paths whose values stay JSON.
        self._free: set[str] = set()
        self.schema = pa.schema([])
        self.revision = 0

    def batches(self) -> Generator[pa.RecordBatch, None, None]:
        text = self._text
        self._count = 0
        self._likely_orient: str | None = None
        batches = self._records() if text.options.orient in (None, "records") else self._unpacked()
        try:
            for batch in batches:
                if batch.schema != self.schema:
                    self.schema = batch.schema
                    self.revision += 1
                yield batch
        except ValueError as error:
            if self._likely_orient and self._count == 1:
                raise ValueError(f"{error} {self._advice()}") from None
            raise
        finally:
            batches.close()
        self._settle()

    def _records(self) -> Generator[pa.RecordBatch, None, None]:
        pieces = parsed_ahead(split(self._text, lambda: self._fields), self._attempt, self._may_cut_ahead)
        with contextlib.closing(pieces):
            for piece, parsed in pieces:
                self._count += len(piece.starts)
                if self._count == 1 and self._text.options.orient is None:
                    with contextlib.suppress(ValueError):
                        self._likely_orient = likely_orient(json.loads(piece.as_lines()))
                rows = 0
                for batch in self._batches(piece, parsed):
                    rows += batch.num_rows
                    yield batch
                self._count += rows - len(piece.starts)  # A line may hold several objects.

    def _may_cut_ahead(self) -> bool:
        """Whether the next pieces will have the same size whatever those before them hold, as saved states need.

        The size follows the count of fields. That changes only with the schema, which begins another pass. But beside
        declared types a piece may count only its own fields.
        """
        if any(type_.num_fields for type_ in self._declared.values()):
            return False
        return not self._declared or piece_bytes(_fields_in(pa.struct(self.schema))) == piece_bytes(0)

    def _unpacked(self) -> Generator[pa.RecordBatch, None, None]:
        """The rows of objects that each hold a table."""
        orient = str(self._text.options.orient)
        for piece in split(self._text, lambda: self._fields):
            for start, table in _by_python(piece, None, self._text.refuse):
                try:
                    rows = rows_of(table, orient)
                except ValueError as expected:
                    raise piece.text.error(f"format_options['orient'] {orient!r} needs {expected}.", start) from None
                if (wanted := self._wanted) is not None:
                    rows = [{key: value for key, value in row.items() if key in wanted} for row in rows]
                self._count += len(rows)
                for first in range(0, len(rows), PIECE_ROWS):
                    yield from self._built(rows[first : first + PIECE_ROWS], piece.text, [start] * PIECE_ROWS)

    def _settle(self) -> None:
        """What needs the whole file."""
        text, names, types = self._text, self.schema.names, self.schema.types
        if names and (unknown := [key for key in text.options.column_types if key not in names]):
            raise ValueError(f"{text.file.name} lacks {unknown} of format_options['column_types']: {names}.")
        if self._free:
            text.note(
                f"{sorted(self._free)} are now read as JSON. To read them as structs, declare their columns' types in "
                "format_options['column_types'].",
                "correction",
            )
        single = self._count == 1 and text.options.orient is None
        advice = f" {self._advice()}" if single and self._likely_orient else ""
        if self._count and not names:
            if self._wanted is not None:
                raise ValueError(f"{text.file.name} has none of the fields {list(self._wanted.names)}.{advice}")
            raise ValueError(f"{text.file.name} holds only empty objects, so it has no columns.")
        wraps_rows = any(pa.types.is_list(type_) and pa.types.is_struct(type_.value_type) for type_ in types)
        if single and (wraps_rows or all(map(pa.types.is_struct, types))):
            text.note(f"holds a single object, read as one row. Rows nested inside it are not unpacked.{advice}")
        elif advice:
            text.note(f"holds a single object, read as one row.{advice}", "doubt")

    def _advice(self) -> str:
        return (
            f"{TABLE_NOTE}, pass format_options={{'orient': {self._likely_orient!r}}}; "
            "if it is one row, {'orient': 'records'}."
        )

    def _attempt(self, piece: Objects) -> tuple[Objects, _Parsed | None]:
        """Runs on any thread, before earlier pieces have been merged, so it changes nothing."""
        if self._has_map or self._free or self._wanted is not None:
            return piece, None
        return piece, _by_arrow(piece.as_lines(), self._undated)

    def _batches(self, piece: Objects, parsed: _Parsed | None) -> Iterable[pa.RecordBatch]:
        """Each parser leaves other bitmaps, which count in a batch's size. So the choice is part of a state."""
        rows = None
        if parsed is not None:
            if parsed.undated_before != self._undated:
                parsed = _by_arrow(piece.as_lines(), self._undated)
            rows, self._undated = parsed.rows, parsed.undated
        elif self._wanted is not None and not self._has_map:
            with contextlib.suppress(ValueError, NotImplementedError):
                rows = self._wanted_by_arrow(piece.as_lines(), self._wanted)
        if rows is not None and not (self._free or has_free_structs(rows.type)):
            self._count_fields(rows.type, piece.text, piece.starts[0])
            with contextlib.suppress(ValueError):
                return [self._fitted(rows)]
        found = dict(_by_python(piece, self._wanted, self._text.refuse))
        return self._built(list(found.values()), piece.text, list(found)) if found else []

    def _built(self, items: list[Any], text: Excerpt, offsets: list[int]) -> Iterator[pa.RecordBatch]:
        """One batch, unless rows are skipped. Each is fitted to the types of those before it."""

        def attempt(start: int, stop: int) -> pa.RecordBatch:
            return self._fitted(build(items[start:stop], pa.struct(self._declared), "", self._free))

        undeclared = [{key: value for key, value in item.items() if key not in self._declared} for item in items]
        self._free |= free_paths(undeclared)
        results: Iterable[tuple[range, pa.RecordBatch | Exception]]
        try:
            results = [(range(len(items)), attempt(0, len(items)))]
        except ValueError:
            # A message's content may be text here and a list of parts there.
            if whole := {f"{name}[]" for name in chat_columns(undeclared)} - self._free:
                self._free |= whole
                yield from self._built(items, text, offsets)
                return
            if not self._text.options.skips:
                index, error = first_failure(len(items), partial(attempt, 0))
                raise text.error(str(error), offsets[index]) from None
            results = sifted(attempt, 0, len(items), ValueError)
        for span, result in results:
            if isinstance(result, Exception):
                self._text.refuse(text.error(str(result), offsets[span.start]))
            else:
                self._count_fields(pa.struct(result.schema), text, offsets[span.start])
                yield result

    def _wanted_by_arrow(self, data: bytes, wanted: UsedColumns) -> pa.Array:
        """Arrow passes over other fields only if it is told the types, and then also over new fields in a struct."""
        found = pa.struct(self.schema)
        known = not wanted.filter and set(wanted.names) == set(self.schema.names)
        if not known or self._declared or sum(map(pa.types.is_struct, _parts(found))) > 1:
            raise ValueError("the types are not known")
        rows = _parse(data, self.schema, "ignore")
        if _may_be_rounded(rows):
            raise ValueError("an integer may have been rounded")
        return rows

    def _fitted(self, rows: pa.Array) -> pa.RecordBatch:
        found = pa.struct([(field.name, self._declared.get(field.name, field.type)) for field in rows.type])
        return pa.RecordBatch.from_struct_array(
            fit(rows, merge(pa.struct(self.schema), found, "", self._free), "", self._text)
        )

    def _count_fields(self, found: pa.DataType, text: Excerpt, offset: int) -> None:
        with contextlib.suppress(ValueError):
            found = merge(pa.struct(self.schema), found)
        limit = self._text.options.max_fields
        self._fields = _fields_in(found)
        if self._fields > limit:
            raise text.error(
                f"the rows from here on bring the distinct fields to more than {limit:,}. If an object's keys are "
                "data, declare it as pa.map_(...) or pa.string() in schema=. Else raise format_options['max_fields'].",
                offset,
            )


def _by_arrow(data: bytes, undated_before: pa.Schema | None) -> _Parsed:
    undated = undated_before
    try:
        try:
            rows = _parse(data, undated)
        except ValueError:
            if undated is None:
                raise
            rows, undated = _parse(data, None), None
        # Arrow takes strings that look like dates for timestamps, which cannot be undone if a later one does not.
        if any(pa.types.is_timestamp(part) for part in _parts(rows.type)):
            undated = pa.schema(_undated(rows.type))
            rows = _parse(data, undated)
    except (ValueError, NotImplementedError):
        return _Parsed(None, undated_before, undated)
    return _Parsed(None if _may_be_rounded(rows) else rows, undated_before, undated)


def _by_python(
    piece: Objects, wanted: UsedColumns | None, refuse: Callable[[BadRow], None]
) -> Iterator[tuple[int, Any]]:
    """Each object, after its offset."""
    text = piece.text
    spans = list(zip(piece.starts, piece.stops))[::-1]
    while spans:
        start, stop = spans.pop()
        row = text.data[start:stop]
        try:
            value = DECODER.decode(row.decode()) if wanted is None else decode_wanted(row.decode(), wanted)
        except json.JSONDecodeError as error:
            within = [(start + first, start + last) for first, last in zip(*skimmed(row))]
            if not within or within[-1][1] < stop or within == [(start, stop)]:
                refuse(invalid(error, text, start))
            else:
                spans += within[::-1]  # a line of several objects
        except ValueError as error:
            refuse(text.error(f"{error}.", start))
        except RecursionError:
            refuse(text.error(TOO_DEEP, start))
        else:
            if row.count(b"{") + row.count(b"[") > MAX_DEPTH and _is_too_deep(value, _values_in):
                refuse(text.error(TOO_DEEP, start))
            else:
                yield start, value


def _is_too_deep(top: Any, nested_in: Callable[[Any], Iterable[Any]]) -> bool:
    level = [top]
    for _ in range(MAX_DEPTH):
        level = [inner for each in level for inner in nested_in(each)]
    return bool(level)


def _values_in(value: Any) -> Iterable[Any]:
    items = value.values() if isinstance(value, dict) else value
    return (item for item in items if isinstance(item, dict | list))


def _types_in(type_: pa.DataType) -> Iterable[pa.DataType]:
    return filter(pa.types.is_nested, (type_.field(index).type for index in range(type_.num_fields)))


def _parse(data: bytes, schema: pa.Schema | None, other_fields: str = "infer") -> pa.Array:
    table = pyarrow.json.read_json(
        pa.BufferReader(data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pyarrow.json.ParseOptions(
            explicit_schema=schema, newlines_in_values=True, unexpected_field_behavior=other_fields
        ),
    )
    if _is_too_deep(pa.struct(table.schema), _types_in):
        raise ValueError(TOO_DEEP)
    table.validate(full=True)  # Some versions build broken lists from [null, ...].
    if not table.num_columns:
        raise ValueError("a table without columns loses its length")
    return pa.StructArray.from_arrays(single_arrays(table), fields=list(table.schema))


def _parts(type_: pa.DataType) -> Iterator[pa.DataType]:
    yield type_
    for index in range(type_.num_fields):
        yield from _parts(type_.field(index).type)


def _fields_in(type_: pa.DataType) -> int:
    return sum(part.num_fields for part in _parts(type_) if pa.types.is_struct(part))


def _undated(type_: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(type_):
        return pa.struct([(field.name, _undated(field.type)) for field in type_])
    if pa.types.is_list(type_):
        return pa.list_(_undated(type_.value_type))
    return pa.string() if pa.types.is_timestamp(type_) else type_


def _may_be_rounded(array: pa.Array) -> bool:
    if pa.types.is_struct(array.type):
        return any(_may_be_rounded(array.field(index)) for index in range(array.type.num_fields))
    if pa.types.is_list(array.type):
        return _may_be_rounded(array.values)
    return array.type == pa.float64() and has_large(array)
