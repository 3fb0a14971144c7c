"""A state as text and JSON.

Its "position" is `checksum:files:JSON`. `files` has, between commas, the marks that tell the files apart, and then the
files of each layout that the JSON has.
"""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from .layout import Json

#: Longer JSON, which many lanes of uncounted rows make, is compressed.
_PLAIN_CHARS = 1000
_COMPRESSED = "zip64:"


class StateRecord(NamedTuple):
    """What a state's "position" holds."""

    marks: bytes
    #: For each layout, those of its sources.
    files: list[tuple[str, ...]]
    content: Json

    def as_text(self) -> str:
        files = [base64.b64encode(self.marks).decode(), *(".".join(each) for each in self.files)]
        text = f"{','.join(files)}:{_json_as_text(self.content)}"
        return f"{_checksum(text)}:{text}"

    @classmethod
    def from_text(cls, position: str, read_json: Callable[[str], Any] | None = None) -> StateRecord:
        checksum, _, text = position.partition(":")
        if checksum != _checksum(text):
            raise ValueError("the position does not match its checksum")
        files, _, content = text.partition(":")
        marks, *layouts = files.split(",")
        read_json = read_json or _json_from_text
        return cls(base64.b64decode(marks), [tuple(each.split(".")) for each in layouts], read_json(content))


def _json_as_text(value: Any) -> str:
    text = json.dumps(value, separators=(",", ":"), default=int)
    if len(text) <= _PLAIN_CHARS:
        return text
    return _COMPRESSED + base64.b64encode(zlib.compress(text.encode(), 1)).decode()


def _json_from_text(text: str) -> Any:
    if text.startswith(_COMPRESSED):
        return json.loads(zlib.decompress(base64.b64decode(text.removeprefix(_COMPRESSED))))
    return json.loads(text)


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"
