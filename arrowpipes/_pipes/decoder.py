"""Decoding images and audio."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from .._arrow.rows import Rows
from .._columns.media.decoder import MediaDecoder
from .._columns.media.finding import file_paths, marked_media
from .._columns.media.leaves import find_path
from .._columns.media.options import Options
from .._flow.program import Program
from .._flow.steps.decoding import ON_ERROR, Decode
from .._flow.steps.mapping import name_of
from .arguments import call, column_names, one_of, seed_of
from .base import ArrowPipe, Columns
from .encoder import as_pipe


class ArrowDecoder(ArrowPipe[pa.Table]):
    """Decodes JPEG, PNG and WebP images to uint8 CHW, and WAV, FLAC and MP3 audio to float samples with their rate.

    It also crops, resizes and flips, and decodes no more of a file than that needs. A row's random draws depend only
    on `seed`, its source, the epoch, the pass and its number, so they are the same on any topology and after a resume.

    Args:
        source: The pipe of encoded files.
        columns: The columns to decode, or a dict from name to "image" or "audio". By default, those that `datasets`
            marked as Image or Audio. Files may lie inside lists and structs; "column.field" names a struct's field.
        size: Resize images to (height, width).
        mode: Convert images to "RGB", "L" or "RGBA"; or "P" for a palette's numbers.
        sample_rate: Resample audio to this rate.
        on_error: "raise", or "skip" the row, or make the value "null". Both warn, and count in `failures`.
        max_pixels: A larger image is refused before it is decoded. The default is 8,192 x 8,192.
        crop: "random", as torchvision's `RandomResizedCrop` to `size`; or "center", after `resize`. For audio, which
            `duration` seconds to keep.
        resize: Bring each image's shorter side to this length. For a centre crop, the default just covers `size`.
        flip: The probability that an image is mirrored from left to right.
        scale: The least and the most of an image's area that a random crop takes. The default is (0.08, 1).
        ratio: The least and the most width over height of a random crop. The default is (3/4, 4/3).
        transform: `transform(array, rng)` gets each image last, as (height, width, channels), in threads. It returns
            such an array, a tensor of (channels, height, width) or a Pillow image.
        dtype: "uint8", "uint16" for 16-bit images as stored, or "float32"; or a dict from column to one of these.
        masks: Columns of label images, which are decoded as stored and follow the first image column's crop and flip.
        boxes: Columns of boxes that follow it too, or a dict from column to "xyxy" (the default), "xywh" or "cxcywh".
        keypoints: The same for points, with the formats "xy" (the default) and "xyv".
        flip_pairs: The keypoints of an object that trade places in a flip, as pairs of their numbers.
        mono: Give audio as a plain list of samples, the mean of its channels.
        duration: The most seconds that `crop` keeps of each clip.
        seed: Changes the random draws.

    >>> import io, pyarrow as pa
    >>> from PIL import Image
    >>> from arrowpipes import ArrowReader
    >>> Image.new("RGB", (6, 4)).save(file := io.BytesIO(), "PNG")
    >>> pipe = ArrowReader(pa.table({"photo": [file.getvalue()]})).arrow_decode("photo")
    >>> pipe.arrow_to_tensor().peek()["photo"].shape
    torch.Size([3, 4, 6])
    >>> crops = ArrowReader(pa.table({"photo": [file.getvalue()]})).arrow_decode("photo", size=(2, 2), crop="random")
    >>> crops.arrow_to_tensor().peek()["photo"].shape
    torch.Size([3, 2, 2])
    """

    def __init__(
        self,
        source: Iterable[Any],
        columns: Columns | Mapping[str, str] | None = None,
        *,
        size: tuple[int, int] | None = None,
        mode: str | None = None,
        sample_rate: int | None = None,
        on_error: str = "raise",
        max_pixels: int | None = None,
        crop: str | None = None,
        resize: int | None = None,
        flip: float | None = None,
        scale: tuple[float, float] | None = None,
        ratio: tuple[float, float] | None = None,
        transform: Callable[[np.ndarray, np.random.Generator], Any] | None = None,
        dtype: Any = None,
        masks: Columns | None = None,
        boxes: Columns | Mapping[str, str] | None = None,
        keypoints: Columns | Mapping[str, str] | None = None,
        flip_pairs: Iterable[tuple[int, int]] | None = None,
        mono: bool = False,
        duration: float | None = None,
        seed: int = 0,
    ) -> None:
        pipe, on_error = as_pipe(source), one_of("on_error", on_error, ON_ERROR)
        named = columns if columns is None or isinstance(columns, Mapping) else column_names(columns)
        seed = seed_of(seed)
        given: dict[str, Any] = {"size": size, "mode": mode, "sample_rate": sample_rate}
        options = Options(
            **given,
            max_pixels=max_pixels,
            crop=crop,
            resize=resize,
            flip=flip,
            scale=scale,
            ratio=ratio,
            transform=transform,
            dtype=dtype,
            masks=masks,
            boxes=boxes,
            keypoints=keypoints,
            flip_pairs=flip_pairs,
            mono=mono,
            duration=duration,
        )
        label = call(
            "arrow_decode",
            columns=named,
            **given,
            on_error=on_error != "raise" and on_error,
            max_pixels=max_pixels,
            **_shown(options),
            seed=(options.is_random and seed) or None,
        )
        sample = _sample(pipe._program, named) if isinstance(named, list) else None
        make = partial(MediaDecoder, columns=named, options=options, sample=sample)
        # Released chains stay as they were written, since a later shuffler's order depends on where they decode.
        suits_batches = bool(crop or resize or mono) and transform is None
        is_random = crop == "random" or 0 < (flip or 0) < 1
        draws = seed if options.is_random else None
        step = Decode(make, on_error, label, draws, transform is not None, is_random, suits_batches)
        super().__init__(pipe._program.then(step), pipe)


def _shown(options: Options) -> dict[str, Any]:
    """Options as they were checked, so that two ways to write one give the same label."""
    names = ["crop", "resize", "flip", "scale", "ratio", "dtype", "masks", "boxes", "keypoints", "flip_pairs"]
    shown = {name: getattr(options, name) or None for name in [*names, "mono", "duration"]}
    return {**shown, "transform": options.transform and name_of(options.transform)}


def _sample(program: Program, names: list[str]) -> pa.Table | None:
    """The first files, where only they can tell images from audio."""
    schema = program.unbatched.known_schema
    if schema is not None and {path for name in names for path in file_paths(schema, name)} <= set(
        marked_media(schema)
    ):
        return None
    sample = program.unbatched.sample()
    if sample is None:
        return None
    paths = filter(None, (find_path(sample.schema, name) for name in names))
    wanted = sample.select(list(dict.fromkeys(path[0] for path in paths)))
    first = np.arange(min(16, wanted.num_rows))
    return Rows.of(wanted, False, str).take(first).table()  # a slice would keep its parent
