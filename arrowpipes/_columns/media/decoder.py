"""Decoding the media of a schema's rows, and moving their masks, boxes and keypoints along."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._arrow.features import ROW_IS_ARRAY, declared_features, without_features
from ..._arrow.memory import Allocate
from ..._arrow.rows import Rows
from .annotations import Follower
from .audio import AudioCodec
from .draws import Draws
from .files import files_in, files_of
from .finding import file_paths, find_media, first_dtype, first_rate, named_path
from .geometry import Cut
from .images import ImageCodec
from .leaves import Path, feature_at, item_type, leaves_of, shown, type_at, with_leaf
from .options import DecodeOptions
from .rendering import Renderer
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
    """Decodes the columns `columns` of tables with `schema`; by default those that `datasets` marked as media.

    `columns` is a list of names, or a dict from name to "image" or "audio". `sample` has the first files, which tell
    what neither it nor the schema does.
    """

    def __init__(
        self,
        schema: pa.Schema,
        columns: Sequence[str] | Mapping[str, str] | None,
        options: DecodeOptions,
        sample: pa.Table | None,
    ) -> None:
        masks = [path for name in options.masks for path in file_paths(schema, name)]
        media = find_media(schema, columns, masks, sample, "audio" if options.given("audio") else "image")
        _check_kinds(options, media)
        self._followers = _followers(schema, options)
        #: The images that masks, boxes and keypoints follow.
        self._leader = _leader(schema, media) if options.has_followers else None
        dtypes = _dtypes(schema, options, [path for path in media if media[path] == "image"], masks)
        # Masks come last, since they need their images' cuts.
        self._codecs: dict[Path, ImageCodec | AudioCodec] = {}
        for path, kind in media.items():
            recorded = feature_at(declared_features(schema), path) or {}
            if kind == "audio":
                rate = options.sample_rate or recorded.get("sampling_rate")
                self._codecs[path] = AudioCodec(options, rate, None if rate else first_rate(sample, path))
                continue
            mode = options.mode or (recorded["mode"] if recorded.get("mode") in ("L", "RGB", "RGBA") else None)
            dtype = dtypes.get(path, _BYTE if mode else first_dtype(sample, path))
            self._codecs[path] = ImageCodec(Renderer(options, mode, dtype, path in dtypes, leads=path == self._leader))
        for path in masks:
            self._codecs[path] = ImageCodec(Renderer(options, None, dtypes.get(path, _BYTE), is_mask=True))
        #: Where the files are that are decoded, but for the masks.
        self.media = list(media)
        #: Whether the latest files were of a kind that gains nothing from threads.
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
            is_boxes = shown(path) in options.boxes and _is_list_of_open_lists(type_at(schema, path))
            fields[at] = with_leaf(fields[at], path[1:], leaf, _as_array((0, 4)) if is_boxes else None)
            self._types[path] = fields[at].type
        self.schema = without_features(pa.schema(fields, schema.metadata), [path[0] for path in leaves])

    def decode_rows(self, rows: Rows, keys: np.ndarray | None, spread: Spread, allocate: Allocate) -> Decoded:
        """`keys` has a uint64 for each row, from which its random numbers come; None if nothing is random."""
        decoded = Decoded({}, [], [])
        cuts: list[Cut | None] = []
        for path, codec in self._codecs.items():
            at = rows.schema.get_field_index(path[0])
            is_nested = len(path) > 1 or _depth(rows.schema.field(at).type)
            leaves = leaves_of(_column(rows, path[0], decoded), path[1:]) if is_nested else None
            row_of = leaves.rows if leaves else np.arange(len(rows))
            files = files_of(leaves.values) if leaves else files_in(rows, at)
            work = Work(files, spread, allocate, Draws(None if keys is None else keys[row_of]))
            if path not in self.media:
                work.cuts = [cuts[row] for row in row_of]
            try:
                values = codec.decode(work)
            except Refused as refusal:
                raise refusal.at(shown(path), rows.origin()(int(row_of[refusal.index]))) from refusal.__cause__
            self.holds_gil = work.holds_gil
            if path == self._leader:
                cuts = work.cuts
            decoded.columns[path[0]] = leaves.rebuild(values, self._types[path]) if leaves else values
            decoded.failures.extend(Finding(shown(path), int(row_of[index]), why) for index, why in work.failures)
            decoded.losses.extend(Finding(shown(path), int(row_of[index]), loss) for loss, index in work.losses.items())
        for path, follower in self._followers.items():
            leaves = leaves_of(_column(rows, path[0], decoded), path[1:])
            try:
                decoded.columns[path[0]] = leaves.rebuild(follower.follow(leaves, cuts), self._types[path])
            except Refused as refusal:
                raise refusal.at(shown(path), rows.origin()(int(refusal.index))) from None
        return decoded


def _as_array(usual_shape: tuple[int, ...] | None) -> dict[bytes, bytes] | None:
    """The metadata of a field whose nested lists are one array."""
    return None if usual_shape is None else {ROW_IS_ARRAY: ",".join(map(str, usual_shape)).encode()}


def _depth(type: pa.DataType) -> int:
    """How many levels of lists it has."""
    type = kinds.storage_type(type)
    return 1 + _depth(type.value_type) if kinds.is_any_list(type) else 0


def _is_list_of_open_lists(type: pa.DataType) -> bool:
    """Whether it has two levels, and nothing tells the length of the inner lists where there are none."""
    return _depth(type) == 2 and not pa.types.is_fixed_size_list(kinds.storage_type(type).value_type)


def _column(rows: Rows, name: str, decoded: Decoded) -> pa.Array:
    """As the paths so far have left it."""
    if name in decoded.columns:
        return decoded.columns[name]
    column = rows.column(rows.schema.get_field_index(name))
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _check_kinds(options: DecodeOptions, media: dict[Path, str]) -> None:
    for kind in ("image", "audio"):
        if kind not in media.values() and (given := options.given(kind)):
            found = {shown(path): each for path, each in media.items()}
            raise ValueError(
                f"{given[0]}= applies to {kind} columns, but those to decode are {found}. "
                f"Leave it out, or state the kinds, as in columns={{'name': {kind!r}}}."
            )


def _leader(schema: pa.Schema, media: dict[Path, str]) -> Path:
    for path, kind in media.items():
        if kind == "image" and not any(_depth(type_at(schema, path[: step + 1])) for step in range(len(path))):
            return path
    raise ValueError(
        "masks=, boxes= and keypoints= follow a column with one image in each row, but all images here are in lists."
    )


def _followers(schema: pa.Schema, options: DecodeOptions) -> dict[Path, Follower]:
    followers = {}
    for name, format in [*options.boxes.items(), *options.keypoints.items()]:
        path = named_path(schema, name)
        type = type_at(schema, path)
        number = item_type(type)
        is_number = pa.types.is_integer(number) or pa.types.is_floating(number) or pa.types.is_null(number)
        if not (_depth(type) and is_number):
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


def _dtypes(schema: pa.Schema, options: DecodeOptions, images: list[Path], masks: list[Path]) -> dict[Path, np.dtype]:
    """Those that the user has stated. One for all columns does not apply to masks."""
    if not isinstance(options.dtype, dict):
        return {path: np.dtype(options.dtype) for path in images if options.dtype}
    dtypes = {path: np.dtype(dtype) for name, dtype in options.dtype.items() for path in file_paths(schema, name)}
    if stray := [shown(path) for path in dtypes if path not in images + masks]:
        raise ValueError(f"dtype= names {stray}, but only images and masks that are decoded have a dtype.")
    return dtypes
