"""Finding the video files that a column's values name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._flow.nodes.base import Node
from .._flow.probes import nodes_in
from .._flow.steps.joining import Join
from .._sources.contents import layers_of
from .._sources.lerobot.frames import RobotFrames
from .._sources.media.columns import printable
from .._sources.media.folder import FolderSource
from .._sources.media.opening import media_in
from .._storage.locations import resolve
from .._storage.store import File, scheme_of
from .._util.cached import cached_property

_SCHEMES = ("", "file", "http", "https", "s3", "s3a", "gs", "gcs", "hf", "az", "abfs", "abfss")


class VideoFinder:
    """The files that the readers under `node` have listed are read as they do, with their credentials.

    Any other URL is the data's own word. It is fetched only if the user `named` its column, and only with `options`.
    """

    def __init__(self, node: Node, named: bool, options: Mapping[str, Any] | None) -> None:
        self._named, self._options = named, options
        sources = [getattr(each, "source", None) for each in nodes_in(node)]
        sources += [step.other for each in nodes_in(node) for step in each.steps if isinstance(step, Join)]
        layers = [media_in(layer) or layer for source in filter(None, sources) for layer in layers_of(source)]
        self._readers = [layer for layer in layers if isinstance(layer, (FolderSource, RobotFrames))]

    @cached_property
    def _listed(self) -> dict[str, File]:
        return {printable(file.name): file for reader in self._readers for file in reader.videos()}

    def file(self, path: str) -> File:
        listed = self._listed.get(path)
        if listed and not listed.store.local:
            return listed
        scheme = scheme_of(path)
        if scheme not in _SCHEMES:
            raise ValueError(f"videos are not fetched from {scheme}://")
        if scheme not in ("", "file") and not self._named:
            raise PermissionError(
                f"it names {self.shown(path)}, which is not among the reader's files. To fetch the URLs that a "
                "column holds, name it in columns="
            )
        store, inner = resolve(listed.path if listed else path, None, self._options)
        if not (file := store.stat(inner)):
            raise FileNotFoundError("there is no such file")
        return file

    def shown(self, path: str) -> str:
        from .._storage.remote.errors import redact

        return redact(path) if scheme_of(path) else path
