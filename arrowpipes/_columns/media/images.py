"""A column of image files to arrays of (channels, height, width): one column for each view, in one buffer."""

from __future__ import annotations

from functools import partial
from importlib.util import find_spec

import numpy as np
import pyarrow as pa

from ..._arrow.memory import empty
from ..._util import budgets
from .arrays import Arrays
from .geometry import Geometry
from .image_reading import ImageReader
from .pillow import library
from .png import Png
from .work import Work


class ImageCodec:
    def __init__(self, reader: ImageReader) -> None:
        for module in ("PIL", "imagecodecs", "kornia_rs", "simplejpeg", "tifffile"):
            if not find_spec(module):  # a missing one is reported now. Importing them all would delay the first batch
                library(module)
        self._reader = reader
        self._types = [view.array_type() for view in reader.views]
        self.fields = [type.field for type in self._types]

    def decode(self, work: Work) -> list[pa.Array]:
        if (column := self._decode_alike(work)) is not None:
            work.holds_gil = True
            return [column]
        columns = [Arrays(type, work) for type in self._types]
        read = self._reader.read_mask if self._reader.is_mask else self._reader.read

        def draw(data: bytes, index: int) -> bool:
            if (found := read(data, index, work)) is None:
                return False
            stored, cuts = found
            for view, cut, column in zip(self._reader.views, cuts, columns):
                view.draw(stored, cut, index, work, partial(column.room, index))
            work.cuts[index] = cuts
            return True

        filled = work.map(draw)
        return [column.column(filled) for column in columns]

    def _decode_alike(self, work: Work) -> pa.Array | None:
        """The column, if all files are small plain PNGs of the shape wanted. That spares them most of the Python."""
        options, files, type = self._reader.options, work.files, self._types[0]
        is_plain = options.geometry == Geometry(options.size) and not options.transform and type.dtype == np.uint8
        if not is_plain or options.has_followers or options.views or options.size_column or not files:
            return None
        first = Png.open(files[0])
        if not first or not first.is_small or first.height * first.width > options.max_pixels:
            return None

        def read(data: object) -> np.ndarray:
            png = Png.open(data)
            if not png or png[1:] != first[1:] or (pixels := png.whole()) is None:
                raise ValueError("it is unlike the first")
            return pixels

        try:
            height, width, channels = read(files[0]).shape
            if options.size not in (None, (height, width)) or (self._reader.mode and type.shape[0] != channels):
                return None
            target = empty((len(files), channels, height * width), type.dtype, work.allocate)
            step = max(1, budgets.LEAST_WORK // target[0].size)
            for start in range(0, len(files), step):
                joined = np.frombuffer(b"".join(map(read, files[start : start + step])), np.uint8)  # type: ignore[arg-type]
                target[start : start + step] = joined.reshape(-1, height * width, channels).transpose(0, 2, 1)
        except Exception:  # codecs report damage with all sorts of exceptions
            return None
        return type.column(target, np.tile([channels, height, width], (len(files), 1)), np.zeros(len(files), bool))
