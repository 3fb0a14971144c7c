"""Encoders of lists, structs and the types built on them. Each hands its children whole columns of values."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np
import pyarrow as pa

from ..._arrow.gather.gatherers import TooLarge
from ..._arrow.kinds import list_array, offset_dtype
from ..._plan.ranges import offsets_of
from .base import NONE, Encode, FieldValues, Misfit, dtype_of, is_image, items_of, kinds_of, plain


def _null_mask(values: FieldValues, kinds: set[type]) -> np.ndarray:
    return np.array([value is None for value in values]) if NONE in kinds else np.zeros(len(values), bool)


def _refuse_nulls(field: pa.Field, array: pa.Array, excused: np.ndarray) -> None:
    if not field.nullable and array.null_count:
        nulls = np.flatnonzero(array.is_null().to_numpy(zero_copy_only=False) & ~excused)
        if len(nulls):
            raise Misfit(int(nulls[0]), None, "the field is not nullable")


def as_sequence(value: Any) -> Any:
    value = np.asarray(value) if is_image(value) else plain(value)
    if value is None or isinstance(value, (list, tuple, range, np.ndarray)):
        return value
    raise TypeError(f"expected a list, found {type(value).__name__}")


def _flatten(sequences: FieldValues) -> FieldValues:
    if isinstance(sequences, np.ndarray) and sequences.ndim > 1:
        count, length, *inner = sequences.shape
        return sequences.reshape(count * length, *inner)
    if np.ndarray in kinds_of(sequences):
        sequences = list(filter(len, sequences))
        if kinds_of(sequences) == {np.ndarray} and len({(array.dtype, array.shape[1:]) for array in sequences}) == 1:
            return np.concatenate(sequences)  # always a copy
        sequences = [items_of(items) if isinstance(items, np.ndarray) else items for items in sequences]
    return reduce(iadd, sequences, [])


def lists(type: pa.DataType, child: Encode, length: int | None, values: FieldValues) -> pa.Array:
    """Every kind of list. `length`, if given, is what each must have."""
    is_fixed = pa.types.is_fixed_size_list(type)
    sequences, nulls = values, np.zeros(len(values), bool)
    if not (isinstance(values, np.ndarray) and values.ndim > 1):
        kinds = kinds_of(values)
        if not kinds <= {list, tuple, NONE}:
            sequences = list(map(as_sequence, values))
            kinds = kinds_of(sequences)
        nulls = _null_mask(sequences, kinds)
    if nulls.any():
        filler = [None] * type.list_size if is_fixed else ()
        sequences = [filler if items is None else items for items in sequences]
    lengths = _lengths(sequences)
    if is_fixed:
        length = type.list_size
    if length is not None and (lengths[~nulls] != length).any():
        raise ValueError(f"expected {length} items, found {lengths[0]}")
    offsets = offsets_of(lengths)
    if offsets[-1] > np.iinfo(offset_dtype(type)).max and not is_fixed:
        raise TooLarge
    try:
        items = child(_flatten(sequences))
        if items.null_count:
            _refuse_nulls(type.field(0), items, np.repeat(nulls, lengths))
    except Misfit as misfit:
        owner = int(np.searchsorted(offsets, misfit.index, "right")) - 1
        raise misfit.within(owner, f"[{misfit.index - offsets[owner]}]") from None
    return list_array(type, items, lengths, ~nulls)


def _lengths(sequences: FieldValues) -> np.ndarray:
    if isinstance(sequences, np.ndarray) and sequences.ndim > 1:
        return np.full(len(sequences), sequences.shape[1])
    return np.fromiter(map(len, sequences), np.int64, len(sequences))


def structs(type: pa.DataType, children: list[Encode], values: FieldValues) -> pa.Array:
    """Dicts. A missing key is null, and an unknown one is refused."""
    kinds, names = kinds_of(values), frozenset(type.names)
    for kind in kinds - {NONE}:
        if not issubclass(kind, Mapping):
            raise TypeError(f"expected a dict, found {kind.__name__}")
    nulls = _null_mask(values, kinds)
    dicts: list[Any] = [{} if value is None else value for value in values]
    if not all(map(names.issuperset, dicts)):
        index, key = next((i, key) for i, value in enumerate(dicts) for key in value if key not in names)
        raise Misfit(index, dicts[index][key], "the schema has no such field").within(index, f".{key}")
    columns = []
    for name, field, child in zip(type.names, type, children, strict=True):
        try:
            columns.append(child([value.get(name) for value in dicts]))
            _refuse_nulls(field, columns[-1], nulls)
        except Misfit as misfit:
            raise misfit.within(misfit.index, f".{name}") from None
    if not columns:
        return pa.array(values, type)
    return pa.StructArray.from_arrays(columns, fields=list(type), mask=pa.array(nulls) if nulls.any() else None)


def prepared(child: Encode, prepare: Callable[[Any], Any], values: FieldValues) -> pa.Array:
    """Passes each value that isn't null through `prepare` first."""
    return child([value if value is None else prepare(value) for value in values])


def wrapped(type: pa.DataType, child: Encode, values: FieldValues) -> pa.Array:
    """Extension, dictionary and run-end encoded types, around the encoder of their values."""
    import pyarrow.compute as pc

    array = child(values)
    if pa.types.is_run_end_encoded(type):
        return pc.run_end_encode(array, run_end_type=type.run_end_type)
    if not pa.types.is_dictionary(type):
        return type.wrap_array(array)
    coded = array.dictionary_encode()
    if len(coded.dictionary) > np.iinfo(dtype_of(type.index_type)).max + 1:
        raise TooLarge
    return pa.DictionaryArray.from_arrays(coded.indices.cast(type.index_type), coded.dictionary, ordered=type.ordered)


def tensors(type: pa.DataType, nested: Encode, flat: Encode, values: FieldValues) -> pa.Array:
    """Arrow's fixed-shape tensors, from values of the logical shape or flat ones in storage order."""
    sequences = list(map(as_sequence, values))
    are_flat = {_is_flat(items) for items in sequences if items is not None}
    if len(are_flat) > 1:
        raise ValueError("some are flat")  # Then each half is encoded by itself.
    if are_flat == {True}:
        return type.wrap_array(flat(sequences))
    array = items = nested(sequences)
    for _ in type.shape:
        items = items.values
    if type.permutation:
        logical = [type.shape[axis] for axis in type.permutation]
        order = np.arange(np.prod(logical)).reshape(logical).transpose(np.argsort(type.permutation)).ravel()
        items = items.take((np.arange(len(array))[:, None] * len(order) + order).ravel())
    return type.wrap_array(pa.Array.from_buffers(type.storage_type, len(array), array.buffers()[:1], children=[items]))


def _is_flat(items: Any) -> bool:
    return len(items) > 0 and not isinstance(plain(items[0]), (list, tuple, range, np.ndarray))
