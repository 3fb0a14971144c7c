"""A column of image files to arrays of (channels, height, width), all in one buffer."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ..._arrow.memory import arrow_integers, empty
from . import image_codecs
from .geometry import Geometry
from .image_codecs import CHANNELS
from .nesting import nest, null_mask
from .planes import write_planes
from .rendering import Renderer
from .work import Work

# Up to this size, moving the channels takes less time than handing the work to threads.
_SMALL_BYTES = 1 << 21
_CACHED_BYTES = 1 << 18


class ImageCodec:
    """With `follows`, the files are masks, each cut as its image was."""

    def __init__(self, renderer: Renderer, follows: bool = False) -> None:
        image_codecs.check_libraries()
        self._renderer, self._dtype, self._follows = renderer, renderer.dtype, follows
        self._render = renderer.render_mask if follows else renderer.render
        size, mode, value = renderer.geometry.size, renderer.mode, pa.from_numpy_dtype(renderer.dtype)
        self._shape = (CHANNELS[mode], *size) if size and mode and not renderer.transform else None
        #: For values that are nested lists: the shape that a row without any gives them. 0 is a size that may vary.
        self.usual_shape: tuple[int, ...] | None = None
        if not self._shape:
            self.usual_shape = (1 if follows else CHANNELS.get(mode or "", 0), *(size or (0, 0)))
        if self._shape:
            self.type = pa.fixed_shape_tensor(value, self._shape)
        else:
            self.type = pa.large_list(pa.large_list(pa.large_list(value)))

    def gains_from_threads(self, files: Sequence[Any]) -> bool:
        """False for small PNGs, judged by a few: their codec holds the GIL, so threads would only queue for it."""
        if self._renderer.transform or self._renderer.geometry.crop or self._renderer.geometry.resize:
            return True
        return not all(map(image_codecs.is_small_png, files[:: len(files) // 8 + 1]))

    def decode(self, work: Work, threads: bool, keeps_cuts: bool) -> pa.Array:
        if not threads and not keeps_cuts and (column := self._decode_alike(work)) is not None:
            return column
        if self._shape:
            return self._decode_in_place(work, self._shape, threads)
        return self._assemble(work.map(lambda data, index: self._render(data, index, work), threads), work)

    def _decode_in_place(self, work: Work, shape: tuple[int, ...], threads: bool) -> pa.Array:
        """Each image goes to its place in the column while it is still in the CPU's cache."""
        target = empty((len(work.files), *shape), self._dtype, work.allocate)

        def place(data: bytes, index: int) -> bool:
            write_planes(self._renderer.render_padded(data, index, work), target[index])
            return True

        nulls = np.array([placed is None for placed in work.map(place, threads)], bool)
        target[nulls] = 0
        return self._column(target, np.empty(0), null_mask(nulls))

    def _assemble(self, images: Sequence[np.ndarray | None], work: Work) -> pa.Array:
        """The column of `images`, with the channels moved to the front as each is written to its place."""
        shapes = [(0, 0, 0) if image is None else (image.shape[2], *image.shape[:2]) for image in images]
        starts = [0, *itertools.accumulate(channels * height * width for channels, height, width in shapes)]
        pixels = empty((starts[-1],), self._dtype, work.allocate)

        def place(start: int, stop: int) -> None:
            for index in range(start, stop):
                if (image := images[index]) is not None:
                    write_planes(image, pixels[starts[index] : starts[index + 1]].reshape(shapes[index]))

        if pixels.nbytes <= _SMALL_BYTES:
            place(0, len(images))
        else:
            work.spread(place, len(images))
        nulls = np.array([image is None for image in images], bool)
        return self._column(pixels, np.array(shapes, np.int64).reshape(-1, 3), null_mask(nulls))

    def _decode_alike(self, work: Work) -> pa.Array | None:
        """The column, if all files are sound, plain and of the shape wanted; else None.

        It spares small images most of the Python that each would cost.
        """
        renderer, files = self._renderer, work.files
        only_sized = renderer.geometry == Geometry(renderer.geometry.size)
        if self._follows or not only_sized or self._dtype != np.uint8 or not files:
            return None

        def read(data: Any) -> Any:
            return image_codecs.read_plain(data, renderer.max_pixels).pixels  # type: ignore[union-attr]

        try:
            shape = height, width, channels = read(files[0]).shape
            if renderer.geometry.size not in (None, (height, width)):
                return None
            if renderer.mode and CHANNELS[renderer.mode] != channels:
                return None
            target = empty((len(files), channels, height * width), self._dtype, work.allocate)
            step = max(1, _CACHED_BYTES // target[0].size)
            for start in range(0, len(files), step):
                images = list(map(read, files[start : start + step]))
                if any(image.shape != shape for image in images):
                    return None
                joined = np.frombuffer(b"".join(images), np.uint8).reshape(len(images), -1, channels)
                target[start : start + step] = joined.transpose(0, 2, 1)
        except Exception:  # codecs report damage with all sorts of exceptions
            return None
        return self._column(target, np.tile([channels, height, width], (len(files), 1)), None)

    def _column(self, pixels: np.ndarray, shapes: np.ndarray, mask: pa.Array | None) -> pa.Array:
        values = arrow_integers(pixels.reshape(-1))
        if self._shape:
            storage = pa.FixedSizeListArray.from_arrays(values, type=self.type.storage_type, mask=mask)
            return self.type.wrap_array(storage)
        return nest(values, shapes, mask)
