"""Decoding the media of a schema's rows, and moving their masks, boxes and keypoints along."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._arrow.features import ROW_IS_ARRAY, declared_features, without_features
from ..._arrow.memory import Allocate
from ..._arrow.rows import Rows
from .annotations import BadAnnotation, Follower
from .audio import AudioCodec
from .draws import Draws
from .files import files_in, files_of
from .finding import file_paths, find_media, first_dtype, named_path
from .geometry import Cut
from .images import ImageCodec
from .leaves import Path, feature_at, item_type, leaves_of, shown, type_at, with_leaf
from .options import Options
from .rendering import Renderer
from .work import Refused, Spread, Work


class Finding(NamedTuple):
    """Something to tell of one value."""

    column: str
    row: int
    text: str


class Decoded(NamedTuple):
    #: Values that were null or failed are null.
    columns: dict[str, pa.Array]
    failures: list[Finding]
    losses: list[Finding]


class MediaDecoder:
    """Decodes the columns `columns` of tables with `schema`; by default those that `datasets` marked as media.

    `columns` is a name, a list of names, or a dict from name to "image" or "audio". Where neither it nor the schema
    gives a column's kind, the first file in `sample` does; without one, an option for audio means audio.
    """

    def __init__(
        self,
        schema: pa.Schema,
        columns: str | Sequence[str] | Mapping[str, str] | None = None,
        options: Options | None = None,
        *,
        sample: pa.Table | None = None,
    ) -> None:
        options = options or Options()
        masks = [path for name in options.masks for path in file_paths(schema, name)]
        media = find_media(schema, columns, masks, sample, "audio" if options.given("audio") else "image")
        _check_kinds(options, media)
        self._followers = _followers(schema, options)
        self._masks = masks
        #: The images that masks, boxes and keypoints follow.
        self._leader = _leader(schema, media) if masks or self._followers else None
        self._codecs = _codecs(schema, media, masks, options, sample, self._leader)
        #: Where the files are that are decoded, but for the masks.
        self.media = list(media)
        #: Whether the latest files were of a kind whose codec holds the GIL.
        self.holds_gil = False

        leaves = {
            path: pa.field("", codec.type, metadata=_as_array(codec.usual_shape))
            for path, codec in self._codecs.items()
        }
        leaves |= {path: pa.field("", pa.from_numpy_dtype(each.dtype)) for path, each in self._followers.items()}
        #: A column's type once this path, and those before it, have been replaced.
        self._types: dict[Path, pa.DataType] = {}
        fields = list(schema)
        for path, leaf in leaves.items():
            at = schema.get_field_index(path[0])
            is_boxes = path in self._followers and shown(path) in options.boxes and _depth(type_at(schema, path)) == 2
            fields[at] = with_leaf(fields[at], path[1:], leaf, _as_array((0, 4)) if is_boxes else None)
            self._types[path] = fields[at].type
        self.columns = list(dict.fromkeys(path[0] for path in leaves))
        self.schema = without_features(pa.schema(fields, schema.metadata), self.columns)

    def decode_rows(self, rows: Rows, keys: np.ndarray | None, spread: Spread, allocate: Allocate) -> Decoded:
        """`keys` has a uint64 for each row, from which its random numbers come; None if nothing is random."""
        decoded = Decoded({}, [], [])
        cuts: list[Cut | None] = []
        for path in self._codecs:
            at = rows.schema.get_field_index(path[0])
            is_nested = len(path) > 1 or kinds.is_any_list(kinds.storage_type(rows.schema.field(at).type))
            leaves = leaves_of(_column(rows, path[0], decoded), path[1:]) if is_nested else None
            row_of = leaves.rows if leaves else np.arange(len(rows))
            files = files_of(leaves.values) if leaves else files_in(rows, at)
            work = Work(files, spread, allocate, Draws(None if keys is None else keys[row_of]))
            if path in self._masks:
                work.cuts = [cuts[row] for row in row_of]
            try:
                values = self._decode(path, work)
            except Refused as refusal:
                where = rows.origin()(int(row_of[refusal.index]))
                message = f"{refusal.heading} column {shown(path)!r} at {where}: {str(refusal).rstrip('.')}."
                raise ValueError(message) from refusal.__cause__
            if path == self._leader:
                cuts = work.cuts
            decoded.columns[path[0]] = leaves.rebuild(values, self._types[path]) if leaves else values
            decoded.failures.extend(Finding(shown(path), int(row_of[index]), why) for index, why in work.failures)
            decoded.losses.extend(Finding(shown(path), int(row_of[index]), loss) for loss, index in work.losses.items())
        for path, follower in self._followers.items():
            leaves = leaves_of(_column(rows, path[0], decoded), path[1:])
            try:
                decoded.columns[path[0]] = leaves.rebuild(follower.follow(leaves, cuts), self._types[path])
            except BadAnnotation as bad:
                raise ValueError(
                    f"Cannot move column {shown(path)!r} at {rows.origin()(int(bad.row))}: {bad}."
                ) from None
        return decoded

    def _decode(self, path: Path, work: Work) -> pa.Array:
        codec = self._codecs[path]
        self.holds_gil = not work.files or not codec.gains_from_threads(work.files)
        return codec.decode(work, threads=not self.holds_gil, keeps_cuts=path == self._leader)


def _as_array(usual_shape: tuple[int, ...] | None) -> dict[bytes, bytes] | None:
    """The metadata of a field whose nested lists are one array."""
    return None if usual_shape is None else {ROW_IS_ARRAY: ",".join(map(str, usual_shape)).encode()}


def _depth(type: pa.DataType) -> int:
    type = kinds.storage_type(type)
    return 1 + _depth(type.value_type) if kinds.is_any_list(type) else 0


def _column(rows: Rows, name: str, decoded: Decoded) -> pa.Array:
    """As the paths so far have left it."""
    if name in decoded.columns:
        return decoded.columns[name]
    column = rows.column(rows.schema.get_field_index(name))
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _check_kinds(options: Options, media: dict[Path, str]) -> None:
    for kind in ("image", "audio"):
        if kind not in media.values() and (given := options.given(kind)):
            found = {shown(path): each for path, each in media.items()}
            raise ValueError(
                f"{given[0]}= applies to {kind} columns, but those to decode are {found}. "
                f"Leave it out, or state the kinds, as in columns={{'name': {kind!r}}}."
            )


def _leader(schema: pa.Schema, media: dict[Path, str]) -> Path:
    for path, kind in media.items():
        steps = (type_at(schema, path[: depth + 1]) for depth in range(len(path)))
        if kind == "image" and not any(kinds.is_any_list(kinds.storage_type(type)) for type in steps):
            return path
    raise ValueError(
        "masks=, boxes= and keypoints= follow a column with one image in each row, but all images here are in lists."
    )


def _followers(schema: pa.Schema, options: Options) -> dict[Path, Follower]:
    followers = {}
    for name, format in [*options.boxes.items(), *options.keypoints.items()]:
        path = named_path(schema, name)
        type = type_at(schema, path)
        number = item_type(type)
        is_number = pa.types.is_integer(number) or pa.types.is_floating(number) or pa.types.is_null(number)
        if not (kinds.is_any_list(kinds.storage_type(type)) and is_number):
            raise TypeError(
                f"Boxes and keypoints are lists of numbers, but column {name!r} is {type}. For a field of a struct, "
                "name it as in 'objects.bbox'."
            )
        if path in followers:
            raise ValueError(f"Column {name!r} is named in both boxes= and keypoints=.")
        dtype = np.dtype(np.float64 if pa.types.is_float64(number) else np.float32)
        pairs = options.flip_pairs if name in options.keypoints else ()
        followers[path] = Follower(format, dtype, options.annotated, pairs)
    return followers


def _codecs(
    schema: pa.Schema,
    media: dict[Path, str],
    masks: list[Path],
    options: Options,
    sample: pa.Table | None,
    leader: Path | None,
) -> dict[Path, ImageCodec | AudioCodec]:
    """Masks come last, since they need their images' cuts."""
    images = [path for path, kind in media.items() if kind == "image"]
    dtypes = dict.fromkeys(images, np.dtype(options.dtype)) if isinstance(options.dtype, str) else {}
    if isinstance(options.dtype, dict):
        dtypes = {path: np.dtype(dtype) for name, dtype in options.dtype.items() for path in file_paths(schema, name)}
        if stray := [shown(path) for path in dtypes if path not in images and path not in masks]:
            raise ValueError(f"dtype= names {stray}, but only images and masks that are decoded have a dtype.")
    codecs: dict[Path, ImageCodec | AudioCodec] = {}
    for path, kind in media.items():
        recorded: dict[str, Any] = feature_at(declared_features(schema), path) or {}
        if kind == "audio":
            rate = options.sample_rate or recorded.get("sampling_rate")
            codecs[path] = AudioCodec(rate, options.mono, options.crop, options.duration)
            continue
        mode = options.mode or (recorded["mode"] if recorded.get("mode") in ("L", "RGB", "RGBA") else None)
        dtype = dtypes.get(path, np.dtype(np.uint8))
        if mode is None and path not in dtypes:
            dtype = first_dtype(sample, path)
        leads = path == leader
        renderer = Renderer(options.geometry, mode, dtype, path in dtypes, options.max_pixels, options.transform, leads)
        codecs[path] = ImageCodec(renderer)
    for path in masks:
        dtype = dtypes.get(path, np.dtype(np.uint8))
        renderer = Renderer(options.geometry, None, dtype, True, options.max_pixels, annotated=options.annotated)
        codecs[path] = ImageCodec(renderer, follows=True)
    return codecs
