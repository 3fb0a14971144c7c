"""Finding the files in a schema, and telling images, audio and video apart."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from ..._arrow.features import ColumnPath, declared_features, holds_files, kind_of
from ..._arrow.kinds import is_bytes, is_text
from .audio_codecs import looks_like_audio, read
from .files import files_of, is_frame
from .image_codecs import stored_dtype
from .leaves import feature_at, find_path, innermost_type, leaf_at, leaves_of, shown, type_at, walk
from .pillow import image_format
from .video_files import container_of
from .work import read_file

KINDS = ("image", "audio", "video")
_HEAD_BYTES = 64


def marked_media(schema: pa.Schema, clips: bool = False) -> dict[ColumnPath, str]:
    """The kind of all frames, and of all that `datasets` marked as Image or Audio, at any depth.

    What it marked as Video counts only where the options say which `clips` to take.
    """
    features, marked = declared_features(schema), {}
    for field in schema:
        for path, type in walk((field.name,), field.type):
            kind = kind_of(feature_at(features, path))
            if is_frame(type) and _can_hold_files(type):
                marked[path] = "video"
            elif holds_files(type) and kind and (kind in ("Image", "Audio") or (clips and kind == "Video")):
                marked[path] = kind.lower()
    return marked


def find_media(
    schema: pa.Schema, columns: Any, masks: list[ColumnPath], sample: pa.Table | None, default: str
) -> dict[ColumnPath, str]:
    """The kind of everything to decode but the masks. `default` is the kind that the options suggest."""
    marked = marked_media(schema, default == "video")
    if columns is None:
        if not marked.keys() - masks:
            raise ValueError(
                f"There is nothing to decode: none of the columns {schema.names} is marked as a `datasets` Image or "
                "Audio. Name the columns that hold encoded files with columns=. For videos, pass frames=."
            )
        return {path: kind for path, kind in marked.items() if path not in masks}
    if not columns:
        raise ValueError("columns is empty. Name a column, or pass None to decode all Image and Audio columns.")
    kinds = {}
    for name in columns:
        stated = columns[name] if isinstance(columns, Mapping) else None
        if isinstance(columns, Mapping) and stated not in KINDS:
            raise ValueError(f"The kind of column {name!r} must be 'image', 'audio' or 'video', not {stated!r}.")
        for path in file_paths(schema, name):
            is_soundtrack = stated == "audio" and marked.get(path) == "video" and not is_frame(leaf_at(schema, path))
            if stated and marked.get(path, stated) != stated and not is_soundtrack:
                raise ValueError(
                    f"Column {shown(path)!r} can't be decoded as {stated}: its feature marks it as {marked[path]}."
                )
            if path not in masks:
                kinds[path] = stated or marked.get(path) or _sniff(sample, path, default) or default
    return kinds


def named_path(schema: pa.Schema, name: str) -> ColumnPath:
    if (path := find_path(schema, name)) is None:
        raise ValueError(
            f"There is no column {name!r} to decode. The columns are {schema.names}; a field of a struct is named "
            "as in 'column.field'."
        )
    return path


def file_paths(schema: pa.Schema, name: str) -> list[ColumnPath]:
    """The files that a name stands for: its own values, or else the structs of `bytes` and `path` below it."""
    path = named_path(schema, name)
    type = type_at(schema, path)
    if _can_hold_files(innermost_type(type)):
        return [path]
    below = [each for each, leaf in walk(path, type) if holds_files(leaf) and _can_hold_files(leaf)]
    if not below:
        raise TypeError(
            f"Column {name!r} is {type}; only binary, paths and struct<bytes, path> can be decoded, also in lists. "
            "For a field of a struct, name it as in 'column.field'."
        )
    return below


def _can_hold_files(type: pa.DataType) -> bool:
    if is_frame(type):
        time = type.field("timestamp").type
        return (pa.types.is_floating(time) or pa.types.is_integer(time)) and _can_hold_files(type.field("video").type)
    if is_text(type):
        return True
    type = type.field("bytes").type if holds_files(type) else type
    type = type.value_type if pa.types.is_dictionary(type) else type
    # A column whose files are all given by path is inferred to have bytes of type null.
    return is_bytes(type) or pa.types.is_null(type) or pa.types.is_fixed_size_binary(type)


def first_files(sample: pa.Table | None, path: ColumnPath) -> list[bytes | str]:
    """The first few at a path."""
    if sample is None or find_path(sample.schema, shown(path)) != path:
        return []
    files = (files_of(leaves_of(chunk, path[1:]).values.slice(0, 16)) for chunk in sample[path[0]].chunks)
    return [file for each in files for file in each if file]


def _contents(sample: pa.Table | None, path: ColumnPath, most: int = -1) -> Iterator[bytes]:
    for file in first_files(sample, path):
        if isinstance(file, bytes):
            yield file
        elif os.path.isfile(file):
            yield read_file(file, most)


def _sniff(sample: pa.Table | None, path: ColumnPath, default: str) -> str | None:
    for data in _contents(sample, path, _HEAD_BYTES):
        if image_format(data):
            return "image"
        if default == "video" and container_of(data):  # otherwise it stands for its sound
            return "video"
        if looks_like_audio(data):
            return "audio"
    return None


def first_rate(sample: pa.Table | None, path: ColumnPath) -> int | None:
    """That of the first clip at a path."""
    for data in _contents(sample, path):
        with suppress(Exception):  # a damaged file is reported when it is decoded
            return read(data, lambda frames, rate: (0, 0)).rate
    return None


def first_dtype(sample: pa.Table | None, path: ColumnPath) -> np.dtype:
    """That of the values of the first image at a path, as they are stored."""
    for data in filter(image_format, _contents(sample, path)):
        with suppress(Exception):  # a damaged file is reported when it is decoded
            return stored_dtype(data)
    return np.dtype(np.uint8)
