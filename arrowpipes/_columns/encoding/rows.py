"""Rows of nested Python data to Arrow tables, through a tree of encoders that is built once per schema."""

from __future__ import annotations

import decimal
import reprlib
import uuid
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from ..._arrow.features import arrow_schema_of, declared_features, declared_shape, holds_files, kind_of
from ..._arrow.gather.gatherers import TooLarge
from ..._arrow.kinds import is_any_list, is_bytes, is_text
from .base import Encode, Misfit, encoder
from .containers import lists, prepared, structs, tensors, wrapped
from .inference import infer_schema
from .media import store_audio, store_file, store_image
from .scalars import instances, json_texts, label_numbers, labels, numerics, times

_STORE = {"Image": store_image, "Audio": store_audio}


class RowEncoder:
    """Encodes dicts under a `pa.Schema` or a `datasets.Features`, and refuses what would change on the way."""

    def __init__(self, schema: Any, *, inferred: bool = False) -> None:
        self.schema: pa.Schema = arrow_schema_of(schema)
        if not self.schema.names:
            raise ValueError("schema must have at least one column.")
        self._inferred = inferred
        self._root = _structs(pa.struct(list(self.schema)), declared_features(self.schema), inferred)

    @classmethod
    def infer(cls, rows: Sequence[Mapping]) -> RowEncoder:
        """An encoder for rows like these. Nobody chose its types, so it converts less than one that was given them."""
        return cls(infer_schema(rows), inferred=True)

    def encode(self, rows: Sequence[Mapping], numbers: Sequence[int]) -> pa.Table:
        """The rows as a table that shares no memory with them. Errors cite `rows[i]` as row `numbers[i]`."""
        rows = list(rows)
        for index, row in enumerate(rows):
            if type(row) is not dict and not isinstance(row, Mapping):
                raise TypeError(f"Row {numbers[index]} must be a dict, but it is {reprlib.repr(row)}.")
        try:
            return pa.Table.from_arrays(self._root(rows).flatten(), schema=self.schema)
        except Misfit as misfit:
            raise ValueError(self._explain(misfit, numbers[misfit.index])) from None
        except TooLarge:
            if len(rows) == 1:
                raise ValueError(
                    f"Row {numbers[0]} is too large for its types. Pass schema= with larger ones."
                ) from None
        half = len(rows) // 2
        return pa.concat_tables([self.encode(rows[:half], numbers[:half]), self.encode(rows[half:], numbers[half:])])

    def _explain(self, misfit: Misfit, number: int) -> str:
        shown = reprlib.Repr()
        shown.maxstring = shown.maxother = 80
        problem = f"Row {number}, field {misfit.path[1:]!r}: can't encode {shown.repr(misfit.value)}: {misfit.reason}."
        if self._inferred:
            return f"{problem} The schema was inferred from the first rows; pass schema= to state one that fits all."
        return f"{problem} Correct the row or the schema."


def _field(field: pa.Field, feature: Any, strict: bool) -> Encode:
    """The encoder of one field. `feature` is its JSON from `datasets`, if it has any."""
    type, kind = field.type, kind_of(feature)
    if shape := declared_shape(field):
        if isinstance(type, pa.BaseExtensionType):
            return encoder(wrapped, type, _shaped(type.storage_type, shape, strict))
        return _shaped(type, shape, strict)
    if isinstance(type, pa.BaseExtensionType):
        return _extension(type, feature, strict)
    if kind == "ClassLabel" and pa.types.is_integer(type):
        names = feature.get("names") or [str(number) for number in range(feature["num_classes"])]
        return encoder(labels, type, names, label_numbers(names))
    if pa.types.is_struct(type):
        if kind and holds_files(type) and "feature" not in feature:
            return encoder(prepared, _structs(type, None, strict), _STORE.get(kind, store_file))
        dicts = _structs(type, feature, strict)
        if kind == "TranslationVariableLanguages":
            return encoder(prepared, dicts, _pair_translations)
        holds_lists = type.num_fields and all(is_any_list(child.type) for child in type)
        return encoder(prepared, dicts, partial(_transpose, type.names)) if holds_lists and not strict else dicts
    if pa.types.is_map(type):
        entries = encoder(
            prepared, _structs(type.field(0).type, None, strict), partial(_entry, type.field(0).type.names)
        )
        return encoder(prepared, encoder(lists, type, entries, None), _pairs)
    if is_any_list(type):
        return encoder(lists, type, _field(type.value_field, _item_feature(feature), strict), None)
    if pa.types.is_dictionary(type) or pa.types.is_run_end_encoded(type):
        return encoder(wrapped, type, _field(pa.field("", type.value_type), feature, strict))
    return _scalars(type, strict)


