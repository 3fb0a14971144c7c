"""INT96 timestamps, which Spark, Hive and Impala write. As nanoseconds, they wrap outside the years 1677 to 2262."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress

import pyarrow as pa

from ..._storage.store import File
from ..._util.warn import warn
from ..cursor import Cursor
from ..entry import BadFile
from .footer import Footer, open_reader

#: How many of a file's first rows indexing looks at. INT96 has no statistics.
PROBED_ROWS = 1 << 20


def time_units(kind: pa.DataType) -> Iterator[str]:
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_timestamp(kind):
        yield kind.unit
    for position in range(kind.num_fields):
        yield from time_units(kind.field(position).type)


def widened(file: File, footer: Footer, leaves: list[int]) -> list[pa.Field]:
    """The top-level fields in microseconds, for those of these INT96 leaves that are seen to need it."""
    found: dict[str, pa.Field] = {}
    left = PROBED_ROWS
    with suppress(pa.ArrowException):  # Reading the column will report it.
        for group in range(footer.metadata.num_row_groups):
            with file.open(footer.ranges(group, leaves)) as handle:
                reader = open_reader(handle, metadata=footer.metadata, coerce_int96_timestamp_unit="us")
                fine = open_reader(handle, metadata=footer.metadata).read_row_groups([], leaves).schema
                for batch in reader.iter_batches(1 << 16, [group], leaves, use_threads=False):
                    for field, column in zip(fine, batch.columns):
                        if not _fits(column, field.type):
                            found[field.name] = reader.schema_arrow.field(field.name)
                    if (left := left - batch.num_rows) <= 0:
                        return list(found.values())
    return list(found.values())


def _fits(coarse: pa.Array | pa.ChunkedArray, fine: pa.DataType) -> bool:
    try:
        coarse.cast(fine)
    except pa.ArrowInvalid:
        return False
    return True


class Int96Cursor(Cursor):
    """Reads one column in both units, to see that the one it gives is right."""

    def __init__(self, file: File, name: str, open_in: Callable[[str], Cursor], unit: str) -> None:
        self._file, self._name, self._unit = file, name, unit
        self._fine, self._coarse = open_in("ns"), open_in("us")

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        fine, coarse = (pa.Table.from_batches(each.read(start, stop)) for each in (self._fine, self._coarse))
        kind = fine.column(0).type
        if self._unit == "us":
            if coarse.column(0).cast(kind, safe=False) != fine.column(0):  # both wrap alike
                warn(f"Column {self._name!r} of {self._file.name} is read in microseconds, and has finer digits.")
            return coarse.to_batches()
        if not _fits(coarse.column(0), kind):
            raise BadFile(
                f"Column {self._name!r} of {self._file.name} has an INT96 timestamp outside the years 1677 to 2262, "
                "which nanoseconds can't hold. Pass schema= with pa.timestamp('us') for it."
            )
        return fine.to_batches()

    def close(self) -> None:
        self._fine.close()
        self._coarse.close()
