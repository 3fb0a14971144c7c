"""The options of `arrow_to_tensor`, and whether they suit a schema."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from ..._arrow import kinds
from ..._arrow.expressions import unknown_column
from .casts import STORAGE, fill_value
from .leaves import holds_decimals, holds_numbers, leaf_type, natural_dtype

RAGGED = ("auto", "list", "jagged")


@dataclasses.dataclass(frozen=True)
class TensorOptions:
    dtype: torch.dtype | Mapping[str, torch.dtype] | None = None
    device: torch.device | None = None
    copy: bool | None = None
    fill_null: Any = None
    valid_mask: bool = False
    ragged: str = "auto"
    #: The columns, and fields of structs, that come as a list in every batch, since nulls make them one in some.
    lists: frozenset[tuple[str, ...]] = dataclasses.field(default=frozenset(), compare=False)

    def __post_init__(self) -> None:
        dtypes: Any = () if self.dtype is None else [self.dtype]
        if isinstance(self.dtype, Mapping):
            dtypes = self.dtype.values()
        for dtype in dtypes:
            if not isinstance(dtype, torch.dtype) or dtype not in STORAGE:
                raise TypeError(
                    f"dtype must be a float, integer or bool dtype such as torch.float32, or a dict of them by column, "
                    f"not {dtype!r}."
                )
        if self.ragged not in RAGGED:
            raise ValueError(f"ragged must be one of {RAGGED}, not {self.ragged!r}.")
        if self.copy not in (None, True, False):
            raise TypeError(f"copy must be None, True or False, not {self.copy!r}.")
        if not isinstance(self.fill_null, (Mapping, str, bytes, int, float, np.generic, type(None))):
            raise TypeError(f"fill_null must be a number, a string or a dict by column, not {self.fill_null!r}.")

    def dtype_for(self, column: str, kind: pa.DataType) -> torch.dtype | None:
        """What the values of type `kind` in a column become; None for Python objects."""
        natural, is_decimal = natural_dtype(kind), pa.types.is_decimal(kind)
        if natural is None and not is_decimal:
            return None
        if isinstance(self.dtype, Mapping):
            return self.dtype.get(column, natural)
        if self.dtype is None or kinds.is_time(kind) or torch.bool in (natural, self.dtype):
            return natural
        # Databases store ids as decimals with no fraction, and a float dtype must spare those as it spares integers.
        has_fractions = kind.scale > 0 if is_decimal else pa.types.is_floating(kind)
        return self.dtype if self.dtype.is_floating_point == has_fractions else natural

    def fill_for(self, column: str) -> Any:
        return self.fill_null.get(column) if isinstance(self.fill_null, Mapping) else self.fill_null

    def fills_numbers(self, column: str) -> bool:
        return not isinstance(self.fill_for(column), (str, bytes, type(None)))

    def fills_objects(self, column: pa.Field, kind: pa.DataType) -> bool:
        """Whether the column's fill value is meant for its values of type `kind`, which come as Python objects."""
        fill = self.fill_for(column.name)
        if isinstance(self.fill_null, Mapping) and not pa.types.is_struct(leaf_type(column.type)):
            return True
        return kinds.is_text(kind) if isinstance(fill, str) else isinstance(fill, bytes) and kinds.is_bytes(kind)

    def check(self, schema: pa.Schema) -> None:
        names = schema.names
        _refuse_duplicates(list(schema), "columns")
        for option, given in (("dtype", self.dtype), ("fill_null", self.fill_null)):
            for name in given if isinstance(given, Mapping) else ():
                if name not in names:
                    raise ValueError(f"{option}= names a column that is absent. {unknown_column(str(name), names)}")
                kind = schema.field(name).type
                if option == "dtype" and not (holds_numbers(kind) or holds_decimals(kind)):
                    raise TypeError(f"dtype= names column {name!r}, but it is {kind}, which comes as a Python list.")
                dtype = self.dtype_for(name, leaf_type(kind))
                if option == "fill_null" and dtype and self.fill_for(name) is not None:
                    fill_value(self.fill_for(name), dtype, name)
        if self.valid_mask and (taken := sorted({f"{name}_mask" for name in names} & set(names))):
            raise ValueError(f"valid_mask=True would overwrite column {taken[0]!r}. Rename it with arrow_rename.")


def _refuse_duplicates(fields: list[pa.Field], what: str) -> None:
    for name, count in Counter(field.name for field in fields).items():
        if count > 1:
            raise ValueError(f"{count} {what} have the duplicate name {name!r}, so they can't be keys of one dict.")
    for field in fields:
        if pa.types.is_struct(leaf := leaf_type(field.type)):
            _refuse_duplicates(list(leaf), f"fields of {field.name!r}")
