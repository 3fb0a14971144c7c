"""The native core, whose source is in native/. A result of None or False means damaged or unsupported input."""

from collections.abc import Callable
from typing import Any

from typing_extensions import Buffer

class Column:
    """Decodes the Parquet column chunk that lies from `start` to `stop` of a file, forward. After a None it is spent.

    `width` is the bytes of a finished value. `coded` says that `use_tables` gives those, as it must for strings.
    Each call is given a descriptor of the file.
    """

    def __init__(
        self,
        start: int,
        stop: int,
        values: int,
        codec: int,
        width: int,
        max_definition: int,
        repeated: int,
        coded: bool,
        decompress: Callable[[bytes, int], Buffer],
        crc32: Callable[[bytes], int],
        /,
    ) -> None: ...
    def turn(self, descriptor: int, most_rows: int, /) -> tuple[bytes, int] | None:
        """Goes on to the next page of lists.

        It gives, as int64, where each row that begins in the page does and then the page's end; and where the page's
        numbers lie in the file as they are, or 0.
        """

def read_columns(
    columns: tuple[Column, ...], descriptor: int, skip: int, count: int, outs: tuple[Buffer, ...], /
) -> list[int] | None:
    """Passes over `skip` values of each column and decodes `count`. It gives each column's number of nulls.

    A flat column's output has the values and then, from a multiple of 8, `count // 64 + 2` words for its bitmap. The
    numbers of lists must lie in the current page.
    """

def read_dictionaries(
    columns: tuple[Column, ...], descriptor: int, width: int, /
) -> tuple[list[bool], bytes, bytes] | None:
    """Which columns have only indices, and the values of their dictionaries end to end.

    Those are numbers of `width` bytes or, if that is 0, strings. The int32 offsets of strings come before the bytes.
    """

def use_tables(columns: tuple[Column, ...], finished: Buffer, /) -> bool:
    """Sets the finished value of each of those values."""

def read_matrix(
    columns: tuple[Column, ...], descriptor: int, skip: int, count: int, fills: Buffer, out: Buffer, nulls: Buffer, /
) -> bool:
    """The same for flat columns of width 4, into the rows of a matrix that has 64 bytes to spare.

    Each column's nulls become its value in `fills`, and their number is added to its int64 in `nulls`.
    """

def read_thrift(data: bytes, at: int, shape: dict[int, Any], /) -> tuple[dict[int, Any], int] | None:
    """As `thrift.read`."""

def find_parts(starts: Buffer, rows: Buffer, out: Buffer, /) -> bool:
    """As `places.find_parts`. `out` gets the parts, and then the numbers in them. All numbers are int64."""

def shuffle_numbers(numbers: Buffer, draws: Buffer, /) -> int | None:
    """Shuffles int64 as NumPy's RandomState does with these uint32 draws.

    It gives how many numbers at the start are still to be shuffled when the draws have run out, or 1.
    """

def gather_items(
    chunks: Buffer, stride: int, width: int, chunk: Buffer, item: Buffer, out: Buffer, widens: bool = False, /
) -> bool:
    """As `Strided.gather`. `chunks` has each chunk's address, and then each one's count. All numbers are int64."""

def gather_runs(chunks: Buffer, width: int, chunk: Buffer, start: Buffer, length: Buffer, out: Buffer, /) -> bool:
    """As `Strided.runs`."""

def gather_extents(chunks: Buffer, width: int, limits: Buffer, chunk: Buffer, item: Buffer, out: Buffer, /) -> bool:
    """As `Strided.extents`. `out` gets all starts, and then all lengths."""

def gather_bits(chunks: Buffer, firsts: Buffer, chunk: Buffer, item: Buffer, out: Buffer, /) -> bool:
    """As `Strided.bits`. `out` gets a byte for each."""

def stack_columns(
    columns: tuple[tuple[Buffer, Buffer | None, int, str], ...], type: str, fills: Buffer, out: Buffer, /
) -> bool:
    """Fills a matrix from each column's values, bitmap, offset and type. False if a value might be changed."""

def hash_bytes(offsets: Buffer, data: Buffer, out: Buffer, /) -> bool:
    """The uint64 hash of each string. The offsets have 32 or 64 bits."""

def place_distinct(codes: Buffer, null: int, size: int, out: Buffer, /) -> bool:
    """As `distinct.placed`. `codes` has some uint64 for each int64 of `out`."""

def mark_clashes(row: Buffer, value: Buffer, batch: Buffer, partner: Buffer, out: Buffer, /) -> bool:
    """As `distinct.clashing`, for entries that are sorted by value. All are int64 but `out`, which has zeroed bools."""

def fit_rows(sizes: Buffer, length: int, rows: Buffer, /) -> bool:
    """As `packing.fitted_rows`, for sizes that descend. All numbers are int64."""

def label_runs(
    given_ids: Buffer,
    given_labels: Buffer,
    width: int,
    runs: Buffer,
    pad: int,
    ids: Buffer,
    labels: Buffer,
    positions: Buffer,
    /,
) -> bool:
    """Lays runs of integers of `width` bytes end to end, as int64, and counts from 0 in each.

    A run is three int64: its start, or -1 for new padding; its size; and how many of its first labels are -100.
    """

def find_documents(positions: Buffer, width: int, numbers: Buffer, edges: Buffer, /) -> int | None:
    """Counts the documents in rows of int64 positions. As int32, it gives each token's document, and their edges.

    `edges` has room for one more than there are tokens.
    """

def resize_image(
    pixels: Any, box: tuple[float, float, float, float], cubic: bool, mirrored: bool, planes: Any, /
) -> bool:
    """Pillow's `resize` of a box, from bytes of (height, width, up to 3 channels) to (channels, height, width)."""
