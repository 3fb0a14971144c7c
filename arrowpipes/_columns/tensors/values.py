"""A column's values in NumPy and Python terms, from which batches and rows are cut."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, pairwise, repeat, starmap
from typing import Any

import numpy as np
import torch

from ..._util.cached import cached_property


class Values(ABC):
    @abstractmethod
    def batch(self, start: int, stop: int) -> Any:
        """The range as a batch's column."""

    @abstractmethod
    def rows(self, start: int, stop: int) -> Iterable[Any]:
        """The range, one value a row."""

    def batches(self, bounds: Sequence[int]) -> Iterable[Any]:
        return (self.batch(start, stop) for start, stop in pairwise(bounds))

    def lists(self, offsets: list[int]) -> Iterable[Any]:
        """Each range between the offsets as the content of one list."""
        return map(self.batch, offsets, offsets[1:])

    def stack(self, start: int, stop: int) -> np.ndarray | None:
        """The range as one array, if that is safe."""
        return None

    def tensor(self, stacked: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(stacked)


class ObjectValues(Values):
    def __init__(self, objects: list[Any]) -> None:
        self._objects = objects

    def batch(self, start: int, stop: int) -> list[Any]:
        return self._objects[start:stop]

    rows = batch


class NumberValues(Values):
    """An array with a row on its first axis. `valid` marks the rows that are not null; `on_null` hears of others."""

    def __init__(
        self, array: np.ndarray, dtype: torch.dtype, valid: np.ndarray | None, on_null: Callable[[], None]
    ) -> None:
        self.array, self.dtype, self.valid, self._on_null = array, dtype, valid, on_null
        # Each batch is a tensor of its own, not a view, so that saving or resizing it involves no other batch.
        self.to_tensor: Any = _bfloat16 if dtype is torch.bfloat16 else torch.from_numpy

    def tensor(self, stacked: np.ndarray) -> torch.Tensor:
        return self.to_tensor(stacked)

    def stack(self, start: int, stop: int) -> np.ndarray | None:
        return self.array[start:stop] if self.valid is None or self.valid[start:stop].all() else None

    def batch(self, start: int, stop: int) -> Any:
        if (stacked := self.stack(start, stop)) is not None:
            return self.to_tensor(stacked)
        if self.array.ndim > 1:
            return list(self.rows(start, stop))
        return self._with_nulls(self.array[start:stop].tolist(), start, stop)

    def batches(self, bounds: Sequence[int]) -> Iterable[Any]:
        if self.valid is not None or not isinstance(bounds, range) or not self.array.flags.c_contiguous:
            return super().batches(bounds)
        return map(self.to_tensor, self.array.reshape(len(bounds) - 1, bounds.step, *self.array.shape[1:]))

    def lists(self, offsets: list[int]) -> Iterable[Any]:
        if self.valid is not None:
            return super().lists(offsets)
        return map(self.to_tensor, map(self.array.__getitem__, map(slice, offsets, offsets[1:])))

    def rows(self, start: int, stop: int) -> Iterable[Any]:
        array = self.array[start:stop]
        rows: Iterable[Any] = map(self.to_tensor, array) if array.ndim > 1 else self.to_tensor(array).unbind()
        return rows if self.stack(start, stop) is not None else self._with_nulls(rows, start, stop)

    def _with_nulls(self, rows: Iterable[Any], start: int, stop: int) -> list[Any]:
        assert self.valid is not None
        self._on_null()
        return list(_where(self.valid[start:stop], rows))


class ListValues(Values):
    """`ragged` is "auto" to stack where that is safe, "list" never to, or "jagged". `size` is the declared length."""

    def __init__(
        self, offsets: np.ndarray, child: Values, valid: np.ndarray | None, ragged: str, size: int = 0
    ) -> None:
        self._offsets, self.child, self.valid, self._ragged, self._size = offsets, child, valid, ragged, size

    @cached_property
    def _length_changes(self) -> np.ndarray:
        lengths = np.diff(self._offsets)
        return np.concatenate([[0], np.cumsum(lengths[1:] != lengths[:-1])])

    def tensor(self, stacked: np.ndarray) -> torch.Tensor:
        return self.child.tensor(stacked)

    def _content(self, start: int, stop: int) -> np.ndarray | None:
        if self.valid is not None and not self.valid[start:stop].all():
            return None
        return self.child.stack(self._offsets[start], self._offsets[stop])

    def stack(self, start: int, stop: int) -> np.ndarray | None:
        if self._ragged != "auto" or (start < stop and self._length_changes[start] != self._length_changes[stop - 1]):
            return None
        if (content := self._content(start, stop)) is None:
            return None
        size = len(content) // (stop - start) if start < stop else self._size
        return content.reshape(stop - start, size, *content.shape[1:])

    def batch(self, start: int, stop: int) -> Any:
        if (stacked := self.stack(start, stop)) is not None:
            return self.tensor(stacked)
        if self._ragged == "jagged" and (content := self._content(start, stop)) is not None:
            offsets = self._offsets[start : stop + 1] - self._offsets[start]
            lengths = np.diff(offsets)
            return torch.nested.nested_tensor_from_jagged(
                self.tensor(content),
                torch.from_numpy(offsets),
                min_seqlen=int(lengths.min()),
                max_seqlen=int(lengths.max()),
            )
        return list(self.rows(start, stop))

    def batches(self, bounds: Sequence[int]) -> Iterable[Any]:
        """Those of padded numbers are made by C iterators alone, so that a batch costs no Python frame."""
        child, edges = self.child, np.asarray(bounds)
        if not isinstance(child, NumberValues) or child.valid is not None or not self._all_stack(edges):
            return super().batches(bounds)
        counts = np.diff(edges)
        starts = self._offsets[edges]
        shapes = zip(counts.tolist(), (np.diff(starts) // counts).tolist(), *map(repeat, child.array.shape[1:]))
        contents = map(child.array.__getitem__, starmap(slice, pairwise(starts.tolist())))
        return map(child.to_tensor, map(np.ndarray.reshape, contents, shapes))

    def _all_stack(self, edges: np.ndarray) -> bool:
        if self._ragged != "auto" or self.valid is not None or not np.diff(edges).all():
            return False
        return np.array_equal(self._length_changes[edges[:-1]], self._length_changes[edges[1:] - 1])

    def rows(self, start: int, stop: int) -> Iterable[Any]:
        rows = self.child.lists(self._offsets[start : stop + 1].tolist())
        return rows if self.valid is None else _where(self.valid[start:stop], rows)


class Fields(Values):
    def __init__(self, fields: dict[str, Values], valid: np.ndarray | None = None) -> None:
        self.fields, self._valid = fields, valid

    def batch(self, start: int, stop: int) -> dict[str, Any]:
        return {name: field.batch(start, stop) for name, field in self.fields.items()}

    def batches(self, bounds: Sequence[int]) -> Iterable[dict[str, Any]]:
        return self._zip([field.batches(bounds) for field in self.fields.values()], len(bounds) - 1)

    def rows(self, start: int, stop: int) -> Iterable[dict[str, Any]]:
        return self._zip([field.rows(start, stop) for field in self.fields.values()], stop - start)

    def lists(self, offsets: list[int]) -> Iterable[list[Any]]:
        start, stop = offsets[0], offsets[-1]
        rows = iter(
            self.rows(start, stop) if self._valid is None else _where(self._valid[start:stop], self.rows(start, stop))
        )
        return (list(islice(rows, last - first)) for first, last in pairwise(offsets))

    def _zip(self, columns: list[Iterable[Any]], count: int) -> Iterable[dict[str, Any]]:
        # Built from C iterators alone, so that a batch costs no Python frame.
        return map(dict, map(zip, repeat(tuple(self.fields)), zip(*columns) if columns else repeat((), count)))


def _where(valid: np.ndarray, rows: Iterable[Any]) -> Iterable[Any]:
    return (row if present else None for row, present in zip(rows, valid.tolist()))


def _bfloat16(bits: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(bits).view(torch.bfloat16)
