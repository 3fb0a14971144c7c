"""Many columns of numbers as one matrix."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
from pyarrow import types

from ..._arrow import kinds
from ..._arrow.features import without_features
from ..._arrow.gather.gatherers import decode
from ..._arrow.memory import arrow_integers, empty, heap, pack_bits, unpack_bits
from ..._arrow.rows import Origin
from ..._util import native
from ..sequences.runs import find_column
from ..tensors.casts import NAN, TORCH, Unfit, checked_cast, fill_value
from ..tensors.leaves import decoded_type
from .base import Operation

STAGE = "arrow_stack"
#: So many numbers are turned at a time, so that they stay in the CPU's cache.
_TURNED = 1 << 18
_BOOL, _INT32, _FLOAT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.float64)
#: The dtypes that the native core stacks, and its names for them.
_CODES = {_INT32: "i", np.dtype(np.int64): "q", np.dtype(np.float32): "f", _FLOAT64: "d"}


@dataclass(frozen=True)
class Stacking:
    name: str
    #: The columns in order, each with its fill value or None.
    fills: Mapping[str, Any]
    dtype: np.dtype | None
    transform: Callable[[np.ndarray], Any] | None


class Stacker(Operation):
    def __init__(self, schema: pa.Schema, options: Stacking) -> None:
        self._options, self.names, self.outputs = options, list(options.fills), [options.name]
        self.inputs = [find_column(schema, name, STAGE) for name in self.names]
        if options.name in schema.names and options.name not in self.names:
            raise ValueError(f"{STAGE}: there is a column {options.name!r} already. Drop it, or choose another name.")
        dtypes = [_dtype_of(schema.field(at)) for at in self.inputs]
        self._dtype = np.result_type(*dtypes) if options.dtype is None else options.dtype
        #: Columns of one type are worked on together, since a call for each would cost more than its work.
        self._groups = {dtype: [at for at, each in enumerate(dtypes) if each == dtype] for dtype in dtypes}
        self._is_plain = all(kinds.stored_as(schema.field(at).type) is not None for at in self.inputs)
        tensor_dtype = TORCH[self._dtype]
        self._fills = [
            NAN.get(tensor_dtype) if fill is None else fill_value(fill, tensor_dtype, name)
            for name, fill in options.fills.items()
        ]
        self.unfilled = [at for at, fill in enumerate(self._fills) if fill is None]
        self._fill_row = np.array([0 if fill is None else fill for fill in self._fills], self._dtype)
        self._codes = [_CODES[dtype] for dtype in dtypes] if {*dtypes, self._dtype} <= _CODES.keys() else None
        self._transform_checked = False
        self._type = pa.list_(pa.from_numpy_dtype(self._dtype), len(self.names))
        #: Whether int32 holds all of an int64 matrix, as it does for ids.
        self.is_narrow = self._dtype == np.int64 and set(dtypes) == {_INT32} and not options.transform
        self.is_narrow = self.is_narrow and np.array_equal(self._fill_row, self._fill_row.astype(_INT32))
        first = min(self.inputs)
        fields = [
            pa.field(options.name, self._type) if at == first else field
            for at, field in enumerate(schema)
            if at == first or at not in self.inputs
        ]
        self.schema = without_features(pa.schema(fields, schema.metadata), self.names)

    @property
    def decoded_dtype(self) -> np.dtype | None:
        """That of a matrix which a decoder fills from `tables`. None unless it has four bytes."""
        if self.is_narrow:
            return _INT32
        return self._dtype if self._dtype.itemsize == 4 else None

    @property
    def narrow_field(self) -> pa.Field:
        return pa.field(self._options.name, pa.list_(pa.int32(), len(self.names)) if self.is_narrow else self._type)

    def tables(self, dictionaries: list[np.ndarray], has_plain: bool) -> tuple[list[np.ndarray], np.ndarray, bool]:
        """What the values of the columns' dictionaries and their nulls become, and whether that includes `transform`.

        It does not if the matrix `has_plain` values too. It raises Unfit for a value that the matrix can't hold.
        """
        dtype, transform = self.decoded_dtype, self._options.transform
        assert dtype is not None
        tables = [_exactly(values, dtype) for values in dictionaries]
        fills = self._fill_row.astype(dtype)
        if transform is None:
            return tables, fills, True
        if has_plain or not _is_by_number(transform, dtype):
            return tables, fills, False
        with np.errstate(all="ignore"):  # no row may be null
            fills = transform(fills)
        return list(map(transform, tables)), fills, True

    def with_zeros_for_nulls(self) -> Stacking:
        """The options that make the same matrix of narrower columns, which have nulls where these have 0."""
        return replace(self._options, fills=dict.fromkeys(self.names, 0), dtype=self._dtype)

    def compute(self, columns: list[pa.Array], origin: Origin, memory: dict[Any, Any]) -> list[pa.Array]:
        columns = columns if self._is_plain else list(map(_plain, columns))
        count = len(columns[0])
        matrix = empty((count, len(columns)), self._dtype, heap)
        if not (native.core and self._stacked_natively(columns, matrix)):
            self._stack(columns, matrix, origin)
        if count:
            matrix = self.transformed(matrix, origin)
        return [pa.Array.from_buffers(self._type, count, [None], children=[arrow_integers(matrix.reshape(-1))])]

    def _stacked_natively(self, columns: list[pa.Array], matrix: np.ndarray) -> bool:
        """False for other types than the core's, and where a value may be changed or a null refused."""
        if self._codes is None or not matrix.size or any(columns[at].null_count for at in self.unfilled):
            return False
        sources = []
        for column, code in zip(columns, self._codes):
            bitmap, values = column.buffers()
            sources.append((values, bitmap, column.offset, code))
        return native.core.stack_columns(tuple(sources), _CODES[self._dtype], self._fill_row, matrix)

    def _stack(self, columns: list[pa.Array], matrix: np.ndarray, origin: Origin) -> None:
        for dtype, places in self._groups.items():
            values = self._converted([columns[at] for at in places], dtype, places, origin)
            own = places if len(self._groups) > 1 else slice(None)
            step = max(1, _TURNED // len(places))
            for start in range(0, len(matrix), step):
                matrix[start : start + step, own] = values[:, start : start + step].T

    def _converted(self, columns: list[pa.Array], dtype: np.dtype, places: list[int], origin: Origin) -> np.ndarray:
        """Columns of one dtype as [columns, rows], in the matrix's dtype and with their nulls filled."""
        numbers, valid = [_numbers(column, dtype) for column in columns], validities(columns)
        try:
            values = _exactly(_side_by_side(numbers, valid, dtype), self._dtype)
        except Unfit as unfit:
            column, row = divmod(unfit.index, len(columns[0]))
            raise ValueError(
                f"{STAGE}: column {self.names[places[column]]!r} holds {unfit.value!r} at {origin(row)}, which "
                f"{self._dtype} can't hold. Pass a dtype= that can, or stack that column apart."
            ) from None
        for number, place in enumerate(places):
            if valid is not None and columns[number].null_count:
                if (fill := self._fills[place]) is None:
                    self._refuse_null(self.names[place], origin(int(valid[number].argmin())))
                if fill != 0:
                    np.copyto(values[number], fill, where=~valid[number])
        return values

    def _refuse_null(self, name: str, where: str) -> NoReturn:
        raise ValueError(
            f"{STAGE}: column {name!r} is null at {where}, which {self._dtype} can't hold. Pass fill_null=, or a "
            "float dtype= to get NaN."
        )

    def transformed(self, matrix: np.ndarray, origin: Origin) -> np.ndarray:
        """It may write to the matrix, which has at least one row."""
        transform: Any = self._options.transform
        if transform is None:
            return matrix
        if _is_by_number(transform, matrix.dtype):
            return transform(matrix, out=matrix)
        alone = None if self._transform_checked or len(matrix) < 2 else matrix[-1:].copy()
        result = np.asarray(transform(matrix))
        if result.shape != matrix.shape or result.dtype not in TORCH:
            raise ValueError(
                f"{STAGE}: transform must return numbers of the shape {matrix.shape} that it was given, not "
                f"{result.dtype} of shape {result.shape}. To change the columns, use arrow_map."
            )
        try:
            # Always a copy, since the function may fill its array again.
            out = checked_cast(result, TORCH[self._dtype], heap)
        except Unfit as unfit:
            row, column = divmod(unfit.index, matrix.shape[1])
            raise ValueError(
                f"{STAGE}: transform gave {unfit.value!r} for column {self.names[column]!r} at {origin(row)}, which "
                f"{self._dtype} can't hold. Pass a dtype= that can."
            ) from None
        if alone is not None:
            if not np.allclose(np.asarray(transform(alone)), out[-1:], rtol=1e-2, atol=1e-4, equal_nan=True):
                raise ValueError(
                    f"{STAGE}: transform gives another result for {origin(len(out) - 1)} alone than among other rows. "
                    "It gets any number of rows at a time, so work out statistics beforehand, or use arrow_map."
                )
            self._transform_checked = True
        return out


def _is_by_number(transform: Callable[..., Any], dtype: np.dtype) -> bool:
    """Whether it treats each number by itself, and keeps the dtype."""
    return isinstance(transform, np.ufunc) and f"{dtype.char}->{dtype.char}" in transform.types


def validities(columns: list[pa.Array]) -> np.ndarray | None:
    """Which values of equally long columns are valid, as [columns, rows]; None if all are."""
    if not any(column.null_count for column in columns):
        return None
    count = len(columns[0])
    size = -(-count // 8)
    packed: list[Any] = []
    for column in columns:
        if not column.null_count:
            packed.append(b"\xff" * size)
        elif column.offset % 8:
            packed.append(pack_bits(kinds.validity(column)))
        else:
            packed.append(column.buffers()[0].slice(column.offset // 8, size))
    bits = np.frombuffer(b"".join(packed), np.uint8).reshape(len(columns), size)
    return np.unpackbits(bits, axis=1, count=count, bitorder="little").view(bool)


def _dtype_of(field: pa.Field) -> np.dtype:
    kind = decoded_type(field.type)
    if types.is_boolean(kind) or types.is_null(kind):
        return _BOOL
    dtype = _FLOAT64 if types.is_decimal(kind) and kind.scale > 0 else kinds.stored_as(kind)
    if types.is_decimal(kind) and kind.scale <= 0:
        dtype = np.dtype(np.int64)
    if types.is_struct(kind) and {"type", "size", "indices", "values"} == {child.name for child in kind}:
        raise TypeError(
            f"{STAGE} needs numbers, but {field.name!r} holds Spark's vectors, which may be sparse. Write them as "
            "lists with pyspark.ml.functions.vector_to_array, and they become a matrix without this stage."
        )
    if dtype is None:
        raise TypeError(
            f"{STAGE} needs numbers, but {field.name!r} is {field.type}. Give categories to arrow_ids first."
        )
    return dtype


def _plain(column: pa.Array) -> pa.Array:
    """The column as numbers or booleans that lie one after another."""
    column = kinds.storage(column)
    if kinds.is_encoded(column.type):
        return _plain(decode(column))
    if types.is_decimal(column.type):
        return column.cast(pa.float64() if column.type.scale > 0 else pa.int64())
    return column.cast(pa.bool_()) if types.is_null(column.type) else column


def _numbers(column: pa.Array, dtype: np.dtype) -> np.ndarray:
    if dtype == _BOOL:
        return unpack_bits(column.buffers()[1], column.offset, len(column))
    return np.frombuffer(column.buffers()[1], dtype, len(column), column.offset * dtype.itemsize)


def _side_by_side(numbers: list[np.ndarray], valid: np.ndarray | None, dtype: np.dtype) -> np.ndarray:
    """As [columns, rows], with 0 for nulls: what lies under those is arbitrary, and must not fail a cast."""
    values = empty((len(numbers), len(numbers[0])), dtype, heap)
    np.concatenate(numbers, out=values.reshape(-1), casting="unsafe")
    if valid is not None:
        bits = values.view(f"u{dtype.itemsize}")
        bits *= valid
    return values


def _are_small(floats: np.ndarray) -> bool:
    """Whether all lie where their dtype has every integer."""
    exact_below = 2.0 ** (np.finfo(floats.dtype).nmant + 1)
    return bool(floats.max(initial=0) < exact_below and floats.min(initial=0) > -exact_below)


def _exactly(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """As `cast`, but an integer may not be rounded either."""
    if values.dtype == dtype:
        return values
    out = checked_cast(values, TORCH[dtype], heap)
    if values.dtype.kind in "iu" and dtype.kind == "f" and not _are_small(out):
        with np.errstate(invalid="ignore"):
            changed = out.astype(values.dtype) != values
        changed |= out.astype(_FLOAT64) >= float(np.iinfo(values.dtype).max + 1)  # casting back may saturate
        if changed.any():
            index = int(changed.argmax())
            raise Unfit(index, values.reshape(-1)[index].item())
    return out
