"""What a few footers tell of all the files. Order depends on it, so only numbers stored in them are used."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._plan import constants
from ..._plan.order import spaced
from ..._storage.store import File
from ..entry import Entry
from .blobs import lies_in_place
from .classes import LEAST_RECURRENCE, ValueRange, count_classes, may_be_classes, narrow_range
from .footer import Footer, footer_of
from .pages import unless_unusual
from .sizes import rows_are_alike
from .wanted import StoredColumns, rough_bytes, stored_columns

_SORTED_GROUPS, _SORTED_COLUMNS = 8, 64


class Sorting(NamedTuple):
    column: str
    #: About how many values it has.
    classes: int


class _Sample(NamedTuple):
    file: File
    entry: Entry
    footer: Footer
    columns: StoredColumns

    def groups(self, most: int) -> list[int]:
        return spaced(self.entry.counts.nonzero()[0].tolist(), most)


class Survey:
    """Of the columns with these names. A footer that can't be read tells nothing; reading its rows will report it."""

    def __init__(self, files: Sequence[tuple[File, Entry]], names: Sequence[str]) -> None:
        self._files = spaced([(file, entry) for file, entry in files if entry.counts.any()], constants.SURVEYED_FILES)
        self._names = names

    def _samples(self) -> Iterator[_Sample]:
        for file, entry in self._files:
            footer = footer_of(file, entry)
            yield _Sample(
                file, entry, footer, stored_columns(footer, tuple(n for n in self._names if n in footer.leaves))
            )

    def seeks(self, blocks: int) -> bool:
        """Whether large values lie in place, and the other columns of so many row groups can be held whole."""
        most = min(constants.SEEKING_REST_BYTES, constants.WIDE_BYTES // min(blocks, constants.WIDE_BLOCKS))
        with unless_unusual():
            for _, entry, footer, columns in self._samples():
                chunks = footer.chunks(int(entry.counts.argmax()), columns.leaves)
                rest = [chunk for chunk in chunks if not lies_in_place(chunk)]
                if len(rest) == len(chunks) or rough_bytes(rest) > most:
                    return False
            return True
        return False

    def underestimate(self) -> int:
        """How many times larger rows are than the index has it, which measures one row group of each file."""
        if all(len(entry.counts) == 1 or "alike" in entry.layout for _, entry in self._files):
            return 1  # The footers would tell the same.
        assumed = found = 0
        with unless_unusual():
            for sample in self._samples():
                counts, groups = sample.entry.counts, sample.groups(constants.SURVEYED_GROUPS)
                measured, rows = int(counts.argmax()), int(counts[groups].sum())
                sizes = _stored_bytes(sample, [measured, *groups])
                assumed += sizes[0] * int(counts.sum()) // int(counts[measured])
                found += sum(sizes[1:]) * int(counts.sum()) // rows
            return found // assumed if found >= constants.MISJUDGED_FACTOR * assumed > 0 else 1
        return 1

    def sorted_by(self, blocks: int) -> Sorting | None:
        """A column of whole numbers or text that has few values in a row group, and others in the next."""
        ranges: dict[str, list[ValueRange]] = {}
        unlike: set[str] = set()
        with unless_unusual():
            for sample in self._samples():
                fields = [sample.footer.columns[leaf].field for leaf in sample.columns.leaves]
                fields = [field for field in fields if may_be_classes(field.type)][:_SORTED_COLUMNS]
                for group in sample.groups(_SORTED_GROUPS):
                    names = [f.name for f in fields if f.name not in unlike]
                    chunks = sample.footer.chunks(group, [sample.footer.leaves[name][0] for name in names])
                    for name, chunk in zip(names, chunks):
                        if (own := narrow_range(sample.file, sample.footer, chunk)) is not None:
                            ranges.setdefault(name, []).append(own)
                        elif chunk.values >= 8 * LEAST_RECURRENCE:
                            unlike.add(name)
        found = [Sorting(name, count_classes(own, blocks)) for name, own in ranges.items() if name not in unlike]
        return max((each for each in found if each.classes), key=lambda each: each.classes, default=None)


def _stored_bytes(sample: _Sample, groups: list[int]) -> list[int]:
    metadata, counts = sample.footer.metadata, sample.entry.counts
    sizes = [metadata.row_group(group).total_byte_size for group in groups]
    rows = counts[groups].tolist()
    if not sample.columns.varying or rows_are_alike(rows, sizes):
        # That spares a look at each column. How well rows are encoded is not their size.
        return [(sizes[0] // rows[0] + 1) * count for count in rows]
    return [rough_bytes(sample.footer.chunks(group, sample.columns.leaves)) for group in groups]
