"""One indexed file of a source."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from ..._arrow.classes import Renumbering
from ..._formats.entry import Entry
from ..._storage.locations import resolve
from ..._storage.store import File

#: `as_arrow`'s arguments after the file.
Arguments = tuple[str, Any, pa.Schema | None, Any]


@dataclass(eq=False, slots=True)
class Part:
    file: File
    entry: Entry
    #: For a text file, the arguments that parse it, and the Arrow copy that `entry` describes.
    text: Arguments | None = None
    copy: File | None = None
    #: What the copy says of how it was read.
    notes: Sequence[Any] = ()
    #: The columns that have one value in the whole file, and that it does not store.
    partition: dict[str, pa.Scalar] = field(default_factory=dict)
    #: Columns that count the file's rows, from a pandas index that is stored only as a range.
    ranges: dict[str, range] = field(default_factory=dict)
    #: All values of the partition that the file lies in, also those that it stores itself or that a transform made.
    lies_in: dict[str, Any] = field(default_factory=dict)
    #: The column that tells the file's series apart, where its layout has one.
    series_column: str | None = None
    #: If the file stores columns under other names than `entry` gives them: its entry with those names.
    renamed_from: Entry | None = None
    #: For labels whose classes have other numbers in the source than in the file.
    renumbering: Renumbering = field(default_factory=dict)

    @property
    def format(self) -> str:
        return self.text[0] if self.text else self.entry.format

    @property
    def rows(self) -> int:
        return int(self.entry.counts.sum())

    @property
    def skipped_lines(self) -> int:
        """The bad rows that a text file's copy lacks."""
        return sum(int(note.message) for note in self.notes if note.kind == "skipped count")

    @property
    def is_plain_parquet(self) -> bool:
        """Whether its pages and its footer hold the source's values, under the source's names."""
        return self.format == "parquet" and not self.renamed_from and not self.renumbering

    def put_in(self, partition: Mapping[str, pa.Scalar]) -> None:
        """A column that the file itself holds wins over its partition's value."""
        if not partition:
            return
        stored = self.entry.schema
        self.partition = {name: value for name, value in partition.items() if not stored.get_all_field_indices(name)}
        self.lies_in = {name: value.as_py() for name, value in partition.items()}


def by_schema(parts: Iterable[Part]) -> dict[int, list[Part]]:
    """By `id(schema)`: indexing makes files with equal schemas share one object."""
    groups = defaultdict(list)
    for part in parts:
        groups[id(part.entry.schema)].append(part)
    return groups


def parse_text(file: File, text: Arguments) -> File:
    """The Arrow copy of a text file."""
    from ..._formats.text import arrow_copy

    store, path = resolve(arrow_copy(file, *text))
    copy = store.stat(path)
    if copy is None:
        raise FileNotFoundError(f"The parsed copy of {file.name} was removed at once. Check its cache folder: {path}")
    return replace(copy, stamp="")  # It may be made again at any time, so its time says nothing.
