"""What a state knows of a source's files: enough to recognise each, and to repeat the plan by which they were read."""

from __future__ import annotations

import base64
import weakref
import zlib
from typing import NamedTuple

import numpy as np

from .._arrow.digests import digest
from .._flow.steps.filtering import FilterByExpression
from .._plan.ranges import offsets_of
from .._sources.base import Projected, Source
from .._sources.contents import layers_of
from .._sources.files.source import FileSource, Part
from .._sources.views.matches import Matches
from .._sources.views.numbered import Numbered
from .._sources.views.offsets import Offsets
from .._sources.views.subset import Selection, Subset
from .._sources.views.undeleted import Undeleted

# These are part of the state's format.
_MARK_BYTES = 8
_NAME_BYTES = 3
_WIDTHS = _MARK_BYTES, _NAME_BYTES, 8, 8
#: What stands for the name of data in memory.
TABLE = "a table"


class Files(NamedTuple):
    """A source's files, as digests and counts. A table in memory counts as one file."""

    #: For each file, a digest of its content, and one of its name.
    marks: np.ndarray
    names: np.ndarray
    #: For each file, its number of blocks. If the source's rows can't be told by file, it has one entry for all.
    blocks: np.ndarray
    #: The rows of each block.
    counts: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        """The rows for each entry of `blocks`."""
        return np.diff(offsets_of(self.counts)[offsets_of(self.blocks)])

    def as_text(self) -> str:
        return "-".join(map(numbers_as_text, self, _WIDTHS))

    @classmethod
    def from_text(cls, text: str) -> Files:
        return cls(*map(numbers_from_text, text.split("-"), _WIDTHS))


def numbers_as_text(numbers: np.ndarray, width: int = 8) -> str:
    """The first bytes of all numbers, then their second bytes and so on, which compresses well."""
    planes = numbers.astype("<i8").view(np.uint8).reshape(-1, 8)[:, :width].T
    return base64.b64encode(zlib.compress(planes.tobytes())).decode()


def numbers_from_text(text: str, width: int = 8) -> np.ndarray:
    planes = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8).reshape(width, -1)
    numbers = np.zeros((planes.shape[1], 8), np.uint8)
    numbers[:, :width] = planes.T
    return numbers.view("<i8").reshape(-1)


class SourceLayout(NamedTuple):
    """What a layout holds of a source."""

    #: Its `Files`.
    text: str
    #: Tells how rows are chosen from the files.
    choice: str
    #: Whether a file's rows are chosen without regard to the other files.
    by_file: bool


_known: weakref.WeakKeyDictionary[Source, SourceLayout] = weakref.WeakKeyDictionary()


def described(source: Source) -> SourceLayout:
    if source not in _known:
        _known[source] = _describe(source)
    return _known[source]


def names_of(source: Source) -> list[str]:
    stored = layers_of(source)[-1]
    if isinstance(stored, FileSource):
        return stored.files
    return [TABLE]


def _describe(source: Source) -> SourceLayout:
    *layers, stored = layers_of(source)
    filters = list(map(_filter_of, layers))
    by_file = None not in filters
    blocks = np.array([len(source.counts)])
    if isinstance(stored, FileSource):
        marks = list(map(_content, stored.parts))
        if by_file:
            blocks = stored.blocks_per_file
    else:
        marks = [stored.fingerprint]
    numbers = np.frombuffer(bytes.fromhex("".join([mark[: 2 * _MARK_BYTES] for mark in marks])), "<i8")
    names = np.array([zlib.crc32(name.encode(errors="replace")) for name in names_of(source)])
    choice = digest(*filter(None, filters)) if by_file else source.fingerprint
    return SourceLayout(Files(numbers, names, blocks, source.counts).as_text(), choice, by_file)


def _content(part: Part) -> str:
    if not part.partition:
        return part.entry.digest
    return digest(part.entry.digest, [(name, value.as_py()) for name, value in part.partition.items()])


def _filter_of(layer: Source | Selection | None) -> str | None:
    """What a layer asks of each row, perhaps nothing; None if its rows depend on more than their own file."""
    if layer is None or isinstance(layer, (Numbered, Offsets, Projected)):
        return ""
    if isinstance(layer, Subset):
        return _filter_of(layer.selection)
    if isinstance(layer, Undeleted):
        return _filter_of(layer._within)
    if isinstance(layer, Matches):
        return FilterByExpression(layer._expression).label
    return None
