"""What the user should hear of a text file. The copy keeps it, so that every reader hears it, not only the first."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Literal, NamedTuple

import pyarrow as pa

_KEY = b"notes"
Kind = Literal["guess", "doubt", "correction", "dates", "skipped", "skipped count"]
#: The message of a note of the kind "dates", by whether the day comes before the month.
ORDERS = {True: "day first", False: "month first", None: "no doubt"}
#: Words by which some notes are known. The first is only in copies of version 2.
QUOTE_NOTE = "a quote joins line"
TOTAL_NOTE = "its last row starts with"
TABLE_NOTE = "If the object is a whole table"


class Note(NamedTuple):
    message: str
    #: A guess and a doubt are warned of. They differ in that a guess ends the copy with an empty batch, which saved
    #: states count, so no note may become or cease to be one. A correction explains why an older state is refused.
    #: "dates" marks a column whose spelling of dates was worked out. "skipped" tells of a row that was left out.
    kind: Kind
    #: It matters only to those who read this column.
    column: str | None


def as_metadata(notes: Iterable[Note]) -> dict[bytes, str] | None:
    """For the copy's last batch."""
    listed = list(notes)
    return {_KEY: json.dumps(listed)} if listed else None


def notes_in(path: str) -> list[Note]:
    with pa.memory_map(path) as handle:
        reader = pa.ipc.open_file(handle)
        last = reader.num_record_batches - 1
        metadata = reader.get_batch_with_custom_metadata(last).custom_metadata if last >= 0 else None
        return [Note(*note) for note in json.loads(metadata[_KEY])] if metadata else []
