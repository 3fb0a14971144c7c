"""Telling a LeRobot folder, and reading what its meta/ says of episodes and tasks."""

from __future__ import annotations

import glob
import json
import posixpath
import re
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from ..._storage.store import File, Store
from ..._util import budgets
from ..._util.parallel import in_parallel
from ..files.listed import Listed

LEROBOT = "lerobot"
INFO = "meta/info.json"
_VERSIONS = ("v2.0", "v2.1", "v3.0")
_FIELD = re.compile(r"\{(\w+)(?::(0?\d?d))?\}")


@dataclass(eq=False)
class RobotFolder(Listed):
    """`file` is its meta/info.json."""

    info: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.file.store.name(self.root)

    @property
    def plain_remedy(self) -> str:
        return f"To read only the frames' tables, pass the glob {self.name + '/data/**/*.parquet'!r}."

    def among_others(self) -> ValueError:
        return ValueError(
            f"{self.name} is a LeRobot data set, which numbers its own episodes. Make a reader for each, and join "
            f"them with arrow_mux. {self.plain_remedy}"
        )

    def features(self, dtype: str) -> dict[str, Any]:
        return {name: feature for name, feature in self.info["features"].items() if feature["dtype"] == dtype}

    def episodes(self) -> dict[str, list[Any]]:
        """Their `episode_index`, `length` and `data` path, and for each camera its `path`, `start` and `stop`."""
        cameras = self.features("video")
        if self.info["codebase_version"] != "v3.0":  # each episode has files of its own
            lines = self._lines("episodes")
            numbers = [line["episode_index"] for line in lines]
            places = [{"episode_index": each, "episode_chunk": each // self.info["chunks_size"]} for each in numbers]
            found = {"episode_index": numbers, "length": [line["length"] for line in lines]}
            found["data"] = [self._path("data_path", **place) for place in places]
            for camera in cameras:
                found[f"{camera}/path"] = [self._path("video_path", video_key=camera, **place) for place in places]
                found[f"{camera}/start"] = [0.0] * len(lines)
                found[f"{camera}/stop"] = [float("inf")] * len(lines)
            return found
        stored = self._episode_tables()
        found = {name: stored[name] for name in ("episode_index", "length")}
        found["data"] = self._paths("data_path", stored, "data")
        for camera in cameras:
            found[f"{camera}/path"] = self._paths("video_path", stored, f"videos/{camera}", video_key=camera)
            found[f"{camera}/start"] = stored[f"videos/{camera}/from_timestamp"]
            found[f"{camera}/stop"] = stored[f"videos/{camera}/to_timestamp"]
        return found

    def videos(self) -> list[File]:
        """Those that are there. A data set may have been fetched without them."""
        suffix = posixpath.splitext(self.info["video_path"])[1]
        return self.file.store.glob(f"{glob.escape(self.root)}/**/*{glob.escape(suffix)}")

    def tasks(self) -> dict[int, str]:
        if self.info["codebase_version"] != "v3.0":
            return {line["task_index"]: line["task"] for line in self._lines("tasks")}
        table = _table(self._needed("meta/tasks.parquet"))
        text = "task" if "task" in table.schema.names else "__index_level_0__"  # as pandas stores its index
        return dict(zip(table["task_index"].to_pylist(), table[text].cast(pa.string()).to_pylist()))

    def _episode_tables(self) -> dict[str, list[Any]]:
        store = self.file.store
        files = sorted(store.glob(f"{glob.escape(self.root)}/meta/episodes/*/*.parquet"), key=lambda file: file.path)
        if not files:
            raise FileNotFoundError(f"{self.name} has no files in meta/episodes. Fetch them. {self.plain_remedy}")
        tables = list(in_parallel(_table, files, "Reading episodes", not store.local))
        return pa.concat_tables(tables, promote_options="permissive").to_pydict()

    def _paths(self, template: str, stored: dict[str, list[Any]], prefix: str, **values: str) -> list[str]:
        places = list(zip(stored[f"{prefix}/chunk_index"], stored[f"{prefix}/file_index"]))
        paths = {each: self._path(template, chunk_index=each[0], file_index=each[1], **values) for each in set(places)}
        return [paths[place] for place in places]

    def _path(self, template: str, **values: Any) -> str:
        """`str.format` would let a template reach into Python's objects."""

        def filled(match: re.Match[str]) -> str:
            value = values[match[1]]
            return format(int(value), match[2]) if match[2] else str(value)

        path = _FIELD.sub(filled, self.info[template])
        if path.startswith("/") or ".." in re.split(r"[/\\]", path):
            raise ValueError(f"{self.file.name} names {path!r}, which lies outside its data set. Correct {template}.")
        return posixpath.join(self.root, path)

    def _needed(self, path: str) -> File:
        if not (file := self.file.store.stat(posixpath.join(self.root, path))):
            raise FileNotFoundError(f"{self.name} has no {path}. Fetch it. {self.plain_remedy}")
        return file

    def _lines(self, name: str) -> list[Any]:
        file = self._needed(f"meta/{name}.jsonl")
        return [json.loads(line) for line in file.read(0, file.size).splitlines() if line.strip()]


def find_robot(store: Store, folder: str) -> RobotFolder | None:
    file = store.stat(posixpath.join(folder, INFO))
    text = file.read(0, budgets.LARGEST_DESCRIPTION) if file else b""
    if not file or b'"codebase_version"' not in text:
        return None
    try:
        found = RobotFolder(file, LEROBOT, folder, info=json.loads(text))
    except ValueError as error:
        raise ValueError(f"{file.name} is not JSON: {error}. Fetch or write it again.") from None
    if (version := found.info.get("codebase_version")) not in _VERSIONS:
        raise ValueError(
            f"{found.name} is a LeRobot data set of version {version}, and only {', '.join(_VERSIONS)} are read. "
            f"Convert it with LeRobot's scripts. {found.plain_remedy}"
        )
    return found


def _table(file: File) -> pa.Table:
    """Without the episodes' statistics, which are most of their files."""
    import pyarrow.parquet as pq

    with pq.ParquetFile(file.open()) as parquet:
        return parquet.read([name for name in parquet.schema_arrow.names if not name.startswith("stats/")])
