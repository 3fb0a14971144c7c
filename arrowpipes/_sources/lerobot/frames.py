"""The frames of a LeRobot data set, with their task as text, and for each camera where its picture lies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._arrow.digests import digest
from ..._arrow.features import declared_features, with_features
from ..._arrow.memory import arrow_integers, string_array
from ..._arrow.rows import Origin
from ..._columns.features.base import Operation
from ..._columns.media.depth import SCALE
from ..._storage.store import File
from ..._util.warn import warn
from ..base import Ids, Place, Source, narrowed
from ..files.assembling import open_files
from ..files.listed import Listed, some_names
from ..files.source import FileSource
from ..media.columns import printable
from ..request import Request
from ..schemas import choose
from ..transformed import Transformed
from ..views.matches import Matches
from ..views.scanning import each_block, for_each_row
from ..views.subset import Selection
from ..views.undeleted import Undeleted
from .finding import RobotFolder

_KEYS = ("episode_index", "timestamp", "task_index")


class _Meta:
    """What meta/ says, in arrays that are sorted by episode and by task."""

    def __init__(self, folder: RobotFolder) -> None:
        store = folder.file.store
        listed = folder.episodes()
        order = np.argsort(listed["episode_index"]).tolist()
        episodes = {name: [values[at] for at in order] for name, values in listed.items()}
        tasks = dict(sorted(folder.tasks().items()))
        self.name = folder.name
        self.episodes = np.array(episodes["episode_index"], np.int64)
        self.rows = sum(episodes["length"])
        self.data = episodes["data"]
        self.tasks = np.array(list(tasks), np.int64)
        self.texts = string_array(list(tasks.values()))
        #: By camera: its column's type, and each episode's video, with the times at which it starts and stops there.
        self.cameras: dict[str, tuple[pa.DataType, pa.Array, np.ndarray, np.ndarray]] = {}
        #: By depth camera, what its codes stand for.
        self.scales: dict[str, dict[str, Any]] = {}
        #: By added column, a digest of what it is made from. It stays the same when the folder moves.
        self.contents = {"task": digest(tasks)}
        for name, feature in folder.features("video").items():
            within = [path.removeprefix(folder.root) for path in episodes[f"{name}/path"]]
            starts, stops = np.array(episodes[f"{name}/start"]), np.array(episodes[f"{name}/stop"])
            paths = string_array([printable(store.name(path)) for path in episodes[f"{name}/path"]])
            info = (feature.get("video_info") or {}) | (feature.get("info") or {})
            fields = {"video": pa.string(), "timestamp": pa.float64()}
            if any(key.endswith("is_depth_map") and on for key, on in info.items()):
                scale = {key: info.get(f"video.{key}") for key in SCALE.names}
                if None in scale.values():  # an unknown code, which `arrow_decode` must not take for colours
                    fields = {"path": pa.string(), "timestamp": pa.float64()}
                else:
                    fields["depth"], self.scales[name] = SCALE, scale
            self.cameras[name] = pa.struct(fields), paths, starts, stops
            self.contents[name] = digest(self.episodes, within, starts.tolist(), stops.tolist(), self.scales.get(name))
        videos = folder.videos() if self.cameras else []
        #: Local ones are found by their paths.
        self.remote_videos = [] if store.local else videos
        self.revision = digest(episodes, self.contents, sorted((file.path, file.size, file.stamp) for file in videos))


class _Describe(Operation):
    """Adds the columns of `schema` that are not `stored`."""

    def __init__(self, meta: _Meta, schema: pa.Schema, stored: pa.Schema) -> None:
        self._meta, self.schema = meta, schema
        self.inputs = [stored.get_field_index(name) for name in _KEYS]
        self.outputs = [name for name in schema.names if name not in stored.names]

    def compute(self, columns: list[pa.Array], origin: Origin, memory: dict[Any, Any]) -> list[pa.Array]:
        episode_index, timestamp, task_index = map(_numbers, columns)
        # Rows of unlisted episodes are read with their block, and only then left out.
        episode, is_listed = _look_up(self._meta.episodes, episode_index)
        made = []
        for name in self.outputs:
            if name not in self._meta.cameras:
                task, is_known = _look_up(self._meta.tasks, task_index)
                if (unknown := is_listed & ~is_known).any():
                    raise ValueError(
                        f"{origin(int(unknown.argmax()))} has the task_index {task_index[unknown][0]:g}, which the "
                        f"tasks of {self._meta.name} lack. Add it there, or leave 'task' out with columns=."
                    )
                made.append(self._meta.texts.take(arrow_integers(task)))
                continue
            type, paths, starts, stops = self._meta.cameras[name]
            times = starts[episode] + timestamp
            # What the file shows from then on is another episode's. Decoding fails for such a row.
            times[~is_listed | (times > stops[episode] - 1e-3)] = np.nan
            children = [paths.take(arrow_integers(episode)), arrow_integers(times)]
            if scale := self._meta.scales.get(name):
                children.append(pa.repeat(pa.scalar(scale, SCALE), len(times)))
            made.append(pa.StructArray.from_arrays(children, fields=list(type)))
        return made


def _numbers(column: pa.Array) -> np.ndarray:
    """As float64, with NaN for null. `to_numpy` would import pandas, which takes longer than a first batch."""
    numbers = kinds.numbers(column.cast(pa.float64()), np.dtype(np.float64))
    valid = kinds.validity(column)
    return numbers if valid is None else np.where(valid, numbers, np.nan)


def _look_up(keys: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A place among the sorted keys for each, and whether it is there."""
    places = keys.searchsorted(wanted).clip(max=len(keys) - 1)
    return places, keys[places] == wanted


