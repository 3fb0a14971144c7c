"""A column of image files to arrays of (channels, height, width), all in one buffer."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from ..._arrow.memory import arrow_integers, empty
from ..._plan.ranges import offsets_of
from ..._util import budgets
from .geometry import Geometry
from .image_codecs import CHANNELS
from .nesting import nest, null_mask
from .pillow import library
from .planes import write_planes
from .png import Png
from .rendering import Renderer
from .work import Work


class ImageCodec:
    def __init__(self, renderer: Renderer) -> None:
        for module in ("PIL", "imagecodecs", "kornia_rs", "simplejpeg", "tifffile"):
            library(module)  # a missing one is reported now, not as a failure of every file
        self._renderer, self._dtype = renderer, renderer.dtype
        options, mode = renderer.options, renderer.mode
        channels = 1 if renderer.is_mask else CHANNELS.get(mode or "", 0)
        #: 0 is a size that may vary.
        self._shape = (channels, *(options.size or (0, 0)))
        self._is_fixed = bool(options.size and mode and not options.transform)
        value = pa.from_numpy_dtype(self._dtype)
        self.type = pa.large_list(pa.large_list(pa.large_list(value)))
        #: For values that are nested lists: the shape that a row without any gives them.
        self.usual_shape: tuple[int, ...] | None = self._shape
        if self._is_fixed:
            self.type, self.usual_shape = pa.fixed_shape_tensor(value, self._shape), None

    def decode(self, work: Work) -> pa.Array:
        if (column := self._decode_alike(work)) is not None:
            work.holds_gil = True
            return column
        return self._decode_in_place(work) if self._is_fixed else self._decode_any(work)

    def _decode_in_place(self, work: Work) -> pa.Array:
        """Each image goes to its place in the column while it is still in the CPU's cache."""
        target = empty((len(work.files), *self._shape), self._dtype, work.allocate)

        def place(data: bytes, index: int) -> bool:
            write_planes(self._renderer.render(data, index, work, padded=True), target[index])
            return True

        nulls = np.array([placed is None for placed in work.map(place)], bool)
        target[nulls] = 0
        return self._column(target, np.empty(0), nulls)

    def _decode_any(self, work: Work) -> pa.Array:
        render = self._renderer.render_mask if self._renderer.is_mask else self._renderer.render
        images = work.map(lambda data, index: render(data, index, work))
        sizes = [(0, 0, 0) if image is None else image.shape for image in images]
        shapes = np.array(sizes, np.int64).reshape(-1, 3)[:, [2, 0, 1]]
        starts = offsets_of(shapes.prod(axis=1))
        pixels = empty((int(starts[-1]),), self._dtype, work.allocate)

        def place(start: int, stop: int) -> None:
            for index in range(start, stop):
                if (image := images[index]) is not None:
                    write_planes(image, pixels[starts[index] : starts[index + 1]].reshape(shapes[index]))

        work.spread(place, len(images))
        return self._column(pixels, shapes, shapes[:, 0] == 0)

    def _decode_alike(self, work: Work) -> pa.Array | None:
        """The column, if all files are small plain PNGs of the shape wanted. That spares them most of the Python."""
        renderer, options, files = self._renderer, self._renderer.options, work.files
        is_plain = options.geometry == Geometry(options.size) and not options.transform and self._dtype == np.uint8
        if not is_plain or options.has_followers or not files:
            return None
        first = Png.open(files[0])
        if not first or not first.is_small or first.height * first.width > options.max_pixels:
            return None

        def read(data: bytes | str | None) -> np.ndarray:
            png = Png.open(data)
            if not png or png[1:] != first[1:] or (pixels := png.whole()) is None:
                raise ValueError("it is unlike the first")
            return pixels

        try:
            height, width, channels = read(files[0]).shape
            if options.size not in (None, (height, width)) or (renderer.mode and self._shape[0] != channels):
                return None
            target = empty((len(files), channels, height * width), self._dtype, work.allocate)
            step = max(1, budgets.LEAST_WORK // target[0].size)
            for start in range(0, len(files), step):
                joined = np.frombuffer(b"".join(map(read, files[start : start + step])), np.uint8)  # type: ignore[arg-type]
                target[start : start + step] = joined.reshape(-1, height * width, channels).transpose(0, 2, 1)
        except Exception:  # codecs report damage with all sorts of exceptions
            return None
        return self._column(target, np.tile([channels, height, width], (len(files), 1)), np.zeros(len(files), bool))

    def _column(self, pixels: np.ndarray, shapes: np.ndarray, nulls: np.ndarray) -> pa.Array:
        values = arrow_integers(pixels.reshape(-1))
        if not self._is_fixed:
            return nest(values, shapes, null_mask(nulls))
        storage = pa.FixedSizeListArray.from_arrays(values, type=self.type.storage_type, mask=null_mask(nulls))
        return self.type.wrap_array(storage)