def _scalars(type: pa.DataType, strict: bool) -> Encode:
    types = pa.types
    if types.is_integer(type) or types.is_floating(type) or types.is_boolean(type):
        return encoder(numerics, type, strict)
    if is_text(type):
        return encoder(instances, type, (str,))
    if is_bytes(type) or types.is_fixed_size_binary(type):
        return encoder(instances, type, (bytes, bytearray, memoryview))
    if types.is_decimal(type):
        return encoder(instances, type, (decimal.Decimal, int))
    if types.is_interval(type):
        return encoder(instances, type, (tuple,))
    if types.is_temporal(type):
        return encoder(times, type, strict)
    if types.is_null(type):
        return encoder(instances, type, ())
    raise TypeError(f"Python values can't be encoded as {type}. Use a struct with a field for each case.")


def _structs(type: pa.StructType, feature: Any, strict: bool) -> Encode:
    if len(set(type.names)) < type.num_fields:
        raise ValueError(f"Field names must be distinct, but they repeat in {type}.")
    if kind_of(feature) == "Sequence":  # the old spelling: a sequence of dicts is stored as a dict of lists
        feature = {name: [child] for name, child in feature["feature"].items()}
    features = feature if isinstance(feature, dict) and not kind_of(feature) else {}
    return encoder(structs, type, [_field(field, features.get(field.name), strict) for field in type])


def _item_feature(feature: Any) -> Any:
    if isinstance(feature, list):
        return feature[0]
    return feature.get("feature") if kind_of(feature) else None


def _shaped(type: pa.DataType, shape: Sequence[int | None], strict: bool) -> Encode:
    if not shape:
        return _field(pa.field("", type), None, strict)
    return encoder(lists, type, _shaped(type.value_type, shape[1:], strict), shape[0])


def _extension(type: pa.BaseExtensionType, feature: Any, strict: bool) -> Encode:
    if type.extension_name == "arrow.json":
        return encoder(json_texts, type)
    storage = _field(pa.field("", type.storage_type), feature, strict)
    if isinstance(type, pa.FixedShapeTensorType):
        shape = [type.shape[axis] for axis in type.permutation or range(len(type.shape))]
        nested = type.value_type
        for length in reversed(shape):
            nested = pa.list_(nested, length)
        return encoder(tensors, type, _shaped(nested, shape, strict), storage)
    return encoder(
        wrapped, type, encoder(prepared, storage, _uuid_bytes) if type.extension_name == "arrow.uuid" else storage
    )


def _uuid_bytes(value: Any) -> Any:
    return value.bytes if isinstance(value, uuid.UUID) else value


def _transpose(names: list[str], value: Any) -> Any:
    """A list of dicts as the dict of lists in which `Sequence` stores it."""
    if not (isinstance(value, (list, tuple)) and all(isinstance(item, Mapping) for item in value)):
        return value
    return {name: [item.get(name) for item in value] for name in set(names).union(*value)}


def _pair_translations(value: Any) -> Any:
    if not isinstance(value, Mapping) or set(value) == {"language", "translation"}:
        return value
    pairs = sorted(
        (key, text) for key, texts in value.items() for text in ([texts] if isinstance(texts, str) else texts)
    )
    return {"language": [key for key, _ in pairs], "translation": [text for _, text in pairs]}


def _pairs(value: Any) -> Any:
    return list(value.items()) if isinstance(value, Mapping) else value


def _entry(names: list[str], pair: Any) -> Any:
    return dict(zip(names, pair, strict=True)) if isinstance(pair, (list, tuple)) else pair
