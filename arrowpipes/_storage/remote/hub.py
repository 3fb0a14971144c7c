"""The Hugging Face Hub, whose API allows few calls: it lists a repository at one commit, and downloads need none."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ..store import File
from .base import Entries
from .errors import LastingFailure
from .filesystems import FsspecStore
from .threads import within

#: A download has the library's timeout twice, and once more for each so many bytes.
_BYTES_PER_TIMEOUT = 64 << 10


class Pin(NamedTuple):
    repo_type: str
    repo_id: str
    commit: str


class HubStore(FsspecStore):
    """Its paths are as the user gave them, with or without `@revision`."""

    checks_reads = True  # A commit never changes.

    def __init__(self, scheme: str, options: dict[str, Any], filesystem: Any = None) -> None:
        super().__init__(scheme, options, filesystem)
        #: By the part of a path that names repository and revision. None where there are no commits, as in a bucket.
        self._pins: dict[str, Pin | None] = {}

    def _look(self, path: str) -> Entries:
        return self._at_commit(path, super()._look)

    def _list(self, folder: str, recursive: bool) -> Entries:
        return self._at_commit(folder, partial(super()._list, recursive=recursive))

    def _at_commit(self, path: str, ask: Callable[[str], Entries]) -> Entries:
        # One at a time: threads would each list the same folder, and up to 2.1.1 the library then caches it twice.
        with self._lock("listing"):
            root, pinned = self._root_of(path) or self._pin(path), path
            if pin := self._pins[root]:
                pinned = f"{root.partition('@')[0]}@{pin.commit}{path[len(root) :]}"
            files, folders = ask(pinned)
        files = [dataclasses.replace(file, path=path + file.path.removeprefix(pinned)) for file in files]
        return Entries(files, [path + folder.removeprefix(pinned) for folder in folders])

    def _root_of(self, path: str) -> str | None:
        return next((root for root in list(self._pins) if f"{path}/".startswith(f"{root}/")), None)

    def _pin(self, path: str) -> str:
        from huggingface_hub import HfApi, constants

        filesystem = self._connection
        place = filesystem.resolve_path(path)
        inside = place.path_in_repo if hasattr(place, "repo_id") else place.path
        root = path.removesuffix(inside).rstrip("/")
        commit = None
        if hasattr(place, "repo_id"):
            api = HfApi(endpoint=filesystem.endpoint, token=filesystem.token)
            timeout = constants.HF_HUB_ETAG_TIMEOUT
            commit = api.repo_info(
                place.repo_id, repo_type=place.repo_type, revision=place.revision, timeout=timeout
            ).sha
        self._pins[root] = Pin(place.repo_type, place.repo_id, commit) if commit else None
        self.checks_reads = all(self._pins.values())
        return root

    def _put(self, path: str, data: bytes) -> None:
        raise NotImplementedError("each file would be a commit. Write to another folder, and upload that")

    def _fetch(self, file: File, start: int, stop: int) -> bytes:
        from huggingface_hub import constants, get_session, hf_hub_url
        from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

        root = self._root_of(file.path) or ""
        pin = self._pins.get(root)
        if pin is None:
            return super()._fetch(file, start, stop)
        # The filesystem's own reads ask the API about the repository and the file again, in every worker.
        filesystem, name = self._connection, file.path[len(root) + 1 :]
        url = hf_hub_url(pin.repo_id, name, repo_type=pin.repo_type, revision=pin.commit, endpoint=filesystem.endpoint)
        headers = build_hf_headers(token=filesystem.token)
        headers.update({"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"})
        timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
        deadline = timeout * (2 + (stop - start) / _BYTES_PER_TIMEOUT)
        response = within(deadline, lambda: get_session().get(url, headers=headers, timeout=timeout))
        hf_raise_for_status(response)
        if response.status_code == 200 and len(response.content) == file.size > stop - start:
            raise LastingFailure("the endpoint ignores Range requests. Download the file and read the copy")
        return response.content
