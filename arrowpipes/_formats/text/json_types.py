"""Types of JSON values: found, merged across rows, and fitted to what the user declared."""

from __future__ import annotations

import json
from collections.abc import Container
from itertools import accumulate, chain
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from . import values

if TYPE_CHECKING:
    from .stream import Text

_SETTLE = (
    "Settle the type of its top-level column with schema=, where pa.string() keeps any value as text, "
    "or leave it out with columns=."
)
_NUMBERS = [pa.int64(), pa.uint64(), pa.float64()]


class Literal(float):
    """A number with a fraction or an exponent, which remembers how it was written."""

    def __init__(self, text: str) -> None:
        self.text = text


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError(f"an object repeats a key, among {[key for key, _ in pairs[:20]]}")
    return found


class _Pairs(list):
    """An object that has not been checked yet."""


def _checked(value: Any) -> Any:
    if isinstance(value, _Pairs):
        return _object([(key, _checked(item)) for key, item in value])
    return [_checked(item) for item in value] if isinstance(value, list) else value


def decode_wanted(source: str, wanted: Container[str]) -> dict[str, Any]:
    """An object's wanted fields. The others need only be valid JSON."""
    try:
        return {key: value for key, value in DECODER.decode(source).items() if key in wanted}
    except ValueError:
        return _object([(key, _checked(value)) for key, value in _LENIENT.decode(source) if key in wanted])


DECODER = json.JSONDecoder(parse_float=Literal, object_pairs_hook=_object)
_LENIENT = json.JSONDecoder(parse_float=Literal, object_pairs_hook=_Pairs)
_KINDS = {dict: "objects", list: "arrays", str: "strings", bool: "booleans", int: "numbers"}


def _is_list(type_: pa.DataType) -> bool:
    return isinstance(type_, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def from_cells(cells: pa.Array, type_: pa.DataType, path: str) -> pa.Array:
    """CSV cells that hold JSON."""
    try:
        return build([cell and DECODER.decode(cell) for cell in cells.to_pylist()], type_, path)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"column {path!r} is declared {type_}, so it must hold JSON: {error}.") from error


def build(items: list[Any], declared: pa.DataType | None, path: str, free: Container[str] = ()) -> pa.Array:
    """An array from Python's parse of what Arrow's refused. Declared leaves stay text, for `fit` to read.

    Values at the paths in `free` stay JSON.
    """
    if declared is None and path in free:
        texts = [None if item is None else json.dumps(item, ensure_ascii=False) for item in items]
        return pa.json_().wrap_array(_strings(texts, path))
    declared = getattr(declared, "storage_type", declared)
    if declared is not None and not pa.types.is_nested(declared):
        return _strings([_spelled(item) for item in items], path)
    present = [item for item in items if item is not None]
    kinds = sorted({_KINDS.get(kind, "numbers") for kind in set(map(type, present))})
    if len(kinds) > 1:
        raise ValueError(f"field {path!r} holds both {' and '.join(kinds)}. {_SETTLE}")
    mask = pa.array([item is None for item in items], pa.bool_())
    if kinds == ["objects"] and isinstance(declared, pa.MapType):
        entries = [item and [{"key": key, "value": value} for key, value in item.items()] for item in items]
        entry = pa.struct({"key": declared.key_type, "value": declared.item_type})
        return build([[] if item == {} else item for item in entries], pa.list_(entry), path)
    if kinds == ["objects"]:
        types = {field.name: field.type for field in declared} if isinstance(declared, pa.StructType) else {}
        names = list(dict.fromkeys(chain.from_iterable(present)))
        children = [
            build([item.get(name) if item else None for item in items], types.get(name), _join(path, name), free)
            for name in names
        ]
        return _struct(children, [pa.field(name, child.type) for name, child in zip(names, children)], mask)
    if kinds == ["arrays"]:
        offsets = pa.array(accumulate((len(item or ()) for item in items), initial=0), pa.int32())
        inner = build(list(chain.from_iterable(present)), getattr(declared, "value_type", None), f"{path}[]", free)
        return pa.ListArray.from_arrays(offsets, inner, mask=mask)
    if kinds != ["numbers"]:
        return _strings(items, path) if kinds == ["strings"] else pa.array(items)
    if huge := [item.text for item in present if isinstance(item, Literal) and abs(item) == float("inf")]:
        raise ValueError(f"field {path!r} holds {huge[0]}, which is too large for a float. {_SETTLE}")
    for type_ in _NUMBERS[:2] if all(type(item) is int for item in present) else _NUMBERS[2:]:
        try:
            return pa.array(items, type_)
        except (OverflowError, pa.ArrowInvalid):
            continue
    largest = max((item for item in present if type(item) is int), key=abs)
    raise ValueError(f"no number type holds both {largest} and the rest of field {path!r} exactly. {_SETTLE}")


