"""JPEG photos are shuffled, cropped at random to 224 x 224 and flipped, in the first epoch of a new process, with
finding the files and starting the workers. It is the photos job with other image, row-group and batch sizes, and from
a folder and from tar shards. The map-style data set and `webdataset` crop with Pillow. Ten crops are two of 224 and
eight of 96 from each photo, as DINO takes them.
The error is the mean distance, in grey levels, from Pillow's antialiased result for the same crop.
"""

from __future__ import annotations

import io
import math
import time
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
from torch.utils.data import DataLoader, Dataset

from ..measuring import rows_in, warm
from ..media_data import PHOTOS, distinct_photos, photo_folder, photo_shards
from ..model import SPEED, Case, Comparison, Suite, Target
from ..workloads import Workload
from .jobs import batches_of, get_ready

SIDE = 224
USUAL = PHOTOS["photos@usual"]
VIEWS = {f"global{number}": {"size": (SIDE, SIDE), "scale": (0.4, 1)} for number in range(2)}
VIEWS |= {f"local{number}": {"size": (96, 96), "scale": (0.05, 0.4)} for number in range(8)}
Box = tuple[int, int, int, int]


def first_epoch(make: Callable[[], Iterable[dict]], rows: int) -> dict:
    start, seen = time.perf_counter(), 0
    for batch in make():
        seen += rows_in(batch)
        end = time.perf_counter()
    if seen != rows:
        raise RuntimeError(f"{seen} rows in an epoch of {rows}")
    return {"rows_per_s": rows / (end - start)}


def _random_box(width: int, height: int, rng: np.random.Generator, scale: tuple[float, float] = (0.08, 1)) -> Box:
    """Left, top, width and height, as torchvision's `RandomResizedCrop` draws them."""
    for _ in range(10):
        area, ratio = width * height * rng.uniform(*scale), (4 / 3) ** rng.uniform(-1, 1)
        columns, rows = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if columns <= width and rows <= height:
            return int(rng.integers(width - columns + 1)), int(rng.integers(height - rows + 1)), columns, rows
    columns, rows = min(width, round(height * 4 / 3)), min(height, round(width * 4 / 3))
    return (width - columns) // 2, (height - rows) // 2, columns, rows


def _pillow_crop(image, box: Box) -> np.ndarray:
    left, top, width, height = box
    image = image if image.mode == "RGB" else image.convert("RGB")
    return np.asarray(image.crop((left, top, left + width, top + height)).resize((SIDE, SIDE), 2))  # bilinear


def _pillow_augment(file, rng: np.random.Generator) -> np.ndarray:
    from PIL import Image

    image = Image.open(file)
    pixels = _pillow_crop(image, _random_box(*image.size, rng))
    return (pixels[:, ::-1] if rng.random() < 0.5 else pixels).transpose(2, 0, 1).copy()


