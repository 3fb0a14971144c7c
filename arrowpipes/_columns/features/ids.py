"""From categories to ids. A dictionary's values are numbered once, and its rows only look those numbers up."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from ..._arrow import kinds
from ..._arrow.features import without_features
from ..._arrow.gather.gatherers import decode
from ..._arrow.memory import address_of, arrow_integers, empty, heap
from ..._arrow.rows import Origin
from ..sequences.runs import find_column
from .base import Operation
from .categories import Buckets, Given, NotWhole, Vocabulary, canonical, check_categories

STAGE = "arrow_ids"
Numbering = Buckets | Vocabulary
_ID, _ID_DTYPE = pa.int64(), np.dtype(np.int64)


class Numberer(Operation):
    def __init__(self, schema: pa.Schema, numberings: Mapping[str, Numbering | Given]) -> None:
        self._numberings, self.outputs = numberings, list(numberings)
        #: Whether the source has numbered every column, and only the nulls are left.
        self.only_fills = all(isinstance(each, Given) for each in numberings.values())
        self.inputs = [find_column(schema, name, STAGE) for name in numberings]
        for at, numbering in zip(self.inputs, numberings.values()):
            check_categories(schema.field(at), STAGE)
            numbering.check(schema.field(at))
        fields = [field.with_type(_id_type(field.type)) if field.name in numberings else field for field in schema]
        self.schema = without_features(pa.schema(fields, schema.metadata), self.outputs)

    def compute(self, columns: list[pa.Array], origin: Origin, memory: dict[Any, Any]) -> list[pa.Array]:
        made = []
        for name, column in zip(self.outputs, columns):
            try:
                made.append(self._ids(column, name, memory))
            except NotWhole as unfit:
                raise ValueError(
                    f"{STAGE}: column {name!r} holds {unfit.value} at {origin(unfit.index)}, which is no whole number. "
                    "Round it or bin it first."
                ) from None
        return made

    def _ids(self, array: pa.Array, name: str, memory: dict[Any, Any]) -> pa.Array:
        kind = array.type
        if types.is_dictionary(kind):
            ids = self._looked_up(array, name, memory)
        elif isinstance(kind, pa.BaseExtensionType):
            return self._ids(array.storage, name, memory)
        elif types.is_run_end_encoded(kind):
            return self._ids(decode(array), name, memory)
        elif kinds.is_any_list(kind):
            return self._in_lists(array, name, memory)
        else:
            ids = self._of_values(array, name)
        return arrow_integers(ids)

    def _of_values(self, array: pa.Array, name: str) -> np.ndarray:
        numbering = self._numberings[name]
        values = array if isinstance(numbering, Given) else canonical(kinds.storage(array))
        return _without_nulls(numbering.ids(values), values)

    def _looked_up(self, array: pa.Array, name: str, memory: dict[Any, Any]) -> np.ndarray:
        dictionary, indices = array.dictionary, array.indices
        if array.null_count == len(array):
            return np.zeros(len(array), np.int64)
        identity = _identity_of(dictionary)
        known = memory.get(name)
        if known is None or known[0] != identity:
            try:
                table = np.concatenate([[0], self._of_values(dictionary, name)])  # the first is for nulls
            except NotWhole:  # no row may hold that value; if one does, this names it
                return self._of_values(decode(array), name)
            # The dictionary is kept too, so that no other can come to lie at its address.
            known = memory[name] = identity, table, dictionary
        dtype = kinds.stored_as(indices.type)
        numbers = np.frombuffer(indices.buffers()[1], dtype, len(indices), indices.offset * indices.type.byte_width)
        places = _without_nulls(np.add(numbers, 1, dtype=np.int64, casting="unsafe"), indices)
        if places.view(np.uint64).max() > len(dictionary):
            raise kinds.Damaged
        return known[1].take(places, out=empty(places.shape, _ID_DTYPE, heap), mode="wrap")

    def _in_lists(self, array: pa.Array, name: str, memory: dict[Any, Any]) -> pa.Array:
        """A null list stays null."""
        kind = _id_type(array.type)
        valid = kinds.validity(array)
        if types.is_fixed_size_list(kind):
            lengths = np.full(len(array), kind.list_size)
            items = array.values.slice(array.offset * kind.list_size, len(array) * kind.list_size)
        else:
            starts, lengths = kinds.extents(array)
            kinds.check_extents(starts, lengths, len(array.values))
            lengths = _without_nulls(lengths, array)
            items = array.flatten()
        try:
            return kinds.list_array(kind, self._ids(items, name, memory), lengths, valid)
        except NotWhole as unfit:
            raise NotWhole(int(np.searchsorted(lengths.cumsum(), unfit.index, "right")), unfit.value) from None


def _identity_of(dictionary: pa.Array) -> tuple[int, ...]:
    """Equal for two dictionaries that are alive only if they are the same memory."""
    return dictionary.offset, len(dictionary), *map(address_of, dictionary.buffers())


def _without_nulls(ids: np.ndarray, array: pa.Array) -> np.ndarray:
    if (valid := kinds.validity(array)) is not None:
        ids *= valid
    return ids


def _id_type(kind: pa.DataType) -> pa.DataType:
    kind = kinds.storage_type(kind)
    if types.is_run_end_encoded(kind):
        return _id_type(kind.value_type)
    if types.is_fixed_size_list(kind):
        return pa.list_(_id_type(kind.value_type), kind.list_size)
    if kinds.is_any_list(kind):
        return (pa.list_ if types.is_list(kind) else pa.large_list)(_id_type(kind.value_type))
    return _ID
