"""Memory by its address, and copying from many buffers at once.

Neither Arrow nor NumPy can gather from several arrays without joining them first, which is a second copy. The native
core can. Without it, NumPy gathers from one array after another.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from .._util import native
from .._util.cached import cached_property

#: Gives a writable uint8 array of so many bytes.
Allocate = Callable[[int], np.ndarray]


class Damaged(ValueError):
    """An array points outside its own values."""

    def __init__(self) -> None:
        super().__init__("A column is damaged: its offsets or indices lie outside its values.")

    def at(self, column: str, where: str) -> ValueError:
        return ValueError(
            f"Column {column!r} is damaged in the rows read with {where}: its offsets or indices lie outside its "
            "values. Table.validate(full=True) tells where."
        )


def check_extents(start: np.ndarray, length: np.ndarray | int, limit: np.ndarray | int) -> None:
    """Raises unless each run lies within its limit."""
    if ((start < 0) | (length < 0) | (length > limit - start)).any():
        raise Damaged


def heap(size: int, pool: pa.MemoryPool | None = None) -> np.ndarray:
    """From Arrow's pool, which keeps large blocks that the system's allocator would map afresh."""
    return np.frombuffer(pa.allocate_buffer(size, pool), np.uint8)


def empty(shape: tuple[int, ...], dtype: np.dtype, allocate: Allocate) -> np.ndarray:
    size = dtype.itemsize
    for extent in shape:
        size *= extent
    return allocate(size).view(dtype).reshape(shape) if size else np.empty(shape, dtype)


class _Memory:
    def __init__(self, interface: dict[str, Any], owner: Any) -> None:
        self.__array_interface__, self.owner = interface, owner


def view(address: int, shape: tuple[int, ...], dtype: np.dtype, owner: Any, strides: Any = None) -> np.ndarray:
    """A writable array over memory that `owner` keeps alive."""
    if 0 in shape:
        return np.empty(shape, dtype)
    interface = {"data": (address, False), "shape": shape, "typestr": dtype.str, "strides": strides, "version": 3}
    return np.asarray(_Memory(interface, owner))


def address_of(buffer: pa.Buffer | None) -> int:
    return 0 if buffer is None else buffer.address


class Strided:
    """Items of `width` bytes that lie `stride` bytes apart, in chunks that the caller keeps alive.

    A chunk's first item is at its address. Asking for one beyond its count raises Damaged.
    """

    def __init__(self, addresses: Sequence[int], counts: Sequence[int], stride: int, width: int) -> None:
        self._table = np.array([addresses, counts], np.int64)
        self._stride, self._width = stride, width

    def gather(self, chunk: np.ndarray, item: np.ndarray, out: np.ndarray, widens: bool = False) -> np.ndarray:
        """Fills the contiguous array `out` with item `item[i]` of chunk `chunk[i]`, for each i.

        If it `widens`, the items are of int32, and `out` is of int64.
        """
        if not out.size:
            return out
        if native.core:
            places = _int64(chunk), _int64(item)
            if not native.core.gather_items(self._table, self._stride, self._width, *places, out, widens):
                raise Damaged
            return out
        if widens:
            out[...] = self.gather(chunk, item, np.empty(out.shape, np.int32))
            return out
        check_extents(item, 1, self._table[1][chunk])
        target = out.reshape(-1).view(np.uint8).view(f"V{self._width}")
        order = np.argsort(chunk.astype(np.min_scalar_type(len(self._arrays))), kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(chunk[order])) + 1):
            target[own] = self._arrays[chunk[own[0]]][item[own]]
        return out

    def runs(self, chunk: np.ndarray, start: np.ndarray, length: np.ndarray) -> pa.Buffer:
        """Runs of items end to end, where a chunk's items have no gaps between them."""
        out = pa.allocate_buffer(int(length.sum()) * self._width)
        if not out.size:
            return out
        if native.core:
            if not native.core.gather_runs(self._table, self._width, _int64(chunk), _int64(start), _int64(length), out):
                raise Damaged
            return out
        chunk, start, length = chunk[length != 0], start[length != 0], length[length != 0]
        check_extents(start, length, self._table[1][chunk])
        chunks = {number: self._arrays[number].view(np.uint8).data for number in np.unique(chunk).tolist()}
        target, at = memoryview(out).cast("B"), 0
        for number, first, size in zip(chunk.tolist(), (start * self._width).tolist(), (length * self._width).tolist()):
            target[at : at + size] = chunks[number][first : first + size]
            at += size
        return out

    def extents(self, chunk: np.ndarray, item: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For pairs of offsets: their starts and lengths, which must lie within their chunks' `limits`."""
        if native.core:
            out = np.empty((2, len(item)), np.int64)
            places = _int64(chunk), _int64(item)
            if not native.core.gather_extents(self._table, self._stride, _int64(limits), *places, out):
                raise Damaged
            return out[0], out[1]
        start, stop = self.gather(chunk, item, np.empty((len(item), 2), f"i{self._stride}")).astype(np.int64).T
        length = stop - start
        check_extents(start, length, limits[chunk])
        return start, length

    def bits(self, chunk: np.ndarray, item: np.ndarray, firsts: np.ndarray) -> np.ndarray:
        """For bitmaps, whose rows begin at the bits `firsts`. One at address 0 is absent, and reads as all set."""
        out = np.ones(len(item), bool)
        if native.core:
            if not native.core.gather_bits(self._table, _int64(firsts), _int64(chunk), _int64(item), out):
                raise Damaged
            return out
        stored = slice(None) if self._table[0].all() else self._table[0][chunk] != 0
        bit = firsts[chunk[stored]] + item[stored]
        found = self.gather(chunk[stored], bit >> 3, np.empty(len(bit), np.uint8))
        out[stored] = found >> (bit & 7).astype(np.uint8) & 1
        return out

    @cached_property
    def _arrays(self) -> list[np.ndarray]:
        item = np.dtype(f"V{self._width}")
        return [
            view(address, (max(count, 0),), item, None, (self._stride,)) for address, count in self._table.T.tolist()
        ]


def _int64(numbers: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(numbers, np.int64)


def runs_of(values: np.ndarray, start: np.ndarray, length: np.ndarray) -> np.ndarray:
    """Runs of a contiguous, flat array, end to end."""
    items = Strided([values.ctypes.data], [len(values)], values.itemsize, values.itemsize)
    return np.frombuffer(items.runs(np.zeros(len(start), np.int64), start, length), values.dtype)


def arrow_integers(numbers: np.ndarray) -> pa.Array:
    """Like `pa.array`, which would import pandas."""
    if numbers.dtype == bool:
        return pa.Array.from_buffers(pa.bool_(), len(numbers), [None, pack_bits(numbers)], 0)
    numbers = np.ascontiguousarray(numbers)
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [None, pa.py_buffer(numbers)], 0)


def string_array(items: Sequence[str]) -> pa.Array:
    """Like `pa.array`, which would import pandas: that takes longer than reading most files."""
    encoded = [item.encode() for item in items]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(items), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def unpack_bits(buffer: pa.Buffer, offset: int, count: int) -> np.ndarray:
    if not count:
        return np.zeros(0, bool)
    packed = np.frombuffer(buffer, np.uint8)[offset // 8 : (offset + count + 7) // 8]
    return np.unpackbits(packed, bitorder="little")[offset % 8 : offset % 8 + count].view(bool)


def pack_bits(flags: np.ndarray | None) -> pa.Buffer | None:
    return None if flags is None else pa.py_buffer(np.packbits(flags, bitorder="little"))