class RobotFrames(Transformed):
    """`schema` has the columns to deliver."""

    def __init__(self, stored: Source, schema: pa.Schema, meta: _Meta) -> None:
        self._meta = meta
        inner = stored.select([name for name in stored.schema.names if name in schema.names or name in _KEYS])
        super().__init__(inner, partial(_Describe, meta, schema), digest(meta.revision, schema.names), opaque=False)

    @property
    def fingerprint(self) -> str:  # type: ignore[override]
        return digest(self.inner.fingerprint, [self._meta.contents[name] for name in self.operation.outputs])

    def videos(self) -> list[File]:
        return self._meta.remote_videos

    def place(self, block: int, row: int) -> Place:
        return self.inner.place(block, row)

    def select(self, names: Sequence[str]) -> Source:
        if set(names).isdisjoint(self.operation.outputs):
            return self.inner.select(names)
        return RobotFrames(self.inner, narrowed(self.schema, names), self._meta)

    def as_dictionaries(self, names: Sequence[str], ids: Ids | None = None) -> Source:
        return self  # the schema is fixed


def open_robot(folder: RobotFolder, request: Request) -> tuple[Source, Selection | None]:
    for name in ("schema", "split", "config", "classes", "format_options"):
        if getattr(request, name) is not None:
            raise ValueError(f"{name}= does not apply to the LeRobot data set {folder.name}. Choose with filter=.")
    try:
        meta = _Meta(folder)
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"The files in {folder.name}/meta lack what LeRobot's have: {error}. {folder.plain_remedy}"
        ) from None
    store = folder.file.store
    tables = {file.path: file for file in store.walk(f"{folder.root}/data")}
    listed = []
    for path in dict.fromkeys(meta.data):
        if not (file := tables.pop(path, None) or store.stat(path)):
            raise FileNotFoundError(f"{store.name(path)} is missing, but episodes lie in it. Fetch it.")
        listed.append(Listed(file, "parquet", folder.root))
    if unlisted := [file for path, file in tables.items() if path.endswith(".parquet")]:
        warn(f"Ignored {some_names(unlisted)}, since no episode of {folder.name} lies there.")
    stored, _ = open_files(listed, replace(request, columns=None, filter=None))
    if missing := [name for name in _KEYS if name not in stored.schema.names]:
        raise ValueError(f"{listed[0].file.name} has no column {missing[0]!r}. {folder.plain_remedy}")
    for part in stored.parts:
        part.series_column = "episode_index"

    added = {"task": pa.string()} | {name: camera[0] for name, camera in meta.cameras.items()}
    fields = [
        *stored.schema,
        *(pa.field(name, type) for name, type in added.items() if name not in stored.schema.names),
    ]
    features = declared_features(stored.schema) | {name: {"_type": "Image"} for name in folder.features("image")}
    whole = with_features(pa.schema(fields, stored.schema.metadata), features)
    delivered, needed = choose([(folder.name, whole)], request.columns, request.filter, None)
    frames = RobotFrames(stored, whole, meta)
    matches = None if needed is None else Matches(frames.select(needed.names), request.filter)
    orphans = _orphans(stored, meta)
    chosen = frames if request.columns is None else frames.select(delivered.names)
    return chosen, Undeleted(stored.counts, orphans, matches) if len(orphans) else matches


def _orphans(stored: FileSource, meta: _Meta) -> np.ndarray:
    """The numbers of the rows whose episode is not listed, or lies in another file. A broken recording leaves such."""
    if int(stored.starts[-1]) == meta.rows:
        return np.zeros(0, np.int64)
    keys = stored.select(["episode_index"])
    path_of = np.repeat([part.file.path for part in stored.parts], stored.blocks_per_file)
    paths = np.array(meta.data)

    def in_block(block: int) -> np.ndarray:
        numbers = for_each_row(keys, block, lambda table: _numbers(table.column(0).combine_chunks()))
        episode, is_listed = _look_up(meta.episodes, numbers)
        return stored.starts[block] + np.flatnonzero(~is_listed | (paths[episode] != path_of[block]))

    blocks = np.flatnonzero(stored.counts).tolist()
    found = np.sort(np.concatenate([rows for _, rows in each_block(keys, in_block, "Checking episodes", blocks)]))
    if len(found):
        where = stored.locate_number(int(found[0]))
        warn(f"Left out {len(found):,} rows of {meta.name} that belong to none of its episodes, such as {where}.")
    return found
