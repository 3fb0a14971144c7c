"""Categories in a form that does not depend on how they were stored, and the two ways to number them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from ..._arrow import kinds
from ..._arrow.digests import digest
from ..._arrow.memory import arrow_integers, pack_bits
from ..tensors.leaves import leaf_type
from .hashing import hash_bytes, hash_integers

_WITH_OFFSETS = (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())


class NotWhole(Exception):
    """The float at `index` is no category."""

    def __init__(self, index: int, value: float) -> None:
        self.index, self.value = index, value


def is_textual(kind: pa.DataType) -> bool:
    return kinds.is_text(kind) or kinds.is_bytes(kind) or types.is_fixed_size_binary(kind)


def check_categories(field: pa.Field, stage: str) -> None:
    leaf = leaf_type(field.type)
    numeric = types.is_integer(leaf) or types.is_floating(leaf) or types.is_boolean(leaf)
    if not (is_textual(leaf) or numeric or types.is_null(leaf) or (types.is_decimal(leaf) and leaf.scale <= 0)):
        raise TypeError(f"{stage} needs strings, bytes or whole numbers, but {field.name!r} is {field.type}.")


def canonical(values: pa.Array) -> pa.Array:
    """Strings and bytes with offsets, or int64. Floats are integers that had gaps in pandas, so NaN is null."""
    kind = values.type
    if kind in _WITH_OFFSETS or kind == pa.int64():
        return values
    if is_textual(kind):
        return values.cast(pa.large_string() if kinds.is_text(kind) else pa.large_binary())
    if not types.is_floating(kind):
        return values.view(pa.int64()) if kind == pa.uint64() else values.cast(pa.int64())
    dtype = kinds.stored_as(kind)
    assert dtype is not None
    floats = kinds.numbers(values, dtype).astype(np.float64)
    valid = ~np.isnan(floats)
    if (present := kinds.validity(values)) is not None:
        valid &= present
    floats[~valid] = 0
    if (unfit := (floats != np.trunc(floats)) | (np.abs(floats) >= 2.0**63)).any():
        raise NotWhole(int(unfit.argmax()), floats[unfit.argmax()].item())
    return pa.Array.from_buffers(pa.int64(), len(values), [pack_bits(valid), pa.py_buffer(floats.astype(np.int64))])


def _hashes(values: pa.Array) -> np.ndarray:
    return hash_integers(kinds.numbers(values, np.dtype(np.int64))) if values.type == pa.int64() else hash_bytes(values)


class Buckets:
    def __init__(self, count: int) -> None:
        self.highest = count - 1
        self._others = np.uint64(count - 1)  # 0 is for null

    def check(self, field: pa.Field) -> None:
        """Any category has a hash."""

    def ids(self, values: pa.Array) -> np.ndarray:
        """For canonical values. A null's id means nothing."""
        hashes = _hashes(values)
        multiples = hashes // self._others  # NumPy divides by one number much faster than `%` does
        multiples *= self._others
        hashes -= multiples
        hashes += np.uint64(1)
        return hashes.view(np.int64)


class Vocabulary:
    """Finds values by their sorted hashes, since Arrow's `index_in` would build a table of all values in each call."""

    def __init__(self, values: Iterable[Any] | pa.Array | pa.ChunkedArray, column: str) -> None:
        given = _as_array(values, column)
        try:
            self._values = canonical(given)
        except NotWhole as unfit:
            raise ValueError(f"The vocabulary of {column!r} holds {unfit.value}, which is no whole number.") from None
        if self._values.null_count:
            raise ValueError(f"The vocabulary of {column!r} holds a null. Leave it out: a null's id is always 0.")
        self.highest = len(self._values)
        hashes = _hashes(self._values)
        self.digest = digest(hashes.view(np.int64))[:12]
        self._places = np.argsort(hashes, kind="stable")
        self._hashes = hashes[self._places]
        if len(twice := np.flatnonzero(self._hashes[1:] == self._hashes[:-1])):
            first, second = (given[int(at)].as_py() for at in self._places[twice[0] : twice[0] + 2])
            problem = "twice" if first == second else f"and {second!r}, whose hashes are equal"
            raise ValueError(f"The vocabulary of {column!r} holds {first!r} {problem}. Leave one out.")

    def check(self, field: pa.Field) -> None:
        leaf = leaf_type(field.type)
        if len(self._values) and not types.is_null(leaf) and is_textual(leaf) != is_textual(self._values.type):
            holds = "strings" if is_textual(self._values.type) else "numbers"
            raise TypeError(f"Column {field.name!r} is {field.type}, but its vocabulary holds {holds}.")

    def ids(self, values: pa.Array) -> np.ndarray:
        """For canonical values. A null's id means nothing."""
        if not len(self._values) or values.null_count == len(values):
            return np.zeros(len(values), np.int64)
        hashes = _hashes(values)
        nearest = np.minimum(np.searchsorted(self._hashes, hashes), len(self._hashes) - 1)
        places, known = self._places[nearest], self._hashes[nearest] == hashes
        if is_textual(values.type):  # two integers never have one hash, but two strings may
            import pyarrow.compute as pc

            same = pc.equal(self._values.take(arrow_integers(places)), values)
            known &= np.unpackbits(np.frombuffer(same.buffers()[1], np.uint8), count=len(same), bitorder="little") > 0
        return (places + 1) * known


class Given:
    """For a column in which the source has put the ids already."""

    def check(self, field: pa.Field) -> None:
        """The numbering that the source was given has done that."""

    def ids(self, values: pa.Array) -> np.ndarray:
        return kinds.numbers(values, np.dtype(np.int32)).astype(np.int64)


def _as_array(values: Any, column: str) -> pa.Array:
    if isinstance(values, (str, bytes, set, frozenset, dict)) or not isinstance(values, Iterable):
        raise TypeError(f"The vocabulary of {column!r} must be a list of values, not a {type(values).__name__}.")
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    elif not isinstance(values, pa.Array):
        values = values.tolist() if hasattr(values, "tolist") else list(values)
        large = any(isinstance(value, int) and value >= 1 << 63 for value in values)
        try:
            values = pa.array(values, pa.uint64() if large else None)
        except (pa.ArrowException, OverflowError) as error:
            raise TypeError(f"The vocabulary of {column!r} must hold values of one type. {error}") from None
    if kinds.is_any_list(values.type):
        raise TypeError(f"The vocabulary of {column!r} must be a flat list, but it holds {values.type}.")
    check_categories(pa.field(column, values.type), "A vocabulary")
    return values.dictionary_decode() if types.is_dictionary(values.type) else kinds.storage(values)