def _spelled(item: Any) -> str | None:
    if item is None or isinstance(item, str):
        return item
    return item.text if isinstance(item, Literal) else json.dumps(item, ensure_ascii=False)


def _strings(items: list[Any], path: str) -> pa.Array:
    try:
        return pa.array(items, pa.string())
    except UnicodeError as error:
        raise ValueError(
            f"field {path!r} holds half of a surrogate pair, which is no character. Correct the file."
        ) from error


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _struct(children: list[pa.Array], fields: list[pa.Field], mask: pa.Array) -> pa.Array:
    if children:
        return pa.StructArray.from_arrays(children, fields=fields, mask=mask)
    return pa.array([None if null else {} for null in mask.to_pylist()], pa.struct([]))


def merge(known: pa.DataType, found: pa.DataType, path: str = "", free: Container[str] = ()) -> pa.DataType:
    """The type that holds both. Fields keep the order in which they first appear."""
    if known == found or found == pa.null():
        return known
    if known == pa.null() or (found == pa.json_() and path in free):
        return found
    if known in _NUMBERS and found in _NUMBERS:
        return max(known, found, key=_NUMBERS.index)
    if pa.types.is_list(known) and pa.types.is_list(found):
        return pa.list_(merge(known.value_type, found.value_type, f"{path}[]", free))
    if pa.types.is_struct(known) and pa.types.is_struct(found):
        types = {field.name: field.type for field in known}
        for field in found:
            types[field.name] = merge(types.get(field.name, pa.null()), field.type, _join(path, field.name), free)
        return pa.struct(types)
    raise ValueError(f"field {path!r} is {found} here, but {known} in earlier rows. {_SETTLE}")


def fit(array: pa.Array, type_: pa.DataType, path: str, text: Text, point: str | None = None) -> pa.Array:
    """`array` in a wider or a declared type."""
    found = array.type
    if found == type_:
        return array
    if isinstance(type_, pa.BaseExtensionType):
        return type_.wrap_array(fit(array, type_.storage_type, path, text, point))
    if found == pa.null():
        return pa.nulls(len(array), type_)
    if pa.types.is_struct(found) and pa.types.is_struct(type_):
        given = {field.name: child for field, child in zip(found, array.flatten())}
        absent = pa.nulls(len(array))
        children = [fit(given.pop(f.name, absent), f.type, _join(path, f.name), text) for f in type_]
        if given:
            text.note(f"left out fields of {path!r} that its declared type does not have.")
        return _struct(children, list(type_), array.is_null())
    if pa.types.is_list(found) and pa.types.is_map(type_):
        entries = fit(array.values, pa.struct({"key": type_.key_type, "value": type_.item_type}), path, text)
        if entries.null_count or entries.field(0).null_count:
            raise ValueError(f"field {path!r} is declared {type_}, so it must hold objects.")
        return pa.Array.from_buffers(type_, len(array), array.buffers()[:2], children=[_entries(entries, type_)])
    if pa.types.is_list(found) and _is_list(type_):
        inner = fit(array.values, type_.value_type, f"{path}[]", text)
        array = pa.ListArray.from_arrays(array.offsets, inner, mask=array.is_null())
    try:
        if pa.types.is_list(found) and _is_list(type_):
            return array.cast(type_)
        if pa.types.is_dictionary(type_):
            raise ValueError("an Arrow file holds only one dictionary a column, so declare its value type")
        if found == pa.string():
            return values.as_declared(array, type_, text.options, point or ".")
        if found in _NUMBERS and (pa.types.is_integer(type_) or pa.types.is_floating(type_)):
            return values.narrowed(array, type_)
        raise ValueError(f"it is {found}")
    except (ValueError, NotImplementedError) as error:
        # The caller narrows a failure down until the last value is the one at fault.
        last = repr(pc.drop_null(array)[-1:].to_pylist())[1:-1][:80]
        raise ValueError(f"{last} in {path!r} cannot be read as {type_}: {error}. {_SETTLE}") from error


def _entries(entries: pa.Array, type_: pa.MapType) -> pa.Array:
    keys, items = entries.flatten()
    # pyarrow 21 aborts on a map whose keys have a validity bitmap, even a full one.
    keys = (
        pa.Array.from_buffers(keys.type, len(keys), [None, *keys.buffers()[1:]], 0, keys.offset)
        if not keys.type.num_fields
        else keys
    )
    return pa.StructArray.from_arrays([keys, items], fields=[type_.key_field, type_.item_field])
