"""Decoding the media of a schema's rows, and moving their masks, boxes and keypoints along."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain, cycle
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._arrow.features import declared_features, without_features
from ..._arrow.kinds import in_one_array
from ..._arrow.memory import Allocate
from ..._arrow.rows import Rows
from .annotations import Follower
from .audio import AudioCodec
from .depth import is_depth
from .draws import Draws
from .files import files_in, files_of, is_frame
from .finding import KINDS, file_paths, find_media, first_dtype, first_rate, named_path
from .geometry import Cut
from .image_reading import ImageReader
from .images import ImageCodec
from .leaves import (
    ColumnPath,
    Leaves,
    depth_of,
    feature_at,
    innermost_type,
    leaf_at,
    leaves_of,
    shown,
    type_at,
    with_leaf,
)
from .nesting import array_field
from .options import DecodeOptions
from .rendering import Renderer
from .row_options import check_numbers, sizes_in
from .videos import Find, VideoCodec
from .work import Refused, Spread, Work

_BYTE = np.dtype(np.uint8)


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
    """Decodes the columns `columns` of tables with `schema`; by default those that are marked as media.

    `columns` is a list of names, or a dict from name to kind. `sample` has the first files, which tell what neither it
    nor the schema does. `find` gives the video at a path.
    """

    def __init__(
        self,
        schema: pa.Schema,
        columns: Sequence[str] | Mapping[str, str] | None,
        options: DecodeOptions,
        sample: pa.Table | None,
        find: Find,
    ) -> None:
        masks = [path for name in options.masks for path in file_paths(schema, name)]
        suggested = next((kind for kind in ("video", "audio") if options.given(kind)), "image")
        media = find_media(schema, columns, masks, sample, suggested)
        _check_kinds(options, media)
        _check_clips(schema, options, media)
        _check_views(options, media)
        self._options = options
        self._size_columns = {look.size_column for _, look in options.looks if look.size_column}
        for name in self._size_columns:
            check_numbers(schema, "size", name, pa.types.is_integer, depths=[1])
        self._followers = _followers(schema, options)
        #: The images that masks, boxes and keypoints follow.
        self._leader = _leader(schema, media) if options.has_followers else None
        depths = [path for path in media if is_depth(leaf_at(schema, path))]
        pictures = [path for path in media if media[path] != "audio" and path not in depths]
        dtypes = _dtypes(schema, options, pictures, masks)
        # Masks come last, since they need their images' cuts.
        self._codecs: dict[ColumnPath, ImageCodec | AudioCodec | VideoCodec] = {}
        for path, kind in media.items():
            recorded = feature_at(declared_features(schema), path) or {}
            if kind == "audio":
                rate = options.sample_rate or recorded.get("sampling_rate")
                self._codecs[path] = AudioCodec(options, rate, None if rate else first_rate(sample, path))
            elif path in depths:  # Blending would invent distances at the edges of things.
                views = self._views(path, "L", np.dtype(np.float32), is_mask=True)
                self._codecs[path] = VideoCodec(options, views, schema, path, find)
            elif kind == "video":
                views = self._views(path, options.mode or "RGB", dtypes.get(path, _BYTE))
                self._codecs[path] = VideoCodec(options, views, schema, path, find)
            else:
                mode = options.mode or (recorded["mode"] if recorded.get("mode") in ("L", "RGB", "RGBA") else None)
                dtype = dtypes.get(path, _BYTE if mode else first_dtype(sample, path))
                views = self._views(path, mode, dtype)
                self._codecs[path] = ImageCodec(ImageReader(options, views, mode, dtype, path in dtypes))
        for path in masks:
            dtype = dtypes.get(path, _BYTE)
            views = self._views(path, None, dtype, is_mask=True)
            self._codecs[path] = ImageCodec(ImageReader(options, views, None, dtype, is_mask=True))
        #: Where the files are that are decoded, but for the masks.
        self.media = list(media)
        self.with_masks = [*media, *masks]
        self.has_video = "video" in media.values()
        #: Whether the latest files were of a kind that gains nothing from threads.
        self.holds_gil = False
        #: The columns that a path gives, once it and those before it have been replaced.
        self._fields: dict[ColumnPath, list[pa.Field]] = {}
        self.schema = self._decoded_schema(schema)

    def _views(self, path: ColumnPath, mode: str | None, dtype: np.dtype, is_mask: bool = False) -> list[Renderer]:
        leads = path == self._leader
        return [Renderer(look, name, mode, dtype, leads, is_mask) for name, look in self._options.looks]

    def _decoded_schema(self, schema: pa.Schema) -> pa.Schema:
        leaves = {path: codec.fields for path, codec in self._codecs.items()}
        for path, follower in self._followers.items():
            leaves[path] = [pa.field("", pa.from_numpy_dtype(follower.dtype))] * len(self._options.looks)
        fields = [[field] for field in schema]
        for path, own in leaves.items():
            at = schema.get_field_index(path[0])
            is_boxes = shown(path) in self._options.boxes and _is_list_of_open_lists(type_at(schema, path))
            metadata = array_field(pa.null(), (0, 4)).metadata if is_boxes else None
            self._fields[path] = fields[at] = [
                with_leaf(field, path[1:], leaf, metadata).with_name(name)
                for field, name, leaf in zip(cycle(fields[at]), self._names(path[0]), own)
            ]
        decoded = pa.schema([field for each in fields for field in each], schema.metadata)
        for field in chain(*self._fields.values()) if self._options.views else ():
            if len(decoded.get_all_field_indices(field.name)) > 1:
                raise ValueError(f"views= would make {field.name!r}, which the data has already. Choose other names.")
        return without_features(decoded, [path[0] for path in leaves])

    def _names(self, column: str) -> list[str]:
        """Those of the columns that replace it."""
        views = self._options.views
        return [view if column == self.media[0][0] else f"{view}_{column}" for view in views] or [column]

    def decode_rows(self, rows: Rows, keys: np.ndarray | None, spread: Spread, allocate: Allocate) -> Decoded:
        """`keys` has a uint64 for each row, from which its random numbers come; None if nothing is random."""
        decoded = Decoded({}, [], [])
        cuts: list[list[Cut] | None] = []
        sizes = {name: sizes_in(rows, name, self._options.max_pixels) for name in self._size_columns}
        for path, codec in self._codecs.items():
            at = rows.schema.get_field_index(path[0])
            is_plain = len(path) == 1 and not depth_of(rows.schema.field(at).type) and not isinstance(codec, VideoCodec)
            by_view = [None if is_plain else _leaves(rows, path, field, decoded) for field in self._fields[path]]
            leaves = by_view[0]
            row_of = leaves.rows if leaves else np.arange(len(rows))
            files = files_of(leaves.values) if leaves else files_in(rows, at)
            work = Work(files, spread, allocate, Draws(None if keys is None else keys[row_of]), self._options.views)
            work.sizes = {name: [each[row] for row in row_of] for name, each in sizes.items()}
            if path not in self.media:
                work.cuts = [cuts[row] for row in row_of]
            if leaves and isinstance(codec, VideoCodec):
                work.times = codec.times_in(rows, leaves)
                work.scales = codec.scales_in(leaves)
            try:
                columns = codec.decode(work)
            except Refused as refusal:
                error = refusal.at(shown(path), rows.origin()(int(row_of[refusal.index])))
                raise error from error.__cause__
            self.holds_gil = work.holds_gil
            if path == self._leader:
                cuts = work.cuts
            for field, own, values in zip(self._fields[path], by_view, columns):
                decoded.columns[field.name] = own.rebuild(values, field.type) if own else values
            decoded.failures.extend(Finding(shown(path), int(row_of[index]), why) for index, why in work.failures)
            decoded.losses.extend(Finding(shown(path), int(row_of[index]), loss) for loss, index in work.losses.items())
        for path, follower in self._followers.items():
            for view, field in enumerate(self._fields[path]):
                leaves = _leaves(rows, path, field, decoded)
                try:
                    moved = follower.follow(leaves, [each[view] if each else None for each in cuts])
                except Refused as refusal:
                    raise refusal.at(shown(path), rows.origin()(int(refusal.index))) from None
                decoded.columns[field.name] = leaves.rebuild(moved, field.type)
        return decoded


def _is_list_of_open_lists(type: pa.DataType) -> bool:
    """Whether it has two levels, and nothing tells the length of the inner lists where there are none."""
    return depth_of(type) == 2 and not pa.types.is_fixed_size_list(kinds.storage_type(type).value_type)


def _leaves(rows: Rows, path: ColumnPath, made: pa.Field, decoded: Decoded) -> Leaves:
    """In the column that is being made, as the paths so far have left it."""
    if made.name in decoded.columns:
        return leaves_of(decoded.columns[made.name], path[1:])
    return leaves_of(in_one_array(rows.named(path[0])), path[1:])


def _check_kinds(options: DecodeOptions, media: dict[ColumnPath, str]) -> None:
    present = set(media.values())
    if "video" in present:
        present.add("image")
    for kind in KINDS:
        if kind not in present and (given := options.given(kind)):
            found = {shown(path): each for path, each in media.items()}
            raise ValueError(
                f"{given[0]}= applies to {kind} columns, but those to decode are {found}. Leave it out, or state the "
                f"kinds, as in columns={{'name': {kind!r}}}. Videos need frames=."
            )


def _check_clips(schema: pa.Schema, options: DecodeOptions, media: dict[ColumnPath, str]) -> None:
    videos = [path for path, kind in media.items() if kind == "video"]
    if (given := options.given("video")) and all(is_frame(leaf_at(schema, path)) for path in videos):
        raise ValueError(
            f"{given[0]}= takes frames from whole videos, but each value of {shown(videos[0])!r} is one frame already. "
            "Leave it out. For several frames a row, call arrow_window(offsets=) first."
        )


def _check_views(options: DecodeOptions, media: dict[ColumnPath, str]) -> None:
    if options.views and len(media) > 1:
        raise ValueError(f"views= are of one column, but {list(map(shown, media))} are to be decoded. Name one.")


def _leader(schema: pa.Schema, media: dict[ColumnPath, str]) -> ColumnPath:
    for path, kind in media.items():
        if kind == "image" and not any(depth_of(type_at(schema, path[: step + 1])) for step in range(len(path))):
            return path
    raise ValueError(
        "masks=, boxes= and keypoints= follow a column with one image in each row, but there are only videos or "
        "lists of images."
    )


def _followers(schema: pa.Schema, options: DecodeOptions) -> dict[ColumnPath, Follower]:
    followers = {}
    for name, format in [*options.boxes.items(), *options.keypoints.items()]:
        path = named_path(schema, name)
        type = type_at(schema, path)
        number = innermost_type(type)
        is_number = pa.types.is_integer(number) or pa.types.is_floating(number) or pa.types.is_null(number)
        if not (depth_of(type) and is_number):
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


def _dtypes(
    schema: pa.Schema, options: DecodeOptions, images: list[ColumnPath], masks: list[ColumnPath]
) -> dict[ColumnPath, np.dtype]:
    """Those that the user has stated. One for all columns does not apply to masks."""
    if not isinstance(options.dtype, dict):
        return {path: np.dtype(options.dtype) for path in images if options.dtype}
    dtypes = {path: np.dtype(dtype) for name, dtype in options.dtype.items() for path in file_paths(schema, name)}
    if stray := [shown(path) for path in dtypes if path not in images + masks]:
        raise ValueError(f"dtype= names {stray}, but only images and masks that are decoded have a dtype.")
    return dtypes
