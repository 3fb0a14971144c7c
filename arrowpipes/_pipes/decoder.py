"""Decoding images, audio and video."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from .._columns.media.annotations import BOX_FORMATS, KEYPOINT_FORMATS
from .._columns.media.decoder import MediaDecoder
from .._columns.media.image_codecs import CHANNELS
from .._columns.media.options import DecodeOptions
from .._flow.steps.decoding import ON_ERROR, Decode
from .._flow.steps.mapping import name_of
from .._util.failing import MAX_FAILED
from . import decode_arguments as checked
from .arguments import call, column_names, failed_share, one_of, optional_whole, seed_of
from .base import ArrowPipe, Columns
from .encoder import as_pipe
from .first_files import refuse_twin_views, sample_for
from .video_finder import VideoFinder

_MAX_PIXELS = 8192 * 8192


class ArrowDecoder(ArrowPipe[pa.Table]):
    """Decodes images to (channels, height, width), videos to frames of those, and audio to samples with their rate.

    It also crops, resizes and flips, and decodes no more of a file than that needs. A row's random draws depend only
    on `seed`, its source, the epoch, the pass and its number, so they are the same on any topology and after a resume.

    Args:
        source: The pipe of encoded files.
        columns: The columns to decode, or a dict from name to "image", "audio" or "video". By default, a
            robot's cameras and what `datasets` marked as media. Files may lie inside lists and structs;
            "column.field" names a struct's field. A struct of `video` and `timestamp` is one frame. A depth
            camera gives float32 millimetres, which are cut as masks are.
        size: Resize images to (height, width), or to each row's own size in the column of this name.
        mode: Convert images to "RGB", "L" or "RGBA"; or "P" for a palette's numbers.
        sample_rate: Resample audio to this rate. The default is that of the column's `Audio` feature, if it has one.
        on_error: "raise", or "skip" the row, or make the value "null". Both warn, and count in `failures`.
        max_failed: With those two, it is an error if more than this share of 1,000 or more rows has failed.
        max_pixels: A larger image is refused before it is decoded. The default is 8,192 x 8,192.
        crop: "random", as torchvision's `RandomResizedCrop` to `size`; or "center", after `resize`. For audio, which
            `duration` seconds to keep. For video it also places the clip, which otherwise begins at the start.
        resize: Bring each image's shorter side to this length. For a centre crop, the default just covers `size`.
        flip: The probability that an image is mirrored from left to right.
        scale: The least and the most of an image's area that a random crop takes. The default is (0.08, 1).
        ratio: The least and the most width over height of a random crop. The default is (3/4, 4/3).
        transform: `transform(array, rng)` gets each image last, as (height, width, channels), in threads. It returns
            an array, a tensor or a Pillow image, with the channels first or last.
        dtype: "uint8", "uint16" or "float32"; or a dict from column to one of these. The default is uint8 with a
            `mode`, and otherwise the type in which the first image is stored.
        masks: Columns of label images, which are decoded as stored and follow the first image column's crop and flip.
        boxes: Columns of boxes that follow it too, or a dict from column to "xyxy" (the default), "xywh" or "cxcywh".
            With an "n" at its end, a format is in fractions of the image's size.
        keypoints: The same for points, with the formats "xy" (the default) and "xyv".
        flip_pairs: The keypoints of an object that trade places in a flip, as pairs of their numbers.
        annotated: Whether masks, boxes and keypoints were drawn on the "upright" image, or on the "stored" pixels
            before their EXIF turn. By default a mask's shape tells, and coordinates are upright.
        mono: Give audio as a plain list of samples, the mean of its channels.
        duration: The most seconds that `crop` keeps of each clip.
        interpolation: The filter that resizes, "bilinear" or "bicubic". Both are Pillow's antialiased ones.
        pad: Fit the whole image into the middle of `size`, and fill the rest with this value. Masks get 0.
        views: A dict from a new column's name to its own `size`, `crop`, `resize`, `flip`, `scale`, `ratio`,
            `interpolation`, `pad` and `transform`. The views share one decode, replace its column, and draw apart.
            Masks, boxes and keypoints follow each, into columns named `<view>_<column>`.
        frames: How many frames to take from a video. Without `fps` they span it.
        fps: How many frames to take for each second. Without `frames` they run to the video's end.
        times: Take the frames that are shown at these seconds, or at each row's in the column of this name.
        storage_options: Endpoint, credentials and the like, for videos' URLs. Only those in `columns` are fetched.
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
        size: tuple[int, int] | str | None = None,
        mode: str | None = None,
        sample_rate: int | None = None,
        on_error: str = "raise",
        max_failed: float = MAX_FAILED,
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
        annotated: str | None = None,
        mono: bool = False,
        duration: float | None = None,
        interpolation: Literal["bilinear", "bicubic"] = "bilinear",
        pad: float | None = None,
        views: Mapping[str, Mapping[str, Any]] | None = None,
        frames: int | None = None,
        fps: float | None = None,
        times: Iterable[float] | str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> None:
        pipe, on_error = as_pipe(source), one_of("on_error", on_error, ON_ERROR)
        named = columns if columns is None or isinstance(columns, Mapping) else column_names(columns)
        seed = seed_of(seed)
        look = {
            "size": size,
            "crop": crop,
            "resize": resize,
            "flip": flip,
            "scale": scale,
            "ratio": ratio,
            "interpolation": interpolation,
            "pad": pad,
            "transform": transform,
        }
        options_with = partial(
            DecodeOptions,
            mode=checked.choice("mode", mode, CHANNELS),
            sample_rate=optional_whole("sample_rate", sample_rate),
            max_pixels=optional_whole("max_pixels", max_pixels) or _MAX_PIXELS,
            dtype=checked.dtype(dtype),
            masks=checked.names(masks),
            boxes=checked.formats("boxes", boxes, BOX_FORMATS),
            keypoints=checked.formats("keypoints", keypoints, KEYPOINT_FORMATS),
            flip_pairs=checked.pairs(flip_pairs),
            annotated=checked.choice("annotated", annotated, ("upright", "stored")),
            mono=bool(mono),
            duration=checked.positive("duration", duration),
            frames=checked.frames(frames),
            fps=checked.positive("fps", fps),
            times=checked.times(times),
        )
        own = {
            name: options_with(**checked.look({**look, **each}), views={})
            for name, each in checked.views(views).items()
        }
        options = options_with(**checked.look({} if own else look), views=own)
        draws = options.is_random or options.calls_user
        label = call(
            "arrow_decode",
            columns=named,
            size=size,
            mode=mode,
            sample_rate=sample_rate,
            on_error=on_error != "raise" and on_error,
            max_pixels=max_pixels,
            **_shown(options),
            seed=(draws and seed) or None,
        )
        sample = sample_for(pipe._program.unbatched, named, options)
        finder = VideoFinder(pipe._program.unbatched, named is not None, storage_options)
        make = partial(MediaDecoder, columns=named, options=options, sample=sample, find=finder)
        given = pipe._program.unbatched.known_schema
        step = Decode(make, options, on_error, failed_share(max_failed), seed, label, given)
        program = pipe._program.then(step)
        if step.needs_keys:
            refuse_twin_views(pipe._program.unbatched, step)
        super().__init__(program, pipe)


def _shown(options: DecodeOptions) -> dict[str, Any]:
    """Options as they were checked, so that two ways to write one give the same label."""
    names = ["crop", "resize", "flip", "scale", "ratio", "dtype", "masks", "boxes", "keypoints", "flip_pairs"]
    shown = {name: getattr(options, name) or None for name in [*names, "mono", "duration"]}
    shown["transform"] = options.transform and name_of(options.transform)
    shown["annotated"] = options.annotated == "stored" and "stored"  # "upright" changes no default result
    shown |= {name: getattr(options, name) for name in ("interpolation", "pad", "frames", "fps", "times")}
    views = {name: {"size": view.size or view.size_column, **_shown(view)} for name, view in options.views.items()}
    return {**shown, "views": {name: call("view", **each) for name, each in views.items()} or None}