def _expert_resize(file: bytes) -> np.ndarray:
    """What the expert's loop makes of a box that is the whole image."""
    import cv2
    import simplejpeg

    height, width = simplejpeg.decode_jpeg_header(file)[:2]
    shrink = next((each for each in (8, 4, 2) if min(width, height) // each >= SIDE), 1)
    pixels = simplejpeg.decode_jpeg(file, min_height=math.ceil(height / shrink), min_width=math.ceil(width / shrink))
    return cv2.resize(pixels, (SIDE, SIDE))


def expert(name: str) -> dict:
    job = PHOTOS[name]
    get_ready("expert", job)
    return first_epoch(lambda: batches_of("expert:2", job), job.rows)


def map_style() -> dict:
    class Photos(Dataset):
        def __init__(self) -> None:
            folders = sorted(photo_folder().iterdir())
            self.files = [(path, label) for label, folder in enumerate(folders) for path in sorted(folder.iterdir())]
            self.rng = np.random.default_rng(0)

        def __len__(self) -> int:
            return len(self.files)

        def __getitem__(self, index: int) -> dict:
            path, label = self.files[index]
            return {"image": _pillow_augment(path, self.rng), "label": label}

    warm(photo_folder().glob("*/*"))
    return first_epoch(lambda: DataLoader(Photos(), USUAL.batch, shuffle=True, num_workers=2), USUAL.rows)


def with_webdataset() -> dict:
    import webdataset

    def augment(sample: dict) -> dict:
        return {"image": _pillow_augment(io.BytesIO(sample["jpg"]), rng), "label": int(sample["cls"])}

    def loader() -> DataLoader:
        samples = webdataset.WebDataset(paths, shardshuffle=len(paths)).shuffle(USUAL.buffer).map(augment)
        return DataLoader(samples, USUAL.batch, num_workers=2)

    paths, rng = sorted(map(str, photo_shards().iterdir())), np.random.default_rng(0)
    warm(paths)
    return first_epoch(loader, USUAL.rows)


def with_arrowpipes(name: str, workers: int) -> dict:
    from arrowpipes import ArrowLoader, ArrowReader

    job, column = PHOTOS.get(name, USUAL), "jpg" if name == "shards" else "image"
    if name in PHOTOS:
        warm(source := job.paths())
    else:
        source = photo_shards() if name == "shards" else photo_folder()
        warm(path for path in source.rglob("*") if path.is_file())

    def loader() -> ArrowLoader:
        rows = ArrowReader(source).arrow_shuffle(job.buffer)
        crops = rows.arrow_decode(column, size=(SIDE, SIDE), mode="RGB", crop="random", flip=0.5)
        return ArrowLoader(crops.arrow_batch(job.batch).arrow_to_tensor(), num_workers=workers)

    return first_epoch(loader, job.rows)


def ten_crops(by: str, workers: int) -> dict:
    """Both sides decode each file once."""
    from PIL import Image

    from arrowpipes import ArrowLoader, ArrowReader

    files = [str(path) for path in sorted(photo_folder().glob("class[01]/*"))]

    class Views(Dataset):
        def __len__(self) -> int:
            return len(files)

        def __getitem__(self, index: int) -> dict:
            image, rng, crops = Image.open(files[index]), np.random.default_rng(index), {"label": 0}
            for name, view in VIEWS.items():
                left, top, width, height = _random_box(*image.size, rng, view["scale"])
                pixels = np.asarray(image.crop((left, top, left + width, top + height)).resize(view["size"], 2))
                crops[name] = (pixels[:, ::-1] if rng.random() < 0.5 else pixels).transpose(2, 0, 1).copy()
            return crops

    def loader() -> Iterable[dict]:
        if by == "pillow":
            return DataLoader(Views(), 32, shuffle=True, num_workers=workers)
        rows = ArrowReader(files).arrow_shuffle().arrow_decode(mode="RGB", crop="random", flip=0.5, views=VIEWS)
        return ArrowLoader(rows.arrow_batch(32).arrow_to_tensor(), num_workers=workers)

    warm(files)
    return first_epoch(loader, len(files))


def quality(of: str, width: int, height: int) -> dict:
    """A crop of the whole image is the one box that all sides can be made to take."""
    from PIL import Image

    from arrowpipes import ArrowReader

    files, box = distinct_photos(((width, height),)), (0, 0, width, height)
    if of == "expert":
        crops = list(map(_expert_resize, files))
    else:
        whole = {"crop": "random", "scale": (1, 1), "ratio": (width / height,) * 2}
        pipe = ArrowReader(pa.table({"image": files})).arrow_decode("image", size=(SIDE, SIDE), mode="RGB", **whole)
        crops = [row["image"].permute(1, 2, 0).numpy() for row in pipe.arrow_to_tensor()]
    wanted = np.array([_pillow_crop(Image.open(io.BytesIO(file)), box) for file in files], np.int16)
    return {"error_levels": float(np.abs(wanted - crops).mean())}


def _speed(name: str, peer: str, case: Case, at_least: float, prepare: Callable[[], object]) -> Comparison:
    ours = {
        label: Case(with_arrowpipes, {"name": name, "workers": workers}, repeated=True)
        for label, workers in {"arrowpipes": 0, "arrowpipes:2": 2}.items()
    }
    return Comparison(name, {**ours, peer: case}, [Target(tuple(ours), (peer,), at_least)], prepare)


def _against_expert(job: Workload) -> Comparison:
    case = Case(expert, {"name": job.name}, repeated=True)
    return _speed(job.name, "expert:2", case, 1.1, job.paths)


def _ten_crops() -> Comparison:
    cases = {
        f"{by}:{workers}": Case(ten_crops, {"by": by, "workers": workers}, repeated=True)
        for by, workers in [("arrowpipes", 0), ("pillow", 2), ("pillow", 3)]
    }
    return Comparison("ten-crops", cases, [Target(("arrowpipes:0",), ("pillow:2", "pillow:3"), 2)], photo_folder)


def _quality(width: int, height: int) -> Comparison:
    size = {"width": width, "height": height}
    cases = {of: Case(quality, {"of": of, **size}) for of in ("arrowpipes", "expert")}
    return Comparison(f"resize-{width}x{height}", cases, [Target(("arrowpipes",), at_most=2.5, metric="error_levels")])


SUITE = Suite(
    "crops",
    "Cropping photos",
    __doc__,
    {**SPEED, "error_levels": "Error of the resize, in grey levels"},
    [
        *(_against_expert(job) for job in PHOTOS.values() if job is not USUAL),
        _speed("folder", "map-style:2", Case(map_style, repeated=True), 2, photo_folder),
        _speed("shards", "webdataset:2", Case(with_webdataset, apart=True, repeated=True), 2, photo_shards),
        _ten_crops(),
        _quality(500, 375),
        _quality(1600, 1200),
    ],
)
